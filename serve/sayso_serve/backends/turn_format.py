"""How a chat template lays out the assistant's turn: where reasoning, a text answer and a tool call go.

Nothing here is specific to a template. The layout is read off a few rendered probe conversations, so it
serves local templates and servers' alike.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sayso.backend import AnswerPosition, count_common_prefix
from sayso.reasoning import Markers, SplitOutput, find_markers, split_reasoning
from sayso.schema import ToolCall

QUESTION, _ANSWER, _REASONING = "sayso0question", "sayso0answer", "sayso0reasoning"
_USER = {"role": "user", "content": QUESTION}
_ASSISTANT = {"role": "assistant", "content": _ANSWER}
_PARTIAL_TAG = re.compile(r"[<\[][^<>\[\]\s]*\Z")
_HARMONY_HEADER = "<|channel|>final<|message|>"
_HARMONY_MARKERS = Markers("<|channel|>analysis<|message|>", "<|end|><|start|>assistant")

CALL_FORMAT_WARNING = (
    "This model's chat template does not write tool calls, so the call was scored as plain text, in a form "
    "that the model may never use."
)


class Probe(NamedTuple):
    messages: list[dict[str, Any]]
    add_generation_prompt: bool
    variables: dict[str, Any] = {}


PROBES = {
    "generation": Probe([_USER], True),
    "thinking_off": Probe([_USER], True, {"enable_thinking": False}),
    "answer": Probe([_USER, _ASSISTANT], False),
    "history": Probe([_USER, _ASSISTANT, {"role": "user", "content": "Go on"}], True),
    "reasoning": Probe([_USER, _ASSISTANT | {"reasoning_content": _REASONING}], False),
}


def build_call_probe(text: str, tool_calls: Sequence[ToolCall]) -> Probe:
    # Some templates demand ids of nine letters and digits.
    calls = [call.model_dump() | {"id": f"call{index:05}"} for index, call in enumerate(tool_calls)]
    return Probe([_USER, {"role": "assistant", "content": text, "tool_calls": calls}], False)


class Output(NamedTuple):
    reasoning: str | None  # None if there is none
    answer: str | None  # None if the output ends during the reasoning
    position: AnswerPosition


@dataclass(frozen=True)
class TurnFormat:
    """A turn is `start`, then `opener + reasoning + closer` or `no_reasoning`, then `answer_header + text +
    end`.

    The generation prompt is `start + generation_suffix`. The defaults suit a model that does not reason.
    """

    start: str = ""
    generation_suffix: str = ""
    no_reasoning: str = ""
    opener: str = "<think>\n"
    closer: str = "\n</think>\n\n"
    answer_header: str = ""
    end: str = ""

    def resolve_position(self, position: AnswerPosition) -> AnswerPosition:
        """Positions that give the same prompt get the same name."""
        if self.answer_header:
            return position
        return "start" if position == "start" or self.no_reasoning == self.generation_suffix else "answer"

    def extend_prompt(self, text: str, position: AnswerPosition, reasoning: str | None) -> str:
        """From a prompt for generation to one that ends at `position`."""
        if position == "start" and reasoning is None:
            return text
        no_reasoning = self.no_reasoning if text.endswith(self.generation_suffix) else ""
        block = self.opener + reasoning + self.closer if reasoning else no_reasoning
        return (
            text.removesuffix(self.generation_suffix)
            + block
            + ("" if position == "call" else self.answer_header)
        )

    def opens_reasoning(self, prompt_text: str) -> bool:
        return (
            bool(opener := self.opener.strip())
            and prompt_text.rstrip().endswith(opener)
            and self._is_prompt_open
        )

    def split_output(self, text: str, is_open: bool) -> Output:
        """With `is_open`, the prompt has opened the reasoning."""
        opener, stripped = self.opener.strip(), text.lstrip()
        if is_open or (opener and stripped.startswith(opener)):
            reasoning, closer, rest = stripped.removeprefix(opener).partition(self.closer.strip())
            split = SplitOutput(reasoning.strip(), rest.lstrip() if closer else None)
        else:
            split = split_reasoning(text)
        header = self.answer_header.strip()
        if header and split.answer and split.answer.lstrip().startswith(header):
            return Output(split.reasoning, split.answer.lstrip().removeprefix(header).lstrip(), "answer")
        if split.reasoning is None:
            return Output(None, text, "start")
        if split.answer and header.startswith(split.answer):  # the output ends inside the header
            return Output(split.reasoning, "", "call")
        return Output(split.reasoning, split.answer, "call")

    def extract_call(self, rendered: str | None, tool_calls: Sequence[ToolCall]) -> str | None:
        """The answer's text in a rendered `build_call_probe`. None if the template left a call out."""
        text = _get_tail(rendered)
        if text is None or not all(call.function.name in text for call in tool_calls):
            return None
        text = text.removeprefix(_find_shared_prefix([text, self.start]))
        for block in (self.no_reasoning, self.opener + self.closer):
            text = text.removeprefix(block)
        return text.removesuffix(self.end).rstrip()

    @property
    def _is_prompt_open(self) -> bool:
        return self.generation_suffix.strip() == self.opener.strip()


