"""The client's HTTP calls, with retries while the service restarts or its queue is full."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from sayso.errors import Busy, JobFailed, NotFound, Refused, SaysoError, Unavailable

_ERROR_CLASSES: dict[int, type[SaysoError]] = {404: NotFound, 409: JobFailed, 429: Busy}
_MIN_BACKOFF_SECONDS = 0.1
_BACKOFF = wait_exponential(multiplier=_MIN_BACKOFF_SECONDS, max=2)


class _TransientError(Exception):
    def __init__(self, error: SaysoError, retry_after: float = 0) -> None:
        self.error, self.retry_after = error, retry_after


class Transport:
    def __init__(self, url: str, api_key: str, timeout: float, retry_seconds: float) -> None:
        self._url, self._api_key, self._timeout, self._retry_seconds = url, api_key, timeout, retry_seconds
        self._has_connected = (
            False  # until then, no response more likely means a wrong address than a restart
        )
        self.session = requests.Session()
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, HTTPAdapter(pool_maxsize=256))
        if api_key:
            self.session.auth = self._add_authorization  # an entry in ~/.netrc would override a plain header

    def request(self, method: str, path: str, retry: bool = True, **options: Any) -> requests.Response:
        retrying = _create_retrying(self._retry_seconds if retry else 0, math.inf)

        def send_attempt() -> requests.Response:
            return self._send(method, path, retrying.statistics["attempt_number"] > 1, **options)

        return retrying(send_attempt)

    def iterate_lines(self, path: str, deadline: float = math.inf, **options: Any) -> Iterator[bytes]:
        """A response's lines. If the connection breaks, they start again from the first."""
        while True:  # each line that arrives renews the time for retries
            for attempt in _create_retrying(self._retry_seconds, deadline):
                with attempt:
                    line = None
                    response = self._send("GET", path, False, stream=True, **options)
                    with response, suppress(requests.RequestException):
                        for line in filter(None, response.iter_lines(chunk_size=None)):
                            yield line
                        return
                    if not (line and self._retry_seconds):
                        raise _TransientError(
                            Unavailable(f"lost the connection to {self._url} while reading {path}")
                        )
            time.sleep(_MIN_BACKOFF_SECONDS)

    def _add_authorization(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._api_key}"
        return request

    def _send(self, method: str, path: str, is_retry: bool, **options: Any) -> requests.Response:
        options.setdefault("timeout", self._timeout)
        try:
            response = self.session.request(method, self._url + path, **options)
            error = None if response.ok else _parse_error(response)
        except requests.RequestException as cause:
            raise self._build_outage(f"cannot reach sayso at {self._url} ({type(cause).__name__})") from None
        status = response.status_code
        if not (response.ok or error):  # from a proxy with no upstream yet, which in Ray's case answers 404
            message = f"{self._url} answered {status} {response.reason}"
            raise (
                self._build_outage(message)
                if status >= 500 or status in (404, 408, 429)
                else Unavailable(message)
            )
        self._has_connected = True
        # A deletion whose response was lost finds nothing the second time.
        if not error or (is_retry and (method, status) == ("DELETE", 404)):
            return response
        retry_after = response.headers.get("Retry-After", "")
        raise _TransientError(error, int(retry_after)) if retry_after.isdecimal() else error

    def _build_outage(self, message: str) -> Exception:
        return _TransientError(Unavailable(message)) if self._has_connected else Unavailable(message)


def _create_retrying(retry_seconds: float, deadline: float) -> Retrying:
    """Exponential backoff for `retry_seconds` from the first failure.

    At `deadline` it raises `TimeoutError`.
    """
    end = math.inf

    def compute_wait(state: RetryCallState) -> float:
        nonlocal end
        now, failure = time.monotonic(), state.outcome and state.outcome.exception()
        assert isinstance(failure, _TransientError)
        if now >= (end := min(end, now + retry_seconds)):
            raise failure.error
        if now >= deadline:
            raise TimeoutError(str(failure.error))
        return min(max(_BACKOFF(state), failure.retry_after), end - now, deadline - now)

    return Retrying(retry=retry_if_exception_type(_TransientError), wait=compute_wait)


def _parse_error(response: requests.Response) -> SaysoError | None:
    """None if the body is not one of sayso's errors."""
    status = response.status_code
    with suppress(ValueError, LookupError, TypeError):
        detail = str((problem := response.json())["detail"])
        error_class = _ERROR_CLASSES.get(status, Refused if status < 500 else Unavailable)
        return error_class.restore(detail, problem.get("field"), problem.get("code"))
    return None
