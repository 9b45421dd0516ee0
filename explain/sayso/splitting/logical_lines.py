"""Groups physical lines into logical lines: hard-wrapped prose is joined, and other lines stay apart."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

from sayso.splitting import lexicon
from sayso.splitting.records import LineKind, classify_lines
from sayso.splitting.sentences import CLOSING_MASK, ENUMERATOR, OPENING_MASK
from sayso.splitting.spans import CLOSERS, SPACE, UNSPACED

_PARAGRAPH = regex.compile(
    rf"(?m)^(?:[^\S\n]|[\x1c-\x1f\ufeff])*+[^{SPACE}][^\n]*+(?:\n[^\S\n]*+\S[^\n]*+){{0,4095}}+"
)
_HEADING = regex.compile(r"[\s\ufeff>]*+#{1,6}\s")
_RULE = regex.compile(r"[\s|+:]*+[-=~─═]{3}[-=~─═\s|+:]*+")
_BULLET = regex.compile(r"[\s>]*+(?:[-*+•◦▪‣・]\s|\[\^?\w{1,9}\]:|\|)")
_NUMBER = regex.compile(
    rf"[\s>*_]*+(?:{ENUMERATOR}[*_]*\s|(?:\d{{1,3}}(?:\.\d{{1,3}})+|\[\d+\]|§ ?\d+) \p{{Lu}}|\d{{1,3}}、)"
)
_QUOTE_PREFIX = regex.compile(r"[\s>]*+")
_FIRST_WORD = regex.compile(rf"[\s>{OPENING_MASK}]*+(\S*)")
_TERMINATOR = rf"[.…\p{{Sentence_Terminal}}][{CLOSERS}\"'*_{CLOSING_MASK}]{{0,20}}+"
_ANY_TERMINATOR = regex.compile(rf"{_TERMINATOR}(?:[\s\[]|$)|[。！？]|(?::|; and|; or)$")
_INNER_TERMINATOR = regex.compile(rf"\p{{Ll}}{{3}}{_TERMINATOR} +\p{{Lu}}|[。！？]\w")
_FINAL_TERMINATOR = regex.compile(rf"{_TERMINATOR}(?:\[[^\[\]]{{1,20}}\])*+$")
_UNSPACED = regex.compile(rf"[{UNSPACED}，、。ー]")
#: The columns at which text is wrapped. Below the second, a wrap before a capital needs further evidence.
_MIN_WIDTH, _CONFIDENT_WIDTH, _MAX_WIDTH = 28, 44, 140
_MIN_FILL, _MAX_TITLE_LENGTH = 0.8, 56


class LogicalLine(NamedTuple):
    start: int
    end: int
    is_atomic: bool  # a heading or a record, which is not split into sentences


def find_logical_lines(text: str) -> Iterator[LogicalLine]:
    """Lazy: it analyses one paragraph, of at most 4,096 lines, at a time."""
    for paragraph in _PARAGRAPH.finditer(text):
        lines = paragraph[0].split("\n")
        kinds = classify_lines(lines)
        joins = _find_joins([line.rstrip() for line in lines], kinds) if len(lines) > 1 else []
        start = end = paragraph.start()
        is_atomic = False
        for line, kind, is_joined in zip(lines, kinds, [*joins, False], strict=True):
            is_atomic = is_atomic or kind is LineKind.RECORD or bool(_HEADING.match(line))
            end += len(line) + 1
            if not is_joined:
                yield LogicalLine(start, end - 1, is_atomic)
                start, is_atomic = end, False


def _find_joins(lines: list[str], kinds: list[LineKind]) -> list[bool]:
    """For each line break, whether the next line continues the one before it."""
    widths = [len(line) if line.isascii() else len(line) + len(_UNSPACED.findall(line)) for line in lines]
    width = max(widths)
    first_words = [match[1] if (match := _FIRST_WORD.match(line)) else "" for line in lines]
    is_open = [_ends_mid_clause(line) for line in lines]
    is_full = [
        _MIN_WIDTH <= width <= _MAX_WIDTH and line_width + 1 + min(len(word), 20) > _MIN_FILL * width
        for line_width, word in zip(widths, first_words[1:], strict=False)
    ]
    has_terminator = [bool(_ANY_TERMINATOR.search(line)) for line in lines]
    has_sentences = any(has_terminator) or not first_words[0][:1].islower()
    is_wrapped = width >= _CONFIDENT_WIDTH or any(
        full and (ends_open or not word[:1].isupper())
        for full, ends_open, word in zip(is_full, is_open, first_words[1:], strict=False)
    )
    is_wrapped = is_wrapped or any(map(_INNER_TERMINATOR.search, lines))
    joins, reaches_terminator = [], False
    # Backwards, as a wrapped sentence is recognised by the terminator on one of its later lines.
    for index in reversed(range(len(lines) - 1)):
        line, following, word = lines[index], lines[index + 1], first_words[index + 1]
        reaches_terminator = reaches_terminator or has_terminator[index + 1]
        if kinds[index + 1] is LineKind.CONTINUATION or (_RULE.fullmatch(following) and word != line.strip()):
            is_joined = True
        elif _is_block_boundary(line, following, kinds[index], kinds[index + 1]):
            is_joined = False
        elif _NUMBER.match(following):
            is_joined = is_full[index] and is_open[index] and line[-1].isalpha() and not _NUMBER.match(line)
        elif word[:1].islower():
            continues_clause = is_open[index] or following.strip() in ("and", "or")
            is_joined = reaches_terminator or continues_clause or (is_full[index] and has_sentences)
        elif _FINAL_TERMINATOR.search(line[-80:]):
            is_joined = is_full[index] and is_wrapped  # the sentence rules decide, as after "Dr."
        elif is_open[index]:
            is_joined = is_full[index] or (reaches_terminator and line[-1].isalpha())
        elif _UNSPACED.match(line[-1:]):
            is_joined = reaches_terminator and is_full[index] and widths[index] >= width - 4
        else:
            is_hanging = following[0].isspace() and bool(_BULLET.match(line) or _NUMBER.match(line))
            is_prose = (is_wrapped or is_hanging) and (reaches_terminator or has_terminator[index])
            is_joined = is_full[index] and is_prose and _can_wrap(line, word)
        joins.append(is_joined)
        reaches_terminator = reaches_terminator and is_joined
    return joins[::-1]


def _is_block_boundary(line: str, following: str, kind: LineKind, following_kind: LineKind) -> bool:
    if kind in (LineKind.RECORD, LineKind.CONTINUATION) or following_kind is not LineKind.PROSE:
        return True
    if _HEADING.match(line) or _HEADING.match(following) or _BULLET.match(following) or _RULE.fullmatch(line):
        return True
    return _count_quote_markers(following) > _count_quote_markers(line)


def _count_quote_markers(line: str) -> int:
    prefix = _QUOTE_PREFIX.match(line)
    return prefix[0].count(">") if prefix else 0


def _ends_mid_clause(line: str) -> bool:
    if line.endswith((",", "，", "、")):
        return True
    words = line[-20:].split()
    return len(words) > 1 and words[-1] in lexicon.FUNCTION_WORDS and not words[-2].endswith(";")


def _can_wrap(line: str, next_word: str) -> bool:
    """False for a title or a label, and before a word that starts a sentence or a label."""
    words = line.split()
    if len(words) < 4 or line.endswith((":", ";", "{", "}")) or next_word.endswith(":"):
        return False
    is_title_case = all(not word[0].islower() or word in lexicon.FUNCTION_WORDS for word in words)
    if is_title_case and len(line) < _MAX_TITLE_LENGTH:
        return False
    is_starter = next_word.istitle() and next_word.rstrip(",").lower() in lexicon.SENTENCE_STARTERS
    return next_word == "I" or not is_starter
