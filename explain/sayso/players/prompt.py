"""One coalition's conversation, as a backend receives it."""

import datetime
from dataclasses import dataclass, field
from typing import Any, Protocol


class Media(Protocol):
    """A decoded part of any modality other than text. Its `str` is a short placeholder."""

    def compute_digest(self) -> bytes:
        """A content hash."""


@dataclass(frozen=True)
class Turn:
    fields: dict[str, Any]  # the message in OpenAI's format, without its content
    parts: list[str | Media]  # no two texts are adjacent
    is_emptied: bool = False  # it had only players, which are all absent

    @property
    def role(self) -> str:
        return str(self.fields["role"])

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))

    @property
    def has_media(self) -> bool:
        return any(not isinstance(part, str) for part in self.parts)


@dataclass(frozen=True)
class PromptOptions:
    """The fields of `Request` that say how its prompts are rendered."""

    chat_template: bool = True
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    continue_final_message: bool = False
    date: datetime.date | None = None
    verbatim: bool = False


@dataclass(frozen=True)
class Prompt:
    all_turns: list[Turn]  # with the emptied ones
    tools: list[dict[str, Any]] | None
    options: PromptOptions = field(default_factory=PromptOptions)
    reasoning: str | None = None  # what precedes the answer. None where the reasoning holds no players

    @property
    def turns(self) -> list[Turn]:
        """For a model that takes any order of roles."""
        return self.list_turn_variants()[0]

    @property
    def media(self) -> list[Media]:
        return [part for turn in self.all_turns for part in turn.parts if not isinstance(part, str)]

    def list_turn_variants(self) -> list[list[Turn]]:
        """The conversation with ever more of its emptied turns. A model gets the first that it accepts.

        The second keeps the roles alternating, as many templates demand.
        """
        turns = self.all_turns
        emptied = {index for index, turn in enumerate(turns) if turn.is_emptied}
        if not emptied:
            return [turns]
        emptied -= self._find_required(emptied)
        variants = dict.fromkeys(map(frozenset, (emptied, self._find_pairs(emptied), ())))
        return [[turn for index, turn in enumerate(turns) if index not in dropped] for dropped in variants]

    def _find_required(self, emptied: set[int]) -> set[int]:
        """The emptied turn without which the model would have nothing to reply to."""
        roles = [turn.role for turn in self.all_turns]
        remaining = [role for index, role in enumerate(roles) if index not in emptied]
        users = [index for index in emptied if roles[index] == "user"]
        if users and (
            "user" not in remaining or (len(roles) - 1 in emptied and remaining[-1] == "assistant")
        ):
            return {max(users)}
        return set() if remaining else {len(roles) - 1}

    def _find_pairs(self, emptied: set[int]) -> set[int]:
        """Those of the emptied turns that are instructions, or a user's and an assistant's side by side."""
        dropped: set[int] = set()
        stack: list[int] = []
        for index, turn in enumerate(self.all_turns):
            if index in emptied and turn.role not in ("user", "assistant"):
                dropped.add(index)
            elif stack and {index, stack[-1]} <= emptied and self.all_turns[stack[-1]].role != turn.role:
                dropped |= {stack.pop(), index}
            else:
                stack.append(index)
        return dropped

    def __str__(self) -> str:
        """For a model that has no template."""
        lines = [f"{turn.role}: {''.join(map(str, turn.parts))}" for turn in self.turns]
        return "\n".join(lines if self.reasoning is None else [*lines, f"reasoning: {self.reasoning}"])
