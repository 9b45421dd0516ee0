"""Finds the elements of HTML, and of the XML tags that prompts use, with the standard library's parser."""

import re
from collections import Counter
from dataclasses import dataclass, field
from html.parser import HTMLParser

from sayso.errors import Refused

MAX_TAGS = 100_000

_VOID = frozenset("area base br col embed hr img input link meta source track wbr".split())
#: A "<" that starts no tag, as in "x<y". The parser would read the text after it as attributes.
_NOT_A_TAG = re.compile(
    r"<(?!!--|[!?][^<>]*+>|!\[CDATA\[|/?[A-Za-z][\w:.-]*+(?:\s*+/?>|\s++[\w:@-]++(?:\s*+=|[^<>.,]*+>)))"
)


@dataclass(slots=True)
class Element:
    """Without an end tag, `content_end` equals `end`. Comments and declarations are named "!"."""

    name: str
    start: int
    content_start: int
    content_end: int
    end: int
    is_complete: bool = False  # it has an end tag, or needs none
    children: list[Element] = field(default_factory=list)


def parse_elements(text: str) -> list[Element]:
    """All elements, and end tags that close nothing, in the order of their starts."""
    if text.count(">") > MAX_TAGS and text.count("<") > MAX_TAGS:
        raise Refused(
            f"a text has more than {MAX_TAGS} tags; use `messages`, or pin some parts", field="players"
        )
    parser = _ElementParser(_NOT_A_TAG.sub("?", text))
    parser.feed(parser.text)
    parser.close()
    return parser.elements


class _ElementParser(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text
        self.elements: list[Element] = []
        self._stack: list[Element] = []
        self._open_counts: Counter[str] = Counter()
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._end_tag_names = {name.lower() for name in re.findall(r"</(\w+)", text)}

    def set_cdata_mode(self, elem: str, **options: bool) -> None:
        """A "<script>" that prose mentions, and never closes, must not hide the tags after it."""
        if elem in self._end_tag_names:
            super().set_cdata_mode(elem, **options)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "tr":
            self._close_implicit_row()
        element = self._add_element(tag, len(self.get_starttag_text() or ""), is_complete=tag in _VOID)
        if not element.is_complete:
            self._stack.append(element)
            self._open_counts[tag] += 1

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add_element(tag, len(self.get_starttag_text() or ""), is_complete=True)

    def handle_endtag(self, tag: str) -> None:
        start = self._get_offset()
        end = self.text.find(">", start) + 1 or len(self.text)
        if self._open_counts[tag]:
            self._close_element(tag, start, end)
        else:
            self._add_element(tag, end - start, is_complete=False)

    def handle_comment(self, data: str) -> None:
        if self.text.startswith("-->", self._get_offset() + len(data) + 4):
            self._add_element("!", len(data) + len("<!---->"), is_complete=True)

    def handle_decl(self, decl: str) -> None:
        self._add_element("!", len(decl) + len("<!>"), is_complete=True)

    def handle_pi(self, data: str) -> None:
        self._add_element("!", len(data) + len("<?>"), is_complete=True)

    def unknown_decl(self, data: str) -> None:
        self._add_element("!", len(data) + len("<![]]>"), is_complete=True)

    def _get_offset(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def _add_element(self, name: str, tag_length: int, is_complete: bool) -> Element:
        start = self._get_offset()
        end = min(start + tag_length, len(self.text))
        self.elements.append(element := Element(name, start, end, end, end, is_complete))
        if self._stack:
            self._stack[-1].children.append(element)
        return element

    def _close_element(self, name: str, content_end: int, end: int) -> None:
        while True:
            element = self._stack.pop()
            self._open_counts[element.name] -= 1
            if element.name in (name, "tr"):
                element.content_end, element.is_complete = content_end, True
                element.end = end if element.name == name else content_end
            if element.name == name:
                return

    def _close_implicit_row(self) -> None:
        """A row without an end tag lasts until the next one, unless that is in a nested table."""
        if self._open_counts["tr"] >= self._open_counts["table"] > 0:
            self._close_element("tr", self._get_offset(), self._get_offset())
