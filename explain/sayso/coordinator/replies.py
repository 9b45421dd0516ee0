"""Turns outcomes into what a value function reads, adding embeddings and entailment only on demand."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

import numpy as np

from sayso.backend import Embeddings, Model, Outcome
from sayso.schema import Usage
from sayso.values import Reply, ValueFunction
from sayso.values.base import Floats

#: The key of the explained answer in `Outcome.logprobs`. Any other answer's is this prefix and its text.
EXPLAINED_KEY, ALTERNATIVE_PREFIX = "answer", "text:"


class _TextMemoizer[T]:
    """Computes each distinct text once, in batches."""

    def __init__(self, compute: Callable[[list[str]], Awaitable[Iterable[T]]]) -> None:
        self._compute = compute
        self._cache: dict[str, T] = {}
        self._lock = asyncio.Lock()

    async def __call__(self, texts: list[str]) -> list[T]:
        async with self._lock:
            if new := [text for text in dict.fromkeys(texts) if text not in self._cache]:
                self._cache.update(zip(new, await self._compute(new), strict=True))
        return [self._cache[text] for text in texts]


class ReplyBuilder:
    def __init__(self, value: ValueFunction, model: Model, answer: str, usage: Usage) -> None:
        self._value, self._model, self._usage = value, model, usage
        self._compute_embeddings = value.needs_embeddings
        self._embeddings: _TextMemoizer[Floats] = _TextMemoizer(self._embed)
        self._entailments = _TextMemoizer(lambda texts: model.auxiliary_models.entail(texts, answer))

    async def build_replies(self, outcomes: list[Outcome]) -> list[Reply]:
        texts = [outcome.answer or "" for outcome in outcomes]
        embeddings = await self._embeddings(texts) if self._compute_embeddings else [np.zeros(0)] * len(texts)
        entailments = await self._entailments(texts) if self._value.needs_entailment else [0.0] * len(texts)
        return [
            Reply(
                text,
                np.array(outcome.logprobs.get(EXPLAINED_KEY, [])),
                {
                    other: np.array(outcome.logprobs[ALTERNATIVE_PREFIX + other])
                    for other in self._value.alternatives()
                },
                np.array(outcome.distributions or []),
                embedding,
                entailment,
            )
            for outcome, text, embedding, entailment in zip(
                outcomes, texts, embeddings, entailments, strict=True
            )
        ]

    async def _embed(self, texts: list[str]) -> Embeddings:
        has_encoder = "encoder" in self._model.description.capabilities
        source = self._value.get_embedding_source() or ("encoder" if has_encoder else "static")
        self._usage.embeddings += len(texts)
        if source == "encoder":
            return await self._model.auxiliary_models.embed(texts)
        return await self._model.backend.embed(texts, source == "contextual")
