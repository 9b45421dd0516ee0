"""A job from request to result. It knows only the backend protocol, so it runs anywhere."""

from sayso.coordinator.admission import admit_request, plan_request
from sayso.coordinator.loop import run_explanation
from sayso.coordinator.recorder import JobRecorder, ScoredCoalition, Setup
from sayso.coordinator.refinement import prepare_refinement

__all__ = [
    "JobRecorder",
    "ScoredCoalition",
    "Setup",
    "admit_request",
    "plan_request",
    "prepare_refinement",
    "run_explanation",
]
