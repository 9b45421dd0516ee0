"""The CUDA path against plain transformers: on a GPU, or through `test_cuda_path` in Triton's interpreter."""

import logging
import random
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers as hf

from sayso import JobFailed
from sayso_serve.engine import DecodeTask, ModelInput, ScoreTask, cuda_graphs
from sayso_serve.engine.attention import paged
from sayso_serve.engine.batch import PassBudget
from sayso_serve.engine.cuda_validation import check_attention_kernel
from sayso_serve.engine.kernels import attention, elementwise
from testkit import reference, tiny_models
from tests.support.engine import (
    DEVICE,
    assert_matches_reference,
    count_reused_tokens,
    create_branching_prompts,
    run_tasks,
)

CUDA_PATHS = {"paged_attention", "fused_kernels", "async_scheduling", "cuda_graphs"}


def list_paths_off(engine):
    return {name for name in CUDA_PATHS if not engine.fast_paths.is_on(name)}


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))
    return calls


@pytest.mark.parametrize(
    ("head_count", "kv_head_count", "key_size", "value_size", "sliding_window", "dtype"),
    [
        (4, 1, 128, 128, None, torch.float16),
        (7, 1, 64, 64, 50, torch.float16),
        (2, 2, 96, 96, None, torch.float32),
        (2, 1, 256, 256, 1, torch.float16),
        (1, 1, 192, 128, None, torch.float16),
        (40, 1, 16, 16, None, torch.float16),
    ],
)
def test_kernel_matches_torch(head_count, kv_head_count, key_size, value_size, sliding_window, dtype):
    keys, values = (
        torch.empty(0, kv_head_count, n, dtype=dtype, device=DEVICE) for n in (key_size, value_size)
    )
    assert check_attention_kernel(keys, values, head_count, sliding_window) < 0.004


@pytest.mark.parametrize("name", ["llama", "qwen", "granite-text", "gemma-window", "qwen-window", "gpt2"])
def test_architecture_matches_the_reference_with_every_path_on(start, monkeypatch, name):
    model = tiny_models.create_text_model(name)
    engine = start(model)
    replays = count_calls(monkeypatch, cuda_graphs.DecoderGraphs, "_replay_decoder")
    assert not list_paths_off(engine)
    assert count_reused_tokens(
        assert_matches_reference(engine, model, create_branching_prompts(7), [40, 41], 4)
    )
    assert replays


def test_passes_overlap_and_sequences_stop_inside_a_multi_step_pass(start, monkeypatch):
    model = tiny_models.create_text_model("llama", eos_token_id=list(range(0, 300, 7)))
    engine = start(model)
    engine.budget = PassBudget(16, 16, 8)
    multi_steps = count_calls(monkeypatch, engine.packed.model_runner, "decode_steps")
    scheduler, pending_counts, original = (
        engine.packed.scheduler,
        [],
        engine.packed.scheduler.update_from_output,
    )

    def record_pending(spans):
        pending_counts.append(max(sequence.pending_pass_count for sequence in scheduler._running))
        return original(spans)

    monkeypatch.setattr(scheduler, "update_from_output", record_pending)
    tasks = assert_matches_reference(engine, model, create_branching_prompts(9), list(range(40, 50)), 12)
    assert len({len(task.answer) for task in tasks if isinstance(task, DecodeTask)}) > 2
    assert all(task.uncached_token_count <= len(task.tokens) for task in tasks)
    assert max(batch.step_count for (batch,) in multi_steps) > 4
    assert max(pending_counts) == 2


def test_pass_that_exceeds_the_static_buffers_runs_eagerly_between_replays(start, monkeypatch):
    model, rng = tiny_models.create_text_model("llama"), random.Random(0)
    engine = start(model)
    monkeypatch.setattr(paged, "MAX_PADDED_CONTEXT", 100)
    replays = count_calls(monkeypatch, cuda_graphs.DecoderGraphs, "_replay_decoder")
    for length, is_replayed in ((5, True), (101, False), (9, True)):
        replays.clear()
        assert_matches_reference(engine, model, [rng.choices(range(250), k=length)], [40], 3)
        assert bool(replays) == is_replayed


