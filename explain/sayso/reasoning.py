"""Finds a model's reasoning in the text of its output, by the markers that model families put around it."""

import re
from typing import NamedTuple

#: Markers whose closing form does not follow from the opening one.
_IRREGULAR_MARKERS = {
    "<|channel|>analysis<|message|>": "<|end|>",  # gpt-oss
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|begin_of_thought|>": "<|end_of_thought|>",
}
_TAG = r"(?i:[<\[◁](?:\w+:)?(?:think(?:ing)?|thoughts?|reason(?:ing)?)[>\]▷])"
_OPENER = re.compile("|".join([*map(re.escape, _IRREGULAR_MARKERS), _TAG]))
#: Where the prompt opened the reasoning, the output has only its end. In prose, a tag follows a space or a
#: quote.
_LONE_CLOSER = re.compile(r"""(?<![ `'"])</(?:\w+:)?think>""")
_ANSWER_HEADER = re.compile(r"\s*(?:<\|start\|>assistant)?(?:<\|channel\|>final<\|message\|>)?")


class Markers(NamedTuple):
    opener: str
    closer: str


class SplitOutput(NamedTuple):
    reasoning: str | None  # None if the output has none
    answer: str | None  # None if the output ends during the reasoning


def find_markers(text: str) -> Markers | None:
    """Those of the first reasoning that `text` opens."""
    return _pair_opener(match[0]) if (match := _OPENER.search(text)) else None


def split_reasoning(text: str) -> SplitOutput:
    """The answer is a suffix of `text`."""
    if match := _OPENER.match(stripped := text.lstrip()):
        reasoning, closer, rest = stripped[match.end() :].partition(_pair_opener(match[0]).closer)
        return SplitOutput(reasoning.strip(), _strip_header(rest) if closer else None)
    if (match := _LONE_CLOSER.search(text)) and not _OPENER.search(text, 0, match.start()):
        return SplitOutput(text[: match.start()].strip(), _strip_header(text[match.end() :]))
    return SplitOutput(None, text)


def _pair_opener(opener: str) -> Markers:
    return Markers(opener, _IRREGULAR_MARKERS.get(opener) or f"{opener[0]}/{opener[1:]}")


def _strip_header(text: str) -> str:
    return _ANSWER_HEADER.sub("", text, count=1)
