"""The routes. Those that only read the store are plain functions, which FastAPI runs in threads."""

import asyncio
from collections.abc import AsyncIterable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from typing import Annotated, Any

import fastapi
import prometheus_client
from fastapi import APIRouter, Depends, FastAPI, Header, Query, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from fastapi.sse import EventSourceResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, SkipValidation

from sayso import coordinator
from sayso.backend import Description
from sayso.errors import SaysoError, Unavailable
from sayso.result import Result
from sayso.schema import (
    Job,
    JobPage,
    ModelIdentity,
    ModelInfo,
    Plan,
    PlanRequest,
    Reanalysis,
    Refinement,
    Request,
    parse,
)
from sayso_serve.backends import build_model_info
from sayso_serve.config import ApiConfig, Config
from sayso_serve.fairness import Caller
from sayso_serve.http import errors, page
from sayso_serve.http.events import watch_job
from sayso_serve.http.further_jobs import FurtherJob, prepare_stored_reanalysis, prepare_stored_refinement
from sayso_serve.http.guard import Guard
from sayso_serve.http.intake import Intake, ModelRegistry, build_idempotency_key
from sayso_serve.http.metrics import Metrics
from sayso_serve.logs import log
from sayso_serve.notifier import JobNotifier
from sayso_serve.store import Store, StoreDown, read_coalitions, read_document

PING_SECONDS, REMOTE_DESCRIBE_SECONDS = 3, 5

_LINES = "application/x-ndjson"
_PROBLEM: dict[str, Any] = {"model": errors.Problem, "description": "The field at fault, and the cause"}
#: For a streaming route, whose errors FastAPI would otherwise document with the stream's media type.
_JSON_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}}
    for status in ("4XX", "5XX")
}


async def _get_owner(request: fastapi.Request) -> str:
    return str(request.scope["sayso.owner"])


Owner = Annotated[str, Depends(_get_owner)]
IdempotencyHeader = Annotated[
    str | None, Header(max_length=4096, description="The same key and body give the same job")
]


async def _parse_body[M: BaseModel](model: type[M], body: object) -> M:
    """FastAPI would validate it on the event loop, where a large body delays every other call."""
    return await asyncio.to_thread(parse, model, body, "body")


def _describe_response(media_type: str) -> dict[str, Any]:
    """For a route whose errors are JSON and whose answer is not."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def build_api(
    config: Config, store: Store, models: ModelRegistry, is_ready: Callable[[], bool], notifier: JobNotifier
) -> FastAPI:
    # Its docs page loads nothing from another site.
    app: FastAPI = FastAPIOffline(
        title="sayso", version=version("sayso"), redoc_url=None, swagger_ui_parameters={"validatorUrl": None}
    )
    app.add_middleware(Guard, config)
    errors.install_error_handlers(app)
    page.install_page(app)
    protected: dict[str, Any] = {
        "dependencies": [Depends(HTTPBearer(auto_error=False))],  # for the docs: the guard does the checking
        "responses": {"4XX": _PROBLEM, "5XX": _PROBLEM},
    }
    app.include_router(_build_job_routes(store, Intake(config, store, models), notifier), **protected)
    app.include_router(_build_model_routes(config, store, models), **protected)

    # Its own thread, as other calls can hold every shared one while the store hangs.
    pinger = ThreadPoolExecutor(1, "sayso-ping")

    @app.get("/healthz", responses={503: _PROBLEM})
    async def check_health() -> dict[str, str]:
        """200 once the models are loaded, while the store answers."""
        if not is_ready():
            raise Unavailable("the models are still loading")
        try:
            await asyncio.wait_for(
                asyncio.get_running_loop().run_in_executor(pinger, store.ping), PING_SECONDS
            )
        except TimeoutError:
            raise StoreDown(f"the store did not answer within {PING_SECONDS} s") from None
        return {"status": "ok"}

    return app


def _build_model_routes(config: Config, store: Store, models: ModelRegistry) -> APIRouter:
    routes = APIRouter()

    async def describe_model(name: str) -> ModelInfo:
        """A model that fails, or whose server hangs, is listed with that `outage`."""
        model, is_scaled_to_zero = config.models[name], await models.is_scaled_to_zero(name)
        description = await models.get_stored_description(name) if is_scaled_to_zero else None
        try:
            async with asyncio.timeout(
                REMOTE_DESCRIBE_SECONDS if isinstance(model, ApiConfig) and not is_scaled_to_zero else None
            ):
                description = description or (await models.get(name, Caller())).description
        except (SaysoError, TimeoutError) as error:
            unknown = Description(ModelIdentity(id=getattr(model, "model", name)), frozenset())
            timeout_message = f"the server of {unknown.identity.id} cannot be reached in time"
            outage = error.message if isinstance(error, SaysoError) else timeout_message
            description = replace(await models.get_stored_description(name) or unknown, outage=outage)
        return build_model_info(name, model, description)

    @routes.get("/v1/models")
    async def list_models() -> dict[str, list[ModelInfo]]:
        return {"models": await asyncio.gather(*map(describe_model, config.models))}

    @routes.post("/v1/plan")
    async def plan_job(body: SkipValidation[PlanRequest], owner: Owner) -> Plan:
        """A request's players and expected cost, without running it."""
        request = await _parse_body(PlanRequest, body)
        model = await models.get(config.resolve_model(request.model), Caller(owner), request)
        planned = await coordinator.plan_request(request, model)
        config.limits.check(len(planned.players), planned.coalitions)
        return planned

    @routes.get("/metrics", **_describe_response("text/plain"))
    async def get_metrics() -> Response:
        """For Prometheus."""
        collector = Metrics(store, config.models, await models.count_replicas())
        text = await asyncio.to_thread(prometheus_client.generate_latest, collector)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return routes


