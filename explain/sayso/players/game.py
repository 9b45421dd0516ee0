"""A conversation with its players: everything that a replica needs to turn a mask into a prompt."""

import datetime
import hashlib
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from sayso.players.conversation import REASONING_ROLE, TOOLS_ROLE, get_context, get_entries
from sayso.players.modality import Masker, MaskingContext
from sayso.players.parts import PartKey, iterate_part_groups
from sayso.players.prompt import Media, Prompt, PromptOptions, Turn
from sayso.players.registry import get_modality
from sayso.schema import Capability, Location, Player, Request


class Game:
    """`capabilities` are the model's. `media` and `transcripts` are as in `Segmentation`.

    `pinned_players` are present in every coalition, and have no entry in a mask.
    """

    def __init__(
        self,
        request: Request,
        players: list[Player],
        media: Mapping[PartKey, Media],
        capabilities: frozenset[Capability] = frozenset(),
        transcripts: Mapping[PartKey, str] | None = None,
        date: datetime.date | None = None,
        pinned_players: Sequence[Player] = (),
    ) -> None:
        self.id = uuid.uuid4().hex
        self.size = len(players)
        self._pinned_mask = [True] * len(pinned_players)
        players = [*players, *pinned_players]
        self.options = PromptOptions(
            request.chat_template,
            request.chat_template_kwargs,
            request.continue_final_message,
            date or request.template_date,
            request.verbatim,
        )
        messages, roles = get_context(request), [str(entry.role) for entry in get_entries(request)]
        self._fields = [message.model_dump(exclude={"content"}, exclude_none=True) for message in messages]
        if request.continue_final_message:  # the reasoning would leak the answer's sources
            self._fields[-1].pop("reasoning_content", None)
        self._tools = request.tools
        self._tool_players = sorted(
            (i for i, player in enumerate(players) if roles[player.message] == TOOLS_ROLE),
            key=lambda i: players[i].part,
        )
        self._has_reasoning = roles[-1] == REASONING_ROLE

        locations: dict[PartKey, list[tuple[Location, int]]] = defaultdict(list)
        for index, player in enumerate(players):
            for location in (player, *player.also):
                locations[location.message, location.part].append((location, index))
        context = MaskingContext(request, players, locations, media, transcripts or {}, capabilities)
        self._maskers: list[list[Masker]] = [[] for _ in roles]
        for (index, modality), groups in groupby(
            iterate_part_groups(request), lambda group: (group.message_index, get_modality(group))
        ):
            self._maskers[index] += modality.create_maskers(list(groups), context)

        # A tool call and its result need each other, so neither is ever dropped.
        self._droppable_turns = {
            index
            for index, _ in locations
            if request.empty_turns == "drop" and index < len(messages)
            if roles[index] != "tool" and not messages[index].tool_calls
        }
        if request.continue_final_message:
            self._droppable_turns.discard(len(messages) - 1)

    def render(self, present: Sequence[bool]) -> Prompt:
        present = [*present, *self._pinned_mask]
        contents = [_join_texts([masker.render(present) for masker in maskers]) for maskers in self._maskers]
        turns = [
            Turn(fields, content, index in self._droppable_turns and _is_blank(content))
            for index, (fields, content) in enumerate(zip(self._fields, contents, strict=False))
        ]
        tools = self._tools
        if tools and self._tool_players:
            tools = [tool for tool, i in zip(tools, self._tool_players, strict=True) if present[i]] or None
        reasoning = str(contents[-1][0]).strip() if self._has_reasoning else None
        return Prompt(turns, tools, self.options, reasoning)

    def hash_prompt(self, present: Sequence[bool]) -> bytes:
        """Equal for coalitions that give the same prompt. It renders no media."""
        present = [*present, *self._pinned_mask]
        keys = [masker.compute_key(present) for maskers in self._maskers for masker in maskers]
        return hashlib.sha256(repr([keys, [present[i] for i in self._tool_players]]).encode()).digest()


def _is_blank(content: list[str | Media]) -> bool:
    return all(isinstance(part, str) and not part.strip() for part in content)


def _join_texts(parts: list[str | Media]) -> list[str | Media]:
    """Texts are adjacent only where media became its transcript.

    A space separates that from its neighbours.
    """
    joined: list[str | Media] = []
    for part in parts:
        if isinstance(part, str) and joined and isinstance(last := joined[-1], str):
            joined[-1] = last + (" " if last[-1:].strip() and part[:1].strip() else "") + part
        else:
            joined.append(part)
    return joined
