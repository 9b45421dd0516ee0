"""Small inputs for the checks at load, and their comparison with plain passes."""

import torch
from torch import Tensor

from sayso_serve.engine.batch import PassBudget
from sayso_serve.engine.model_adapter import ModelAdapter
from sayso_serve.engine.packed_runner import PackedRunner
from sayso_serve.engine.padded_runner import PaddedRunner
from sayso_serve.engine.shared_prefix import MIN_PREFIX_LENGTH
from sayso_serve.engine.tasks import ModelInput, ScoreTask, Task

_FLOAT32_TOLERANCE = 1e-4


def run_to_completion[T: Task](
    runner: PackedRunner | PaddedRunner, tasks: list[T], budget: PassBudget
) -> list[T]:
    for task in tasks:
        runner.add_task(task)
    while runner.has_work:
        runner.step(budget)
    return tasks


def create_branches(adapter: ModelAdapter) -> list[ScoreTask]:
    """Three tasks with a common prefix."""
    ids = create_token_ids(adapter, MIN_PREFIX_LENGTH + 15)
    branches = [ids[start : start + 5] for start in range(MIN_PREFIX_LENGTH, len(ids), 5)]
    return [ScoreTask(ModelInput(ids[:MIN_PREFIX_LENGTH] + branch[:2]), branch[2:]) for branch in branches]


def create_token_ids(adapter: ModelAdapter, count: int) -> list[int]:
    # From the middle of the vocabulary, as special tokens are at its ends.
    return [adapter.config.vocab_size // 3 + index for index in range(count)]


def check_scores(adapter: ModelAdapter, runner: PackedRunner | PaddedRunner, budget: PassBudget) -> None:
    tasks = run_to_completion(runner, create_branches(adapter), budget)
    actual = torch.tensor([task.logprobs for task in tasks])
    check_close(actual, score_reference(adapter, tasks), get_tolerance(adapter))


def score_reference(adapter: ModelAdapter, tasks: list[ScoreTask]) -> Tensor:
    ids = adapter.to_tensor([task.tokens for task in tasks])
    candidate_ids = adapter.to_tensor([task.candidate_ids for task in tasks])
    logits: Tensor = adapter.model(input_ids=ids, use_cache=False).logits[:, -candidate_ids.shape[1] :]
    return logits.float().log_softmax(-1).gather(2, candidate_ids.to(logits.device)).cpu()


def check_no_leak(adapter: ModelAdapter, first: Tensor, second: Tensor) -> None:
    """Passes of equal shape round equally, so float32's tolerance holds in half precision too.

    Mixture-of-experts and 8-bit layers are the exception: their shapes depend on the tokens.
    """
    has_experts = any("expert" in name for name, _ in adapter.model.named_modules())
    is_shape_dependent = has_experts or adapter.is_quantized
    check_close(first, second, get_tolerance(adapter) if is_shape_dependent else _FLOAT32_TOLERANCE)


def get_tolerance(adapter: ModelAdapter) -> float:
    dtype = torch.bfloat16 if adapter.is_quantized else adapter.dtype  # it may quantize its activations
    return max(_FLOAT32_TOLERANCE, 32 * torch.finfo(dtype).eps)


def compute_error(actual: Tensor, expected: Tensor) -> float:
    return torch.inf if actual.isnan().any() else float((actual - expected).nan_to_num(0).abs().mean())


def check_close(actual: Tensor, expected: Tensor, tolerance: float) -> None:
    if (error := compute_error(actual, expected)) >= tolerance:
        raise NotImplementedError(f"mean log-probability error {error:.2g} exceeds tolerance {tolerance:.2g}")
