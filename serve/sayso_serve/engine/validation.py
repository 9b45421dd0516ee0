"""Determines a model's capabilities at load: from its config, then by comparing probes with plain passes."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from sayso_serve.engine.batch import PassBudget
from sayso_serve.engine.capabilities import ModelCapabilities
from sayso_serve.engine.fast_paths import FastPaths
from sayso_serve.engine.model_adapter import ModelAdapter
from sayso_serve.engine.packed_runner import PackedRunner
from sayso_serve.engine.padded_runner import PaddedRunner, generate_batch
from sayso_serve.engine.probes import (
    check_close,
    check_no_leak,
    check_scores,
    compute_error,
    create_branches,
    create_token_ids,
    get_tolerance,
    score_reference,
)
from sayso_serve.engine.sampler import Sampler
from sayso_serve.engine.shared_prefix import MIN_PREFIX_LENGTH, SharedPrefix
from sayso_serve.engine.tasks import ModelInput, ScoreTask

_ATTENTION_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}


def detect_capabilities(adapter: ModelAdapter, sampler: Sampler, fast_paths: FastPaths) -> ModelCapabilities:
    def run_probe[T](name: str, probe: Callable[[ModelAdapter, Sampler], T]) -> T | None:
        # Many architectures fail these by design, so a failure is no warning.
        return fast_paths.check_path(name, partial(probe, adapter, sampler), level=logging.INFO)

    config = adapter.config
    hidden_size = adapter.model.get_input_embeddings().embedding_dim
    max_bytes_per_slot = 2 * config.num_hidden_layers * hidden_size * adapter.dtype.itemsize
    if adapter.model.config.is_encoder_decoder:
        return ModelCapabilities(max_bytes_per_slot, supports_right_padding=True)

    # A short probe cannot observe these limits, so they come from the config.
    rope_limit, sliding_window = _find_rope_limit(adapter), getattr(config, "sliding_window", None)
    limits = [rope_limit, getattr(config, "attention_chunk_size", None)]
    bytes_per_slot = run_probe("packed_batches", _probe_packed_path)
    if bytes_per_slot and sliding_window and not run_probe("packing_past_window", _probe_sliding_window):
        limits.append(sliding_window)
    if bytes_per_slot and not any(limits):  # only a sequence larger than the cache is padded, and runs alone
        return ModelCapabilities(bytes_per_slot, sys.maxsize, supports_right_padding=True)
    return ModelCapabilities(
        bytes_per_slot or max_bytes_per_slot,
        max_packed_length=min(filter(None, limits)) if bytes_per_slot else 0,
        supports_batched_decode=bool(
            run_probe("batched_decode", partial(_probe_batch_invariance, padding=0))
        ),
        supports_left_padding=not rope_limit
        and bool(run_probe("left_padding", partial(_probe_batch_invariance, padding=5))),
        supports_right_padding=not rope_limit,
        supports_shared_prefix=not rope_limit and bool(run_probe("shared_prefix", _probe_shared_prefix)),
    )


def _find_rope_limit(adapter: ModelAdapter) -> int | None:
    """The length past which rotary frequencies depend on the largest position in the batch."""
    rope = getattr(adapter.config, "rope_parameters", None) or {}
    per_layer_type = [value for value in rope.values() if isinstance(value, dict)]
    limits = [
        params.get("original_max_position_embeddings") or adapter.config.max_position_embeddings
        for params in per_layer_type or [rope]
        if params.get("rope_type") in ("dynamic", "longrope")
    ]
    return min(limits, default=None)


def _probe_packed_path(adapter: ModelAdapter, sampler: Sampler) -> int:
    """Returns the KV cache's bytes per slot."""
    if other_types := set(getattr(adapter.config, "layer_types", None) or []) - _ATTENTION_LAYER_TYPES:
        raise NotImplementedError(f"layer_types includes {', '.join(sorted(other_types))}")
    runner = PackedRunner(adapter, sampler, slot_count=32)
    check_scores(adapter, runner, PassBudget(token_count=12, logits_count=12, batch_size=1))
    check_no_leak(adapter, *(_score_beside_branch(adapter, sampler, shift) for shift in (0, 20)))
    kv_cache, layer_count = runner.model_runner.kv_cache, adapter.config.num_hidden_layers
    if len(kv_cache.layers) < layer_count:
        raise NotImplementedError(f"only {len(kv_cache.layers)} of {layer_count} layers use attention")
    return kv_cache.bytes_per_slot


