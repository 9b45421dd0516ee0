"""The models beside the explained one: an aligner, an NLI model and a sentence encoder. No Ray import."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from sayso.audio import Clip
from sayso.backend import Embeddings
from sayso.errors import require_extra
from sayso.players import Segment
from sayso.schema import Capability
from sayso_serve.config import AuxiliaryModelConfig


class AuxiliaryModel:
    """Loads the module named by `role` at the first call, and runs its `Model` on one thread."""

    def __init__(self, role: str, config: AuxiliaryModelConfig, accelerated: bool) -> None:
        self._role, self._config, self._accelerated = role, config, accelerated
        self._thread = ThreadPoolExecutor(1, f"sayso-{role}")
        self._model: Any = None

    async def __call__(self, *args: Any) -> Any:
        with require_extra("local", f"the {self._role} model", "torch", "transformers", "accelerate"):
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, args)

    def _run(self, args: tuple[Any, ...]) -> Any:
        import torch

        from sayso_serve.checkpoints import convert_load_errors, locate_checkpoint
        from sayso_serve.devices import select_device

        if self._model is None:
            source = locate_checkpoint(self._config.model).source
            with convert_load_errors(self._config.model):
                self._model = import_module(f"{__name__}.{self._role}").Model(
                    source, select_device(self._accelerated)
                )
        with torch.inference_mode():
            return self._model(*args)


class AuxiliaryModelSet:
    """`sayso.backend.AuxiliaryModels` over callables by role, whether they are local or deployments."""

    def __init__(self, calls: Mapping[str, Callable[..., Awaitable[Any]]]) -> None:
        self._calls = calls
        offered: tuple[Capability, ...] = ("entailment", "encoder")
        self.capabilities = frozenset(role for role in offered if role in calls)

    async def align(self, clip: Clip, transcript: str | None) -> list[Segment]:
        return list(await self._calls["aligner"](clip, transcript))

    async def entail(self, premises: list[str], hypothesis: str) -> list[float]:
        return list(await self._calls["entailment"](premises, hypothesis))

    async def embed(self, texts: list[str]) -> Embeddings:
        vectors: Embeddings = await self._calls["encoder"](texts)
        return vectors
