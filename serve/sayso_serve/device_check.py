"""The report of `sayso device check`: a model's device, its fast paths, and a short benchmark."""

import asyncio
import platform
import time
from collections.abc import Iterator
from importlib import metadata

import numpy as np
import torch

from sayso.errors import Refused
from sayso_serve.backends.transformers import load_backend
from sayso_serve.config import Config, TransformersConfig
from sayso_serve.engine import DecodeTask, Engine, ModelInput, ScoreTask, Task
from sayso_serve.engine.memory import MIB

_PROMPT_LENGTH, _DECODE_PROMPT_LENGTH, _NEW_TOKEN_COUNT = 256, 4, 16


def iterate_report_lines(config: Config, name: str | None) -> Iterator[str]:
    """Each line comes as soon as it is known, so that a crash leaves the earlier ones on the screen."""
    model = config.models[name := config.resolve_model(name)]
    if not isinstance(model, TransformersConfig):
        raise Refused(f"{name} is of kind {model.kind}, which runs on no device here", field="model")
    libraries = [*metadata.distributions(name="triton")]
    versions = [f"{each} {metadata.version(each)}" for each in ("sayso", "torch", "transformers")]
    yield ", ".join([*versions, *(f"triton {each.version}" for each in libraries[:1])])
    yield f"Python {platform.python_version()} on {platform.platform()}"
    started = time.perf_counter()
    backend = load_backend(model, accelerated=model.gpus != 0)
    try:
        engine, adapter = backend.engine, backend.engine.adapter
        yield f"Device: {_describe_device(adapter.device)}"
        yield (
            f"Model: {model.model} ({type(adapter.model).__name__}), {adapter.weight_bytes / MIB:,.0f} MiB "
            f"in {str(adapter.dtype).removeprefix('torch.')}, loaded in {time.perf_counter() - started:.1f} s"
        )
        slot_count = engine.packed.scheduler.prefix_cache.capacity
        yield f"KV cache: {slot_count:,} tokens. A pass takes up to {engine.budget.token_count:,}"
        yield "Fast paths:"
        for path, cause in engine.fast_paths.causes.items():
            yield f"  {path:23} {f'off: {cause}' if cause else 'on'}"
        yield from _iterate_benchmark_lines(engine, backend.prompt_encoder.context_length or _PROMPT_LENGTH)
    finally:
        asyncio.run(backend.close())


def _describe_device(device: torch.device) -> str:
    if device.type != "cuda":
        return f"{device.type}, {torch.get_num_threads()} threads"
    card = torch.cuda.get_device_properties(device)
    capability, memory = f"sm_{card.major}{card.minor}", f"{card.total_memory / MIB:,.0f} MiB"
    return f"{card.name}, {capability}, {memory}, CUDA {torch.version.cuda}"


def _iterate_benchmark_lines(engine: Engine, context_length: int) -> Iterator[str]:
    if engine.adapter.encoder_length:
        yield "No benchmark: this model's time is in its audio encoder"
        return
    rng, vocabulary_size = np.random.default_rng(0), engine.adapter.config.vocab_size

    def draw_prompt(length: int) -> ModelInput:
        """From the middle of the vocabulary, as special tokens are at its ends. No two share a prefix."""
        return ModelInput(rng.integers(vocabulary_size // 4, vocabulary_size // 2, length).tolist())

    def measure_token_rate(tasks: list[Task]) -> float:
        started = time.perf_counter()
        engine.submit(tasks)
        for task in tasks:
            task.future.result()
        counts = [len(task.answer if isinstance(task, DecodeTask) else task.tokens) for task in tasks]
        return sum(counts) / (time.perf_counter() - started)

    measure_token_rate([DecodeTask(draw_prompt(_DECODE_PROMPT_LENGTH), 2)])  # warm-up
    length = min(_PROMPT_LENGTH, context_length)
    count = 2 * engine.budget.token_count // length + 1
    yield "Tokens per second:"
    rate = measure_token_rate([ScoreTask(draw_prompt(length), [0]) for _ in range(count)])
    yield f"  {'prefill':23} {rate:,.0f}"
    for batch_size in (1, max(2, engine.budget.batch_size // 4)):
        tasks: list[Task] = [
            DecodeTask(draw_prompt(_DECODE_PROMPT_LENGTH), _NEW_TOKEN_COUNT) for _ in range(batch_size)
        ]
        yield f"  {f'decode, {batch_size} at once':23} {measure_token_rate(tasks):,.0f}"
