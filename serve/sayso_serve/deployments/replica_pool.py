"""A deployment's replicas, seen as one backend."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast
from weakref import WeakKeyDictionary

import ray

from sayso.backend import (
    Answer,
    AnswerPosition,
    Backend,
    Description,
    Embeddings,
    Evaluation,
    Inspection,
    Query,
)
from sayso.estimators import Masks
from sayso.players import Game, Prompt, PromptOptions
from sayso.schema import ToolCall, Usage
from sayso_serve.deployments.retrying_handle import RetryingHandle


class ReplicaPool(Backend):
    def __init__(self, call: RetryingHandle, replicas: int) -> None:
        self._call, self._replicas = call, replicas
        self._stored: WeakKeyDictionary[Game, Any] = WeakKeyDictionary()

    async def describe(self) -> Description:
        description: Description = await self._call("describe")
        return replace(description, replicas=self._replicas)

    async def evaluate(self, game: Game, masks: Masks, query: Query) -> Evaluation:
        if game not in self._stored:
            self._stored[game] = ray.put(game)
        return cast(Evaluation, await self._call("evaluate", game.id, [self._stored[game]], masks, query))

    async def inspect_prompt(
        self, prompt: Prompt, answer_tokens: int, position: AnswerPosition
    ) -> Inspection:
        return cast(Inspection, await self._call("inspect_prompt", prompt, answer_tokens, position))

    async def render(self, prompt: Prompt) -> str | None:
        return cast(str | None, await self._call("render", prompt))

    async def check_generation(self, prompt: Prompt) -> Usage:
        return cast(Usage, await self._call("check_generation", prompt))

    async def generate_answer(self, prompt: Prompt, query: Query) -> tuple[Answer, Usage]:
        return cast(tuple[Answer, Usage], await self._call("generate_answer", prompt, query))

    async def encode(self, text: str, options: PromptOptions, tool_calls: Sequence[ToolCall] = ()) -> Answer:
        return cast(Answer, await self._call("encode", text, options, tool_calls))

    async def find_top_tokens(self, prompt: Prompt, answer: Answer, count: int) -> list[list[int]]:
        return list(await self._call("find_top_tokens", prompt, answer, count))

    async def find_token_offsets(self, texts: list[str]) -> list[list[int]]:
        return list(await self._call("find_token_offsets", texts))

    async def embed(self, texts: list[str], contextual: bool) -> Embeddings:
        return cast(Embeddings, await self._call("embed", texts, contextual))
