"""Both paths against plain transformers."""

import random
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.nn.functional import linear, pad
from transformers import AutoModelForCausalLM, AutoTokenizer

from sayso import JobFailed, Refused
from sayso.backend import DeviceBroken
from sayso_serve.engine import DecodeTask, EmbedTask, ModelInput, ScoreTask, memory, merged_linear, validation
from sayso_serve.engine.batch import PassBudget
from sayso_serve.engine.kv_cache.storage import KVCache
from testkit import GPT2, SMOL, reference, tiny_models
from tests.support.engine import (
    assert_matches_reference,
    count_reused_tokens,
    create_branching_prompts,
    run_tasks,
)

UNLIMITED = 2**63 - 1


@pytest.fixture
def forbid_trees(monkeypatch):
    return lambda: monkeypatch.setattr(validation, "_probe_packed_path", lambda *_: None)


@pytest.mark.parametrize(
    ("name", "max_packed_length"),
    [
        ("llama", UNLIMITED),
        ("qwen", UNLIMITED),
        ("qwen-moe", UNLIMITED),
        ("granite-text", UNLIMITED),
        ("gemma-window", UNLIMITED),
        ("mistral-window", UNLIMITED),
        ("qwen-window", UNLIMITED),
        ("unheeded-window", 4 * tiny_models.WINDOW),
        ("long-rope", tiny_models.WINDOW),
        ("gemma-soft-cap", 0),
        ("hybrid", 0),
        ("mamba", 0),
        ("rwkv", 0),
        ("alibi", 0),
    ],
)
def test_each_architecture_gets_a_path_that_matches_the_reference(start, name, max_packed_length):
    model, prompts = tiny_models.create_text_model(name), create_branching_prompts(16)
    assert max(map(len, prompts)) > 2 * tiny_models.WINDOW
    engine = start(model)
    assert engine.capabilities.max_packed_length == max_packed_length
    assert (count_reused_tokens(assert_matches_reference(engine, model, prompts, [40, 41, 42])) > 0) == (
        max_packed_length > 0
    )


@pytest.mark.parametrize("name", ["hybrid", "alibi", "gemma-soft-cap", "mistral-window"])
@pytest.mark.parametrize("kv_cache", [True, False])
def test_padded_path_prefills_the_shared_prefix_once(start, forbid_trees, name, kv_cache):
    forbid_trees()
    model, prefix = tiny_models.create_text_model(name), list(range(100, 160))
    engine = start(model, enable_prefix_caching=kv_cache)
    first = assert_matches_reference(
        engine, model, [prefix + prompt for prompt in create_branching_prompts(longest=20)], [40, 41, 42]
    )
    later = assert_matches_reference(engine, model, [[*prefix, 9], [*prefix[:-1], 9, 9]], [40])
    assert (
        (count_reused_tokens(first) >= 18 * len(prefix) and count_reused_tokens(later) > 0)
        if kv_cache
        else not count_reused_tokens(first + later)
    )


@pytest.mark.parametrize(("name", "shares"), [("hybrid", True), ("mamba", False)])
def test_model_that_would_drop_its_state_gets_no_shared_prefix_in_half_precision_either(start, name, shares):
    assert start(tiny_models.create_text_model(name).bfloat16()).capabilities.supports_shared_prefix == shares


def test_single_padded_decode_is_preempted_to_batch_with_later_tasks(start):
    model, prompts, rows = (
        tiny_models.create_text_model("hybrid", eos_token_id=None),
        [[5, 6, 7, 8], [5, 6, 9, 8]],
        [],
    )
    engine = start(model)
    first, second = (DecodeTask(ModelInput(prompt), 10) for prompt in prompts)

    def record_batch_size(_, args):
        rows.append(len(args[0]))
        if len(rows) == 2:
            engine.submit([second])

    engine.adapter.model.get_input_embeddings().register_forward_pre_hook(record_batch_size)
    run_tasks(engine, [first])
    second.future.result(timeout=120)
    assert rows == [1] * 2 + [2] * 10
    assert [first.answer, second.answer] == [
        reference.generate_greedily(model, prompt, 10) for prompt in prompts
    ]


@pytest.mark.parametrize("name", ["llama", "qwen", "granite-text", "mistral-window"])
def test_half_precision_stays_near_the_reference(start, name):
    model, answer = tiny_models.create_text_model(name).bfloat16(), [40, 41, 42]
    tasks = run_tasks(
        start(model), [ScoreTask(ModelInput(prompt), answer) for prompt in create_branching_prompts()]
    )
    expected = [reference.compute_logprobs(model, task.prompt.ids, answer) for task in tasks]
    assert count_reused_tokens(tasks) > 0
    assert np.abs(np.squeeze([task.logprobs for task in tasks]) - expected).mean() < 0.05


