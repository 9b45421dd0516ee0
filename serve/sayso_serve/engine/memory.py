"""The memory budgets of the KV cache and of one forward pass.

`fraction` is a replica's share of its device.
"""

import psutil
import torch

from sayso.errors import Refused
from sayso_serve.engine.batch import PassBudget
from sayso_serve.engine.model_adapter import ModelAdapter

MIB = 2**20


def get_free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        allocator_cache_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + allocator_cache_bytes
    return psutil.virtual_memory().available  # MPS shares the host's memory


def get_available_bytes(device: torch.device, fraction: float) -> int:
    """What this replica may still allocate."""
    if device.type != "cuda":
        return int(get_free_bytes(device) * fraction)
    remaining_quota = int(torch.cuda.mem_get_info(device)[1] * fraction) - torch.cuda.memory_allocated(device)
    return max(0, min(get_free_bytes(device), remaining_quota))


def compute_default_cache_bytes(adapter: ModelAdapter, fraction: float) -> int:
    available = get_available_bytes(adapter.device, fraction)
    if adapter.device.type == "cuda":
        return available // 2
    # The host has other users, and a CPU is compute-bound long before memory runs out.
    return min(available // 3, max(256 * MIB, adapter.weight_bytes * 3 // 2))


def check_cache_fits(adapter: ModelAdapter, fraction: float, size: int) -> None:
    """A host overcommits: the allocation would succeed, and the process be killed once the cache fills."""
    # A model on several GPUs spreads its cache over them.
    devices = {parameter.device for parameter in adapter.model.parameters()} | {adapter.device}
    available = sum(get_available_bytes(device, fraction) for device in devices)
    if size > available:
        raise Refused(
            f"it is {size / MIB:,.0f} MiB, and this replica has {available / MIB:,.0f} MiB free "
            "beside its weights",
            field="cache_size",
        )
    if not available:
        raise Refused(
            f"the model's weights take all of its share of the GPU, which is {fraction:g}", field="gpus"
        )


def compute_pass_budget(adapter: ModelAdapter, fraction: float) -> PassBudget:
    """Enough tokens to saturate the device, within an eighth of the available memory."""
    max_tokens, max_logits_bytes = (512, 64 * MIB) if adapter.device.type == "cpu" else (4096, 2048 * MIB)
    available = get_available_bytes(adapter.device, fraction) // 8
    bytes_per_token = 32 * adapter.model.get_input_embeddings().embedding_dim * adapter.dtype.itemsize
    bytes_per_logits_row = 4 * adapter.config.vocab_size
    return PassBudget(
        token_count=max(1, min(max_tokens, available // bytes_per_token)),
        logits_count=max(1, min(max_logits_bytes, available) // bytes_per_logits_row),
        batch_size=max_tokens // 8,
    )


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an exception type for it.
    phrases = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(p in str(error) for p in phrases)
