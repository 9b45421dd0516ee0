"""Models whose tokenizer is mistral-common, which has no Jinja template."""

import re
from functools import cached_property
from typing import Any

from sayso.audio import Clip
from sayso.backend import AnswerPosition
from sayso.errors import Refused
from sayso.players import Media, Prompt, PromptOptions, Turn
from sayso_serve.backends.transformers.audio_prompt_encoder import AudioPromptEncoder
from sayso_serve.backends.transformers.template import apply_first_accepted, convert_template_errors
from sayso_serve.engine import ModelInput
from sayso_serve.waveforms import convert_to_waveform


class MistralPromptEncoder(AudioPromptEncoder):
    """mistral-common builds the ids itself, from base64 WAV, and never reads text as control tokens."""

    def encode(self, prompt: Prompt, position: AnswerPosition = "start") -> ModelInput:
        if prompt.options.chat_template:
            return apply_first_accepted(prompt, lambda turns: self._encode_turns(turns, prompt))
        if prompt.media:
            raise Refused("this model takes audio only through its chat format", field="chat_template")
        ids = self.encode_output("\n".join(turn.text for turn in prompt.turns))
        start = [self.tokenizer.bos_token_id]
        return ModelInput(ids if ids[:1] == start else start + ids)

    def render_prompt(self, prompt: Prompt, position: AnswerPosition = "start") -> str:
        ids = self.encode(prompt).ids
        once = [token for i, token in enumerate(ids) if token != self._audio_id or ids[i - 1] != token]
        return str(self.tokenizer.decode(once, skip_special_tokens=False))

    def encode_text(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def encode_output(self, text: str) -> list[int]:
        ids = []
        for index, piece in enumerate(self._special_pattern.split(text)):
            ids += [self._special_ids[piece]] if index % 2 else self.encode_text(piece)
        return ids

    def strip_special_tokens(self, text: str) -> str:
        return self._special_pattern.sub("", text)

    @cached_property
    def _special_ids(self) -> dict[str, int]:
        ids = [token for token in self.tokenizer.all_special_ids if token != self._audio_id]
        return dict(zip(self.tokenizer.convert_ids_to_tokens(ids), ids, strict=True))

    @cached_property
    def _special_pattern(self) -> re.Pattern[str]:
        return re.compile(f"({'|'.join(map(re.escape, self._special_ids))})")

    def _encode_turns(self, turns: list[Turn], prompt: Prompt) -> ModelInput:
        options = prompt.options
        messages = [{**turn.fields, "content": self._build_content(turn, options)} for turn in turns]
        if not options.verbatim:
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
        # A stored job's prompts lack the tools where the processor dropped them.
        tools = None if options.verbatim and self._extractor else prompt.tools
        arguments = {
            "tokenize": True,
            "return_dict": True,
            "continue_final_message": options.continue_final_message,
        }
        effort = (self._variables | options.chat_template_kwargs).get("reasoning_effort")
        with convert_template_errors():
            features = {}
            if prompt.media:
                features = self._processor.apply_chat_template(messages, return_tensors="pt", **arguments)
            if features and not tools:
                return self._build_input(features["input_ids"][0].tolist(), features, prompt)
            # Voxtral's processor does not pass the tools on to the tokenizer.
            encoded = self.tokenizer.apply_chat_template(
                messages, tools, reasoning_effort=effort, **arguments
            )
        return self._build_input(list(encoded["input_ids"]), features, prompt)

    def _build_content(self, turn: Turn, options: PromptOptions) -> Any:
        if not turn.has_media:
            return turn.text
        return [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "audio", "base64": self._encode_wav(part)}
            for part in turn.parts
        ]

    def _encode_wav(self, clip: Media) -> str:
        assert isinstance(clip, Clip)
        rate = self._extractor.sampling_rate
        samples = (convert_to_waveform(clip, rate) * 32768).round().clamp(-32768, 32767).short().numpy()
        return Clip(samples, rate, clip.noise).encode_base64_wav()
