"""Value functions on teacher-forced probabilities. They change smoothly, so they need fewer coalitions."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from sayso.values.base import Floats, Reply, ValueFunction

Text = Annotated[str, Field(min_length=1, max_length=10_000)]

MIN_LABEL_PROBABILITY = 0.05


class AnswerLogprob(ValueFunction):
    """The log-probability of the answer."""

    needs_logprobs = True
    per_token = True

    def score(self, reply: Reply, reference: Reply) -> Floats:
        return reply.logprobs


class Contrastive(ValueFunction):
    """The log-probability of the answer, less that of a foil: why this, and not that?"""

    needs_logprobs = True
    needs_alternatives = True
    foil: Text

    def alternatives(self) -> list[str]:
        return [self.foil]

    def score(self, reply: Reply, reference: Reply) -> float:
        return float(reply.logprobs.sum() - reply.alternatives[self.foil].sum())


class LabelMargin(ValueFunction):
    """The log-odds of one label against all the others together."""

    needs_alternatives = True
    needs_answer = False
    labels: list[Text] = Field(min_length=2, max_length=100)
    label: Text | None = None

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("labels must differ from each other")
        if self.label is not None and self.label not in self.labels:
            raise ValueError("label must be one of labels")
        return self

    def alternatives(self) -> list[str]:
        return self.labels

    def resolve_options(self, reference: Reply) -> Self:
        most_likely = max(self.labels, key=lambda label: reference.alternatives[label].sum())
        answered = reference.text if reference.text in self.labels else None
        return self.model_copy(update={"label": self.label or answered or most_likely})

    def get_target(self) -> str:
        return self.label or ""

    def list_warnings(self, reference: Reply) -> list[str]:
        probability = sum(np.exp(reference.alternatives[label].sum()) for label in self.labels)
        if probability >= MIN_LABEL_PROBABILITY:
            return []
        return [
            f"The labels are unlikely answers: together they hold {100 * probability:.2g}% of the "
            "probability. Ask in the prompt for one of them, and spell them as the model would."
        ]

    def score(self, reply: Reply, reference: Reply) -> float:
        totals = {label: reply.alternatives[label].sum() for label in self.labels}
        others = [total for label, total in totals.items() if label != self.label]
        return float(totals[self.label or ""] - np.logaddexp.reduce(others))


class AnswerJsd(ValueFunction):
    """Minus the Jensen-Shannon divergence, in bits, from the full prompt's next-token distributions."""

    needs_distributions = True
    per_token = True

    def score(self, reply: Reply, reference: Reply) -> Floats:
        p, q = _append_remaining_mass(reply.distributions), _append_remaining_mass(reference.distributions)
        divergence: Floats = _compute_entropy((p + q) / 2) - (_compute_entropy(p) + _compute_entropy(q)) / 2
        return -divergence


def _append_remaining_mass(logprobs: Floats) -> Floats:
    """Probabilities over the shared support, and one more outcome for all other tokens."""
    known = np.exp(logprobs)
    return np.column_stack([known, np.maximum(1 - known.sum(1), 0)])


def _compute_entropy(p: Floats) -> Floats:
    entropy: Floats = -(p * np.log2(np.maximum(p, 1e-300))).sum(1)
    return entropy
