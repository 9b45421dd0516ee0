"""Rule-based sentence boundary detection within one logical line of prose."""

from collections.abc import Iterator

import regex

from sayso.splitting import lexicon
from sayso.splitting.spans import CLOSERS, OPENERS, UNSPACED

#: Private-use characters that mask inline markup, which belongs to the text after it or before it.
OPENING_MASK, CLOSING_MASK = "\ue000", "\ue001"
#: The number or letter of a list item or clause: "2.", "2.1.", "b)", "(iv)".
ENUMERATOR = r"(?:\d{1,3}(?:\.\d{1,3}){0,5}[.)]|\(?(?:\p{L}|[ivx]{2,5}|[IVX]{2,5})[.)]|\(\d{1,3}\))"

_CITATION = r"(?:\[[^\[\]\n]{1,40}\]|【[\d†:,][^【】\n]{0,30}】)"
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻†‡"
#: What follows a terminator in its sentence: a link's target, closers, footnote marks and HTML entities.
_SUFFIX = (
    rf"(?:\]\([^()\s]{{0,500}}\)|[{CLOSERS}\"'“‘«*_~`{_SUPERSCRIPTS}]|{CLOSING_MASK}++|{_CITATION}"
    r"|[ \xa0\u202f]»(?!\S)"
    rf"|(?<=\]):[\d–]{{1,9}}|(?<=[{_SUPERSCRIPTS}]),|\^\d{{1,3}}\^?|&(?:quot|apos|r[sd]quo|nbsp|#\d{{2,4}});)"
)
_SENTENCE_END = regex.compile(
    rf"[。！？｡]++(?:[{CLOSERS}\"'{CLOSING_MASK}{_SUPERSCRIPTS}]|{_CITATION}|[*_]++(?!\w))*+"
    rf"|(?P<stop>[.…\p{{Sentence_Terminal}}]++)(*SKIP){_SUFFIX}{{0,30}}+"
    rf"(?:(?=[\s{UNSPACED}])|(?<=&nbsp;)|(?<={CLOSING_MASK})(?={OPENING_MASK})"
    r"|(?<=\p{Ll}{4}\.)\d{1,2}(?:[,–-]\d{1,2}){0,5}(?= \p{Lu}))"  # a footnote that lost its superscript
)
_NUMERIC_CITATION = r"\[\^?\d[\d,–\- ]{0,20}\]"
_DETACHED_CITATIONS = regex.compile(rf"(?: ?{_NUMERIC_CITATION})++(?=\s+[\"“]?\p{{Lu}}|\s*\Z)")
_PASSAGE_LABEL = regex.compile(rf"(?:\A|:)\s{{0,8}}{_NUMERIC_CITATION}")
_NUMBERED_PREFIX = regex.compile(
    rf"[\s>*_\ufeff{OPENING_MASK}-]*+(?:(?:§|Article|Section|Clause|Chapter|Step|Figure|Table) ?)?"
    rf"{ENUMERATOR}[*_{CLOSING_MASK}]*"
)
_PRECEDING = regex.compile(r"(?r)(?:(?P<previous>[\w.:§]+)\s+)?(?P<word>[\w.]*)\Z")
_FOLLOWING = regex.compile(
    rf"[\s>]*+(?P<opener>[{OPENERS}\"'*_§{OPENING_MASK}]*+)(?P<word>\w{{0,30}})(?P<dot>\.?)"
    r"(?P<year> \d{4}\b)?(?P<verb> (?:is|are|was|were|has|have|had)\b)?"
)
_DOTTED = regex.compile(r"(?:\p{L}{1,2}\.)+\p{L}")  # U.S., a.m., Ph.D.
_LABEL = regex.compile(r"\p{Lu}?\d\w*|[IVX]{2,5}|[B-HJ-Z]")  # 4, S2, IV, B
_ROMAN_NUMERAL = regex.compile(r"[IVX]{2,5}")
#: A possible ordinal, or an abbreviation that no list has: one letter, or several without a vowel.
_SHORT_FORM = regex.compile(r"\d{1,2}|\p{Ll}|[b-df-hj-np-tv-xz]{2,4}")
_CAPITALISED_START = regex.compile(r"[.!?] +\p{Lu}")
_CONTEXT_LENGTH = 40


def find_sentence_ends(line: str) -> Iterator[int]:
    """The offsets in `line` at which a sentence ends."""
    prefix = _NUMBERED_PREFIX.match(line)
    sentence_start, item_number = 0, 0
    has_passage_labels = "[" in line and _PASSAGE_LABEL.search(line)
    for end in _SENTENCE_END.finditer(line):
        if end.end() <= sentence_start:
            continue
        if prefix and end.end() <= prefix.end():
            item_number = 1
            continue
        if end["stop"]:
            before = _PRECEDING.search(line, max(0, end.start() - _CONTEXT_LENGTH), end.start())
            after = _FOLLOWING.match(line, end.end())
            assert before  # both patterns can match nothing
            assert after
            starts_clause = before.start("word") <= sentence_start + 1 or line.endswith(
                (": ", "; "), 0, before.start("word")
            )
            if starts_clause and _is_list_item(line, end, before["word"], item_number):
                item_number += 1
                continue
            if not _ends_sentence(end, before, after):
                continue
        citations = None if has_passage_labels else _DETACHED_CITATIONS.match(line, end.end())
        sentence_start = (citations or end).end()
        yield sentence_start


