"""A caller's model is explained as a loaded one is, and is left unchanged."""

import asyncio
import threading

import pytest
import torch
import transformers as hf

from sayso_serve.backends.transformers import wrap_model
from testkit import reference, tiny_models, user_message
from testkit.audio_files import audio_bytes_part, encode_wav, generate_tones
from tests.support import create_test_backend, explain

REQUESTS = [{"value": "answer_logprob", "answer": "So"}, {"value": "tfidf_cosine", "max_new_tokens": 4}]


def take_snapshot(model):
    def describe_attribute(value):
        if isinstance(value, dict):  # hooks, parameters, buffers and submodules
            return {key: id(item) for key, item in value.items()}
        return value if isinstance(value, int | float | str | None) else id(value)

    return (
        [
            {key: describe_attribute(value) for key, value in vars(module).items()}
            for module in model.modules()
        ],
        {
            name: (tensor.tolist(), tensor.requires_grad)
            for name, tensor in model.state_dict(keep_vars=True).items()
        },
        model.config.to_dict() | {"attention": model.config.get_text_config()._attn_implementation},
        model.generation_config.to_dict(),
    )


def explain_wrapped(model, processor, messages, **fields):
    backend = wrap_model(model, processor)
    results = [explain(backend, messages, **request, **fields) for request in REQUESTS]
    asyncio.run(backend.close())
    return results


@pytest.mark.parametrize("name", ["llama", "gemma-window", "hybrid", "long-rope", "granite-speech"])
def test_wrapped_model_matches_the_loaded_one_and_is_unchanged(checkpoints, name):
    directory, is_audio = checkpoints(name), name == "granite-speech"
    model_class = hf.AutoModelForMultimodalLM if is_audio else hf.AutoModelForCausalLM
    model, processor = (
        model_class.from_pretrained(directory).train(),
        hf.AutoProcessor.from_pretrained(directory),
    )
    messages = user_message("a b", *[audio_bytes_part(encode_wav(generate_tones(300)))] * is_audio)
    before = take_snapshot(model)

    results = explain_wrapped(model, processor, messages, audio_players="runs")

    assert take_snapshot(model) == before
    loaded = create_test_backend(kind="transformers", model=directory)
    for result, request in zip(results, REQUESTS, strict=True):
        expected = explain(loaded, messages, audio_players="runs", **request)
        assert (result.answer, result.values) == (expected.answer, pytest.approx(expected.values, abs=1e-3))


def test_half_precision_model_keeps_its_head_and_its_generation_config():
    model = tiny_models.create_text_model("llama", repetition_penalty=1.5).bfloat16()
    before = take_snapshot(model)
    explain_wrapped(model, tiny_models.create_tokenizer(), "a b")
    assert take_snapshot(model) == before


def test_model_that_rescales_its_own_weights_is_unchanged():
    config = hf.RwkvConfig(vocab_size=300, hidden_size=32, num_hidden_layers=2, rescale_every=1)
    before = take_snapshot(model := hf.AutoModelForCausalLM.from_config(config))
    explain_wrapped(model, tiny_models.create_tokenizer(), "a b")
    assert take_snapshot(model) == before


def test_wrapping_copies_no_weight():
    model = tiny_models.create_text_model("llama")
    wrapped = wrap_model(model, tiny_models.create_tokenizer()).engine.adapter.model
    assert [each.data_ptr() for each in wrapped.parameters()] == [
        each.data_ptr() for each in model.parameters()
    ]


def test_callers_hook_applies_and_is_not_copied():
    class Steering:
        def __init__(self):
            self.lock, self.call_count = threading.Lock(), 0  # a lock cannot be copied

        def scale_output(self, module, inputs, output):
            self.call_count += 1
            return 3 * output

    model, tokenizer, steering = (
        tiny_models.create_text_model("llama"),
        tiny_models.create_tokenizer(),
        Steering(),
    )
    model.model.layers[0].mlp.register_forward_hook(steering.scale_output)
    result, _ = explain_wrapped(model, tokenizer, "a b")
    assert steering.call_count > 0
    messages = [{"role": "user", "content": "a b"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    with torch.no_grad():
        expected = sum(
            reference.compute_logprobs(model, prompt, tokenizer.encode("So", add_special_tokens=False))
        )
    assert result.grand_value == pytest.approx(expected, abs=1e-3)
