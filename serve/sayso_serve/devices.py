"""Where a model runs, and in which precision."""

from contextlib import ExitStack
from typing import Any

import torch

#: Other prompts can give larger activations than the one that is tried at load.
MAX_RANGE_USED = 0.8


def select_device(accelerated: bool) -> torch.device:
    """Ray counts Apple Silicon as a GPU, and lets a cluster declare GPUs that do not exist."""
    accelerator = torch.accelerator.current_accelerator(check_available=True) if accelerated else None
    return accelerator or torch.device("cpu")


def list_dtypes(name: str, device: torch.device) -> list[torch.dtype]:
    """The first in which the model stays finite is used. float16 rounds 8 times as finely as bfloat16."""
    if name != "auto":
        return [getattr(torch, name)]
    if device.type == "cpu":
        return [torch.float32]
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = device.type != "mps" or torch.backends.mps.is_macos_or_newer(14, 0)
    return [torch.float16, torch.bfloat16 if has_bfloat16 else torch.float32]


@torch.inference_mode()
def stays_finite(model: Any, ids: list[int]) -> bool:
    """Whether every module's output on these tokens stays well within the range of the model's dtype."""
    peaks = []

    def record_peak(_: object, __: object, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) and output else output
        if isinstance(output, torch.Tensor) and output.dtype == model.dtype and output.numel():
            peaks.append(output.abs().max().cpu())

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(record_peak))
        model(input_ids=torch.tensor([ids], device=model.device), use_cache=False)
    return bool(torch.stack(peaks).max() < MAX_RANGE_USED * torch.finfo(model.dtype).max)
