"""Wraps a loaded model as a backend."""

import json
from copy import deepcopy
from typing import Any

from transformers import ProcessorMixin

from sayso.schema import Capability, ModelIdentity
from sayso_serve.backends.transformers.audio_prompt_encoder import AudioPromptEncoder
from sayso_serve.backends.transformers.backend import TransformersBackend
from sayso_serve.backends.transformers.mistral import MistralPromptEncoder
from sayso_serve.backends.transformers.prompt_encoder import PromptEncoder, get_tokenizer
from sayso_serve.backends.transformers.whisper import WhisperBackend, WhisperPromptEncoder
from sayso_serve.config import TransformersConfig


def wrap_model(
    model: Any,
    processor: Any,
    config: TransformersConfig | None = None,
    *,
    revision: str | None = None,
    owns_model: bool = False,
    hints: dict[Capability, str] | None = None,
) -> TransformersBackend:
    """Unless `owns_model` is set, `model` and `processor` are left unchanged, and no weight is merged.

    Args:
        model: A transformers model. It runs on its own device and in its own dtype.
        processor: Its processor or tokenizer.
        config: The settings other than those for loading. By default, the defaults.
        revision: The checkpoint's, for the result's `model`.
        owns_model: Whether nothing else will use `model` and `processor`.
        hints: Why a capability is missing, for error messages.
    """
    config = config or TransformersConfig(
        kind="transformers", model=model.name_or_path or type(model).__name__
    )
    processor = processor if owns_model else deepcopy(processor)  # a tokenizer keeps each call's settings
    variables = config.chat_template_kwargs
    identity = ModelIdentity(
        id=config.model,
        revision=revision,
        dtype=str(model.dtype).removeprefix("torch."),
        device=model.device.type,
        settings=config.language or (json.dumps(variables, sort_keys=True) if variables else None),
    )
    if model.config.is_encoder_decoder:
        return WhisperBackend(
            config, model, WhisperPromptEncoder(processor, model, config.language), identity, owns_model
        )
    encoder = _select_encoder_class(processor)(processor, model, variables)
    encoder.hints |= hints or {}
    return TransformersBackend(config, model, encoder, identity, owns_model)


def _select_encoder_class(processor: Any) -> type[PromptEncoder]:
    # By name, as the class can be imported only where mistral-common is installed.
    if type(get_tokenizer(processor)).__name__ == "MistralCommonBackend":
        return MistralPromptEncoder
    return AudioPromptEncoder if isinstance(processor, ProcessorMixin) else PromptEncoder
