"""Builds a finished job's result."""

import numpy as np

from sayso.backend import Answer, build_answer_from_words
from sayso.coordinator.admission import AdmittedJob
from sayso.coordinator.evaluator import OutcomeScorer
from sayso.coordinator.recordings import build_recordings
from sayso.estimators import Estimate, Floats
from sayso.players.conversation import build_transcript
from sayso.result import Result
from sayso.schema import Curves, Request, Usage

#: The empty and the full coalition score alike if they differ by less than this share of their size, or of 1.
MIN_RELATIVE_CHANGE = 0.01


def build_result(
    request: Request,
    job: AdmittedJob,
    scorer: OutcomeScorer,
    answer: Answer,
    estimate: Estimate,
    curves: Curves | None,
    usage: Usage,
) -> Result:
    value = scorer.value
    if not (value.needs_answer or job.logged_answer):
        answer = build_answer_from_words(value.get_target())
    warnings = [
        *job.warnings,
        *answer.warnings,
        *value.list_warnings(scorer.reference),
        *_list_sensitivity_warnings(estimate),
    ]
    if answer.is_truncated:
        warnings.append(
            f"The answer was cut off at the limit of {job.limit.max_new_tokens} tokens, so only its start is "
            "explained. Raise max_new_tokens to explain all of it."
        )
    # The tokens of one character are shown as one, so that every entry can be read.
    starts = [i for i in range(len(answer.tokens)) if i == 0 or answer.tokens[i - 1]]
    ends = [*starts[1:], len(answer.tokens)]

    def sum_by_token(outputs: Floats) -> list[float] | None:
        return np.add.reduceat(outputs, starts).tolist() if value.per_token else None

    return Result(
        **dict(build_transcript(request, job.setup.players, answer.tool_calls)),
        values=estimate.values.tolist(),
        low=estimate.low.tolist(),
        high=estimate.high.tolist(),
        exact=estimate.exact,
        estimand=request.estimand,
        value={"name": job.value_name, **value.model_dump(mode="json")},
        base_value=estimate.base_value,
        grand_value=estimate.grand_value,
        answer=answer.text,
        answer_tokens=["".join(answer.tokens[start:end]) for start, end in zip(starts, ends, strict=False)],
        answer_truncated=answer.is_truncated,
        reasoning=answer.reasoning,
        token_values=sum_by_token(estimate.output_values),
        # An upper bound for merged tokens, as if their errors were perfectly correlated.
        token_margins=sum_by_token(estimate.output_margins),
        token_base_values=sum_by_token(estimate.output_ends[0]),
        token_grand_values=sum_by_token(estimate.output_ends[1]),
        interactions=estimate.interactions,
        curves=curves,
        recordings=build_recordings(request),
        warnings=warnings,
        model=job.setup.model,
        usage=usage,
    )


def _list_sensitivity_warnings(estimate: Estimate) -> list[str]:
    base, grand = estimate.base_value, estimate.grand_value
    if abs(grand - base) > MIN_RELATIVE_CHANGE * max(abs(base), abs(grand), 1):
        return []
    return [
        f"The value function barely responds: the empty coalition scores {base:.4g} and the full one "
        f"{grand:.4g}. The answer may not depend on these players, or another value function may show more."
    ]
