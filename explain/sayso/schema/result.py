"""A finished explanation."""

from itertools import accumulate, pairwise
from typing import Any, Self

from pydantic import BaseModel, Field

from sayso.errors import Refused
from sayso.schema.request import Estimand
from sayso.schema.response import ModelIdentity, Transcript, Usage


class Interaction(BaseModel):
    """Above zero the two players work together, and below zero each makes the other redundant."""

    players: tuple[int, int]
    value: float
    low: float
    high: float


class Curves(BaseModel):
    """The value function as players leave the full coalition, or join the empty one, highest value first."""

    counts: list[int] = Field(description="Players removed or added at each point, from 0 to all")
    deletion: list[float]
    insertion: list[float]
    random_deletion: list[float] = Field(description="The mean over random orders")
    random_insertion: list[float]


class Recording(BaseModel):
    """An audio part of the conversation, for listening."""

    message: int
    part: int
    offset: int = Field(description="The characters of the message's text that come before it")
    seconds: float
    wav: str = Field(description="16-bit mono WAV in base64", repr=False)


class ResultData(Transcript):
    """The fields of a result. `sayso.Result` adds its files, plots and tables."""

    values: list[float]
    low: list[float]
    high: list[float]
    exact: bool
    estimand: Estimand
    value: dict[str, Any] = Field(description="The value function's name and options")
    base_value: float
    grand_value: float
    answer: str
    answer_tokens: list[str]
    answer_truncated: bool = Field(False, description="Whether the token limit cut the answer off")
    reasoning: str = Field("", description="What the model thought before its answer")
    token_values: list[list[float]] | None
    token_margins: list[list[float]] | None = Field(None, description="Half widths of their intervals")
    token_base_values: list[float] | None = None
    token_grand_values: list[float] | None = None
    interactions: list[Interaction] = Field([], description="The strongest pairs, strongest first")
    curves: Curves | None = None
    recordings: list[Recording] = []
    warnings: list[str]
    model: ModelIdentity
    usage: Usage

    def ranking(self) -> list[int]:
        """The players' indices, in descending order of absolute value.

        Example:
            print(result.players[result.ranking()[0]].text)
        """
        return sorted(range(len(self.values)), key=lambda i: -abs(self.values[i]))

    def is_uncertain(self, player: int) -> bool:
        """Whether a player's interval includes zero.

        Args:
            player: Its index in `players`.

        Example:
            certain = [index for index in result.ranking() if not result.is_uncertain(index)]
        """
        return self.low[player] <= 0 <= self.high[player] and self.low[player] < self.high[player]

    def for_span(self, span: str | tuple[int, int]) -> Self:
        """The result for the answer tokens that overlap a span.

        Args:
            span: A text that occurs once in the answer, or its start and end offsets.

        Example:
            result.for_span("1932").ranking()
        """
        if self.token_values is None:
            raise Refused(f"{self.value['name']} has no values by token; use answer_logprob", field="value")
        if not (self.token_margins and self.token_base_values and self.token_grand_values):
            raise Refused(
                "this result has no intervals by token; reanalyze its job, with no changes", field="span"
            )
        start, end = _find_span(self.answer, span) if isinstance(span, str) else span
        if not 0 <= start < end <= len(self.answer):
            raise Refused(f"it must lie within the answer's {len(self.answer)} characters", field="span")
        bounds = pairwise([0, *accumulate(map(len, self.answer_tokens))])
        token_indices = [i for i, (first, last) in enumerate(bounds) if first < end and start < last]
        rows = slice(token_indices[0], token_indices[-1] + 1)
        values = list(map(sum, zip(*self.token_values[rows], strict=True)))
        # The tokens' errors may all point one way, so their margins add.
        margins = list(map(sum, zip(*self.token_margins[rows], strict=True)))
        by_token = (
            "answer_tokens",
            "token_values",
            "token_margins",
            "token_base_values",
            "token_grand_values",
        )
        return self.model_copy(
            update={name: getattr(self, name)[rows] for name in by_token}
            | {
                "answer": "".join(self.answer_tokens[rows]),
                "values": values,
                "low": [value - margin for value, margin in zip(values, margins, strict=True)],
                "high": [value + margin for value, margin in zip(values, margins, strict=True)],
                "base_value": sum(self.token_base_values[rows]),
                "grand_value": sum(self.token_grand_values[rows]),
                "interactions": [],
                "curves": None,
            }
        )


def _find_span(answer: str, text: str) -> tuple[int, int]:
    start = answer.find(text)
    if start < 0 or not text:
        raise Refused(f"{text!r} is not in the answer", field="span")
    if start != answer.rfind(text):
        offsets = (start, start + len(text))
        raise Refused(
            f"{text!r} is in the answer more than once; give offsets, as in {offsets}", field="span"
        )
    return start, start + len(text)
