"""Divides a text into its players, its pinned syntax and the gaps between them.

This reads only the stored players and parses nothing, so a job renders the same after the splitter changes.
"""

from typing import NamedTuple

import regex

from sayso.schema.response import Syntax
from sayso.splitting.spans import SPACE


class Piece(NamedTuple):
    """A player's text, or pinned text (`player` is None), and the separator before it.

    The separator is white space. Within JSON it also holds commas, or white space that is escaped.
    """

    gap: str
    text: str
    player: int | None
    syntax: Syntax | None = None
    is_markup: bool = False  # it is pinned syntax between players, and not a pinned part


class PlayerSpan(NamedTuple):
    start: int
    end: int
    player: int
    syntax: Syntax | None


_SEPARATORS: dict[Syntax | None, str] = {
    None: rf"[{SPACE}]*+",
    "json_member": r"[\s,]*+",
    "json_string": r"(?:\s|(?<!\\)\\[nrt])*+",
}
_LEADING = {syntax: regex.compile(pattern) for syntax, pattern in _SEPARATORS.items()}
_TRAILING = {syntax: regex.compile(pattern, regex.REVERSE) for syntax, pattern in _SEPARATORS.items()}


def divide_text(text: str, spans: list[PlayerSpan], first_gap: str) -> tuple[list[Piece], str]:
    """The pieces of a text that was split into `spans`, and the gap after the last one."""
    pieces: list[Piece] = []
    gap, position = first_gap, 0
    left_syntax: Syntax | None = None
    for span in (*spans, None):
        between = text[position : span.start if span else len(text)]
        if between and not between.isspace():
            leading = _match_separator(_LEADING, left_syntax, between)
            if between := between[len(leading) :]:
                trailing = _match_separator(_TRAILING, span.syntax if span else None, between)
                markup = between[: len(between) - len(trailing)]
                pieces.append(Piece(gap + leading, markup, None, is_markup=True))
                gap, between = "", trailing
            else:
                between = leading
        gap += between
        if span:
            pieces.append(Piece(gap, text[span.start : span.end], span.player, span.syntax))
            gap, position, left_syntax = "", span.end, span.syntax
    return pieces, gap


def _match_separator(
    patterns: dict[Syntax | None, regex.Pattern[str]], syntax: Syntax | None, text: str
) -> str:
    match = patterns.get(syntax, patterns[None]).match(text)
    return match[0] if match else ""
