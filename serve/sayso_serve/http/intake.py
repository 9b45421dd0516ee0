"""From a submission to a job on disk. It waits for no model to load."""

import asyncio
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol, get_args

from sayso import coordinator
from sayso.backend import (
    Answer,
    AnswerPosition,
    Backend,
    Description,
    Inspection,
    Model,
    build_answer_from_words,
)
from sayso.coordinator import Setup
from sayso.coordinator.admission import AdmittedJob
from sayso.players import Prompt, PromptOptions
from sayso.schema import Capability, Job, ModelIdentity, Request, ToolCall
from sayso.schema.fingerprint import apply_format_2_settings, dump_for_fingerprint
from sayso_serve.auxiliary_models import AuxiliaryModelSet
from sayso_serve.config import Config
from sayso_serve.fairness import Caller
from sayso_serve.store import IdempotencyKey, Store, read_setup

#: A model that has not answered by then is taken to be restarting.
WAIT_SECONDS = 10


class ModelRegistry(Protocol):
    async def get(self, name: str, caller: Caller, request: Request | None = None) -> Model: ...

    async def get_stored_description(self, name: str) -> Description | None: ...

    async def is_scaled_to_zero(self, name: str) -> bool: ...

    async def count_replicas(self) -> dict[str, int]: ...


class _OfflineBackend(Backend):
    """A stub for a model that is not running. The checks that need its tokenizer are left to the job."""

    async def inspect_prompt(
        self, prompt: Prompt, answer_tokens: int, position: AnswerPosition
    ) -> Inspection:
        return Inspection("")

    async def encode(self, text: str, options: PromptOptions, tool_calls: Sequence[ToolCall] = ()) -> Answer:
        return build_answer_from_words(text)

    async def find_token_offsets(self, texts: list[str]) -> list[list[int]]:
        return [[0] for _ in texts]


def build_idempotency_key(owner: str, key: str | None, *submitted: Any) -> IdempotencyKey | None:
    if key and isinstance(request := submitted[0], Request):
        forms = (dump_for_fingerprint(each) for each in (request, apply_format_2_settings(request)))
        return IdempotencyKey(_compute_digest(owner, key), *map(_compute_digest, forms))
    return IdempotencyKey(_compute_digest(owner, key), _compute_digest(*submitted)) if key else None


def _compute_digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class Intake:
    def __init__(self, config: Config, store: Store, models: ModelRegistry) -> None:
        self._config, self._store, self._models = config, store, models
        self._inserting = asyncio.Lock()

    async def enqueue_job(
        self,
        request: Request,
        owner: str,
        idempotency_key: IdempotencyKey | None,
        parent_job: str | None = None,
        setup: Setup | None = None,
    ) -> Job:
        """A reanalysis inherits the setup and the outcomes of `parent_job`. A refinement has only `setup`."""
        store, limits = self._store, self._config.limits
        request.model = name = self._config.resolve_model(request.model)
        await asyncio.to_thread(store.check_queue_limit, owner, limits.queued_jobs)
        setup = await asyncio.to_thread(read_setup, store, parent_job) if parent_job else setup
        admitted = await self._admit(name, request, owner, setup)
        limits.check(admitted.game.size, admitted.max_total)

        def insert_job() -> Job:
            # Again, as other submissions were being checked beside this one.
            store.check_queue_limit(owner, limits.queued_jobs)
            return store.create_job(
                request,
                admitted.total,
                owner,
                idempotency_key,
                parent_job,
                self._config.models[name].compute_key(),
                setup,
            )

        async with self._inserting:
            return await asyncio.to_thread(insert_job)

    async def _admit(self, name: str, request: Request, owner: str, setup: Setup | None) -> AdmittedJob:
        if not await self._models.is_scaled_to_zero(name):
            with suppress(TimeoutError):
                async with asyncio.timeout(WAIT_SECONDS):
                    model = await self._models.get(name, Caller(owner), request)
                    return await coordinator.admit_request(request, model, setup, is_dry_run=True)
        all_capabilities = frozenset(get_args(Capability)) - {"transcript"}
        description = await self._models.get_stored_description(name) or Description(
            setup.model if setup else ModelIdentity(id=name), all_capabilities
        )
        return await coordinator.admit_request(
            request,
            Model(_OfflineBackend(), description, AuxiliaryModelSet({}), self._config.models[name].value),
            setup,
            is_dry_run=True,
        )
