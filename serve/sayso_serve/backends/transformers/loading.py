"""Loads a checkpoint onto its device, and hands it to `wrap_model`."""

import gc
import importlib.util
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModelForCausalLM, AutoProcessor, AutoTokenizer
from transformers.utils.hub import cached_file

from sayso.errors import describe_missing_extra
from sayso.schema import Capability
from sayso_serve.backends.transformers.backend import TransformersBackend
from sayso_serve.backends.transformers.prompt_encoder import get_tokenizer
from sayso_serve.backends.transformers.wrapping import wrap_model
from sayso_serve.checkpoints import ADAPTER_CONFIG, check_complete, convert_load_errors, locate_checkpoint
from sayso_serve.config import TransformersConfig
from sayso_serve.devices import list_dtypes, select_device, stays_finite

log = logging.getLogger(__name__)

#: Activations peak at a text's first token and at its first punctuation and line break.
_RANGE_PROBE = (
    'The bridge opened in 1932.\n\nWhy? It cost $4,817,000 - "too much", they said.\n{"größe": [1, 2]} 你好。'
)


def load_backend(config: TransformersConfig, accelerated: bool) -> TransformersBackend:
    # On a thread that ends. OpenMP keeps a team for each thread that has computed, and with more teams
    # than cores it puts the engine's to sleep between operations.
    with ThreadPoolExecutor(1) as loader:
        return loader.submit(_load_backend, config, accelerated).result()


def _load_backend(config: TransformersConfig, accelerated: bool) -> TransformersBackend:
    checkpoint = locate_checkpoint(config.model, config.revision)
    base = locate_checkpoint(checkpoint.base_model) if checkpoint.base_model else checkpoint
    device = select_device(accelerated)
    hub_options = {"revision": config.revision, "trust_remote_code": config.trust_remote_code}
    base_hub_options = hub_options | {"revision": None} if checkpoint.base_model else hub_options
    with convert_load_errors(config.model):
        model_config = AutoConfig.from_pretrained(base.source, **base_hub_options)
        uses_remote_code = config.trust_remote_code and "AutoModelForCausalLM" in getattr(
            model_config, "auto_map", {}
        )
        model_class: Any = AutoModelForCausalLM if uses_remote_code else _select_model_class(model_config)
        # A class with audio input, such as Gemma 4's, has checkpoints without an audio encoder.
        has_audio_encoder = (
            not uses_remote_code
            and "audio" in model_class.input_modalities
            and getattr(model_config, "audio_config", 1) is not None
        )
        has_adapter = _has_file(checkpoint.source, ADAPTER_CONFIG, config.revision)
        if getattr(model_config, "has_lora_adapter", False) and not has_adapter:
            raise ValueError(f"its config sets has_lora_adapter, and it has no {ADAPTER_CONFIG}")
        _require_libraries(model_config, has_adapter)
        # An adapter that was trained with another chat template brings its own tokenizer.
        if checkpoint is base or _has_file(checkpoint.source, "tokenizer_config.json", config.revision):
            processor, hints = _load_processor(checkpoint.source, hub_options, has_audio_encoder)
        else:
            processor, hints = _load_processor(base.source, base_hub_options, has_audio_encoder)
        dtypes = list_dtypes(config.dtype, device)
        for dtype in dtypes:
            model = _load_weights(
                model_class,
                base.source,
                model_config,
                has_adapter,
                dtype=dtype,
                **get_device_placement(device, config.gpus),
                **base_hub_options,
            )
            if has_adapter:
                _load_adapter(model, checkpoint.source, config.revision)
            # Whisper was trained in float16.
            if (
                dtype == dtypes[-1]
                or model_config.is_encoder_decoder
                or stays_finite(model, get_tokenizer(processor).encode(_RANGE_PROBE))
            ):
                break
            log.info("%s overflows in float16, so it runs in %s", config.model, dtypes[-1])
            model = None
            gc.collect()
        if device.type == "cuda" and {"cpu", "disk"} & {*getattr(model, "hf_device_map", {}).values()}:
            raise ValueError(f"its weights do not fit on {config.gpus:g} GPUs")
    revision = checkpoint.revision if checkpoint is base else f"{checkpoint.revision}+{base.revision}"
    return wrap_model(model, processor, config, revision=revision, owns_model=True, hints=hints)


def _load_processor(
    source: str, hub_options: dict[str, Any], has_audio_encoder: bool
) -> tuple[Any, dict[Capability, str]]:
    """The processor or the tokenizer, and the cause of any capability that is lost without the processor."""
    hints: dict[Capability, str] = {}
    if has_audio_encoder:
        try:
            return AutoProcessor.from_pretrained(source, **hub_options), hints
        except ImportError as error:  # as for an image processor, which text does not need
            hints["audio"] = f"its processor cannot be loaded: {str(error).strip().splitlines()[0]}"
    return AutoTokenizer.from_pretrained(source, **hub_options), hints


def _load_weights(model_class: Any, source: str, model_config: Any, has_adapter: bool, **options: Any) -> Any:
    # transformers' default attention leaves a soft cap out.
    soft_cap = getattr(model_config.get_text_config(), "attn_logit_softcapping", None)
    model, report = model_class.from_pretrained(
        source,
        attn_implementation="eager" if soft_cap else None,
        output_loading_info=True,
        # If it found an adapter, `from_pretrained` would report on that alone, and not on the model.
        adapter_kwargs={"subfolder": "no-adapter"} if has_adapter else None,
        **options,
    )
    check_complete(report["missing_keys"])
    return model


def _load_adapter(model: Any, source: str, revision: str | None) -> None:
    directory = (
        source
        if Path(source).is_dir()
        else snapshot_download(source, revision=revision, allow_patterns="adapter_*")
    )
    check_complete(model.load_adapter(directory).missing_keys)


def get_device_placement(device: torch.device, gpus: float | None) -> dict[str, Any]:
    """On several GPUs the layers are sharded evenly, which leaves each GPU memory for its layers' cache."""
    if device.type != "cuda" or (gpus or 1) <= 1:
        return {"device_map": device}
    device_indices = range(min(int(gpus or 1), torch.cuda.device_count()))
    return {
        "device_map": "balanced",
        "max_memory": {gpu: torch.cuda.mem_get_info(gpu)[0] for gpu in device_indices},
    }


def _select_model_class(model_config: Any) -> Any:
    # Asked for a causal model, transformers gives Whisper without its encoder, and BERT with random weights.
    if model_config.is_encoder_decoder and model_config.model_type != "whisper":
        raise ValueError("of the encoder-decoder models, only Whisper is supported")
    classes = [getattr(transformers, name, None) for name in model_config.architectures or []]
    if classes and classes[0] and classes[0].can_generate():
        return classes[0]
    causal = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(model_config), None)
    if causal is None or any(classes):
        raise ValueError(
            f"it is not a model that generates text ({', '.join(model_config.architectures or [])})"
        )
    return causal


def _has_file(source: str, name: str, revision: str | None) -> bool:
    with suppress(OSError):
        return bool(cached_file(source, name, revision=revision))
    return False


def _require_libraries(model_config: Any, has_adapter: bool) -> None:
    """Without these, transformers would only warn and then answer wrongly, or fail obscurely."""
    needs = [
        ("peft", "local", has_adapter),
        ("mistral_common", "audio", model_config.model_type == "voxtral"),
    ]
    for library, extra, is_needed in needs:
        if is_needed and not importlib.util.find_spec(library):
            raise ImportError(describe_missing_extra(f"{library} is missing, and this model", extra))
