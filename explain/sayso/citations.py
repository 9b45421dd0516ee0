"""Each sentence of an answer with its sources, from the values of its tokens."""

import math
from typing import NamedTuple

from sayso.errors import Refused
from sayso.schema import ResultData

#: In nats, by which the strongest source must raise a sentence's log-probability. Sharing its topic usually
#: gives less. Both were set with `python -m benchmarks.citations --split tuning`.
MIN_SUPPORT, MIN_SHARE_OF_STRONGEST = 4.5, 0.45


class Citation(NamedTuple):
    """A sentence of the answer, from offset `start` to `end`."""

    text: str
    start: int
    end: int
    source_indices: list[int]  # of players, the strongest first. Empty where none supports the sentence


def can_cite(result: ResultData) -> bool:
    return result.value["name"] == "answer_logprob" and result.token_grand_values is not None


def find_citations(result: ResultData) -> list[Citation]:
    from sayso.splitting.split import split_sentences  # its patterns take a while to compile

    if not can_cite(result):
        raise Refused(
            f"citations need the token values of answer_logprob, and this result of {result.value['name']} "
            "has none; reanalyze its job with that value function",
            field="value",
        )
    return [
        Citation(result.answer[start:end], start, end, _find_sources(result.for_span((start, end))))
        for start, end in split_sentences(result.answer)
    ]


def _find_sources(sentence: ResultData) -> list[int]:
    # In quadrature: the sum of the tokens' margins, which `low` and `high` hold, would hide true sources.
    margins = [math.hypot(*column) for column in zip(*sentence.token_margins or [], strict=True)]
    values, threshold = sentence.values, MIN_SHARE_OF_STRONGEST * max(sentence.values)
    sources = [index for index in sentence.ranking() if values[index] > max(margins[index], threshold)]
    return sources if sources and values[sources[0]] >= MIN_SUPPORT else []
