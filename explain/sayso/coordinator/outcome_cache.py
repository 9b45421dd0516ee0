"""Outcomes by coalition: stored ones where they exist, and otherwise from the model."""

import asyncio
from collections import defaultdict

import numpy as np

from sayso.backend import Model, Outcome, Query
from sayso.coordinator.recorder import JobRecorder
from sayso.estimators import Masks
from sayso.players import Game
from sayso.schema import Usage


class OutcomeCache:
    """Coalitions that give the same prompt share one outcome, under the prompt's fingerprint."""

    def __init__(self, game: Game, model: Model, recorder: JobRecorder) -> None:
        self._game, self._backend, self._usage = game, model.backend, recorder.usage
        self._inflight_limit = asyncio.Semaphore(
            model.description.max_inflight_chunks * model.description.replicas
        )
        self._outcomes = {
            game.hash_prompt(mask.tolist()): outcome for mask, outcome in recorder.stored_outcomes
        }
        self._evaluated: set[bytes] = set()
        self._replicas: set[str] = set()

    def add_outcome(self, key: bytes, outcome: Outcome) -> None:
        self._outcomes[key] = self._outcomes.get(key, Outcome()).merge(outcome)

    def record_usage(self, keys: list[bytes], usage: Usage) -> None:
        self._usage.evaluations += len(set(keys) - self._evaluated)
        self._evaluated.update(keys)
        self._usage.tokens_computed += usage.tokens_computed
        self._usage.tokens_reused += usage.tokens_reused

    async def get_outcomes(self, masks: dict[bytes, Masks], query: Query) -> list[Outcome]:
        """The outcome of each fingerprint's mask, with at least what `query` asks for."""
        known = [self._outcomes.get(key, Outcome()) for key in masks]
        outcomes = await self.complete_outcomes(list(masks.items()), known, query)
        for key, outcome in zip(masks, outcomes, strict=True):
            self.add_outcome(key, outcome)
        return outcomes

    async def complete_outcomes(
        self, prompts: list[tuple[bytes, Masks]], known: list[Outcome], query: Query
    ) -> list[Outcome]:
        """`known`, with what it lacks of `query` from the model.

        Each prompt is a fingerprint and its mask.
        """
        outcomes = list(known)
        missing: dict[tuple[bool, tuple[str, ...], bool], list[int]] = defaultdict(list)
        for index, outcome in enumerate(known):
            unscored = tuple(name for name in query.score if name not in outcome.logprobs)
            missing[outcome.answer is None, unscored, outcome.distributions is None].append(index)
        for (no_answer, unscored, no_distributions), indices in missing.items():
            missing_query = Query(
                query.max_new_tokens if no_answer else 0,
                {name: query.score[name] for name in unscored},
                query.distributions if no_distributions else None,
                query.reasoning_tokens,
                query.is_repeat,
            )
            if missing_query:
                evaluated = await self._evaluate([prompts[index] for index in indices], missing_query)
                for index, outcome in zip(indices, evaluated, strict=True):
                    outcomes[index] = outcomes[index].merge(outcome)
        return outcomes

    async def _evaluate(self, prompts: list[tuple[bytes, Masks]], query: Query) -> list[Outcome]:
        async with self._inflight_limit:
            evaluation = await self._backend.evaluate(
                self._game, np.array([mask for _, mask in prompts]), query
            )
        self.record_usage([key for key, _ in prompts], evaluation.usage)
        self._replicas.add(evaluation.replica)
        self._usage.replicas = len(self._replicas)
        return evaluation.outcomes
