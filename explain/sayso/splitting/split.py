"""Plain text into words, sentences, lines or paragraphs. A span has no white space at its ends, and only
white space lies between spans."""

import unicodedata
from collections.abc import Callable, Iterator

import regex

from sayso.splitting.logical_lines import find_logical_lines
from sayso.splitting.sentences import find_sentence_ends
from sayso.splitting.spans import CLOSERS, LINE_BREAK, OPENERS, SPACE, Span
from sayso.splitting.spans import UNSPACED as UNSPACED
from sayso.splitting.spans import split_at as split_at

type Splitter = Callable[[str], Iterator[Span]]

_WORD = regex.compile(
    rf"[{OPENERS}]*(?:\p{{Katakana}}[\p{{Katakana}}ー]*|[{UNSPACED}])[\p{{M}}\p{{Po}}{CLOSERS}ー]*"
    rf"|(?:(?![{OPENERS}][{UNSPACED}])[^{SPACE}{UNSPACED}])+"
)
_TERM = regex.compile(rf"[{UNSPACED}\p{{So}}]\p{{M}}*|[\w--[{UNSPACED}\u200d]]+", regex.V1)
_BLANK_LINE = regex.compile(r"\n[^\S\n]*\n|\u2029")


def split_words(text: str) -> Iterator[Span]:
    return (match.span() for match in _WORD.finditer(text))


def split_sentences(text: str) -> Iterator[Span]:
    """Headings and records are not split, and a hard-wrapped sentence continues across lines."""
    return split_at(text, _find_sentence_offsets(text))


def _find_sentence_offsets(text: str) -> Iterator[int]:
    for start, end, is_atomic in find_logical_lines(text):
        if not is_atomic:
            yield from (start + offset for offset in find_sentence_ends(text[start:end]))
        yield end


def split_paragraphs(text: str) -> Iterator[Span]:
    return split_at(text, (blank.end() for blank in _BLANK_LINE.finditer(text)))


def split_lines(text: str) -> Iterator[Span]:
    return split_at(text, (line_break.end() for line_break in LINE_BREAK.finditer(text)))


def split_whole(text: str) -> Iterator[Span]:
    return split_at(text, [])


def split_terms(text: str) -> list[str]:
    """Words without case or punctuation, for comparing texts. A text that has no word is one term."""
    return _TERM.findall(unicodedata.normalize("NFKC", text).casefold()) or [text.strip()]


SPLITTERS: dict[str, Splitter] = {
    "words": split_words,
    "sentences": split_sentences,
    "paragraphs": split_paragraphs,
    "lines": split_lines,
    "fields": split_sentences,  # for text that is not JSON
    "messages": split_whole,
}
