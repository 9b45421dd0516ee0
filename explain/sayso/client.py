"""The Python client."""

import base64
import math
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from sayso.errors import Refused, Unavailable
from sayso.explainer import Explainer
from sayso.result import Result
from sayso.schema import (
    Coalition,
    Job,
    JobPage,
    Messages,
    ModelInfo,
    Plan,
    PlanRequest,
    Refinement,
    Request,
    parse,
)
from sayso.transport import Transport
from sayso.views.progress import show_progress

DEFAULT_URL = "http://127.0.0.1:8000"
#: An event stream sends an event every few seconds, so one that is idle this long is broken.
_STREAM_TIMEOUT_SECONDS = 60


def audio_part(path: str | os.PathLike[str], **fields: Any) -> dict[str, Any]:
    """Build a content part that holds a recording.

    Args:
        path: A WAV, MP3, FLAC, OGG, M4A or WebM file.
        **fields: Any of `transcript`, `explain` and `player`.

    Example:
        client.explain([{"role": "user", "content": [audio_part("clip.wav", transcript="Is it open?")]}])
    """
    file = Path(path)
    audio = {"data": base64.b64encode(file.read_bytes()).decode(), "format": file.suffix[1:].lower()}
    return {"type": "input_audio", "input_audio": audio, **fields}


