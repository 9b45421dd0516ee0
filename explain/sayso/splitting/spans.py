"""Ranges of characters in a text, and the character classes that delimit them."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import regex

Span = tuple[int, int]

#: Scripts written without spaces. Each character, with its marks, stands for a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
#: What `str.isspace` accepts, and the byte order mark that editors leave at the start of a file.
SPACE = r"\s\x1c-\x1f\ufeff"
OPENERS, CLOSERS = r"\p{Ps}\p{Pi}", r"\p{Pe}\p{Pf}"
LINE_BREAK = regex.compile(r"\r\n|[\n\r\v\f\x85\u2028\u2029]")

_CONTENT = regex.compile(rf"[^{SPACE}](?:.*[^{SPACE}])?", regex.DOTALL)


def trim_span(text: str, start: int, end: int) -> Span | None:
    """The span without the white space at its ends, or None if it is blank."""
    match = _CONTENT.search(text, start, end)
    return match.span() if match else None


def split_at(text: str, offsets: Iterable[int]) -> Iterator[Span]:
    """The pieces between `offsets`, trimmed."""
    bounds = pairwise(chain([0], offsets, [len(text)]))
    return filter(None, (trim_span(text, start, end) for start, end in bounds))
