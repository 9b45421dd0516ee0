"""Checks that the chat template passes every player on to the model.

A template can skip a role, a turn or a part of a turn without an error. Its players would all get the value
0. So the full prompt is rendered once with a unique marker at each player, message, tool and tool call.
"""

import re
import secrets
from collections import defaultdict
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from sayso.backend import Backend
from sayso.errors import Refused
from sayso.players import Media, Prompt, Turn
from sayso.schema import Transcript


class _Markers:
    """Each marker stands for a player's index, or for the name of other content."""

    def __init__(self) -> None:
        self._tag = "z" + secrets.token_hex(3) + "z"
        self._subjects: list[int | str] = []

    def create(self, subject: int | str) -> str:
        self._subjects.append(subject)
        return f"{self._tag}{len(self._subjects) - 1}z"

    def find_missing(self, text: str) -> list[int | str]:
        """A player is present if either of its two markers is, as a template may cut inside it."""
        present = {self._subjects[int(index)] for index in re.findall(rf"{self._tag}(\d+)z", text)}
        return [subject for subject in dict.fromkeys(self._subjects) if subject not in present]


async def check_coverage(backend: Backend, prompt: Prompt, transcript: Transcript) -> list[str]:
    """Raise `Refused` for a player that the model would never see. Gives warnings for other such content."""
    markers, rendered = _Markers(), None
    with suppress(Refused):  # the unmarked prompt has been accepted
        rendered = await backend.render(_mark_prompt(prompt, transcript, markers))
    missing = [] if rendered is None else markers.find_missing(rendered)
    names = [subject for subject in missing if isinstance(subject, str)]
    if players := [transcript.players[subject] for subject in missing if isinstance(subject, int)]:
        index, role = players[0].message, transcript.roles[players[0].message]
        field = f"messages.{index}" if index < len(prompt.all_turns) else "roles"
        if not prompt.options.verbatim:
            raise Refused(
                f"the model's chat template leaves out the {role} text {players[0].text[:40]!r}, so "
                f"{len(players)} of the players would never reach the model. Pin that text, take {role} out "
                "of `roles`, or move the text to a user message",
                field=field,
            )
        names.append(f"{len(players)} of the players")
    return [f"This model's chat template leaves out {name}, which the model never saw." for name in names]


def _mark_prompt(prompt: Prompt, transcript: Transcript, markers: _Markers) -> Prompt:
    insertions: dict[int, list[tuple[int, str]]] = defaultdict(list)
    tool_players = []
    for index, player in enumerate(transcript.players):
        if transcript.roles[player.message] == "tools":
            tool_players.append(index)
        elif player.kind == "text":
            insertions[player.message] += [
                (int(offset), markers.create(index)) for offset in (player.start, player.end)
            ]
    turns = []
    for index, turn in enumerate(prompt.all_turns):
        if not insertions[index] and turn.text.strip():
            insertions[index] = [(len(turn.text), markers.create(f"message {index} ({turn.role})"))]
        fields = deepcopy(turn.fields)
        for number, call in enumerate(fields.get("tool_calls", [])):
            call["function"]["name"] = markers.create("parallel tool calls" if number else "tool calls")
        turns.append(Turn(fields, _insert_markers(turn.parts, insertions[index])))
    tools: list[dict[str, Any]] = deepcopy(prompt.tools or [])
    for index, tool in enumerate(tools):
        definition = tool["function"] if isinstance(tool.get("function"), dict) else tool
        definition["name"] = markers.create(tool_players[index] if tool_players else "`tools`")
    reasoning = prompt.reasoning
    if reasoning is not None:
        reasoning = "".join(marker for _, marker in insertions[len(transcript.roles) - 1])
    return replace(prompt, all_turns=turns, tools=tools or None, reasoning=reasoning)


def _insert_markers(parts: list[str | Media], insertions: list[tuple[int, str]]) -> list[str | Media]:
    """The offsets count the characters of all the text parts."""
    pending, marked, part_start = sorted(insertions, reverse=True), [], 0
    for part in parts:
        if isinstance(part, str):
            pieces: list[str] = []
            start = 0
            while pending and (end := pending[-1][0] - part_start) <= len(part):
                pieces += part[start:end], pending.pop()[1]
                start = end
            part_start += len(part)
            part = "".join(pieces) + part[start:]
        marked.append(part)
    return marked
