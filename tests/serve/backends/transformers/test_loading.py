"""Whose code runs, and on which devices."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from sayso import Refused
from sayso_serve.backends.transformers.loading import get_device_placement
from testkit import reference, tiny_models, user_message
from testkit.audio_files import audio_bytes_part, encode_wav, generate_tones
from tests.support import create_test_backend, explain
from tests.support.logs import read_log

CODE = """
from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM

Path({witness!r}).touch()

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


def test_checkpoints_code_runs_only_if_the_config_says_so(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    directory, witness = shutil.copytree(checkpoints("llama"), tmp_path / "own"), tmp_path / "ran"
    (directory / "own.py").write_text(CODE.format(witness=str(witness)))
    own = {
        "model_type": "own",
        "architectures": ["OwnModel"],
        "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"},
    }
    (directory / "config.json").write_text(
        json.dumps(json.loads((directory / "config.json").read_text()) | own)
    )
    with pytest.raises(Refused, match="custom code"):
        create_test_backend(kind="transformers", model=str(directory))
    assert not witness.exists()
    trusted = create_test_backend(kind="transformers", model=str(directory), trust_remote_code=True)
    stock = create_test_backend(kind="transformers", model=checkpoints("llama"))
    assert witness.exists()
    fields = {"max_new_tokens": 4, "value": "tfidf_cosine"}
    assert explain(trusted, "a b", **fields).values == explain(stock, "a b", **fields).values


def test_model_is_sharded_over_its_own_gpus_and_never_onto_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (100 + gpu, 200))
    cuda, cpu = torch.device("cuda"), torch.device("cpu")
    assert get_device_placement(cuda, 2) == {"device_map": "balanced", "max_memory": {0: 100, 1: 101}}
    assert get_device_placement(cuda, 0.5) == get_device_placement(cuda, None) == {"device_map": cuda}
    assert get_device_placement(cpu, 2) == {"device_map": cpu}


def get_grand_value(directory, messages="a b", **fields):
    return explain(
        create_test_backend(kind="transformers", model=str(directory)), messages, answer="So", **fields
    ).grand_value


def test_peft_adapter_directory_loads_with_its_base_model(checkpoints, tmp_path):
    base = checkpoints("llama")
    lora = LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    (model := get_peft_model(hf.AutoModelForCausalLM.from_pretrained(base), lora)).save_pretrained(tmp_path)
    tokenizer = hf.AutoTokenizer.from_pretrained(base)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "a b"}], add_generation_prompt=True, return_dict=False
    )
    expected = sum(
        reference.compute_logprobs(model.eval(), prompt, tokenizer.encode("So", add_special_tokens=False))
    )
    assert get_grand_value(tmp_path) == pytest.approx(expected, abs=1e-4) != get_grand_value(base)


@pytest.mark.parametrize(
    ("missing", "cause"),
    [("projector", "lacks .* weights, such as .*projector"), ("adapter", "has_lora_adapter")],
)
def test_granite_speech_without_its_projector_or_adapter_is_refused(checkpoints, tmp_path, missing, cause):
    directory = shutil.copytree(checkpoints("granite-speech"), tmp_path / "granite")
    for path in directory.glob(f"{missing}_*"):
        path.unlink()
    weights = load_file(directory / "model.safetensors")
    save_file(
        {key: value.clone() for key, value in weights.items() if missing not in key},
        directory / "model.safetensors",
    )
    with pytest.raises(Refused, match=cause):
        create_test_backend(kind="transformers", model=str(directory))


def test_mistral_text_checkpoint_with_tekken_tokenizer(checkpoints, tmp_path):
    tiny_models.create_text_model("mistral-window").save_pretrained(tmp_path)
    shutil.copy(Path(checkpoints("voxtral")) / "tekken.json", tmp_path)
    tokenizer, model = (
        hf.AutoTokenizer.from_pretrained(tmp_path),
        hf.AutoModelForCausalLM.from_pretrained(tmp_path),
    )
    assert type(tokenizer).__name__ == "MistralCommonBackend"
    messages = [{"role": "system", "content": "Hi"}, {"role": "user", "content": "a b"}]
    prompt = tokenizer.apply_chat_template(messages, return_dict=False)
    expected = sum(
        reference.compute_logprobs(model, prompt, tokenizer.encode("So", add_special_tokens=False))
    )
    assert get_grand_value(tmp_path, [messages[0] | {"role": "developer"}, messages[1]]) == pytest.approx(
        expected, abs=1e-4
    )
    backend = create_test_backend(kind="transformers", model=str(tmp_path))
    assert explain(backend, "a b", value="tfidf_cosine", max_new_tokens=3).grand_value == pytest.approx(1)
    assert explain(backend, "a b", answer="So</s>", chat_template=False).answer_tokens == ["S", "o", "</s>"]


def test_voxtral_takes_tools_and_emptied_assistant_turns(checkpoints):
    backend = create_test_backend(kind="transformers", model=checkpoints("voxtral"))
    assert explain(backend, read_log("assistant_turns_as_players")).exact
    tools = [{"type": "function", "function": {"name": "hours", "parameters": {}}}]
    result = explain(
        backend,
        user_message(audio_bytes_part(encode_wav(generate_tones(300)), explain=False)),
        tools=tools,
        roles=["tools"],
        answer="So",
    )
    assert (result.players[0].name, abs(result.values[0]) > 1e-3) == ("hours", True)


def test_gemma_4_checkpoint_without_audio_serves_text(tmp_path):
    text = tiny_models.SIZE | {
        "pad_token_id": 0,
        "head_dim": 8,
        "global_head_dim": 8,
        "vocab_size_per_layer_input": 300,
        "hidden_size_per_layer_input": 4,
    }
    torch.manual_seed(0)
    model = hf.Gemma4ForConditionalGeneration(hf.Gemma4Config(text_config=text)).eval()
    model.save_pretrained(tmp_path)
    (tokenizer := tiny_models.create_tokenizer()).save_pretrained(tmp_path)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "a b"}], add_generation_prompt=True, return_dict=False
    )
    expected = sum(
        reference.compute_logprobs(model, prompt, tokenizer.encode("So", add_special_tokens=False))
    )
    assert get_grand_value(tmp_path) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["llama", "alibi"])
def test_stop_strings_end_an_answer_as_in_generate(tmp_path, name):
    model, tokenizer = (
        tiny_models.create_text_model(name, suppress_tokens=list(range(94, 300))),
        tiny_models.create_tokenizer(),
    )
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "a"}], add_generation_prompt=True, return_tensors="pt"
    )
    stop = tokenizer.decode(reference.generate_greedily(model, prompt, 12)[4:6])
    model.generation_config.update(stop_strings=[stop], _from_model_config=False)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    expected = model.generate(**prompt, max_new_tokens=12, tokenizer=tokenizer)[
        0, prompt["input_ids"].shape[1] :
    ]
    result = explain(create_test_backend(kind="transformers", model=str(tmp_path)), "a", max_new_tokens=12)
    assert (result.answer, result.answer_truncated) == (tokenizer.decode(expected), False)
    assert len(expected) <= 6
