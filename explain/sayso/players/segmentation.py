"""Splits a conversation into players."""

from collections import defaultdict

from sayso.errors import Refused
from sayso.players.conversation import TOOLS_ROLE
from sayso.players.json_fields import build_player_limit_error
from sayso.players.modality import Segmentation
from sayso.players.parts import PartGroup, iterate_part_groups
from sayso.players.registry import get_modality
from sayso.players.text import get_unit
from sayso.schema import MAX_PLAYERS, Location, Player, Request, TextPart


def split_into_players(request: Request, segmentation: Segmentation | None = None) -> list[Player]:
    """The players in reading order. Text that is not split into tokens needs no `segmentation`."""
    segmentation = segmentation or Segmentation()
    players: list[Player] = []
    merged: dict[str | int, Player] = {}
    merged_texts: dict[str | int, list[str]] = defaultdict(list)
    # Templates put the tool definitions first.
    for group in sorted(iterate_part_groups(request), key=lambda group: group.message.role != TOOLS_ROLE):
        if not (group.is_split or group.first_part.player):
            continue
        merge_key = _get_merge_key(request, group)
        for player in get_modality(group).locate_players(request, group, segmentation):
            if merge_key is not None:
                merged_texts[merge_key].append(player.text)
                if (first := merged.setdefault(merge_key, player)) is not player:
                    first.also.append(Location(**dict(player)))
                    continue
            players.append(player)
            if len(players) > MAX_PLAYERS:
                raise build_player_limit_error()
    for key, player in merged.items():
        player.text = " ".join(merged_texts[key])
    if not players:
        raise Refused(
            "there is nothing to explain: all that the roles "
            f"{', '.join(request.roles)} said is empty, white space, silent or pinned",
            field="messages",
        )
    return players


def _get_merge_key(request: Request, group: PartGroup) -> str | int | None:
    """Parts with one name are one player. With `messages`, so is a message's text around its pinned parts."""
    if group.message.role == TOOLS_ROLE:
        return None
    is_whole_message = get_unit(request, group) == "messages" and isinstance(group.first_part, TextPart)
    return group.first_part.player or (group.message_index if is_whole_message else None)