@pytest.mark.parametrize("name", ["llama", "qwen", "gemma-window"])
def test_sequences_too_long_for_the_cache_go_padded(start, name):
    model = tiny_models.create_text_model(name)
    assert (
        count_reused_tokens(
            assert_matches_reference(start(model, cache_bytes=1), model, create_branching_prompts(), [40, 41])
        )
        == 0
    )


@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_real_models_match_the_reference_on_both_paths(start, forbid_trees, name):
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
    )
    texts = ["The capital of France is", "The capital of Peru, they say, is", "The river", "One, two,"]
    prompts, answer = [tokenizer.encode(text) for text in texts], tokenizer.encode(" a large city")
    assert (
        count_reused_tokens(assert_matches_reference(start(model), model, prompts, answer, tolerance=1e-3))
        > 0
    )
    forbid_trees()
    assert (
        count_reused_tokens(assert_matches_reference(start(model), model, prompts, answer, tolerance=1e-3))
        == 0
    )


@pytest.mark.parametrize("budget", [PassBudget(1, 1, 1), PassBudget(7, 2, 3), PassBudget(64, 64, 64)])
@pytest.mark.parametrize("slots", [40, 10_000])
def test_pass_and_cache_sizes_change_nothing(start, budget, slots):
    model = tiny_models.create_text_model("llama")
    engine = start(model, cache_bytes=slots * 256)
    engine.budget = budget
    assert_matches_reference(engine, model, create_branching_prompts(), [40, 41, 42])
    assert engine.packed.scheduler.prefix_cache.capacity == slots
    assert (
        sum(keys.nbytes + values.nbytes for keys, values in engine.packed.model_runner.kv_cache.layers)
        == (slots + 1) * 256
    )


def test_long_private_contexts_match_the_reference(start):
    model, rng = tiny_models.create_text_model("llama"), random.Random(1)
    assert_matches_reference(
        start(model), model, [rng.choices(range(250), k=rng.randint(20, 200)) for _ in range(12)], [40]
    )


@pytest.mark.parametrize("name", ["llama", "alibi"])
def test_generation_config_applies_to_each_row_as_if_alone(start, name):
    stops = list(range(0, 300, 7))
    rules = {
        "repetition_penalty": 1.8,
        "no_repeat_ngram_size": 2,
        "min_new_tokens": 2,
        "suppress_tokens": [9, 11],
    }
    model = tiny_models.create_text_model(name, eos_token_id=stops, do_sample=True, temperature=3.0, **rules)
    tasks = assert_matches_reference(start(model), model, create_branching_prompts(), [40], new_tokens=12)
    assert len({len(task.answer) for task in tasks if isinstance(task, DecodeTask)}) > 2


def test_answers_that_repeat_their_prompt_match_plain_decoding(start):
    model = tiny_models.create_text_model("llama", eos_token_id=None)
    looping = [5, 6, 7]
    for _ in range(3):
        looping += reference.generate_greedily(model, looping, 12) + looping[-3:]
    assert_matches_reference(start(model), model, [looping, [9] * 8, [1, 2, 3] * 5], [40], new_tokens=40)


@pytest.mark.parametrize(("kv_cache", "computed"), [(True, 2), (False, 21)])
def test_cache_lasts_from_one_call_to_the_next_unless_it_is_off(start, kv_cache, computed):
    engine = start(tiny_models.create_text_model("llama"), enable_prefix_caching=kv_cache)
    first, second = (
        run_tasks(engine, [ScoreTask(ModelInput(list(range(20))), [30, 31])])[0] for _ in range(2)
    )
    assert (first.uncached_token_count, second.uncached_token_count) == (21, computed)


@pytest.mark.parametrize("name", ["llama", "hybrid"])
def test_running_out_of_memory_splits_the_batch(start, name):
    model, failures = tiny_models.create_text_model(name), []
    engine = start(model, disabled_fast_paths=["cuda_graphs"])  # a replay calls no hook

    def limit_pass_size(_, args):
        if args[0].shape[:2].numel() > 40:
            failures.append(args[0].shape)
            raise torch.OutOfMemoryError

    engine.adapter.model.model.layers[1].register_forward_pre_hook(limit_pass_size)
    assert_matches_reference(engine, model, create_branching_prompts(), [40, 41, 42])
    assert failures


