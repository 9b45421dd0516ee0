"""Groups a conversation's content parts into the units that are split into players."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from sayso.players.conversation import get_entries
from sayso.schema import Message, Request, TextPart
from sayso.schema.request import Part

type PartKey = tuple[int, int]  # the indices of a message and of a part in it


class PartGroup(NamedTuple):
    """Adjacent text parts that are split as one text, or any other single part."""

    message_index: int
    message: Message
    part_indices: range
    offset: int  # in the message's text
    text: str
    is_split: bool  # otherwise it is pinned, or one named player

    @property
    def key(self) -> PartKey:
        return self.message_index, self.part_indices.start

    @property
    def first_part(self) -> Part:
        return self.message.content[self.part_indices.start]

    @property
    def field(self) -> str:
        return f"messages.{self.message_index}.content.{self.part_indices.start}"


def iterate_part_groups(request: Request) -> Iterator[PartGroup]:
    for index, message in enumerate(get_entries(request)):
        yield from _group_parts(index, message, message.role in request.roles)


def _group_parts(message_index: int, message: Message, has_players: bool) -> Iterator[PartGroup]:
    parts, offset = message.content, 0
    is_split = [has_players and part.explain and not part.player for part in parts]
    for _, group in groupby(
        range(len(parts)), lambda i: -1 if is_split[i] and isinstance(parts[i], TextPart) else i
    ):
        indices = list(group)
        text = "".join(part.text for i in indices if isinstance(part := parts[i], TextPart))
        yield PartGroup(
            message_index, message, range(indices[0], indices[-1] + 1), offset, text, is_split[indices[0]]
        )
        offset += len(text)
