"""The HTTP client under the SDK. Each attempt has a deadline, and keys share the slots fairly."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

import httpx2
import openai

from sayso_serve.config import ApiConfig
from sayso_serve.fairness import FairSemaphore

#: A call that has run this long, and an eighth of its timeout, counts only against its own key's slots.
_STALL_SECONDS = 10


class FairClient(openai.DefaultAsyncHttpxClient):
    def __init__(self, config: ApiConfig, **options: Any) -> None:
        super().__init__(**options)
        self._slots, self._deadline_seconds = FairSemaphore(config.concurrency), config.timeout
        self._stall_seconds = max(_STALL_SECONDS, config.timeout / 8)

    async def send(self, request: Any, **options: Any) -> Any:
        """httpx's own timeout bounds each read, so a server that trickles bytes would never meet it."""
        async with AsyncExitStack() as slot:
            if request.method == "POST":
                await slot.enter_async_context(self._slots)
            call = asyncio.create_task(
                asyncio.wait_for(super().send(request, **options), self._deadline_seconds)
            )
            try:
                await asyncio.wait([call], timeout=self._stall_seconds)
                await slot.aclose()
                return await call
            except TimeoutError:
                raise httpx2.TimeoutException("deadline exceeded") from None  # which the SDK retries
            finally:
                call.cancel()
