"""What a job records while it runs, and reads back to resume or to reanalyse."""

import datetime
from typing import NamedTuple

from pydantic import BaseModel

from sayso.backend import Answer, Outcome
from sayso.estimators import Estimate, Masks
from sayso.schema import ModelIdentity, Player, Usage
from sayso.schema.request import ValueChoice


class Setup(BaseModel):
    """What stored outcomes depend on, besides the request."""

    model: ModelIdentity
    players: list[Player]
    pinned_players: list[Player] = []  # of the jobs that this one refines; present in every coalition
    transcripts: list[tuple[int, int, str]] = []  # message, part, recognised text
    answer: Answer | None = None  # the one that is explained
    support: list[list[int]] | None = None  # the token ids of `Outcome.distributions`
    #: The coalitions that the estimator picked, in hexadecimal. A resumed or reanalysed job keeps them.
    chosen: list[str] = []
    date: datetime.date | None = None  # what the chat template prints as today's
    default_value: ValueChoice | None = None  # what `auto` stood for
    #: Coalitions, in hexadecimal, that were evaluated again to measure the model's noise, and those outcomes.
    repeats: list[tuple[str, Outcome]] = []
    warnings: list[str] = []  # from finding the players


class ScoredCoalition(NamedTuple):
    mask: Masks
    outcome: Outcome
    value: float


class JobRecorder:
    """The base class discards everything.

    A subclass stores or displays progress, and may preload outcomes.
    """

    def __init__(self) -> None:
        self.setup: Setup | None = None
        self.stored_outcomes: list[tuple[Masks, Outcome]] = []
        self.usage = Usage()

    async def save_setup(self, setup: Setup, total: int) -> None:
        """The setup has grown. `total` coalitions are planned."""

    async def save_rows(self, rows: list[ScoredCoalition]) -> None:
        """A chunk is scored, and counted in `usage`."""

    async def save_estimate(self, estimate: Estimate) -> None:
        """A round has ended, and another follows."""
