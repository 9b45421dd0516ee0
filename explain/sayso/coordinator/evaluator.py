"""The game that the estimator plays: masks in, values out, by way of the model and the value function."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sayso.backend import Answer, Model, Outcome, Query, build_answer_from_words
from sayso.coordinator.admission import AdmittedJob
from sayso.coordinator.outcome_cache import OutcomeCache
from sayso.coordinator.recorder import JobRecorder, ScoredCoalition
from sayso.coordinator.replies import ALTERNATIVE_PREFIX, EXPLAINED_KEY, ReplyBuilder
from sayso.errors import JobFailed
from sayso.estimators import Floats, Masks
from sayso.players.conversation import LoggedAnswer
from sayso.values import Reply, ValueFunction

#: `needs_distributions` covers this many tokens at each position: the most likely after the full prompt.
SUPPORT_SIZE = 32


class OutcomeScorer(NamedTuple):
    """Scores outcomes. It is complete once the full coalition has answered."""

    value: ValueFunction
    replies: ReplyBuilder
    reference: Reply


class Evaluator:
    """The explained answer is generated concurrently with the first chunks, which await it only if needed."""

    def __init__(
        self,
        job: AdmittedJob,
        model: Model,
        recorder: JobRecorder,
        outcome_cache: OutcomeCache,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._job, self._model, self._recorder = job, model, recorder
        self._outcome_cache = outcome_cache
        self._values: dict[bytes, float] = {}  # by mask
        self._full = np.ones(job.game.size, bool)
        self._full_key = job.game.hash_prompt(self._full.tolist())
        self.answer = tasks.create_task(self._find_answer())
        self._query = tasks.create_task(self._build_query())
        self.scorer = tasks.create_task(self._create_scorer())

    async def compute_outputs(self, masks: Masks) -> Floats:
        """(coalitions, k): each row sums to the coalition's value."""
        groups = await asyncio.to_thread(self.group_by_prompt, masks)
        description = self._model.description
        keys = [key for key in groups if key != self._full_key]
        # As many chunks for each replica, so that none is left waiting at the end of a round.
        count = math.ceil(len(keys) / description.chunk_size / description.replicas) * description.replicas
        chunks = [keys[len(keys) * i // count : len(keys) * (i + 1) // count] for i in range(count)]
        chunks = list(filter(None, chunks))
        chunks += [[self._full_key]] * (self._full_key in groups)
        async with asyncio.TaskGroup() as tasks:
            scored = [
                tasks.create_task(self._evaluate_chunk({key: masks[groups[key]] for key in c}))
                for c in chunks
            ]
        outputs = np.empty((len(masks), len(scored[0].result()[0])))
        for chunk, task in zip(chunks, scored, strict=True):
            for key, output in zip(chunk, task.result(), strict=True):
                outputs[groups[key]] = output
        self._values.update(zip(map(bytes, masks), outputs.sum(1).tolist(), strict=True))
        return outputs

    async def compute_values(self, masks: Masks) -> list[float]:
        """Of coalitions that may repeat, or may have been scored before."""
        if new := {bytes(mask): mask for mask in masks if bytes(mask) not in self._values}:
            await self._recorder.save_setup(self._job.setup, self._recorder.usage.coalitions + len(new))
            await self.compute_outputs(np.array(list(new.values())))
        return [self._values[bytes(mask)] for mask in masks]

    async def compute_differences(
        self, masks: Masks, repeats: list[Outcome], first_round: Awaitable[object]
    ) -> tuple[Floats, list[Outcome]]:
        """Evaluate coalitions again.

        Gives the new outputs less the first ones, and the completed `repeats`.
        """
        prompts = [(self._job.game.hash_prompt(mask.tolist()), mask) for mask in masks]
        query = await self._query
        repeats = await self._outcome_cache.complete_outcomes(
            prompts, repeats, replace(query, is_repeat=True)
        )
        await first_round  # which asks about these prompts too
        distinct = dict(prompts)
        first = dict(
            zip(
                distinct,
                await self._score_outcomes(await self._outcome_cache.get_outcomes(distinct, query)),
                strict=True,
            )
        )
        return np.array(await self._score_outcomes(repeats)) - [first[key] for key, _ in prompts], repeats

    async def _score_outcomes(self, outcomes: list[Outcome]) -> list[Floats]:
        value, replies, reference = await self.scorer
        outputs = [
            np.atleast_1d(value.score(r, reference)).astype(float)
            for r in await replies.build_replies(outcomes)
        ]
        if not np.isfinite(outputs).all():
            raise JobFailed("a value is not finite; if the model runs in float16, try bfloat16 or float32")
        return outputs

    def group_by_prompt(self, masks: Masks) -> dict[bytes, list[int]]:
        """The rows that give each distinct prompt, in prefix order."""
        groups = defaultdict(list)
        for row in np.lexsort(~masks.T[::-1]).tolist():
            groups[self._job.game.hash_prompt(masks[row].tolist())].append(row)
        return groups

    async def _evaluate_chunk(self, masks: dict[bytes, Masks]) -> list[Floats]:
        if self._full_key in masks:
            await self.scorer  # which is asking about it already
        outcomes = await self._outcome_cache.get_outcomes(
            {key: duplicates[0] for key, duplicates in masks.items()}, await self._query
        )
        outputs = await self._score_outcomes(outcomes)
        rows = [
            ScoredCoalition(mask, outcome, float(output.sum()))
            for duplicates, outcome, output in zip(masks.values(), outcomes, outputs, strict=True)
            for mask in duplicates
        ]
        self._recorder.usage.coalitions += len(rows)
        await self._recorder.save_rows(rows)
        return outputs

    async def _find_answer(self) -> Answer:
        job, setup, backend = self._job, self._job.setup, self._model.backend
        if logged := job.logged_answer:
            words = build_answer_from_words(str(logged))
            answer = setup.answer or words.model_copy(
                update={"tool_calls": logged.tool_calls, "reasoning": logged.reasoning}
            )
        elif setup.answer or job.value.needs_answer:
            answer = setup.answer or await self._generate_answer()
            self._outcome_cache.add_outcome(
                self._full_key, Outcome(answer=answer.generated_text or answer.text)
            )
        else:
            return build_answer_from_words("")
        if (
            not answer.ids
            and "logprobs" in self._model.description.capabilities
            and (job.value.scores_answer() or answer.tool_calls)
        ):
            text = answer.text.removesuffix(str(LoggedAnswer("", answer.tool_calls, "")))
            encoded = await backend.encode(
                text.removesuffix("\n") if answer.tool_calls else text, job.game.options, answer.tool_calls
            )
            answer = encoded.model_copy(update=answer.model_dump(include={"is_truncated", "reasoning"}))
        setup.answer = answer
        await self._recorder.save_setup(setup, job.total)
        return answer

    async def _generate_answer(self) -> Answer:
        query = Query(self._job.limit.max_new_tokens, reasoning_tokens=self._job.limit.reasoning_tokens)
        answer, usage = await self._model.backend.generate_answer(
            self._job.game.render(self._full.tolist()), query
        )
        self._outcome_cache.record_usage([self._full_key], usage)
        if answer.reasoning and not answer.text:
            raise JobFailed(
                "the model ended its turn with its reasoning, so there is no answer to explain",
                field="answer",
            )
        return answer

    async def _build_query(self) -> Query:
        value, setup, backend = self._job.value, self._job.setup, self._model.backend
        options, limit = self._job.game.options, self._job.limit
        score = {
            ALTERNATIVE_PREFIX + text: await backend.encode(text, options) for text in value.alternatives()
        }
        distributions = None
        if value.needs_logprobs:
            score[EXPLAINED_KEY] = await self.answer
        if value.needs_distributions:
            answer = await self.answer
            if setup.support is None:
                setup.support = await backend.find_top_tokens(
                    self._job.game.render(self._full.tolist()), answer, SUPPORT_SIZE
                )
                await self._recorder.save_setup(setup, self._job.total)
            distributions = (answer, setup.support)
        return Query(
            limit.max_new_tokens if value.needs_generation() else 0,
            score,
            distributions,
            limit.reasoning_tokens,
        )

    async def _create_scorer(self) -> OutcomeScorer:
        answer = await self.answer
        (full,) = await self._outcome_cache.get_outcomes({self._full_key: self._full}, await self._query)
        text = answer.generated_text or answer.text
        replies = ReplyBuilder(self._job.value, self._model, text, self._recorder.usage)
        (reference,) = await replies.build_replies([full.model_copy(update={"answer": text})])
        return OutcomeScorer(self._job.value.resolve_options(reference), replies, reference)