@pytest.mark.parametrize("name", ["llama", "alibi"])
def test_failed_pass_and_cancelled_tasks_leave_the_engine_right(start, name):
    model = tiny_models.create_text_model(name)
    engine = start(model)
    with (
        engine.adapter.model.get_output_embeddings().register_forward_pre_hook(lambda *_: [][0]),
        pytest.raises(IndexError),
    ):
        run_tasks(engine, [ScoreTask(ModelInput([5, 6, 7, 8]), [1])])
    dropped = [DecodeTask(ModelInput(prompt), 1000) for prompt in create_branching_prompts()]
    engine.submit(dropped)
    for task in dropped:
        task.future.cancel()
    assert_matches_reference(engine, model, create_branching_prompts(), [40])
    assert all(len(task.answer) < 1000 for task in dropped)


@pytest.mark.parametrize("name", ["llama", "alibi"])
@pytest.mark.parametrize(("prompt", "answer"), [([5, 9999], [1]), ([5, 6], [1, 9999])])
def test_task_with_token_out_of_range_fails_alone(start, name, prompt, answer):
    model = tiny_models.create_text_model(name)
    invalid, valid = ScoreTask(ModelInput(prompt), answer), ScoreTask(ModelInput([5, 6, 7]), [1])
    start(model).submit([invalid, valid])
    with pytest.raises(Refused, match="token id 9999"):
        invalid.future.result(timeout=120)
    valid.future.result(timeout=120)
    assert np.ravel(valid.logprobs) == pytest.approx(
        reference.compute_logprobs(model, [5, 6, 7], [1]), abs=1e-4
    )


def test_other_tokens_can_be_scored_and_texts_embedded(start):
    model = tiny_models.create_text_model("granite-text")
    score = ScoreTask(ModelInput([5, 6]), [7, 8], candidate_ids=[[1, 2, 3], [4, 5, 6]], top_k=2)
    embeds = [EmbedTask([5, 6, 7, 8]), EmbedTask([9, 10, 11])]
    run_tasks(start(model), [score, *embeds])
    expected = reference.compute_distributions(model, [5, 6], [7, 8])
    assert np.allclose(score.logprobs, expected.gather(1, torch.tensor(score.candidate_ids)), atol=1e-5)
    assert score.top_token_ids == expected.topk(2).indices.tolist()
    for task in embeds:
        states = model.model(torch.tensor([task.tokens])).last_hidden_state
        assert task.embedding == pytest.approx(states[0].mean(0).tolist(), abs=1e-5)


@pytest.mark.parametrize("new_tokens", [2, 5, 20])
@pytest.mark.parametrize("penalty", [1.0, 1.05])
def test_speculative_decoding_matches_greedy_decoding(start, new_tokens, penalty):
    model, passes = tiny_models.create_text_model("llama", eos_token_id=None, repetition_penalty=penalty), []
    with torch.no_grad():  # a model that is blind to context cycles, and so makes guesses come true
        for layer in model.model.layers:
            layer.self_attn.o_proj.weight *= 0.02
    engine = start(model)
    engine.adapter.model.register_forward_hook(lambda *_: passes.append(1))
    wrong = [token for token in range(10, 250) for _ in range(2)]
    cycling = [5, *reference.generate_greedily(model, [5], 60)]
    for prompt in (wrong, [5], cycling):
        passes.clear()
        (task,) = run_tasks(engine, [DecodeTask(ModelInput(prompt), new_tokens)])
        assert task.answer == reference.generate_greedily(model, prompt, new_tokens)
        assert task.uncached_token_count <= len(task.tokens)
    assert len(passes) < len(task.answer) or new_tokens == 2


@pytest.mark.parametrize("name", ["llama", "alibi"])
@pytest.mark.parametrize("fault", ["overflow", "exception"])
def test_faulty_task_in_a_pass_fails_alone_and_yields_no_value(start, name, fault):
    model, poison = tiny_models.create_text_model(name, suppress_tokens=[250]), 250
    engine = start(model)

    def inject_fault(_, args, embeddings):
        if fault == "exception" and (args[0] == poison).any():
            raise ZeroDivisionError
        return embeddings.masked_fill((args[0] == poison)[..., None], torch.inf)

    engine.adapter.model.get_input_embeddings().register_forward_hook(inject_fault)
    engine.budget = PassBudget(24, 24, 8)
    prompt = ModelInput([5, 6, poison, *range(10, 40)])
    faulty, healthy = (
        [ScoreTask(prompt, [1]), DecodeTask(prompt, 4)],
        [DecodeTask(ModelInput(each), 4) for each in create_branching_prompts()],
    )
    engine.submit(faulty + healthy)
    for task in faulty:
        assert isinstance(task.future.exception(120), JobFailed if fault == "overflow" else ZeroDivisionError)
    for task in healthy:
        task.future.result(120)
        assert task.answer == reference.generate_greedily(model, task.prompt.ids, 4)
    assert_matches_reference(engine, model, create_branching_prompts(), [40, 41])


