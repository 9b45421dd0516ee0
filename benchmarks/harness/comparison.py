"""Times a baseline on the coalitions that sayso chose, and counts the matrix work of a job."""

import time

import torch

from sayso.players import Game

STANDARD_WORKLOADS = ["short-score", "short-generate", "context-score", "context-generate"]
LONG_WORKLOADS = ["long-score", "long-generate"]


def render_conversations(request, players, masks):
    game = Game(request, players, {})
    return [[{**turn.fields, "content": turn.text} for turn in game.render(mask).turns] for mask in masks]


def run_baseline(baseline, request, result, coalitions, answers=None, every=1):
    """Seconds, and how far its outputs are from sayso's. `answers` generates in the baseline's place.

    To score, it can take only `every` so many of the coalitions, and its time for those is scaled up.
    """
    sample = coalitions[::every]
    chats = render_conversations(
        request, result.players, [[1] * len(result.players)] + [row.mask for row in sample]
    )
    started = time.perf_counter()
    full, *prompts = baseline.encode_all(chats)
    if request.value.name == "answer_logprob":
        if request.answer:
            answer = baseline.tokenizer(request.answer, add_special_tokens=False).input_ids
        else:
            (answer,) = baseline.generate([full], request.max_new_tokens)
        answered = time.perf_counter()
        values = baseline.score(prompts, answer)
        seconds = answered - started + (time.perf_counter() - answered) * len(coalitions) / len(sample)
        max_difference = max(abs(value - row.value) for value, row in zip(values, sample, strict=True))
        return seconds, f"values within {max_difference:.0e}"
    # The full coalition is among them, so its answer costs nothing more.
    texts = (answers or baseline.answers)(prompts, request.max_new_tokens)
    same = sum(text.rstrip("\ufffd") == row.answer for text, row in zip(texts, coalitions, strict=True))
    return time.perf_counter() - started, f"{same} of {len(texts)} answers equal"


def measure_matmul_flops(device="cpu", dtype=torch.float32, size=2048):
    """FLOP/s of a large product: the best of several, by torch's own and, on a CPU, by oneDNN's."""
    a = torch.randn(size, size, device=device, dtype=dtype)
    products = [lambda: a @ a]
    if a.is_cpu and dtype == torch.float32 and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(a, size)
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(a, packed, None, "none", [], ""))
    times = []
    for product in products * 5:
        started = time.perf_counter()
        product()[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def count_matmul_flop(baseline, request, result, coalitions):
    """FLOP in the linear layers, for the tokens that sayso computed. Attention counts as nothing."""
    model = baseline.model
    head = model.get_output_embeddings().weight.numel()
    body = sum(p.numel() for p in model.parameters() if p.ndim == 2 and p.numel() != head)
    if request.value.name == "answer_logprob":
        reads = len(result.answer_tokens) * len(coalitions)
    else:
        lengths = (
            len(baseline.tokenizer(row.answer, add_special_tokens=False).input_ids) for row in coalitions
        )
        reads = sum(min(length + 1, request.max_new_tokens) for length in lengths)
    return 2 * (body * result.usage.tokens_computed + head * reads)
