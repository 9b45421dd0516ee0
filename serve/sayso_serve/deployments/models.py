"""The configured models, as the coordinator and the routes take them."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from ray import serve
from ray.serve.handle import DeploymentHandle

from sayso.backend import Description, Model
from sayso.schema import Request
from sayso_serve.auxiliary_models import AuxiliaryModelSet
from sayso_serve.config import Config
from sayso_serve.deployments.replica_pool import ReplicaPool
from sayso_serve.deployments.retrying_handle import RetryingHandle
from sayso_serve.fairness import Caller
from sayso_serve.store import Store

Handles = dict[str, DeploymentHandle[Any]]

#: Prompts that agree in this many characters go to the same replica.
ROUTING_PREFIX_LENGTH = 256
#: How long a description stands before the model is asked again. A server's weights can change.
DESCRIPTION_TTL_SECONDS = 3

_DESCRIPTION = TypeAdapter(Description)


class ModelRegistry:
    def __init__(self, config: Config, store: Store, models: Handles, auxiliary_models: Handles) -> None:
        self._config, self._store, self._models, self._auxiliary_models = (
            config,
            store,
            models,
            auxiliary_models,
        )
        self._application = serve.get_replica_context().app_name
        self._described: dict[str, tuple[Description, float]] = {}

    async def get(
        self,
        name: str,
        caller: Caller,
        request: Request | None = None,
        on_retry: Callable[[], Awaitable[None]] | None = None,
    ) -> Model:
        """This wakes the model if it is scaled to zero, and waits for it."""
        prefix = (
            "".join(message.text[:ROUTING_PREFIX_LENGTH] for message in request.messages)[
                :ROUTING_PREFIX_LENGTH
            ]
            if request
            else ""
        )
        handle = self._models[name].options(session_id=_compute_digest(f"{caller.owner}\n{prefix}"))
        pool = ReplicaPool(RetryingHandle(handle, caller, on_retry), self._config.models[name].replicas.max)
        auxiliary_models = AuxiliaryModelSet(
            {role: RetryingHandle(each, caller, on_retry) for role, each in self._auxiliary_models.items()}
        )
        value = self._config.models[name].value
        cached, described_at = self._described.get(name, (None, 0.0))
        if cached and time.monotonic() < described_at + DESCRIPTION_TTL_SECONDS:
            return Model(pool, cached, auxiliary_models, value)
        model = await Model.from_backend(pool, auxiliary_models, value)
        if model.description != cached and not model.description.outage:
            content = _DESCRIPTION.dump_json(model.description).decode()
            await asyncio.to_thread(self._store.save_description, self._hash_settings(name), content)
        self._described[name] = (model.description, time.monotonic())
        return model

    async def get_stored_description(self, name: str) -> Description | None:
        """The model's description from when it last ran with these settings."""
        content = await asyncio.to_thread(self._store.get_description, self._hash_settings(name))
        with suppress(ValidationError):  # none, or another version's
            return _DESCRIPTION.validate_json(content or "")
        return None

    async def is_scaled_to_zero(self, name: str) -> bool:
        if self._config.models[name].replicas.min:
            return False
        return not (await self.count_replicas()).get(self._models[name].deployment_name)

    async def count_replicas(self) -> dict[str, int]:
        """Those that are running, by deployment. Nothing, while Serve's controller does not answer."""
        try:
            status = await asyncio.wait_for(asyncio.to_thread(serve.status), 5)
            deployments: dict[str, Any] = status.applications[self._application].deployments
        except Exception:
            return {}
        return {name: each.replica_states.get("RUNNING", 0) for name, each in deployments.items()}

    def _hash_settings(self, name: str) -> str:
        return _compute_digest(self._config.models[name].model_dump_json() + " ".join(self._auxiliary_models))


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
