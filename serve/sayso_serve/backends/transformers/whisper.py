"""Whisper: which segment of speech produced which word of the transcript."""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex
from cachetools import LRUCache

from sayso.backend import Answer, AnswerPosition
from sayso.errors import Refused
from sayso.estimators import Masks
from sayso.players import Game, Prompt, PromptOptions
from sayso.schema import ToolCall
from sayso.splitting.split import UNSPACED
from sayso_serve.backends.transformers.audio_prompt_encoder import AudioPromptEncoder
from sayso_serve.backends.transformers.backend import TransformersBackend
from sayso_serve.engine import ModelInput, ScoreTask
from sayso_serve.fairness import current_caller


class WhisperPromptEncoder(AudioPromptEncoder):
    """Whisper: one clip goes to the encoder, and any text is the prompt that precedes the transcript."""

    def __init__(self, processor: Any, model: Any, language: str | None) -> None:
        super().__init__(processor, model, {})
        self.capabilities.remove("embeddings")  # its decoder means nothing without a clip
        config = model.generation_config
        control_tokens = ["<|startofprev|>", "<|startoftranscript|>", "<|notimestamps|>"]
        self._previous, self._first, *self._last = self.tokenizer.convert_tokens_to_ids(control_tokens)
        #: The language tokens to choose from: one if it is configured, and none for an English-only model.
        self.languages: list[int] = []
        if getattr(config, "is_multilingual", False):
            self._last.insert(0, config.task_to_id["transcribe"])
            if language and f"<|{language}|>" not in config.lang_to_id:
                raise Refused(
                    f"this model does not know {language!r}; use a code such as en", field="language"
                )
            self.languages = (
                [config.lang_to_id[f"<|{language}|>"]] if language else [*config.lang_to_id.values()]
            )

    def encode(self, prompt: Prompt, position: AnswerPosition = "start") -> ModelInput:
        """With the first of `languages`."""
        if len(prompt.media) != 1:
            raise Refused(
                f"this model transcribes exactly one clip, and there are {len(prompt.media)}",
                field="messages",
            )
        rate = self._extractor.sampling_rate
        inputs = self._extractor(
            self._prepare_waveform(prompt.media[0]), sampling_rate=rate, return_tensors="pt"
        )
        return self._build_input(self._build_decoder_prompt(prompt), inputs, prompt)

    def render_prompt(self, prompt: Prompt, position: AnswerPosition = "start") -> str:
        text = str(self.tokenizer.decode(self._build_decoder_prompt(prompt)))
        if len(self.languages) > 1:
            text = text.replace(self.tokenizer.decode(self.languages[:1]), "<|language of the whole clip|>")
        return f"{prompt.media[0]} {text}"

    def encode_answer(self, text: str, options: PromptOptions, tool_calls: Sequence[ToolCall]) -> Answer:
        """Whisper writes a space before every transcript, except in scripts that have no spaces."""
        if options.verbatim or regex.match(rf"[\s{UNSPACED}]", text):
            return super().encode_answer(text, options, tool_calls)
        answer = super().encode_answer(" " + text, options, tool_calls)
        answer.text, answer.tokens[0] = text, answer.tokens[0].removeprefix(" ")
        return answer

    def build_detection_input(self, encoded: ModelInput) -> ModelInput:
        """The input after which the model names the clip's language."""
        return ModelInput([self._first], encoded.media)

    def set_language(self, encoded: ModelInput, language: int) -> ModelInput:
        index = -len(self._last) - 1
        return ModelInput([*encoded.ids[:index], language, *self._last], encoded.media)

    def _build_decoder_prompt(self, prompt: Prompt) -> list[int]:
        text = " ".join(turn.text for turn in prompt.turns).strip()
        before = [self._previous, *self.encode_text(" " + text)] if text else []
        return [*before, self._first, *self.languages[:1], *self._last]


class WhisperBackend(TransformersBackend):
    """Every coalition is transcribed in the language of the whole clip.

    Left to each coalition, the language would flip as words fall silent, and the values would show that.
    """

    prompt_encoder: WhisperPromptEncoder

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._languages: LRUCache[tuple[str, bytes], int] = LRUCache(256)  # by owner and clip
        self._detection_lock = asyncio.Lock()

    async def _encode_prompt(self, prompt: Prompt, position: AnswerPosition) -> ModelInput:
        encoded = await super()._encode_prompt(prompt, position)
        if len(self.prompt_encoder.languages) < 2:
            return encoded
        return self.prompt_encoder.set_language(encoded, await self._detect_language(prompt, encoded))

    async def _encode_coalitions(
        self, game: Game, masks: Masks, position: AnswerPosition
    ) -> list[ModelInput]:
        if len(self.prompt_encoder.languages) < 2:
            return await super()._encode_coalitions(game, masks, position)
        language = await self._detect_language(game.render([True] * game.size), None)
        return [
            self.prompt_encoder.set_language(encoded, language)
            for encoded in await super()._encode_coalitions(game, masks, position)
        ]

    async def _detect_language(self, full_prompt: Prompt, encoded: ModelInput | None) -> int:
        key, choices = (
            (current_caller.get().owner, full_prompt.media[0].compute_digest()),
            self.prompt_encoder.languages,
        )
        async with self._detection_lock:
            if key not in self._languages:
                opening = self.prompt_encoder.build_detection_input(
                    encoded or await super()._encode_prompt(full_prompt, "start")
                )
                await self._run_tasks([task := ScoreTask(opening, choices[:1], [choices])])
                self._languages[key] = choices[int(np.argmax(task.logprobs[0]))]
            return self._languages[key]
