"""The HTTP ingress. Each of its replicas also runs a dispatcher."""

import asyncio
import contextvars
import sys
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from sayso.errors import SaysoError
from sayso_serve import cluster
from sayso_serve.config import ApiConfig, Config
from sayso_serve.deployments import enlarge_default_executor
from sayso_serve.deployments.dispatcher import Dispatcher
from sayso_serve.deployments.models import Handles, ModelRegistry
from sayso_serve.deployments.startup_errors import record_startup_error
from sayso_serve.fairness import Caller
from sayso_serve.http import build_api
from sayso_serve.keys import require_keys
from sayso_serve.logs import start_logging
from sayso_serve.notifier import JobNotifier
from sayso_serve.store import Store


@serve.ingress()
class Ingress:
    async def __init__(  # type: ignore[misc]  # Serve awaits it, on the replica's event loop
        self, config: Config, explain: DeploymentHandle[Any], models: Handles, auxiliary_models: Handles
    ) -> None:
        start_logging()
        enlarge_default_executor()
        # While a thread validates a large body, each hop of another call waits this long for the GIL.
        sys.setswitchinterval(0.001)
        with record_startup_error():
            require_keys(await asyncio.to_thread(cluster.get_proxy_host), config.keys)
        self._config, self._store, self._notifier = config, Store(config.store), JobNotifier()
        self._models = ModelRegistry(config, self._store, models, auxiliary_models)
        self._loaded = asyncio.Event()
        dispatcher = Dispatcher(config, self._store, self._notifier, explain.run.remote)
        # In contexts of their own, so that no call inherits the cancellation of an HTTP request.
        self._tasks = [
            asyncio.create_task(work, context=contextvars.Context())
            for work in (
                dispatcher.dispatch_jobs(),
                dispatcher.watch_models(),
                dispatcher.delete_expired_jobs(),
                self._wait_for_models(),
            )
        ]

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_api(self._config, self._store, self._models, self._loaded.is_set, self._notifier)

    async def _wait_for_models(self) -> None:
        while not self._loaded.is_set():
            try:
                for name, model in self._config.models.items():
                    # A remote server's outage must not make the whole service unready.
                    if model.replicas.min and not isinstance(model, ApiConfig):
                        await self._models.get(name, Caller())
                self._loaded.set()
            except SaysoError:
                await asyncio.sleep(1)
