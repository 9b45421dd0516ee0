"""Decides which HTML tags are pinned, which elements are one player, and which stay inside a sentence."""

from dataclasses import dataclass, field

from sayso.players.documents.blocks import Block, Unit
from sayso.players.documents.markup import Element, parse_elements
from sayso.splitting.sentences import CLOSING_MASK, OPENING_MASK, find_sentence_ends
from sayso.splitting.spans import Span, trim_span

_INLINE = frozenset(
    """a abbr b bdi cite code data del dfn em font i img ins kbd mark q s samp small span strong sub sup time
    tt u var wbr""".split()
)
_ATOMIC = frozenset("h1 h2 h3 h4 h5 h6 pre script style svg math textarea tr".split())
#: An element that holds only one player is deleted with it.
_WRAPPERS = frozenset("p li dt dd div blockquote caption figcaption summary title option".split())
_STRUCTURAL = _WRAPPERS | frozenset("html head body main section article table tbody td th ul ol dl".split())
#: A longer row lays out a page, and a longer inline element wraps a passage.
_MAX_ROW_LENGTH, _MAX_INLINE_LENGTH = 3000, 1000


@dataclass
class HtmlLayout:
    blocks: list[Block] = field(default_factory=list)
    inline_spans: list[Span] = field(default_factory=list)
    masks: list[tuple[int, int, str]] = field(default_factory=list)  # for `mask_spans`
    wrappers: dict[Span, Span] = field(default_factory=dict)  # from an element's trimmed content to itself


def find_html_layout(text: str, unit: str) -> HtmlLayout:
    layout, elements = HtmlLayout(), parse_elements(text)
    inline_starts: set[int] = set()
    for element in reversed(elements):  # children before their parent
        if _is_inline(text, element, inline_starts):
            inline_starts.add(element.start)
    atomic_end = 0
    for element in elements:
        if element.start < atomic_end:
            continue
        if element.start in inline_starts:
            _add_inline(element, layout)
        elif _is_atomic(text, element):
            atomic_end = element.end
            layout.blocks.append(_create_atomic_block(text, element))
        else:
            _add_container(text, element, layout)
            is_leaf = all(child.start in inline_starts for child in element.children)
            if element.name in ("p", "li") and is_leaf and unit == "sentences":
                _mask_line_breaks(text, element, layout)
    return layout


def _is_inline(text: str, element: Element, inline_starts: set[int]) -> bool:
    if not element.is_complete:  # prose can mention a tag
        before, after = text[element.start - 1 : element.start], text[element.end : element.end + 1]
        at_edges = before in ("", "\n", ">"), after in ("", "\r", "\n", "<")
        has_omitted_end = element.name in ("p", "li", "td", "th", "dt", "dd") and (before + after) != "  "
        return not (has_omitted_end or all(at_edges) or (element.name in _STRUCTURAL and any(at_edges)))
    if element.end - element.start > _MAX_INLINE_LENGTH and element.content_start < element.content_end:
        return False
    if not all(child.start in inline_starts for child in element.children):
        return False
    if element.name not in _INLINE and not _is_within_sentence(text, element):
        return False
    # Only the text before the first child is read, so that nesting adds no time.
    text_end = element.children[0].start if element.children else element.content_end
    own_text = text[element.content_start : text_end].strip()
    return element.name in ("code", "sup") or next(find_sentence_ends(own_text), None) is None


def _is_within_sentence(text: str, element: Element) -> bool:
    """As in "Ask <name>Ada</name> today"."""
    if element.name in _STRUCTURAL or element.name in _ATOMIC or element.name in ("br", "hr"):
        return False
    before = text[max(0, element.start - 2) : element.start]
    is_one_line = text.find("\n", element.start, element.end) < 0
    return is_one_line and before[:1].isalnum() and before.endswith(" ")


def _is_atomic(text: str, element: Element) -> bool:
    if element.name == "!":
        return text.startswith(("<!--", "<!["), element.start)
    if element.name == "tr" and element.end - element.start > _MAX_ROW_LENGTH:
        return False
    return element.is_complete and element.name in _ATOMIC


def _create_atomic_block(text: str, element: Element) -> Block:
    start, end = trim_span(text, element.start, element.end) or (element.start, element.end)
    source = text[start:end].lower()
    is_header = element.name == "tr" and "<th" in source and "<td" not in source
    return Block(start, end, [] if is_header else [Unit(start, end, "html")])


def _add_inline(element: Element, layout: HtmlLayout) -> None:
    layout.inline_spans.append((element.start, element.end))
    if element.name == "sup" and element.is_complete:
        layout.masks.append((element.start, element.end, CLOSING_MASK))
    elif element.is_complete:
        layout.masks.append((element.start, element.content_start, OPENING_MASK))
        layout.masks.append((element.content_end, element.end, CLOSING_MASK))


def _add_container(text: str, element: Element, layout: HtmlLayout) -> None:
    layout.blocks.append(Block(element.start, element.content_start))
    if element.end > element.content_end:
        layout.blocks.append(Block(element.content_end, element.end))
        if element.name in _WRAPPERS and (
            content := trim_span(text, element.content_start, element.content_end)
        ):
            layout.wrappers[content] = element.start, element.end


def _mask_line_breaks(text: str, element: Element, layout: HtmlLayout) -> None:
    """In a paragraph of HTML, a line break is a space."""
    position = element.content_start
    while (position := text.find("\n", position, element.content_end) + 1) > 0:
        layout.masks.append((position - 1, position, " "))
