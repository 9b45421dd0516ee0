"""Calls to the server, through the official SDK: bounded, retried, timed, and with the key kept to itself."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import openai

from sayso.errors import Refused, SaysoError, Unavailable, Unreachable
from sayso.log_formats.common import drop_nulls
from sayso_serve.backends.api.redaction import redact_key
from sayso_serve.backends.api.replies import Json
from sayso_serve.backends.api.transport import FairClient
from sayso_serve.config import ApiConfig
from sayso_serve.fairness import FairSemaphore, current_caller

_PLAIN_HEADERS = {"accept", "accept-encoding", "content-length", "content-type", "host", "user-agent"}
#: Permanent errors that have a retryable status. llama.cpp answers 500 when its template raises.
_NO_QUOTA = re.compile("insufficient_quota")
_TEMPLATE_ERROR = re.compile("(?i)jinja|raise_exception|roles must alternate|prefill is incompatible")


class Server:
    def __init__(self, config: ApiConfig) -> None:
        self.config = config
        self._key = config.read_api_key()
        self._root = str(config.base_url).rstrip("/").removesuffix("/v1")
        self._owner_slots: dict[str, FairSemaphore] = defaultdict(lambda: FairSemaphore(config.concurrency))
        self._limit_field = "max_tokens"
        #: Whether the server keeps prompts with different `cache_salt` apart, as vLLM does.
        self.takes_salt = False
        self._client = openai.AsyncOpenAI(
            base_url=str(config.base_url),
            api_key="replaced",
            max_retries=config.retries,
            timeout=config.timeout,
            http_client=FairClient(
                config,
                follow_redirects=False,
                event_hooks={"request": [self._set_credentials], "response": [_mark_permanent_error]},
            ),
        )

    async def complete_chat(self, body: Json, max_tokens: int) -> Json:
        """A field of `body` that is None is left out."""
        field = self._limit_field
        fields = {"temperature": 0, field: max_tokens, **body}
        try:
            return await self.post("/chat/completions", drop_nulls(fields))
        except Refused as refusal:
            # OpenAI's reasoning models take only the newer name, which other servers silently ignore.
            if field == "max_completion_tokens" or "max_completion_tokens" not in str(refusal):
                raise
        self._limit_field = "max_completion_tokens"
        return await self.complete_chat(body, max_tokens)

    async def post(self, path: str, body: Json, at_root: bool = False) -> Json:
        """`at_root` is for a server's own routes, which lie beside /v1."""
        url = self._root + path if at_root else path
        if self.takes_salt and not at_root and (owner := current_caller.get().owner):
            body = body | {"cache_salt": hashlib.sha256(f"{self._key} {owner}".encode()).hexdigest()}
        async with self._owner_slots[current_caller.get().owner]:
            with self._convert_errors():
                return _require_object(
                    await self._client.post(url, body={"model": self.config.model, **body}, cast_to=object)
                )

    async def list_models(self) -> list[Json]:
        """The server's models. A server need not have this route, or keep to its format."""
        client = self._client.with_options(
            max_retries=min(2, self.config.retries), timeout=min(10, self.config.timeout)
        )
        with suppress(Refused), self._convert_errors(), suppress(ValueError):
            entries = _require_object(await client.get("/models", cast_to=object)).get("data")
            return (
                [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
            )
        return []

    async def close(self) -> None:
        await self._client.close()

    async def _set_credentials(self, request: Any) -> None:
        """Left to itself, the SDK would send what OPENAI_* variables hold to any server."""
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        """Nothing of the SDK's errors is chained or passed on unread: a server can echo the key."""
        name = f"the server of {self.config.model}"
        try:
            yield
        except openai.APITimeoutError:
            raise Unavailable(
                f"{name} did not answer within {self.config.timeout:g} s", field="model"
            ) from None
        except openai.APIConnectionError:
            raise Unreachable(f"{name} cannot be reached", field="model") from None
        except ValueError:
            raise Unavailable(f"{name} does not answer in JSON", field="model") from None
        except openai.APIStatusError as error:
            status, body = error.status_code, error.body
            message = body.get("message", body) if isinstance(body, dict) else body
            detail = "check the key" if status in (401, 403) else self.redact(str(message))
            kind: type[SaysoError] = (
                Refused if 400 <= status < 500 and status not in (408, 429) else Unavailable
            )
            if status in (502, 503):
                kind = Unreachable
            elif _TEMPLATE_ERROR.search(error.response.text):
                kind = Refused
            raise kind(f"{name} answered {status}: {detail}", field="model") from None

    def redact(self, text: str) -> str:
        return redact_key(text[:2000], self._key)[:500]


async def _mark_permanent_error(response: Any) -> None:
    if response.status_code >= 429:
        await response.aread()
        if _NO_QUOTA.search(response.text) or _TEMPLATE_ERROR.search(response.text):
            response.headers["x-should-retry"] = "false"  # which the SDK obeys


def _require_object(reply: object) -> Json:
    if not isinstance(reply, dict):
        raise ValueError
    return reply