def _build_job_routes(store: Store, intake: Intake, notifier: JobNotifier) -> APIRouter:
    routes = APIRouter(prefix="/v1/jobs")

    def notify_queued(job: Job) -> Job:
        notifier.notify(job.id)
        return job

    async def start_further_job[C: Reanalysis](
        job: str,
        changes: C,
        owner: str,
        idempotency_key: str | None,
        prepare_job: Callable[[Store, Job, C], FurtherJob],
    ) -> Job:
        idempotency = build_idempotency_key(
            owner, idempotency_key, job, changes.model_dump(exclude_none=True)
        )
        if existing := await asyncio.to_thread(store.find_existing_job, idempotency):
            return existing
        request, parent_job, setup = await asyncio.to_thread(
            lambda: prepare_job(store, store.get_job(job, owner), changes)
        )
        return notify_queued(await intake.enqueue_job(request, owner, idempotency, parent_job, setup))

    @routes.post("", status_code=202)
    async def submit_job(
        body: SkipValidation[Request], owner: Owner, idempotency_key: IdempotencyHeader = None
    ) -> Job:
        """The job is on disk when this answers."""
        request = await _parse_body(Request, body)
        idempotency = await asyncio.to_thread(build_idempotency_key, owner, idempotency_key, request)
        return await asyncio.to_thread(store.find_existing_job, idempotency) or notify_queued(
            await intake.enqueue_job(request, owner, idempotency)
        )

    @routes.post("/{job}/reanalyze", status_code=202)
    async def reanalyze_job(
        job: str, body: SkipValidation[Reanalysis], owner: Owner, idempotency_key: IdempotencyHeader = None
    ) -> Job:
        """A new job, which asks the model only for the outcomes that this one lacks."""
        changes = await _parse_body(Reanalysis, body)
        return await start_further_job(job, changes, owner, idempotency_key, prepare_stored_reanalysis)

    @routes.post("/{job}/refine", status_code=202)
    async def refine_job(
        job: str, body: SkipValidation[Refinement], owner: Owner, idempotency_key: IdempotencyHeader = None
    ) -> Job:
        """A new job on the same answer, with some players split more finely and the rest pinned."""
        refinement = await _parse_body(Refinement, body)
        return await start_further_job(job, refinement, owner, idempotency_key, prepare_stored_refinement)

    @routes.get("")
    def list_jobs(
        owner: Owner,
        after: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> JobPage:
        """Newest first."""
        return store.list_jobs(owner, after, limit)

    @routes.get("/{job}")
    def read_job(job: str, owner: Owner) -> Job:
        return store.get_job(job, owner)

    @routes.delete("/{job}", status_code=204)
    async def delete_job(job: str, owner: Owner) -> None:
        """With its audio and its answers."""
        await asyncio.to_thread(store.delete, job, owner)
        log.info("job %s deleted", job)
        notifier.notify(job)

    @routes.post("/{job}/cancel")
    async def cancel_job(job: str, owner: Owner) -> Job:
        status = await asyncio.to_thread(store.cancel, job, owner)
        log.info("job %s was told to stop, and is %s", job, status.state)
        notifier.notify(job)
        return status

    @routes.get("/{job}/result", response_model=Result)
    def get_result(job: str, owner: Owner) -> Response:
        status = store.get_job(job, owner)
        if status.state != "done":
            raise status.build_error()
        return Response(read_document(store, job, "result"), media_type="application/json")

    @routes.get("/{job}/coalitions", **_describe_response(_LINES))
    def list_coalitions(job: str, owner: Owner) -> Response:
        """A line for each coalition: `mask`, `value`, and `answer` where one was generated."""
        store.get_job(job, owner)
        pages = read_coalitions(store, job)
        lines = ("".join(row.model_dump_json(exclude_none=True) + "\n" for row in rows) for rows in pages)
        return StreamingResponse(lines, media_type=_LINES)

    # As a dependency, `read_job` gives its 404 before the stream starts.
    @routes.get(
        "/{job}/events",
        response_class=EventSourceResponse,
        responses=_JSON_PROBLEMS,
        dependencies=[Depends(read_job)],
    )
    async def stream_events(job: str, owner: Owner) -> AsyncIterable[Job]:
        """The job at each change, until it ends."""
        async for state in watch_job(store, job, owner, notifier):
            yield state

    return routes
