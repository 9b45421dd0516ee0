"""Encodes prompts and answers as token ids, and decodes them, for a text model."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

from transformers import ProcessorMixin

from sayso.backend import Answer, AnswerPosition, build_answer_from_prefixes
from sayso.errors import Refused
from sayso.players import Prompt, PromptOptions, Turn
from sayso.players.conversation import LoggedAnswer
from sayso.schema import Capability, ToolCall
from sayso_serve.backends.transformers.piecewise import PiecewiseTokenizer
from sayso_serve.backends.transformers.special_tokens import SpecialTokenEscaper
from sayso_serve.backends.transformers.template import ChatTemplate, apply_first_accepted
from sayso_serve.backends.turn_format import (
    CALL_FORMAT_WARNING,
    PROBES,
    Output,
    Probe,
    TurnFormat,
    build_call_probe,
    derive_turn_format,
)
from sayso_serve.engine import ModelInput


def get_tokenizer(processor: Any) -> Any:
    """A `tokenizer` attribute does not tell a processor, as mistral-common's tokenizer has one too."""
    return processor.tokenizer if isinstance(processor, ProcessorMixin) else processor


class PromptEncoder:
    """Applies the model's chat template. Without one, the model gets the messages' texts, a line apart.

    `variables` are the configuration's `chat_template_kwargs`.
    """

    takes_media = False
    #: The backend sets it, once it has passed its check.
    piecewise_tokenizer: PiecewiseTokenizer | None = None

    def __init__(self, processor: Any, model: Any, variables: dict[str, Any]) -> None:
        self._processor, self._variables = processor, variables
        self.tokenizer = get_tokenizer(processor)
        owners = [each for each in (processor, self.tokenizer) if getattr(each, "chat_template", None)]
        self._template = ChatTemplate(owners[0], variables) if owners else None
        self._derive_format = lru_cache(maxsize=64)(self._probe_format)
        config = model.config.get_text_config(decoder=True)
        lengths = ("max_position_embeddings", "max_target_positions", "max_seq_len")
        self.context_length: int | None = next(
            filter(None, (getattr(config, key, None) for key in lengths)), None
        )
        self.capabilities: set[Capability] = {"text", "logprobs", "distributions", "embeddings"}
        self.hints: dict[Capability, str] = {
            "audio": "it is a text-only model",
            "embeddings": "configure an `encoder`",
        }
        if getattr(self.tokenizer, "is_fast", False):
            self.capabilities.add("tokens")

    @cached_property
    def _special_tokens(self) -> SpecialTokenEscaper:
        source = self._template.source if self._template else ""
        return SpecialTokenEscaper(self.tokenizer, source, getattr(self._processor, "audio_token", None))

    def encode(self, prompt: Prompt, position: AnswerPosition = "start") -> ModelInput:
        return self._encode_rendered(self._render(prompt, position), prompt.options)

    def encode_batch(self, prompts: Iterable[Prompt], position: AnswerPosition) -> Iterable[ModelInput]:
        """As `encode`. It is lazy where prompts can hold media, whose features are large."""
        if self.takes_media or not self.piecewise_tokenizer:
            return (self.encode(prompt, position) for prompt in prompts)
        rendered = [(self._render(prompt, position), prompt.options) for prompt in prompts]
        plain_texts = [
            text
            for text, options in rendered
            if self._has_start_token(text, options) and not self._special_tokens.is_escaped(text)
        ]
        ids_by_text = dict(zip(plain_texts, self.piecewise_tokenizer.encode_batch(plain_texts), strict=True))
        return [
            ModelInput(ids) if (ids := ids_by_text.get(text)) else self._encode_rendered(text, options)
            for text, options in rendered
        ]

    def render_prompt(self, prompt: Prompt, position: AnswerPosition = "start") -> str:
        return self._special_tokens.restore(self._render(prompt, position))

    def list_warnings(self, prompt: Prompt) -> list[str]:
        template = None if prompt.options.verbatim else self._get_template(prompt.options)
        if template and template.moves_instructions([turn.fields for turn in prompt.turns]):
            return ["This model's chat template reads one system message, so all were joined at the start."]
        return []

    def encode_text(self, text: str) -> list[int]:
        """Control tokens stay text."""
        return self._special_tokens.encode(self._special_tokens.escape(text, from_model=True))

    def decode_ids(self, ids: list[int], keep_special: bool = False) -> str:
        """Without a last character that the answer's end cut in two."""
        text: str = self.tokenizer.decode(
            ids, skip_special_tokens=not keep_special, clean_up_tokenization_spaces=False
        )
        return text.rstrip("\ufffd")

    def build_answer(self, ids: list[int], content_count: int, text: str | None = None) -> Answer:
        """Only the first `content_count` ids are text. `text` is the answer as it was given, if it was."""
        decode = partial(self.decode_ids, keep_special=text is not None)
        prefixes = [decode(ids[: min(count, content_count)]) for count in range(1, len(ids) + 1)]
        return build_answer_from_prefixes(prefixes[-1] if text is None else text, ids, prefixes)

    def encode_answer(self, text: str, options: PromptOptions, tool_calls: Sequence[ToolCall]) -> Answer:
        turn_format, warnings = self.get_format(options), []
        if tool_calls:
            written = turn_format.extract_call(
                self._render_probe(build_call_probe(text, tool_calls), options), tool_calls
            )
            warnings = [] if written else [CALL_FORMAT_WARNING]
            text = written or str(LoggedAnswer(text, list(tool_calls), ""))
        ids = self.encode_text(text) if options.verbatim else self.encode_output(text)
        if not ids:
            raise Refused(f"this model's tokenizer finds no token in {text!r}", field="answer")
        if self.context_length and len(ids) > self.context_length:
            raise Refused(
                f"it has {len(ids)} tokens, and the model's context holds {self.context_length}",
                field="answer",
            )
        answer = self.build_answer(ids, len(ids), text)
        answer.position = turn_format.resolve_position("call" if tool_calls and not warnings else "answer")
        answer.tool_calls, answer.warnings = list(tool_calls), warnings
        if (generated := self.strip_special_tokens(text)) != text:
            answer.generated_text = generated
        return answer

    def encode_output(self, text: str) -> list[int]:
        """Text that the model wrote, in which a control token is that token."""
        return self._special_tokens.encode(self._special_tokens.escape_placeholder(text))

    def strip_special_tokens(self, text: str) -> str:
        return self._special_tokens.strip_special(text)

    def split_output(self, options: PromptOptions, prompt_ids: list[int], ids: list[int]) -> Output:
        if options.verbatim:
            return Output(None, self.decode_ids(ids), "start")
        turn_format = self.get_format(options)
        is_open = turn_format.opens_reasoning(self.decode_ids(prompt_ids[-64:], keep_special=True))
        return turn_format.split_output(self.decode_ids(ids, keep_special=True), is_open)

    def get_format(self, options: PromptOptions) -> TurnFormat:
        if options.verbatim or options.continue_final_message or not self._get_template(options):
            return TurnFormat()
        return self._derive_format(json.dumps(options.chat_template_kwargs, sort_keys=True))

    def find_token_offsets(self, text: str) -> list[int]:
        encoding = self.tokenizer(
            text,
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            verbose=False,
        )
        return sorted({start for start, _ in encoding["offset_mapping"]})

    def _has_start_token(self, text: str, options: PromptOptions) -> bool:
        """A chat template writes any special tokens itself."""
        if self._get_template(options):
            return True
        return self.tokenizer.bos_token_id is not None and text.startswith(self.tokenizer.bos_token)

    def _encode_rendered(self, text: str, options: PromptOptions) -> ModelInput:
        ids = self._special_tokens.encode(text, add_special_tokens=not self._has_start_token(text, options))
        # A model needs at least one input token, and `generate` starts from this token too.
        start_id = self.tokenizer.bos_token_id
        return ModelInput(ids or [self.tokenizer.eos_token_id if start_id is None else start_id])

    def _get_template(self, options: PromptOptions) -> ChatTemplate | None:
        return self._template if options.chat_template else None

    def _probe_format(self, variables: str) -> TurnFormat:
        options = PromptOptions(chat_template_kwargs=json.loads(variables))
        return derive_turn_format(
            {name: self._render_probe(probe, options) for name, probe in PROBES.items()}
        )

    def _render_probe(self, probe: Probe, options: PromptOptions) -> str | None:
        if template := self._get_template(options):
            options = PromptOptions(chat_template_kwargs=options.chat_template_kwargs | probe.variables)
            with suppress(Refused):
                return template.apply(probe.messages, options, None, probe.add_generation_prompt)
        return None

    def _render(self, prompt: Prompt, position: AnswerPosition = "start") -> str:
        options, start = prompt.options, ""
        if options.continue_final_message and prompt.reasoning is not None:
            # The reasoning goes before the message's text, which the template would not allow for.
            *turns, last = prompt.all_turns
            options, start = (
                replace(options, continue_final_message=False),
                self._special_tokens.escape(last.text, True),
            )
            prompt = replace(prompt, all_turns=turns, options=options)
        if template := self._get_template(options):
            tools = self._special_tokens.escape(prompt.tools)
            options = replace(
                options, chat_template_kwargs=self._special_tokens.escape(options.chat_template_kwargs)
            )
            text = apply_first_accepted(
                prompt,
                lambda turns: template.apply(
                    [self._build_message(turn, options) for turn in turns], options, tools
                ),
            )
        else:
            text = "\n".join(self._build_content(turn, options) for turn in prompt.turns)
        reasoning = self._special_tokens.escape(prompt.reasoning, from_model=True)
        return self.get_format(prompt.options).extend_prompt(text, position, reasoning) + start

    def _build_message(self, turn: Turn, options: PromptOptions) -> dict[str, Any]:
        fields = self._special_tokens.escape(turn.fields)
        for call in fields.get("tool_calls", []):
            call["function"]["arguments"] = self._special_tokens.escape_json(call["function"]["arguments"])
        return {**fields, "content": self._build_content(turn, options)}

    def _build_content(self, turn: Turn, options: PromptOptions) -> Any:
        return self._escape_text(turn.text, turn, options)

    def _escape_text(self, text: str, turn: Turn, options: PromptOptions) -> str:
        if not options.chat_template:  # the control tokens in it are the prompt's own
            return self._special_tokens.escape_placeholder(text)
        return str(self._special_tokens.escape(text, from_model=turn.role == "assistant"))
