"""A stock transformers model behind the few calls that the runners make."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin
from transformers.modeling_outputs import BaseModelOutput

from sayso_serve.engine.dither import Dither
from sayso_serve.engine.logits_selector import LogitsSelector
from sayso_serve.engine.tasks import ModelInput
from sayso_serve.engine.transfer import copy_to_device


class PromptSlice(NamedTuple):
    """Positions `start` to `end` of a sequence, which begin at `batch_offset` in the flattened batch."""

    prompt: ModelInput
    start: int
    end: int
    batch_offset: int


class _StopForward(Exception):
    """Ends a forward pass early, from a hook."""


class ModelAdapter:
    """A causal language model, with or without a media encoder. It modifies `model`."""

    #: Positions that each sequence holds in memory besides its tokens.
    encoder_length = 0

    def __init__(self, model: Any) -> None:
        self.model = model.eval().requires_grad_(False)
        self.config = model.config.get_text_config(decoder=True)
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.dtype
        self.weight_bytes: int = model.get_memory_footprint()  # before any layer is replaced
        self.is_quantized = getattr(model, "hf_quantizer", None) is not None
        #: The sampler applies it to each row, so `generate` must not apply it to a padded batch too.
        self.generation_config = model.generation_config
        start_id = self.generation_config.decoder_start_token_id
        model.generation_config = GenerationConfig(decoder_start_token_id=start_id)
        #: Whether a LoRA adapter is enabled only for prompts with media, as in Granite Speech.
        self._has_media_lora = (
            getattr(model.config, "has_lora_adapter", False) and model._hf_peft_config_loaded
        )
        self._active_lora_id: int | None = None
        #: Whether Python code inside the model can act differently in each pass.
        self.has_dynamic_modules = self._has_media_lora or any(
            module._forward_hooks or module._forward_pre_hooks for module in model.modules()
        )
        self._dither = Dither(model.get_input_embeddings(), self.dtype)
        self.logits_selector = LogitsSelector(model)

    def to_tensor(self, data: Any) -> Tensor:
        return data if isinstance(data, Tensor) else copy_to_device(np.asarray(data, np.int64), self.device)

    @contextmanager
    def use_device(self) -> Iterator[None]:
        """Inference mode, with the model's GPU as this thread's current one, on which Triton launches."""
        is_cuda = self.device.type == "cuda"
        with torch.inference_mode(), torch.cuda.device(self.device) if is_cuda else nullcontext():
            yield

    def get_lora_id(self, prompt: ModelInput) -> int:
        """0 for the base weights. Prompts with different ids share neither a pass nor a cache entry."""
        return int(self._has_media_lora and prompt.media is not None)

    def build_inputs(self, ids: list[list[int]] | Tensor, slices: list[PromptSlice]) -> dict[str, Any]:
        """The model's arguments for a batch of token ids, with media embeddings at their placeholders."""
        if self._has_media_lora and slices:
            self._activate_lora(self.get_lora_id(slices[0].prompt))
        tokens = self.to_tensor(ids)
        placeholder_indices, media_embeddings = [], []
        for prompt, start, end, batch_offset in slices:
            if rows := [
                row for row, position in enumerate(prompt.media_positions) if start <= position < end
            ]:
                placeholder_indices += [batch_offset + prompt.media_positions[row] - start for row in rows]
                media_embeddings.append(self._get_media_embeddings(prompt)[rows])
        if not placeholder_indices:
            return {"input_ids": tokens}
        tokens.view(-1)[placeholder_indices] = 0  # a placeholder's id can lie outside the embedding table
        with self._dither.apply(self._build_dither_seeds(tokens, slices)):
            embeddings = self.model.get_input_embeddings()(tokens)
        embeddings.flatten(0, 1)[placeholder_indices] = torch.cat(media_embeddings).to(embeddings.device)
        return {"inputs_embeds": embeddings}

    def compute_logits(
        self, logits_indices: list[int] | Tensor, slices: Sequence[PromptSlice] = (), **inputs: Any
    ) -> Tensor:
        """(indices, vocabulary), at the given indices into the flattened batch."""
        ids = inputs.get("input_ids", inputs.get("decoder_input_ids"))
        with self._dither.apply(None if ids is None else self._build_dither_seeds(ids, slices)):
            indices = self.to_tensor(logits_indices if len(logits_indices) else [0])
            logits = self.logits_selector.compute_logits(indices, inputs)
        return logits[: len(logits_indices)]

    def prefill_cache(self, ids: list[int]) -> Any:
        """The model's own cache after these tokens."""
        inputs = self.build_inputs([ids], [PromptSlice(ModelInput(ids), 0, len(ids), 0)])
        return self.model(**inputs, use_cache=True, logits_to_keep=1).cache

    def compute_hidden_states(self, **inputs: Any) -> Tensor:
        """The last layer's, (batch, tokens, hidden size)."""
        states: Tensor = self._capture_arguments(self.model.get_output_embeddings(), inputs)[0][0]
        return states

    def generate(
        self, ids: list[list[int]], mask: list[list[int]], slices: list[PromptSlice], **options: Any
    ) -> Any:
        # Not the model's own override, which would switch adapters or detect a language again.
        inputs = self.build_inputs(ids, slices) | self._build_mask_inputs(mask)
        seeds = [[prompt.dither_seed] for prompt, *_ in slices]
        with self._dither.apply(self.to_tensor(seeds) if any(map(any, seeds)) else None):
            return GenerationMixin.generate(self.model, **inputs, **options)

    @contextmanager
    def use_attention(self, name: str) -> Iterator[None]:
        """Switch the decoder's attention implementation."""
        original = self.config._attn_implementation
        self.config._attn_implementation = name
        try:
            yield
        finally:
            self.config._attn_implementation = original

    def _activate_lora(self, lora_id: int) -> None:
        if lora_id != self._active_lora_id:
            (self.model.enable_adapters if lora_id else self.model.disable_adapters)()
            self._active_lora_id = lora_id

    def _build_dither_seeds(self, ids: Tensor, slices: Sequence[PromptSlice]) -> Tensor | None:
        """A seed for each of `ids`, or None if no prompt has one."""
        if not (dithered := [each for each in slices if each.prompt.dither_seed]):
            return None
        seeds = np.zeros(ids.numel(), np.int64)
        for prompt, start, end, offset in dithered:
            seeds[offset + max(0, len(prompt.ids) - 1 - start) : offset + end - start] = prompt.dither_seed
        return self.to_tensor(seeds).view(ids.shape)

    def _build_mask_inputs(self, mask: list[list[int]]) -> dict[str, Tensor]:
        return {"attention_mask": self.to_tensor(mask)}

    def _get_media_embeddings(self, prompt: ModelInput) -> Tensor:
        media = prompt.media
        assert media
        if media.embeddings is None:
            features = {
                name: value.to(self.device, self.dtype if value.is_floating_point() else value.dtype)
                for name, value in media.features.items()
            }
            media.embeddings, media.features = self._encode_media(prompt, features), {}
        embeddings: Tensor = media.embeddings
        return embeddings

    def _encode_media(self, prompt: ModelInput, features: dict[str, Tensor]) -> Tensor:
        # One prompt at a time, as some encoders attend to a batch's padding. The model merges text and media
        # itself, so the embeddings are read from its decoder's input.
        ids = self.to_tensor([prompt.ids])
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), **features}
        merged: Tensor = self._capture_arguments(self.model.get_decoder(), inputs)[1]["inputs_embeds"]
        return merged[0, list(prompt.media_positions)]

    def _capture_arguments(
        self, module: torch.nn.Module, inputs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Run the model up to `module`, and return the arguments that it would be called with."""
        captured = []

        def capture_and_stop(_: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
            captured.append((args, kwargs))
            raise _StopForward

        with module.register_forward_pre_hook(capture_and_stop, with_kwargs=True), suppress(_StopForward):
            self.model(**inputs, use_cache=False)
        return captured[0]


class EncoderDecoderAdapter(ModelAdapter):
    """The decoder cross-attends to the media encoder, as in Whisper. A task's tokens are the decoder's."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.encoder_length = model.config.max_source_positions

    def build_inputs(self, ids: list[list[int]] | Tensor, slices: list[PromptSlice]) -> dict[str, Any]:
        empty = torch.zeros(1, self.model.config.hidden_size, dtype=self.dtype, device=self.device)
        states: Any = torch.stack([self._get_media_embeddings(prompt) for prompt, *_ in slices] or [empty])
        return {"decoder_input_ids": self.to_tensor(ids), "encoder_outputs": BaseModelOutput(states)}

    def _build_mask_inputs(self, mask: list[list[int]]) -> dict[str, Tensor]:
        return {}  # only rows of equal length are batched

    def _encode_media(self, prompt: ModelInput, features: dict[str, Tensor]) -> Tensor:
        states: Tensor = self.model.get_encoder()(**features).last_hidden_state[0]
        return states
