"""What every request passes through: who may call, and how much they may send."""

import asyncio
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.errors import Refused
from sayso_serve.config import Config
from sayso_serve.http.body_meter import BodyMeter
from sayso_serve.http.errors import HttpError, build_error_response
from sayso_serve.keys import ANONYMOUS_OWNER, find_key_name
from sayso_serve.logs import report_internal_error

_LOCAL_HOSTS = {"127.0.0.1", "localhost", "[::1]"}
#: The other paths hold no data. Only these are given an owner, without which no job can be read.
_PROTECTED_PATHS = ("/v1/", "/metrics")
#: A larger chunk of a body is measured off the event loop.
_INLINE_BYTES = 2**14


class Guard:
    """It answers before the body is read, so a caller without a key costs nothing."""

    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app, self._keys, self._body_size = app, config.keys, config.limits.body_size

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        size, has_started, meter = 0, False, BodyMeter()

        async def receive_within_limit() -> Message:
            nonlocal size
            try:
                message = await receive()
            except Exception:  # Ray's way of saying that the client has gone
                return {"type": "http.disconnect"}
            self._check_size(size := size + len(chunk := message.get("body", b"")))
            try:
                if len(chunk) > _INLINE_BYTES:
                    await asyncio.to_thread(meter.feed, chunk)
                else:
                    meter.feed(chunk)
            except Refused as error:
                raise HttpError(422, error) from None
            return message

        async def send_and_track(message: Message) -> None:
            nonlocal has_started
            has_started = True
            await send(message)

        try:
            self._check_request(scope)
            # Every body is JSON, whatever `curl -d` calls it.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
            return await self._app(scope, receive_within_limit, send_and_track)
        except HTTPException as error:
            response = build_error_response(error)
        except Exception as error:  # Ray would log its message
            fault = report_internal_error(error, "answering a request")
            if has_started:  # the response must break off, and not look complete
                raise fault from None
            response = build_error_response(fault)
        return await response(scope, receive, send)

    def _check_request(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if not self._keys:
            _check_is_local(headers)
        if scope["path"].removeprefix(scope.get("root_path", "")).startswith(_PROTECTED_PATHS):
            scope["sayso.owner"] = self._authenticate(headers) if self._keys else ANONYMOUS_OWNER
        self._check_size(int(headers.get("content-length", 0)))

    def _authenticate(self, headers: Headers) -> str:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            cause = "this service needs an API key: send it as a bearer token, or set SAYSO_API_KEY"
        elif name := find_key_name(secret.strip(), self._keys):
            return name
        else:
            cause = "this API key is not known"
        raise HttpError(401, Refused(cause, "Authorization", "unauthorized"), {"WWW-Authenticate": "Bearer"})

    def _check_size(self, size: int) -> None:
        if size > self._body_size:
            message = f"it is larger than {self._body_size.human_readable()}, which is limits.body_size"
            raise HttpError(413, Refused(message, "body", "body_too_large"))


def _check_is_local(headers: Headers) -> None:
    """A service without keys must not be reachable from a web page that its user visits."""
    host = headers.get("host", "")
    if re.sub(r":\d+$", "", host).lower() not in _LOCAL_HOSTS:
        raise HttpError(403, Refused("call the service as localhost or 127.0.0.1", "Host", "forbidden"))
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HttpError(403, Refused("other sites may not call the service", "Origin", "forbidden"))
