"""Tiny models with random weights, of the real classes and with the real processors."""

import base64
import json

import torch
import transformers as hf
from peft import LoraConfig
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

#: Weights this large make a random model's answer depend on its input.
INITIALIZER = {"initializer_range": 0.2}
ENCODER = (16, 2, 2)  # width, layers, heads
SIZE = {
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    **INITIALIZER,
    "bos_token_id": 256,
    "eos_token_id": 257,
    "pad_token_id": None,
}
#: Sharper attention, or a few tones would drown in Voxtral's 30 s of padding.
AUDIO_DECODER_SIZE = SIZE | {"initializer_range": 0.5}
WINDOW = 12
_LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}

TEXT = {
    "llama": lambda: hf.LlamaConfig(**SIZE),
    "qwen": lambda: hf.Qwen3Config(**SIZE, head_dim=8),
    "qwen-moe": lambda: hf.Qwen3MoeConfig(
        **SIZE, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16
    ),
    "granite-text": lambda: hf.GraniteConfig(**SIZE, logits_scaling=3.0, attention_multiplier=0.2),
    "gemma-window": lambda: hf.Gemma3TextConfig(
        **SIZE, head_dim=8, sliding_window=WINDOW, layer_types=["sliding_attention", "full_attention"]
    ),
    "mistral-window": lambda: hf.MistralConfig(**SIZE, sliding_window=WINDOW),
    "qwen-window": lambda: hf.Qwen2Config(
        **SIZE, use_sliding_window=True, sliding_window=WINDOW, max_window_layers=1
    ),
    "unheeded-window": lambda: hf.LlamaConfig(**SIZE, sliding_window=4 * WINDOW),
    "gemma-soft-cap": lambda: hf.Gemma2Config(
        **SIZE, head_dim=8, attn_logit_softcapping=0.1, final_logit_softcapping=2.0
    ),
    "long-rope": lambda: hf.Phi3Config(
        **SIZE, original_max_position_embeddings=WINDOW, rope_parameters=dict(_LONG_ROPE)
    ),
    "hybrid": lambda: hf.Lfm2Config(**SIZE, layer_types=["conv", "full_attention"], conv_bias=True),
    "mamba": lambda: hf.MambaConfig(vocab_size=300, hidden_size=32, num_hidden_layers=2, **INITIALIZER),
    "rwkv": lambda: hf.RwkvConfig(vocab_size=300, hidden_size=32, num_hidden_layers=2),
    "gpt2": lambda: hf.GPT2Config(
        vocab_size=300, n_embd=32, n_layer=2, n_head=2, bos_token_id=256, eos_token_id=257, **INITIALIZER
    ),
    "alibi": lambda: hf.BloomConfig(vocab_size=300, hidden_size=32, n_layer=2, n_head=4, **INITIALIZER),
}

TEMPLATE = (
    "{{ bos_token }}{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>{% endif %}"
    "{% for m in messages %}"
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('system must come first') }}{% endif %}"
    "<|start|>{{ m.role }}\n{{ m.content + '' }}"
    "{% for call in m.tool_calls or [] %}"
    "{{ call.function.name }} {{ call.function.arguments | tojson }}{% endfor %}"
    "<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def create_text_model(name, **generation):
    torch.manual_seed(0)
    attention = "eager" if name == "gemma-soft-cap" else None
    model = hf.AutoModelForCausalLM.from_config(TEXT[name](), attn_implementation=attention).eval()
    model.generation_config.update(**generation)
    return model


