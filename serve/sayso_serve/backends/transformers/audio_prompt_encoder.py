"""Encodes prompts for a model that takes audio input."""

from functools import cached_property
from typing import Any

from sayso.audio import Clip
from sayso.backend import AnswerPosition
from sayso.errors import Refused
from sayso.players import Media, Prompt, PromptOptions, Turn
from sayso_serve.backends.transformers.prompt_encoder import PromptEncoder
from sayso_serve.engine import MediaInput, ModelInput
from sayso_serve.waveforms import convert_to_waveform

#: What a processor returns for the text, which the engine builds itself.
_TEXT_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}


class AudioPromptEncoder(PromptEncoder):
    """A decoder whose processor expands a placeholder into one position for each frame of a clip."""

    def __init__(self, processor: Any, model: Any, variables: dict[str, Any]) -> None:
        super().__init__(processor, model, variables)
        self._extractor: Any = getattr(processor, "feature_extractor", None) or getattr(
            processor, "audio_processor", None
        )
        self._audio_id = getattr(model.config, "audio_token_id", None)
        if self._extractor:
            self.capabilities.add("audio")
            self.takes_media = True

    def encode(self, prompt: Prompt, position: AnswerPosition = "start") -> ModelInput:
        if not prompt.media:
            return super().encode(prompt, position)
        text = self._render(prompt, position)
        if text.count(self._processor.audio_token) != len(prompt.media):
            raise Refused(
                "the model's chat template takes no audio in a message of this role", field="messages"
            )
        inputs = self._processor(
            text=[text],
            audio=[self._prepare_waveform(clip) for clip in prompt.media],
            sampling_rate=self._extractor.sampling_rate,
            add_special_tokens=False,
            return_tensors="pt",
        )
        ids = inputs["input_ids"][0].tolist()
        if self._special_tokens.is_escaped(text):
            ids = self._special_tokens.encode(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))
        return self._build_input(ids, inputs, prompt)

    def _build_input(self, ids: list[int], inputs: Any, prompt: Prompt) -> ModelInput:
        features = {name: value for name, value in inputs.items() if name not in _TEXT_INPUTS}
        positions = tuple(i for i, token in enumerate(ids) if token == self._audio_id)
        content_hash = b"".join(media.compute_digest() for media in prompt.media)
        return ModelInput(ids, MediaInput(features, content_hash) if features else None, positions)

    def _prepare_waveform(self, clip: Media) -> Any:
        assert isinstance(clip, Clip)
        # A feature extractor with a fixed window would silently truncate the clip.
        window = getattr(self._extractor, "chunk_length", None)
        if window and clip.seconds > window:
            raise Refused(
                f"a clip is {clip.seconds:.2f} s long, and this model takes at most {window} s",
                field="messages",
            )
        return convert_to_waveform(clip, self._extractor.sampling_rate).numpy()

    def _build_content(self, turn: Turn, options: PromptOptions) -> Any:
        if not turn.has_media:
            return super()._build_content(turn, options)
        texts = [
            self._escape_text(part, turn, options) if isinstance(part, str) else None for part in turn.parts
        ]
        if options.chat_template and self._template_has_audio:
            return [_AUDIO_PART if text is None else {"type": "text", "text": text} for text in texts]
        return "".join(self._processor.audio_token if text is None else text for text in texts)

    @cached_property
    def _template_has_audio(self) -> bool:
        text = self._template and self._template.try_apply([{"role": "user", "content": [_AUDIO_PART]}])
        return self._processor.audio_token in (text or "")


#: Templates test for one of these keys. It is only rendered, never loaded.
_AUDIO_PART = {"type": "audio", "audio": "", "audio_url": ""}