def test_broken_device_fails_the_health_check(start, monkeypatch):
    engine = start(tiny_models.create_text_model("llama"))
    engine.check_health()
    monkeypatch.setattr(
        engine.adapter, "to_tensor", Mock(side_effect=RuntimeError("device-side assert triggered"))
    )
    for call in (lambda: run_tasks(engine, [ScoreTask(ModelInput([5, 6]), [1])]), engine.check_health):
        with pytest.raises(DeviceBroken):
            call()


def test_cache_is_allocated_at_load_and_one_that_does_not_fit_is_refused(start, monkeypatch):
    model, allocate = tiny_models.create_text_model("llama"), KVCache.get_layer
    assert len(start(model).packed.model_runner.kv_cache.layers) == 2

    def fail_large_allocation(kv_cache, *args):
        if kv_cache.slot_count > 1000:
            raise torch.OutOfMemoryError
        return allocate(kv_cache, *args)

    monkeypatch.setattr(KVCache, "get_layer", fail_large_allocation)
    with pytest.raises(Refused, match="cache_size: 64 MiB could not be allocated"):
        start(model, cache_bytes=2**26)
    monkeypatch.setattr(memory, "get_free_bytes", lambda _: 2**25)
    with pytest.raises(Refused, match="cache_size: it is 64 MiB, and this replica has 32 MiB"):
        start(model, cache_bytes=2**26)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "has_tree", "decodes_together"),
    [("rwkv", False, False), ("hybrid", False, True), ("qwen-moe", True, True)],
)
def test_half_precision_hides_no_mixing_of_rows_from_the_checks(
    start, name, has_tree, decodes_together, dtype
):
    capabilities = start(tiny_models.create_text_model(name).to(dtype)).capabilities
    assert (capabilities.max_packed_length > 0, capabilities.supports_batched_decode) == (
        has_tree,
        decodes_together,
    )


def test_half_precision_hides_no_mixing_of_branches_from_the_checks(start):
    model = tiny_models.create_text_model("llama").bfloat16()
    # Like a weak convolution over positions, which no mask can confine to a branch.
    model.model.layers[0].mlp.register_forward_pre_hook(
        lambda _, args: args[0] + 0.05 * pad(args[0], (0, 0, 1, -1))
    )
    assert start(model).capabilities.max_packed_length == 0


def test_logits_are_not_rounded_to_half_precision(start):
    adapter = start(tiny_models.create_text_model("llama").bfloat16()).adapter
    logits = adapter.compute_logits([1], input_ids=adapter.to_tensor([[5, 6]]))
    assert logits.dtype == torch.float32
    assert (logits != logits.bfloat16()).float().mean() > 0.9


@pytest.mark.parametrize("name", ["llama", "alibi"])
def test_dither_changes_only_its_own_tasks_rounding(start, name):
    engine, prompt = start(tiny_models.create_text_model(name).half()), list(range(10, 30))
    before, dithered, after = (
        run_tasks(engine, [ScoreTask(ModelInput(prompt, dither_seed=seed), [40, 41])])[0].logprobs
        for seed in (0, 1, 0)
    )
    assert np.abs(np.subtract(after, before)).max() < 0.02
    assert 0 < np.abs(np.subtract(dithered, after)).max() < 0.05


@pytest.mark.parametrize("name", ["fused_modules", "float32_logits"])
def test_module_replacement_that_changes_the_output_is_undone(start, monkeypatch, caplog, name):
    model = tiny_models.create_text_model("llama").half()
    monkeypatch.setattr(torch, "mm", Mock(side_effect=RuntimeError("no such kernel")))
    if name == "fused_modules":
        monkeypatch.setattr(merged_linear.MergedLinear, "forward", lambda self, x: x @ self.weight.T * 2)
    else:
        monkeypatch.setattr(merged_linear, "linear", lambda x, *rest: linear(x, *rest) * x.element_size() / 2)
    engine = start(model, disabled_fast_paths=[] if name == "float32_logits" else ["float32_logits"])
    assert not engine.fast_paths.is_on(name)
    assert f"{name} is off" in caplog.text
    (task,) = run_tasks(engine, [ScoreTask(ModelInput([5, 6, 7]), [8, 9])])
    assert np.ravel(task.logprobs) == pytest.approx(
        reference.compute_logprobs(model, [5, 6, 7], [8, 9]), abs=0.02
    )
