"""The types that the parsers of a document's structure share."""

from collections.abc import Iterable
from typing import NamedTuple

from sayso.schema.response import Syntax


class Unit(NamedTuple):
    """The span of one player."""

    start: int
    end: int
    syntax: Syntax | None = None


class Block(NamedTuple):
    """A span that is not prose. Its text outside `units` is pinned. `units` may be a lazy iterator."""

    start: int
    end: int
    units: Iterable[Unit] = ()


def mask_spans(text: str, masks: Iterable[tuple[int, int, str]]) -> str:
    """Overwrites each start-to-end range with its character, which hides it and keeps all offsets."""
    pieces, position = [], 0
    for start, end, character in sorted(masks, key=lambda mask: (mask[0], -mask[1])):
        if end > (start := max(start, position)):
            pieces += [text[position:start], character * (end - start)]
            position = end
    return "".join([*pieces, text[position:]])
