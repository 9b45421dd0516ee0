"""A text with players in it, and what is left of it when some are absent."""

from collections.abc import Sequence

import regex

from sayso.players.pieces import Piece
from sayso.players.replacements import format_replacement
from sayso.splitting.spans import LINE_BREAK, SPACE, UNSPACED

_LEADING_SPACE = regex.compile(rf"[{SPACE}]*")
_TRAILING_SPACE = regex.compile(rf"(?r)[{SPACE}]*")
_LETTER = regex.compile(rf"[\w--[{UNSPACED}]]", regex.V1)
_INDENTATION = " \t"


class TextMasker:
    """An absent player becomes `replacement`, or is deleted if there is none.

    The constructor does all pattern matching, as `render` runs for every coalition.
    """

    def __init__(
        self, pieces: list[Piece], last_gap: str, replacement: str | None, splits_words: bool
    ) -> None:
        self._pieces = pieces = [*pieces, Piece(last_gap, "", None)]
        self._splits_words = splits_words
        self._players = [piece.player for piece in pieces]
        self._gaps = gaps = [piece.gap for piece in pieces]
        self._texts = [piece.text for piece in pieces]
        self._replacements = (
            None
            if replacement is None
            else [format_replacement(replacement, piece.text, piece.syntax) for piece in pieces]
        )
        # White space inside a neighbour is never removed, but it counts as part of the gap beside it.
        self._leading = [_match_space(_LEADING_SPACE, text) for text in self._texts]
        self._trailing = [_match_space(_TRAILING_SPACE, text) for text in self._texts]
        self._break_counts = [_count_breaks(gap) for gap in gaps]
        self._first_break_counts = [
            _count_breaks(gap, before=space) for space, gap in zip(["", *self._trailing], gaps, strict=False)
        ]
        self._last_break_counts = [
            _count_breaks(gap, after=space) for gap, space in zip(gaps, self._leading, strict=True)
        ]
        self._starts_with_letter = [bool(_LETTER.match(text[:1])) for text in self._texts]
        self._ends_with_letter = [bool(_LETTER.match(text[-1:])) for text in self._texts]
        self._has_syntax = any(piece.syntax or piece.is_markup for piece in pieces)

    def render(self, present: Sequence[bool]) -> str:
        gaps, texts = self._gaps, self._texts
        output: list[str] = []
        if self._replacements is not None:
            for gap, text, replacement, player in zip(
                gaps, texts, self._replacements, self._players, strict=True
            ):
                output += gap, text if player is None or present[player] else replacement
            return "".join(output)
        select_gap = self._select_structured_gap if self._has_syntax else self._select_gap
        first = 0  # the index after the last piece that was kept
        for index, player in enumerate(self._players):
            if player is None or present[player]:
                output += gaps[index] if index == first else select_gap(first, index), texts[index]
                first = index + 1
        return "".join(output)

    def _select_gap(self, first: int, right: int) -> str:
        """The one gap that is kept, of those around and between the deleted pieces `first` to `right - 1`."""
        gaps, left = self._gaps, first - 1
        break_counts = self._break_counts[first : right + 1]
        break_counts[0], break_counts[-1] = self._first_break_counts[first], self._last_break_counts[right]
        if max_count := max(break_counts):
            # The last of the longest, as it holds the indentation of the line that goes on.
            return gaps[right - break_counts[::-1].index(max_count)]
        if left < 0 or not self._texts[left] or self._trailing[left]:
            return gaps[first]
        if not self._texts[right] or self._leading[right]:
            return gaps[right]
        if gaps[first] and gaps[right]:
            return gaps[first]
        # Pinned text that touched a deleted player, such as a bracket, touches the next one too.
        is_touching = (self._players[left] is None and not gaps[first]) or (
            self._players[right] is None and not gaps[right]
        )
        joins_words = self._ends_with_letter[left] and self._starts_with_letter[right]
        if gap := next(filter(None, gaps[first : right + 1]), ""):
            return "" if is_touching and not joins_words else gap
        # A named part's own white space serves where there is no gap.
        for index in range(first, right):
            if space := self._trailing[index] or self._leading[index]:
                return space
        return " " if joins_words and not self._splits_words else ""

    def _select_structured_gap(self, first: int, right: int) -> str:
        """As `_select_gap`, and the syntax on both sides stays valid."""
        pieces, gaps = self._pieces, self._gaps
        if pieces[first].syntax == "json_member":
            # A comma is kept only between two members.
            return gaps[first] if "," in gaps[right] else gaps[right]
        gap = self._select_gap(first, right)
        if "\n" not in gap:
            return gap
        piece = pieces[right]
        if (piece.is_markup or piece.syntax in ("code", "table", "table_row")) and self._break_counts[right]:
            # Another line's indentation could turn a fence or a table into indented code.
            gap = gap.rstrip(_INDENTATION) + gaps[right][len(gaps[right].rstrip(_INDENTATION)) :]
        if gap.count("\n") == 1 and first > 0 and piece.text and self._borders_table(first, right):
            # Without a blank line, the text on the other side would become part of the table, or the reverse.
            return ("\r\n" if "\r" in gap else "\n") + gap
        return gap

    def _borders_table(self, first: int, right: int) -> bool:
        """Whether the deleted pieces separated a table from other text."""
        pieces = self._pieces
        if pieces[right].syntax == "table" or pieces[first - 1].syntax == "table":
            return True
        if pieces[right].is_markup and pieces[right + 1].syntax == "table_row":
            return pieces[right - 1].syntax != "table_row"
        follows_table = "table_row" in (pieces[first - 1].syntax, pieces[first].syntax)
        return follows_table and pieces[right - 1].syntax != "table_row"


def _match_space(pattern: regex.Pattern[str], text: str) -> str:
    match = pattern.match(text)
    return match[0] if match else ""


def _count_breaks(gap: str, before: str = "", after: str = "") -> int:
    """The line breaks in a gap with its neighbours' white space. In a JSON string they are escaped."""
    visible = before + gap + after
    return 0 if visible in ("", " ") else len(LINE_BREAK.findall(visible)) + gap.count("\\n")