def _score_beside_branch(adapter: ModelAdapter, sampler: Sampler, shift: int) -> Tensor:
    """A branch's log-probabilities, in one pass with an earlier branch whose tokens depend on `shift`."""
    first, second, _ = create_branches(adapter)
    *prefix, branch_token, last_token = first.prompt.ids
    runner = PackedRunner(adapter, sampler, slot_count=32)
    neighbour = ModelInput([*prefix, branch_token + shift, last_token + shift])
    runner.add_task(ScoreTask(neighbour, [last_token + shift] * 3))
    runner.add_task(second)
    runner.step(PassBudget(token_count=32, logits_count=32, batch_size=1))
    return torch.tensor(second.logprobs)


def _probe_sliding_window(adapter: ModelAdapter, sampler: Sampler) -> bool:
    """With the window shrunk to fit the probe, checks that each layer passes it to its attention function."""
    unwindowed = score_reference(adapter, create_branches(adapter))
    with _override_sliding_window(adapter, 3):
        _probe_packed_path(adapter, sampler)
        windowed = score_reference(adapter, create_branches(adapter))
    if compute_error(windowed, unwindowed) < get_tolerance(adapter):
        raise NotImplementedError("sliding_window has no effect on the probe")
    return True


@contextmanager
def _override_sliding_window(adapter: ModelAdapter, sliding_window: int) -> Iterator[None]:
    original = adapter.config.sliding_window
    candidates = [adapter.config, *adapter.model.modules()]
    owners = [owner for owner in candidates if getattr(owner, "sliding_window", None) == original]
    try:
        for owner in owners:
            owner.sliding_window = sliding_window
        yield
    finally:
        for owner in owners:
            owner.sliding_window = original


def _probe_shared_prefix(adapter: ModelAdapter, sampler: Sampler) -> bool:
    capabilities = ModelCapabilities(0, supports_right_padding=True, supports_shared_prefix=True)
    runner = PaddedRunner(adapter, sampler, 1024, capabilities)
    check_scores(adapter, runner, PassBudget(token_count=64, logits_count=64, batch_size=4))
    first, second, _ = create_branches(adapter)
    decode = partial(_decode_two_steps, adapter, [first.prompt.ids, second.prompt.ids])
    prefix = SharedPrefix(adapter, first, MIN_PREFIX_LENGTH)
    check_close(decode(prefix), decode(), get_tolerance(adapter))
    # Mamba drops its state when given several tokens. Rounding could hide that, but not a missing NaN.
    for state_name in ("conv_states", "recurrent_states"):
        cache = prefix.copy_cache(1)
        states = [state for layer in cache.layers for state in getattr(layer, state_name, {}).values()]
        if [state.fill_(torch.nan) for state in states if state is not None and state.is_floating_point()]:
            inputs = adapter.build_inputs([first.tokens[len(prefix) :]], [])
            if not adapter.compute_logits([0], **inputs, cache=cache).isnan().any():
                raise NotImplementedError(f"a pass of several tokens ignores {state_name}")
    return True


def _probe_batch_invariance(adapter: ModelAdapter, _: Sampler, padding: int) -> bool:
    """Checks that a prompt decodes as it does alone, whatever its neighbour and its padding are."""
    ids = create_token_ids(adapter, 6 + padding)
    prompt, neighbour = ids[:3], ids[3:]
    batched = _decode_two_steps(adapter, [neighbour, prompt])
    check_close(batched, _decode_two_steps(adapter, [prompt]), get_tolerance(adapter))
    other_batch = [[token + 20 for token in neighbour], prompt]
    check_no_leak(adapter, batched, _decode_two_steps(adapter, other_batch, pad_id=neighbour[0]))
    return True


def _decode_two_steps(
    adapter: ModelAdapter, prompts: list[list[int]], prefix: SharedPrefix | None = None, pad_id: int = 0
) -> Tensor:
    """The last prompt's log-probabilities at both steps. The token between them is forced."""
    output = generate_batch(
        adapter,
        list(map(ModelInput, prompts)),
        prefix,
        pad_id,
        max_new_tokens=2,
        output_logits=True,
        return_dict_in_generate=True,
        prefix_allowed_tokens_fn=lambda *_: prompts[-1][:1],
    )
    return torch.stack(output.logits)[:, -1].log_softmax(-1)
