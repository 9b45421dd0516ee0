"""Derives the request and the setup of a job that refines another's players."""

from sayso.coordinator.recorder import Setup
from sayso.players.refinement import refine_players
from sayso.schema import Refinement, Request
from sayso.schema.request import apply_changes


def prepare_refinement(request: Request, setup: Setup, refinement: Refinement) -> tuple[Request, Setup]:
    """`request` and `setup` are a finished job's. The new job runs as if it resumed with no outcomes.

    It inherits what determines the full prompt and the answer, and nothing that is indexed by a mask.
    """
    refined = refine_players(
        request, setup.players, setup.pinned_players, refinement.player_indices, refinement.into
    )
    return apply_changes(request, refinement, players=refined.kind, budget=None), Setup(
        model=setup.model,
        players=refined.players,
        pinned_players=refined.pinned_players,
        transcripts=setup.transcripts,
        answer=setup.answer,
        support=setup.support,
        date=setup.date,
        default_value=setup.default_value,
        warnings=refined.warnings,
    )