def test_padding_of_a_replay_never_reaches_the_cache(start):
    model = tiny_models.create_text_model("llama")
    engine = start(model)
    layers = engine.packed.model_runner.kv_cache.layers
    before = [keys.clone() for keys, _ in layers]
    run_tasks(engine, [ScoreTask(ModelInput([5, 6, 7]), [8])])
    for (keys, _), old in zip(layers, before, strict=True):
        assert (keys.view(torch.int32) != old.view(torch.int32)).flatten(1).any(1).sum() == 3
        assert not keys[0].any()


def test_overflow_fails_only_its_own_task(start):
    model = tiny_models.create_text_model("llama", eos_token_id=None)
    faulty_prompt, prompts = [5, 6, 7], [[9, token] for token in range(10, 15)]
    answers = [reference.generate_greedily(model, prompt, 5) for prompt in (faulty_prompt, *prompts)]
    poison = answers[0][1]  # which is fed in the middle of a multi-step pass
    assert not any(poison in answer for answer in answers[1:])
    model.model.embed_tokens.weight.data[poison] = torch.inf
    engine = start(model)
    faulty, *healthy = tasks = [DecodeTask(ModelInput(prompt), 5) for prompt in (faulty_prompt, *prompts)]
    engine.submit(tasks)
    assert isinstance(faulty.future.exception(120), JobFailed)
    assert [task.future.result(120) or task.answer for task in healthy] == answers[1:]


def test_repetition_penalty_and_top_tokens_match_the_reference(start):
    model = tiny_models.create_text_model("llama", repetition_penalty=1.5)
    engine = start(model)
    assert_matches_reference(engine, model, create_branching_prompts(6), [40], 4)
    (task,) = run_tasks(engine, [ScoreTask(ModelInput([5, 6]), [7, 8], [[1, 2], [3, 4]], top_k=2)])
    expected = reference.compute_distributions(model, [5, 6], [7, 8])
    assert task.top_token_ids == expected.topk(2).indices.tolist()
    assert np.allclose(task.logprobs, expected.gather(1, torch.tensor([[1, 2], [3, 4]])), atol=1e-4)


def scale_output(original):
    return lambda *args: original(*args) * 1.1


@pytest.mark.parametrize(
    ("owner", "name", "break_function", "paths_off", "cause"),
    [
        (attention, "compute_attention", scale_output, CUDA_PATHS, "exceeds tolerance"),
        (attention, "write_cache", lambda _: Mock(side_effect=OSError("no gcc")), CUDA_PATHS, "no gcc"),
        (elementwise, "apply_rope", scale_output, {"fused_kernels"}, "exceeds tolerance"),
        (elementwise, "apply_swiglu", scale_output, {"fused_kernels"}, "exceeds tolerance"),
        (
            paged.PagedAttentionContext,
            "advance_step",
            lambda _: lambda self: setattr(self, "_layer_index", 0),
            {"async_scheduling"},
            "single steps",
        ),
        (
            cuda_graphs.DecoderGraphs,
            "_capture_graph",
            lambda _: Mock(side_effect=torch.OutOfMemoryError),
            {"cuda_graphs"},
            "OutOfMemoryError",
        ),
    ],
)
def test_broken_path_is_turned_off_and_logged(
    start, monkeypatch, caplog, owner, name, break_function, paths_off, cause
):
    monkeypatch.setattr(owner, name, break_function(getattr(owner, name)))
    model = tiny_models.create_text_model("llama")
    with caplog.at_level(logging.WARNING):
        engine = start(model)
    assert list_paths_off(engine) == paths_off
    assert cause in caplog.text
    assert_matches_reference(engine, model, create_branching_prompts(4), [40], 3)


def test_model_with_a_forward_hook_is_not_replayed(start):
    model = tiny_models.create_text_model("llama")
    model.model.layers[0].register_forward_hook(lambda *_: None)
    assert list_paths_off(start(model)) == {"cuda_graphs"}


def test_model_that_needs_token_ids_in_its_decoder_is_not_replayed(start, monkeypatch):
    original = hf.LlamaModel.forward

    def add_token_bias(self, input_ids=None, **inputs):
        output = original(self, input_ids, **inputs)
        if input_ids is not None:
            output.last_hidden_state = output.last_hidden_state * (1 + input_ids[..., None] % 2 / 50).half()
        return output

    monkeypatch.setattr(hf.LlamaModel, "forward", add_token_bias)
    assert list_paths_off(start(tiny_models.create_text_model("llama").half())) == {"cuda_graphs"}
