"""The loop: choose coalitions, evaluate and score them, fit, report, stop."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from sayso.backend import Model
from sayso.coordinator.admission import AdmittedJob, admit_request
from sayso.coordinator.cost import estimate_cost
from sayso.coordinator.curves import build_curve_masks, build_curves
from sayso.coordinator.evaluator import Evaluator
from sayso.coordinator.noise import ROUNDING_FACTOR, add_noise, describe_randomness, measure_noise
from sayso.coordinator.outcome_cache import OutcomeCache
from sayso.coordinator.recorder import JobRecorder
from sayso.coordinator.report import build_result
from sayso.estimators import Estimator, Floats, Masks
from sayso.estimators.fitting import SURROGATE_SIZE
from sayso.estimators.sampling import draw_coalitions, pack_mask, unpack_mask
from sayso.result import Result
from sayso.schema import Request
from sayso.values import ValueFunction

#: Seconds between running estimates, on which a quick job would spend much of its time. A job with a
#: tolerance computes one for each round anyway.
MIN_ESTIMATE_INTERVAL = 0.5


async def run_explanation(
    request: Request,
    model: Model,
    recorder: JobRecorder,
    check_limits: Callable[[int, int], None] | None = None,
) -> Result:
    """`check_limits` is given a new job's players and coalitions, which its submission could only guess."""
    started = time.monotonic()
    job = await admit_request(request, model, recorder.setup)
    n = job.game.size
    if check_limits and not recorder.setup:
        check_limits(n, job.max_total)
    recorder.usage.coalitions = 0  # those of an earlier attempt are scored again, from their stored outcomes
    estimator = Estimator(
        n,
        request.budget,
        request.seed,
        request.estimand,
        request.tolerance,
        estimate_cost(request, job.setup.players, job.limit.max_new_tokens),
        get_round_count(job.value),
        _load_selection(job, recorder, request.seed),
    )
    job.setup.model = model.description.identity  # which may be on another device than before
    await _save_selection(estimator, job, recorder)
    outcome_cache = await asyncio.to_thread(OutcomeCache, job.game, model, recorder)
    if job.generates and not recorder.stored_outcomes:
        outcome_cache.record_usage([], await model.backend.check_generation(job.game.render([True] * n)))
    try:
        async with asyncio.TaskGroup() as tasks:
            evaluator = Evaluator(job, model, recorder, outcome_cache, tasks)
            rounds: deque[asyncio.Task[Floats]] = deque()
            noise: asyncio.Task[Floats] | None = None
            reported, has_outputs = -math.inf, False
            while not estimator.is_finished:
                while estimator.can_ask:
                    masks = await asyncio.to_thread(estimator.ask)
                    if len(estimator.selected) > len(job.setup.chosen):
                        await _save_selection(estimator, job, recorder)
                    rounds.append(tasks.create_task(evaluator.compute_outputs(masks)))
                    if model.description.noise and not noise:
                        noise = tasks.create_task(measure_noise(evaluator, job, recorder, masks, rounds[0]))
                if has_outputs and (
                    request.tolerance or time.monotonic() - reported >= MIN_ESTIMATE_INTERVAL
                ):
                    await recorder.save_estimate(await asyncio.to_thread(estimator.compute_estimate))
                    reported = time.monotonic()
                await asyncio.to_thread(estimator.tell, await rounds.popleft())
                has_outputs = True
            estimate = await asyncio.to_thread(estimator.compute_estimate)
            if noise:
                deviations = await noise
                if model.description.noise == "randomness":
                    job.warnings.extend(describe_randomness(deviations, estimate))
                elif not job.value.needs_generation():
                    deviations = deviations * ROUNDING_FACTOR
                estimate = await asyncio.to_thread(add_noise, estimate, deviations, estimator, evaluator)
            curves_result = None
            if request.curves:
                curves_result = build_curves(
                    await evaluator.compute_values(build_curve_masks(estimate.values, request.seed)), n
                )
    except ExceptionGroup as errors:
        raise _unwrap_first_error(errors) from None

    recorder.usage.seconds = time.monotonic() - started
    scorer, answer = evaluator.scorer.result(), evaluator.answer.result()
    return await asyncio.to_thread(
        build_result, request, job, scorer, answer, estimate, curves_result, recorder.usage
    )


def get_round_count(value: ValueFunction) -> int:
    """However few its answers, a round of generation takes a pass for each of their tokens."""
    return 2 if value.needs_generation() else 4


def _load_selection(job: AdmittedJob, recorder: JobRecorder, seed: int) -> Iterable[Masks]:
    """A job of store format 1 lists no selection, and holds the seed's first random draws."""
    if job.setup.chosen:
        return [unpack_mask(bytes.fromhex(mask), job.game.size) for mask in job.setup.chosen]
    count = min(len(recorder.stored_outcomes), SURROGATE_SIZE)
    return islice(draw_coalitions(job.game.size, seed), max(2, count))


async def _save_selection(estimator: Estimator, job: AdmittedJob, recorder: JobRecorder) -> None:
    job.setup.chosen = [pack_mask(mask).hex() for mask in estimator.selected]
    await recorder.save_setup(job.setup, job.total)


def _unwrap_first_error(error: Exception) -> Exception:
    return _unwrap_first_error(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
