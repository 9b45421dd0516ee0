"""Finds the finer units within one player's span, such that deleting any of them keeps the syntax valid."""

from bisect import bisect_left, bisect_right
from functools import cache

from sayso.players.documents import Unit, split_document, split_json_unit
from sayso.splitting.spans import trim_span

JSON_UNITS = ("json_member", "json_line")
#: JSON that is nested deeper than this within a player stays one unit.
_MAX_JSON_DEPTH = 16


class Subdivider:
    """Splits spans of `text` into units of `kind`. It parses the whole text, as a span lacks its context."""

    def __init__(self, text: str, kind: str) -> None:
        self._text, self._kind = text, kind
        self._content = trim_span(text, 0, len(text)) or (0, 0)
        self._list_units = cache(lambda: list(split_document(text, kind)))

    def split_span(self, span: Unit) -> list[Unit]:
        """Fewer than two units where `span` cannot be split."""
        units = [span] if span.syntax in JSON_UNITS else self._find_overlapping(span)
        clipped = []
        for unit in (inner for outer in units for inner in self._split_json(outer, span, 0)):
            if bounds := trim_span(self._text, max(unit.start, span.start), min(unit.end, span.end)):
                clipped.append(Unit(*bounds, unit.syntax))
        # Escapes are kept whole only if the parser has found the string again.
        if span.syntax == "json_string" and any(unit.syntax != span.syntax for unit in clipped):
            return []
        return clipped

    def cuts_structure(self, span: Unit) -> bool:
        """Whether a span that was found without regard to structure holds only a part of one."""
        if span.start <= self._content[0] and self._content[1] <= span.end:
            return False
        units = self._find_overlapping(span)  # none, if it lies within pinned syntax
        return not units or any(
            unit.syntax == "json_member" or (unit.syntax and (unit.start < span.start or span.end < unit.end))
            for unit in units
        )

    def _find_overlapping(self, span: Unit) -> list[Unit]:
        units = self._list_units()
        first = bisect_right(units, span.start, key=lambda unit: unit.end)
        return units[first : bisect_left(units, span.end, key=lambda unit: unit.start)]

    def _split_json(self, unit: Unit, span: Unit, depth: int) -> list[Unit]:
        """A JSON record is opened to reach its words, or where it would otherwise be the only unit."""
        covers_span = unit.start <= span.start and span.end <= unit.end
        if unit.syntax in JSON_UNITS and depth < _MAX_JSON_DEPTH and (covers_span or self._kind == "words"):
            units = [
                inner
                for outer in split_json_unit(self._text, unit, self._kind)
                for inner in self._split_json(outer, span, depth + 1)
            ]
            if len(units) > 1:
                return units
        return [unit]
