"""Splits some of a job's players more finely, and pins the others."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from sayso.errors import Refused
from sayso.players.conversation import TOOLS_ROLE
from sayso.players.documents import Unit
from sayso.players.json_fields import build_player_limit_error
from sayso.players.parts import PartGroup, iterate_part_groups
from sayso.players.subdivision import JSON_UNITS, Subdivider
from sayso.players.text import create_players, get_unit
from sayso.schema import MAX_PLAYERS, Location, Player, Request
from sayso.schema.request import PlayerKind
from sayso.schema.response import Syntax

#: A larger number is a finer kind. A passage is a part named with `player`, and a block has `_BLOCK_SYNTAX`.
_FINENESS = {
    "messages": 0,
    "passages": 0,
    "paragraphs": 1,
    "fields": 1,
    "blocks": 1,
    "lines": 2,
    "sentences": 3,
    "words": 4,
    "tokens": 5,
}
#: The values of `into`, in the order in which the default is sought.
_TARGET_KINDS: tuple[PlayerKind, ...] = ("paragraphs", "sentences", "words", "lines")
#: A player of this syntax holds several lines or members, whatever the job's kind.
_BLOCK_SYNTAX = ("code", "table", *JSON_UNITS)
_SYNTAX_CAUSES: dict[Syntax | None, str] = {
    "code": "a code fence is split only into whole lines",
    "table": "a table is split only into whole rows",
    "table_row": "a table row would lose its columns",
    "html": "it is a single unit of that kind, or an HTML element that must stay whole",
    "json_member": "it is a single JSON value",
    "json_line": "it holds a single JSON value",
}
_DEFAULT_CAUSE = "it is a single unit of that kind, or a row or inline markup that must stay whole"
_MEDIA_CAUSE = "only text can be refined"
_MAX_LISTED_INDICES = 10


class RefinedPlayers(NamedTuple):
    kind: PlayerKind
    players: list[Player]
    pinned_players: list[Player]
    warnings: list[str]


def refine_players(
    request: Request,
    players: list[Player],
    pinned_players: list[Player],
    indices: list[int],
    into: PlayerKind | None,
) -> RefinedPlayers:
    """A player at `indices` that cannot be split stays one player. Raises `Refused` if none can be.

    `indices` are distinct, ascending and not negative.
    """
    if indices[-1] >= len(players):
        raise Refused(
            f"index {indices[-1]} is out of range; the job's players are 0 to {len(players) - 1}",
            field="player_indices",
        )
    splitter = _PlayerSplitter(request)
    unchosen = {index: splitter.mark_field(player) for index, player in enumerate(players)}
    chosen = {index: unchosen.pop(index) for index in indices}
    if all(player.kind != "text" for player in chosen.values()):
        raise Refused(f"{_MEDIA_CAUSE}, and none of these players is text", field="player_indices")
    failures = []
    for kind in _list_target_kinds(splitter, list(chosen.values()), into):
        refined: list[Player] = []
        indices_by_cause: dict[str, list[int]] = defaultdict(list)
        for index, player in chosen.items():
            if isinstance(outcome := splitter.split_player(index, player, kind), str):
                indices_by_cause[outcome].append(index)
                refined.append(player)
            else:
                refined += outcome
            if len(refined) > MAX_PLAYERS:
                raise build_player_limit_error()
        causes = [
            f"{_format_indices(whole_indices)} cannot be split into {kind}, as {cause}"
            for cause, whole_indices in indices_by_cause.items()
        ]
        if len(refined) > len(chosen):
            warnings = [f"Left whole: the first job's {cause}." for cause in causes]
            return RefinedPlayers(kind, refined, [*pinned_players, *unchosen.values()], warnings)
        failures.append("; ".join(causes))
    raise Refused(failures[0], field="player_indices")


class _PlayerSplitter:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._groups = {
            (group.message_index, part_index): group
            for group in iterate_part_groups(request)
            for part_index in group.part_indices
        }
        self._get_subdivider = cache(Subdivider)

    def mark_field(self, player: Player) -> Player:
        """With `fields`, a JSON member has no `syntax`. Under any other kind its rendering needs one."""
        is_member = (
            self._request.players == "fields" and player.name is not None and self._get_group(player).is_split
        )
        return player.model_copy(update={"syntax": "json_member"}) if is_member else player

    def get_kind(self, player: Player) -> str:
        """The key of `_FINENESS` that describes `player`."""
        group = self._get_group(player)
        if player.kind != "text":  # indivisible, so it must not affect the default kind
            return "words"
        if not group.is_split and player.end - player.start == len(group.text):
            return "passages"
        if player.syntax in _BLOCK_SYNTAX:
            return "blocks"
        kind = get_unit(self._request, group)
        return "sentences" if kind == "fields" else kind

    def split_player(self, index: int, player: Player, kind: PlayerKind) -> list[Player] | str:
        """The players of `kind` within `player`, or the cause for which it stays whole."""
        locations = [player, *player.also]
        if any(location.kind != "text" for location in locations):
            return _MEDIA_CAUSE
        if self._get_group(player).message.role == TOOLS_ROLE:
            return "a tool's definition must stay whole"
        if _FINENESS[own_kind := self.get_kind(player)] >= _FINENESS[kind]:
            return f"that kind is no finer than {own_kind}"
        children: list[Player] = []
        for location in locations:
            group = self._get_group(location)
            subdivider = self._get_subdivider(group.text, kind)
            span = Unit(int(location.start) - group.offset, int(location.end) - group.offset, player.syntax)
            if not (player.syntax or player.also) and subdivider.cuts_structure(span):
                raise Refused(
                    f"player {index} holds only a part of a table, a code fence, HTML or JSON, as the job "
                    "was split without regard to structure; submit a new job, and refine that",
                    field="player_indices",
                )
            units = subdivider.split_span(span)
            if len(units) > MAX_PLAYERS:
                raise build_player_limit_error()
            children += create_players(group, units, lambda _: player.name)
        if len(children) > 1:
            return children
        return _SYNTAX_CAUSES.get(children[0].syntax if children else player.syntax, _DEFAULT_CAUSE)

    def _get_group(self, location: Location) -> PartGroup:
        return self._groups[location.message, location.part]


def _list_target_kinds(
    splitter: _PlayerSplitter, players: list[Player], into: PlayerKind | None
) -> list[PlayerKind]:
    """The kinds to try, in order. Each is finer than the coarsest of `players`."""
    kinds = sorted(map(splitter.get_kind, players), key=_FINENESS.__getitem__)
    coarsest = kinds[0]
    finer = [kind for kind in _TARGET_KINDS if _FINENESS[kind] > _FINENESS[coarsest]]
    if not finer:
        raise Refused(f"the players are {coarsest}, and can be split into no finer kind", field="into")
    if into is None:
        # Kinds that are finer than every divisible player go first. A passage's next kind is sentences.
        finest = max(_FINENESS[kind] for kind in kinds if _FINENESS[kind] < _FINENESS["words"])
        defaults = [kind for kind in finer if not (kind == "paragraphs" and "passages" in kinds)]
        return sorted(defaults, key=lambda kind: _FINENESS[kind] <= finest)
    if into not in finer:
        is_finer = _FINENESS[into] > _FINENESS[coarsest]
        cause = "cannot be the target of a refinement" if is_finer else f"is no finer than {coarsest}"
        raise Refused(f"{into} {cause}; choose from {', '.join(finer)}", field="into")
    return [into]


def _format_indices(indices: list[int]) -> str:
    listed = ", ".join(map(str, indices[:_MAX_LISTED_INDICES]))
    if len(indices) > _MAX_LISTED_INDICES:
        listed += f" and {len(indices) - _MAX_LISTED_INDICES} more"
    return f"player {listed}" if len(indices) == 1 else f"players {listed}"
