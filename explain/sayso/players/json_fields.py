"""JSON text whose scalar members are players. Whatever is absent, the rest is JSON."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from sayso.errors import Refused
from sayso.schema import MAX_PLAYERS

_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()
#: A container below this depth is one player.
_MAX_DEPTH = 32


def build_player_limit_error() -> Refused:
    return Refused(f"there are more than {MAX_PLAYERS}; use larger ones, or pin some parts", field="players")


@dataclass
class Member:
    """An object's key and value, an array's element, or the whole document. Offsets are into its text."""

    path: str
    start: int
    value_start: int
    end: int = 0
    children: list[Member] = field(default_factory=list)

    def iterate_leaves(self) -> Iterator[Member]:
        for child in self.children:
            yield from child.iterate_leaves() if child.children else [child]


def parse_members(text: str) -> Member | None:
    """None unless `text` is a JSON object or array that has members."""
    try:
        json.loads(text, object_pairs_hook=len)
    except ValueError, RecursionError:
        return None
    start = _skip_space(text, 0)
    root = _parse_value(text, Member("", start, start), 0, count(1))
    return root if root.children else None


def _skip_space(text: str, offset: int) -> int:
    match = _SPACE.match(text, offset)
    assert match  # the pattern can match nothing
    return match.end()


def _parse_value(text: str, member: Member, depth: int, leaf_counter: Iterator[int]) -> Member:
    """Fills in the member's end and children. The text is known to be valid."""
    bracket = text[member.value_start]
    if bracket not in "{[" or depth == _MAX_DEPTH:
        member.end = _DECODER.raw_decode(text, member.value_start)[1]
        return member
    offset = _skip_space(text, member.value_start + 1)
    while text[offset] not in "}]":
        child = Member(f"{member.path}[{len(member.children)}]", offset, offset)
        if bracket == "{":
            key, key_end = _DECODER.raw_decode(text, offset)
            key = key.encode(errors="replace").decode()
            child.path = f"{member.path}.{key}" if member.path else key
            child.value_start = _skip_space(text, _skip_space(text, key_end) + 1)
        member.children.append(_parse_value(text, child, depth + 1, leaf_counter))
        if not child.children and next(leaf_counter) > MAX_PLAYERS:
            raise build_player_limit_error()
        offset = _skip_space(text, child.end)
        if text[offset] == ",":
            offset = _skip_space(text, offset + 1)
    member.end = offset + 1
    return member


class JsonMasker:
    """An absent member's value becomes `replacement`. With none it is deleted, as is a container that this
    empties.

    `players` maps each leaf's start to its player.
    """

    def __init__(self, text: str, root: Member, players: Mapping[int, int], replacement: str | None) -> None:
        self._text, self._root, self._players = text, root, players
        self._replacement = None if replacement is None else json.dumps(replacement, ensure_ascii=False)

    def render(self, present: Sequence[bool]) -> str:
        text, root = self._text, self._root
        document = self._render_member(root, present) or text[root.start] + text[root.end - 1]
        return text[: root.start] + document + text[root.end :]

    def _render_member(self, member: Member, present: Sequence[bool]) -> str | None:
        text, children = self._text, member.children
        if not children:
            if present[self._players[member.start]]:
                return text[member.start : member.end]
            return self._replacement and text[member.start : member.value_start] + self._replacement
        pieces: list[str] = []
        for index, child in enumerate(children):
            if rendered := self._render_member(child, present):
                pieces += [text[children[index - 1].end : child.start] if pieces else "", rendered]
        if not pieces:
            return None
        return text[member.start : children[0].start] + "".join(pieces) + text[children[-1].end : member.end]