def derive_turn_format(rendered: Mapping[str, str | None]) -> TurnFormat:
    """`rendered` has the text of each of `PROBES`, or None where the template rejected it."""
    if (generation := _get_tail(rendered["generation"])) is None:
        return TurnFormat()
    answer, _, end = (_get_tail(rendered["answer"], _ANSWER) or "").partition(_ANSWER)
    answer = answer or (_get_tail(rendered["history"], _ANSWER) or generation).partition(_ANSWER)[0]
    reasoned = (_get_tail(rendered["reasoning"], _REASONING) or "").rpartition(_ANSWER)[0]
    start = _find_shared_prefix([generation, answer, reasoned or answer])
    if markers := find_markers(start):
        start = start[: start.index(markers.opener)]
    thinking_off = _get_tail(rendered["thinking_off"]) or ""
    suffix, answer, reasoned, thinking_off = (
        text.removeprefix(start) if text.startswith(start) else ""
        for text in (generation, answer, reasoned, thinking_off)
    )
    markers = _find_markers(suffix, answer, reasoned, thinking_off, rendered["generation"] or "")
    if markers is None:
        # White space before an answer belongs to its first token.
        header = answer if answer.strip() and answer.strip() != suffix.strip() else ""
        return TurnFormat(start, suffix, "" if header else suffix, answer_header=header, end=end)
    opener, closer = markers
    header = ""
    if answer.strip() and closer.endswith(answer) and closer.removesuffix(answer).strip():
        closer, header = closer.removesuffix(answer), answer
    closed_blocks = [text for text in (suffix, answer, thinking_off) if closer.strip() in text]
    expects_reasoning = not header and opener.strip() in (rendered["generation"] or "")
    no_reasoning = next(iter(closed_blocks), opener + closer if expects_reasoning else suffix)
    return TurnFormat(start, suffix, no_reasoning, opener, closer, header, end)


def _find_markers(
    suffix: str, answer: str, reasoned: str, thinking_off: str, whole_prompt: str
) -> Markers | None:
    """The text around reasoning, with its white space, up to where the answer's text starts."""
    opener, _, closer = reasoned.partition(_REASONING)
    if opener.strip() and closer.strip():
        return Markers(opener, closer)
    if answer == _HARMONY_HEADER:
        return Markers(_HARMONY_MARKERS.opener, _HARMONY_MARKERS.closer + answer)
    tags = find_markers(suffix + answer + thinking_off + whole_prompt)
    # A tag that opens the model's turn and that no finished answer has can only open reasoning.
    if not tags and not answer.strip() and re.fullmatch(r"<\w+>", tag := suffix.strip()):
        tags = Markers(tag, f"</{tag[1:]}")
    if not tags:
        return None
    for block in (suffix, answer, thinking_off):
        if match := re.fullmatch(rf"(\s*{re.escape(tags.opener)}\n?)(\s*{re.escape(tags.closer)}\s*)", block):
            return Markers(match[1], match[2])
    return tags if suffix == tags.opener else Markers(tags.opener + "\n", f"\n{tags.closer}\n\n")


def _get_tail(rendered: str | None, required: str = "") -> str | None:
    """What follows the probe's question, if that holds `required`."""
    _, question, tail = (rendered or "").rpartition(QUESTION)
    return tail if question and required in tail else None


def _find_shared_prefix(texts: list[str]) -> str:
    return _PARTIAL_TAG.sub("", texts[0][: count_common_prefix(min(texts), max(texts))])