def _is_list_item(line: str, end: regex.Match[str], word: str, item_number: int) -> bool:
    """Whether `word` numbers the next item of a list within the line, which needs a second item."""
    if end[0] != "." or word != str(item_number + 1):
        return False
    return item_number > 0 or line.find(" 2. ", end.end(), end.end() + 300) >= 0


def _ends_sentence(end: regex.Match[str], before: regex.Match[str], after: regex.Match[str]) -> bool:
    word, previous, following = before["word"].lstrip("_"), before["previous"] or "", after["word"]
    if end[0] != ".":
        if end[0][-1].isdigit() and word.lower() in lexicon.NUMBERING:
            return False
        is_continued = following[:1].islower() and not after["opener"]  # as in: "Why?" she asked
        return end[0] in "?!" or not is_continued
    is_starter = following.istitle() and following.lower() in lexicon.SENTENCE_STARTERS and not after["dot"]
    if following.islower() and _SHORT_FORM.fullmatch(word) and _is_capitalised_text(end):
        return False
    if word.isdecimal():
        return is_starter or not _is_ordinal(word, before, after)
    key = word.lower()
    if key in lexicon.CONNECTIVES or (word == "v" and not previous.isdigit()):
        return False
    if key in lexicon.NUMBERING and _LABEL.fullmatch(following) and not _is_unit(word, previous):
        return key == "no" and following.isalpha()
    if key == "sr" and (not previous.istitle() or previous in ("El", "O")):  # Señor, and not Senior
        return False
    if (key in ("suppl", "supp") and after["dot"]) or (key, following) == ("id", "at"):  # Id. at 4
        return False
    if len(word) == 1 and word.isupper():
        if word == "I":
            return not (after["dot"] and len(following) == 1)
        is_label = previous.lower() in lexicon.LABEL_NOUNS or previous.isdigit()
        return is_starter or (is_label and following[:1].isupper() and not after["dot"])
    if key in lexicon.TITLES and (
        word[0].isupper() or (key in lexicon.CASELESS_TITLES and not _is_unit(word, previous))
    ):
        return is_starter and key in ("st", "dr", "rev", "gen") and previous[:1].isupper()
    if len(word) == 1 and word.islower() and after["dot"] and len(following) == 1:  # z. B.
        return False
    if following[:1].islower() and _ROMAN_NUMERAL.fullmatch(word):  # Heinrich VIII. war
        return False
    if key in lexicon.TRAILING or ("." in word and _DOTTED.fullmatch(word)):
        return is_starter or _ends_after_abbreviation(word, before, after)
    return True


def _is_capitalised_text(end: regex.Match[str]) -> bool:
    """Whether a nearby sentence starts with a capital, so that lower case after `end` starts none."""
    return bool(_CAPITALISED_START.search(end.string, max(0, end.start() - 200), end.end() + 200))


def _is_unit(word: str, previous: str) -> bool:
    return word in ("ms", "s", "sec", "secs", "pt", "st", "mt") and previous[-1:].isdigit()


def _is_ordinal(number: str, before: regex.Match[str], after: regex.Match[str]) -> bool:
    if len(number) > 3:
        return False
    following = after["word"]
    if following.lower() in lexicon.SHARED_MONTHS and (after["year"] or following.islower()):
        return True
    is_english = before.string.endswith(("I ", "i "), 0, before.start())  # I am 14.
    is_determined = (before["previous"] or "").lower() in lexicon.ORDINAL_DETERMINERS and not is_english
    return is_determined or following.lower() in lexicon.ORDINAL_NOUNS


def _ends_after_abbreviation(word: str, before: regex.Match[str], after: regex.Match[str]) -> bool:
    """For an abbreviation that can end a sentence, before a word that is no sentence starter."""
    following = after["word"]
    if following[:1].islower() or following[:1].isdigit() or after["opener"][:1] in ("(", "[", "§"):
        return False
    if word.lower() in ("a.m", "p.m"):
        return following.lower() not in lexicon.TIME_QUALIFIERS
    if "." in word and word[0].isupper():
        # "the U.S. Treasury" is a name. In "moved to the U.S. Taxes were lower", the capital is a subject.
        is_object = before.string.endswith((" in ", " to ", " from ", " across "), 0, before.start())
        return not following or (is_object and bool(after["verb"]))
    is_name = following.lower() in lexicon.COMPANY_SUFFIXES or following in ("KG", "CEO", "CFO", "CTO")
    return not is_name