def create_tokenizer(*special, template=TEMPLATE):
    """One token for each byte. Like the template, it puts <s> first."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<s>", "<|end|>", "<|start|>", *special])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="<|end|>",
        pad_token="<|end|>",
        add_bos_token=template is not None,
        chat_template=template,
    )


def save_checkpoint(name, directory, text=AUDIO_DECODER_SIZE, encoder=ENCODER):
    torch.manual_seed(0)
    model, processor = (
        (create_text_model(name), create_tokenizer())
        if name in TEXT
        else AUDIO[name](directory, text, encoder)
    )
    if name in AUDIO:  # a trained model never says its placeholder
        model.generation_config.suppress_tokens = [model.config.audio_token_id]
        model.generation_config._from_model_config = False
        model.generation_config.save_pretrained(directory)
    hf.PreTrainedModel.save_pretrained(model, directory)  # of a model with an adapter, only that
    processor.save_pretrained(directory)


def _create_qwen2_audio(_, text, encoder):
    special_tokens = ["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>", "<|im_start|>", "<|im_end|>"]
    text_tokenizer, (width, layers, heads) = create_tokenizer(*special_tokens, template=None), encoder
    tower = {"d_model": width, "encoder_layers": layers, "encoder_attention_heads": heads, **INITIALIZER}
    config = hf.Qwen2AudioConfig(
        audio_config={**tower, "encoder_ffn_dim": 4 * width, "num_mel_bins": 128},
        text_config={"model_type": "qwen2", **text},
        audio_token_index=text_tokenizer.convert_tokens_to_ids("<|AUDIO|>"),
    )
    processor = hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(feature_size=128), text_tokenizer)
    return hf.Qwen2AudioForConditionalGeneration(config), processor


def _build_transformer_config(width, layers, heads):
    shape = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    return {**shape, "intermediate_size": 4 * width, **INITIALIZER}


def _create_granite_speech(directory, text, encoder):
    text_tokenizer, (width, layers, heads) = create_tokenizer("<|audio|>"), encoder
    conformer = {"num_layers": layers, "hidden_dim": width, "num_heads": heads, "dim_head": width // heads}
    config = hf.GraniteSpeechConfig(
        text_config={"model_type": "granite", **text, "logits_scaling": 2.0},
        encoder_config={**conformer, "output_dim": 8, **INITIALIZER},
        projector_config={
            "model_type": "blip_2_qformer",
            "encoder_hidden_size": width,
            **_build_transformer_config(width, 1, heads),
        },
        audio_token_index=text_tokenizer.convert_tokens_to_ids("<|audio|>"),
        has_lora_adapter=True,
        **INITIALIZER,
    )
    model = hf.GraniteSpeechForConditionalGeneration(config)
    model.save_pretrained(directory)
    model.add_adapter(LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False))
    model.peft_config["default"].base_model_name_or_path = str(directory)
    return model, hf.GraniteSpeechProcessor(
        hf.GraniteSpeechFeatureExtractor(), text_tokenizer, chat_template=TEMPLATE
    )


def _create_voxtral(directory, text, encoder):
    special_tokens = (
        "INST /INST AVAILABLE_TOOLS /AVAILABLE_TOOLS TOOL_RESULTS /TOOL_RESULTS TOOL_CALLS TOOL_CONTENT "
    )
    special_tokens += "PREFIX MIDDLE SUFFIX SYSTEM_PROMPT /SYSTEM_PROMPT TRANSCRIBE IMG"
    names = dict(
        enumerate(["<unk>", "<s>", "</s>", "<pad>", *(f"[{mark}]" for mark in special_tokens.split())])
    )
    names |= {24: "[AUDIO]", 25: "[BEGIN_AUDIO]"}
    sizes = {"num_vocab_tokens": 256, "default_vocab_size": 300, "default_num_special_tokens": 44}
    mel = {"num_mel_bins": 128, "hop_length": 160, "window_size": 400}
    tekken = {
        "config": {"pattern": r"\s+|\S+", "version": "v7", **sizes},
        "vocab": [
            {"rank": i, "token_bytes": base64.b64encode(bytes([i])).decode(), "token_str": None}
            for i in range(256)
        ],
        "special_tokens": [
            {"rank": i, "token_str": names.get(i, f"<SPECIAL_{i}>"), "is_control": True} for i in range(44)
        ],
        "audio": {
            "sampling_rate": 16000,
            "frame_rate": 12.5,
            "audio_encoding_config": mel,
            "chunk_length_s": 30.0,
        },
    }
    source = directory.with_name("tekken")
    source.mkdir(exist_ok=True)
    (source / "tekken.json").write_text(json.dumps(tekken))
    decoder = {"model_type": "llama", **text, "head_dim": text["hidden_size"] // text["num_attention_heads"]}
    config = hf.VoxtralConfig(
        audio_config=_build_transformer_config(*encoder),
        text_config={**decoder, "bos_token_id": 1, "eos_token_id": 2},
        audio_token_id=24,
    )
    text_tokenizer = hf.MistralCommonBackend.from_pretrained(source)
    processor = hf.VoxtralProcessor(hf.WhisperFeatureExtractor(feature_size=128), text_tokenizer)
    return hf.VoxtralForConditionalGeneration(config), processor


AUDIO = {
    "granite-speech": _create_granite_speech,
    "qwen2-audio": _create_qwen2_audio,
    "voxtral": _create_voxtral,
}
