"""Half precision and quantized checkpoints."""

import numpy as np
import pytest
import torch
import transformers as hf
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from torchao.quantization import Int8WeightOnlyConfig

from sayso_serve.backends.transformers import loading
from sayso_serve.devices import list_dtypes
from testkit import SMOL, reference, tiny_models
from tests.support import create_test_backend, explain

REQUESTS = [
    {"messages": "Which river runs through Cairo?", "answer": "The Nile runs through it."},
    {"messages": "Translate good morning into French", "answer": "Bonjour."},
]


def test_intervals_of_exact_results_cover_the_float32_values():
    found = {}
    for dtype in ("float32", "float16", "bfloat16"):
        backend = create_test_backend(kind="transformers", model=SMOL, dtype=dtype)
        found[dtype] = [explain(backend, **request) for request in REQUESTS]
    assert all(result.low == result.high for result in found["float32"])
    expected = np.concatenate([result.values for result in found.pop("float32")])
    for results in found.values():
        low, high = (
            np.concatenate([getattr(result, bound) for result in results]) for bound in ("low", "high")
        )
        assert np.mean((low <= expected) & (expected <= high)) >= 0.9
        assert 0 < np.linalg.norm(high - low) / 2 < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize(("scale", "expected"), [(1, "float16"), (1e5, "bfloat16")])
def test_auto_takes_float16_unless_the_model_overflows_in_it(tmp_path, monkeypatch, scale, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(loading, "list_dtypes", lambda name, _: list_dtypes(name, torch.device("cuda")))
    model = tiny_models.create_text_model("llama")
    model.model.layers[0].mlp.down_proj.weight.data *= scale
    model.save_pretrained(tmp_path)
    tiny_models.create_tokenizer().save_pretrained(tmp_path)
    assert (
        explain(create_test_backend(kind="transformers", model=str(tmp_path)), "a b", answer="c").model.dtype
        == expected
    )


def save_compressed(scheme, source, directory):
    model = hf.AutoModelForCausalLM.from_pretrained(source)
    group = preset_name_to_scheme(scheme, ["Linear"])
    if group.weights.group_size:
        group.weights.group_size = 32
    apply_quantization_config(model, QuantizationConfig(config_groups={"all": group}, ignore=["lm_head"]))
    for name, parameter in model.named_parameters():
        if name.endswith(("_scale", "_zero_point")):
            parameter.data.fill_(0.08 * name.endswith("_scale"))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(directory)
    compressor.update_config(directory)


@pytest.mark.parametrize("method", ["torchao", "W4A16", "FP8_DYNAMIC", "bitsandbytes"])
def test_quantized_checkpoint_runs_on_the_prefix_tree(checkpoints, tmp_path, method):
    configs = {
        "torchao": hf.TorchAoConfig(Int8WeightOnlyConfig(version=2)),
        "bitsandbytes": hf.BitsAndBytesConfig(load_in_8bit=True),
    }
    if method in configs:
        hf.AutoModelForCausalLM.from_pretrained(
            checkpoints("llama"), quantization_config=configs[method], device_map="cpu"
        ).save_pretrained(tmp_path)
    else:
        save_compressed(method, checkpoints("llama"), tmp_path)
    (tokenizer := tiny_models.create_tokenizer()).save_pretrained(tmp_path)
    backend = create_test_backend(kind="transformers", model=str(tmp_path))
    result = explain(backend, "a b", answer="So")
    model = hf.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32, device_map="cpu")
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "a b"}], add_generation_prompt=True, return_dict=False
    )
    expected = sum(
        reference.compute_logprobs(model, prompt, tokenizer.encode("So", add_special_tokens=False))
    )
    assert result.grand_value == pytest.approx(expected, abs=1e-3 if method in ("torchao", "W4A16") else 0.3)
    assert backend.engine.max_packed_length > 0
    assert all(low < high for low, high in zip(result.low, result.high, strict=True))
