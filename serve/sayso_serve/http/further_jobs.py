"""Derives a reanalysis or a refinement from a stored job. Each function blocks."""

from typing import NamedTuple

from sayso.coordinator import Setup, prepare_refinement
from sayso.errors import JobFailed
from sayso.schema import Job, Reanalysis, Refinement, Request
from sayso.schema.request import apply_changes
from sayso.schema.response import check_refinable
from sayso_serve.store import Store, read_document, read_request


class FurtherJob(NamedTuple):
    """The arguments of `Intake.enqueue_job` that depend on the first job."""

    request: Request
    parent_job: str | None
    setup: Setup | None


def prepare_stored_reanalysis(store: Store, job: Job, changes: Reanalysis) -> FurtherJob:
    if not job.ended:
        raise JobFailed(f"the job is still {job.state}; wait for it, or cancel it", field="id")
    return FurtherJob(apply_changes(read_request(store, job.id), changes), job.id, None)


def prepare_stored_refinement(store: Store, job: Job, refinement: Refinement) -> FurtherJob:
    check_refinable(job.state)
    setup = Setup.model_validate_json(read_document(store, job.id, "setup"))
    request, setup = prepare_refinement(read_request(store, job.id), setup, refinement)
    return FurtherJob(request, None, setup)
