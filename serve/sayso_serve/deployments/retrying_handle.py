"""Calls to a deployment that outlive the death of a replica."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from ray.exceptions import RayError, RayTaskError
from ray.serve.exceptions import DeploymentUnavailableError, RayServeException
from ray.serve.handle import DeploymentHandle

from sayso.errors import JobFailed, SaysoError, Unavailable
from sayso_serve.fairness import Caller

#: A call fails once this many replicas have crashed while running only it.
MAX_ISOLATED_CRASHES = 2


@dataclass(frozen=True)
class RetryingHandle:
    """A call that loses its replica is retried in isolation, which tells whether it caused the crash."""

    handle: DeploymentHandle[Any]
    caller: Caller
    on_retry: Callable[[], Awaitable[None]] | None = None

    async def __call__(self, *args: Any) -> Any:
        # In a context of its own, where Ray gives the call an id of its own. The router counts by those.
        output = await asyncio.create_task(self._call_with_retries(args), context=contextvars.Context())
        if isinstance(output, SaysoError):
            raise output
        return output

    async def _call_with_retries(self, args: tuple[Any, ...]) -> Any:
        is_isolated, crash_count = False, 0
        while crash_count < MAX_ISOLATED_CRASHES:
            started = False
            handle: Any = (
                self.handle.options(stream=True).call_in_isolation if is_isolated else self.handle.call
            )
            response = handle.remote(self.caller, *args)
            try:
                if not is_isolated:
                    return await response
                await anext(response)
                started = True
                (output,) = [each async for each in response]
                return output
            except asyncio.CancelledError:
                response.cancel()
                raise
            except DeploymentUnavailableError:
                return Unavailable("it could not be loaded; see the service's log", field="model")
            except RayTaskError:
                raise
            except RayError, RayServeException:
                is_isolated, crash_count = True, crash_count + started
            if self.on_retry:
                await self.on_retry()
        return JobFailed(
            f"{MAX_ISOLATED_CRASHES} replicas of {self.handle.deployment_name} crashed while running only "
            "this job; check memory and cache_size",
            code="replica_crashed",
        )