class Client(Explainer):
    """A thread-safe client of a sayso service.

    Args:
        url: The service. By default SAYSO_URL, and then http://127.0.0.1:8000.
        api_key: By default SAYSO_API_KEY.
        timeout: The read timeout of each call, in seconds.
        patience: Once the service has responded, the seconds for which a call is retried while the service is
            restarting or the queue is full.

    Example:
        with Client("http://gpu1:8000") as client:
            result = client.explain("Can I still get a refund?")
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, timeout: float = 600, patience: float = 300
    ) -> None:
        self.url = (url or os.environ.get("SAYSO_URL") or DEFAULT_URL).rstrip("/")
        api_key = (api_key or os.environ.get("SAYSO_API_KEY", "")).strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise Refused("it has characters that no key has", field="api_key")
        self._transport = Transport(self.url, api_key, timeout, patience)

    def explain(self, messages: Messages | None = None, *, progress: bool = True, **fields: Any) -> Result:
        """Submit a job, and wait for its result. An interrupt cancels the job.

        Args:
            messages: A prompt, a log, or a whole request body.
            progress: Whether to show a progress bar in a terminal or a notebook.
            **fields: Those of `sayso.Request`.

        Example:
            result = client.explain(log, players="sentences", budget=256)
        """
        job = self.submit(messages, **fields)
        try:
            return job.wait(progress=progress)
        except KeyboardInterrupt:
            with suppress(Unavailable):
                self._transport.request("POST", job._path + "/cancel", retry=False)
            raise

    def submit(
        self, messages: Messages | None = None, idempotency_key: str | None = None, **fields: Any
    ) -> JobHandle:
        """Submit a job. It is on the service's disk when this returns.

        Args:
            messages: A prompt, a log, or a whole request body.
            idempotency_key: The same key and request give the same job. By default it is random.
            **fields: Those of `sayso.Request`.

        Example:
            job = client.submit(log, players="sentences")
        """
        request = parse(Request, {"messages": messages, **fields})
        return _create_job(self._transport, "/v1/jobs", _dump_request(request), idempotency_key)

    def plan(self, messages: Messages | None = None, **fields: Any) -> Plan:
        """Get a request's players, prompt and cost, without running it.

        Args:
            messages: A prompt, a log, or a whole request body.
            **fields: Those of `sayso.Request`, and `coalition`, the mask whose prompt to show.

        Example:
            print(client.plan("Name a red fruit", coalition=[1, 1, 0, 1]).prompt)
        """
        body = _dump_request(parse(PlanRequest, {"messages": messages, **fields}))
        return Plan.model_validate_json(self._transport.request("POST", "/v1/plan", json=body).content)

    def job(self, job_id: str) -> JobHandle:
        """Get a handle for an existing job. It makes no call.

        Args:
            job_id: The job's `id`.

        Example:
            result = client.job(job_id).wait()
        """
        return JobHandle(self._transport, job_id)

    def jobs(self) -> Iterator[Job]:
        """Iterate over this key's jobs, newest first.

        Example:
            failed = [job.id for job in client.jobs() if job.state == "failed"]
        """
        cursor = None
        while True:
            response = self._transport.request("GET", "/v1/jobs", params={"after": cursor})
            page = JobPage.model_validate_json(response.content)
            yield from page.jobs
            if not (cursor := page.next):
                return

    def models(self) -> list[ModelInfo]:
        """List the service's models, with their capabilities.

        Example:
            names = [model.name for model in client.models() if "logprobs" in model.capabilities]
        """
        return list(
            map(ModelInfo.model_validate, self._transport.request("GET", "/v1/models").json()["models"])
        )

    def close(self) -> None:
        """Close the connections. A `with` block does this at its end.

        Example:
            client.close()
        """
        self._transport.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class JobHandle:
    """A job on the service.

    `submitted_state` is `queued`, unless its idempotency key had created it before.
    """

    def __init__(self, transport: Transport, job_id: str, submitted_state: str | None = None) -> None:
        self.id, self.submitted_state = job_id, submitted_state
        self._transport, self._path = transport, f"/v1/jobs/{quote(job_id, safe='')}"

    def __repr__(self) -> str:
        return f"JobHandle({self.id!r})"

    def status(self) -> Job:
        """Get the job's current state.

        Example:
            print(job.status().done)
        """
        return Job.model_validate_json(self._transport.request("GET", self._path).content)

    def events(self) -> Iterator[Job]:
        """Iterate over the job's state at each change, until it ends.

        Example:
            for event in job.events():
                print(event.done, event.estimate)
        """
        return self._iterate_events(math.inf)

    def wait(self, timeout: float = math.inf, *, progress: bool = True) -> Result:
        """Wait for the result. It raises `JobFailed` if the job fails or is cancelled.

        Args:
            timeout: After about this many seconds it raises `TimeoutError`, and the job continues.
            progress: Whether to show a progress bar in a terminal or a notebook.

        Example:
            result = job.wait(timeout=60)
        """
        deadline = time.monotonic() + timeout
        with show_progress(progress) as update_progress:
            for job in self._iterate_events(deadline):
                update_progress(job.done, job.total)
                if not job.ended and time.monotonic() > deadline:
                    raise TimeoutError(f"job {self.id} is still {job.state}")
        return Result.model_validate_json(self._transport.request("GET", self._path + "/result").content)

    def coalitions(self) -> Iterator[Coalition]:
        """Iterate over the evaluated coalitions, each with its `mask`, its `value` and any `answer`.

        Example:
            best = max(job.coalitions(), key=lambda coalition: coalition.value)
        """
        last_mask: list[int] = []
        for row in map(
            Coalition.model_validate_json, self._transport.iterate_lines(self._path + "/coalitions")
        ):
            if row.mask > last_mask:  # they are sorted, and start again after a broken connection
                last_mask = list(row.mask)
                yield row

    def cancel(self) -> Job:
        """Stop the job. Its evaluated coalitions are kept, so `reanalyze` can complete it.

        Example:
            job.cancel()
        """
        return Job.model_validate_json(self._transport.request("POST", self._path + "/cancel").content)

    def reanalyze(self, idempotency_key: str | None = None, **changes: Any) -> JobHandle:
        """Start a new job that reuses this one's model outputs.

        Args:
            idempotency_key: As for `Client.submit`.
            **changes: Any of `value`, `estimand`, `budget`, `tolerance` and `curves`.

        Example:
            result = job.reanalyze(budget=1024).wait()
        """
        return _create_job(self._transport, self._path + "/reanalyze", changes, idempotency_key)

    def refine_players(
        self,
        player_indices: Iterable[int],
        into: str | None = None,
        *,
        idempotency_key: str | None = None,
        **changes: Any,
    ) -> JobHandle:
        """Start a job that explains the same answer with some players split more finely, and the rest pinned.

        Args:
            player_indices: Indices in the `players` of this job, which must be done.
            into: "paragraphs", "lines", "sentences" or "words". By default the next finer kind.
            idempotency_key: As for `Client.submit`.
            **changes: As for `reanalyze`. This job's options carry over, except `budget`.

        Example:
            by_word = job.refine_players(job.wait().ranking()[:2], into="words").wait()
        """
        refinement = parse(Refinement, {"player_indices": player_indices, "into": into, **changes})
        body = refinement.model_dump(mode="json", exclude_none=True)
        return _create_job(self._transport, self._path + "/refine", body, idempotency_key)

    def delete(self) -> None:
        """Delete the job, with its audio and answers.

        Example:
            job.delete()
        """
        self._transport.request("DELETE", self._path)

    def _iterate_events(self, deadline: float) -> Iterator[Job]:
        path = self._path + "/events"
        while True:
            for line in self._transport.iterate_lines(path, deadline, timeout=_STREAM_TIMEOUT_SECONDS):
                if line.startswith(b"data:"):
                    yield (job := Job.model_validate_json(line.removeprefix(b"data:")))
                    if job.ended:
                        return


def _create_job(
    transport: Transport, path: str, body: dict[str, Any], idempotency_key: str | None
) -> JobHandle:
    # Always with a key, so that a retry after a lost response creates no second job.
    headers = {"Idempotency-Key": quote(idempotency_key or uuid.uuid4().hex, errors="backslashreplace")}
    job = Job.model_validate_json(transport.request("POST", path, json=body, headers=headers).content)
    return JobHandle(transport, job.id, job.state)


def _dump_request(request: Request) -> dict[str, Any]:
    """Without the fields that the caller left unset, which the service fills in."""
    return request.model_dump(mode="json", exclude_none=True, include=request.model_fields_set)
