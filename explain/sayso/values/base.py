"""What a value function is."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict

from sayso.schema import Capability
from sayso.schema.request import StrictModel

Floats = NDArray[np.floating]
Source = Literal["static", "contextual", "encoder"]


def _create_empty_array() -> Floats:
    return np.zeros(0)


@dataclass(frozen=True)
class Reply:
    """What the model did with a coalition. Only the fields that the value function needs are filled."""

    text: str = ""
    logprobs: Floats = field(default_factory=_create_empty_array)  # of each token of the explained answer
    alternatives: dict[str, Floats] = field(default_factory=dict)  # the same for each of `alternatives()`
    distributions: Floats = field(
        default_factory=_create_empty_array
    )  # (answer tokens, support) log-probabilities
    embedding: Floats = field(default_factory=_create_empty_array)  # of `text`
    entailment: float = 0  # the probability that `text` entails the explained answer


class ValueFunction(StrictModel):
    """Scores a coalition by itself. A subclass's fields are its options in a request.

    Its `needs_` attributes declare what the model is asked for, and so which fields of a `Reply` are filled.

    Example:
        class Mentions(ValueFunction):
            needs_text = True
            word: str

            def score(self, reply, reference):
                return float(self.word in reply.text)
    """

    model_config = ConfigDict(frozen=True)

    needs_text: ClassVar[bool] = False
    needs_logprobs: ClassVar[bool] = False
    needs_distributions: ClassVar[bool] = False
    needs_embeddings: ClassVar[bool] = False
    needs_entailment: ClassVar[bool] = False
    needs_alternatives: ClassVar[bool] = False
    #: Without this, the model is not asked for its own answer, and `get_target` stands for it.
    needs_answer: ClassVar[bool] = True
    #: Whether `score` gives one number for each token of the answer, which become `token_values`.
    per_token: ClassVar[bool] = False

    @abstractmethod
    def score(self, reply: Reply, reference: Reply) -> float | Floats:
        """`reference` is the full coalition's reply, with the explained answer as its text."""

    def alternatives(self) -> list[str]:
        """Other answers to teacher-force, with `needs_alternatives`."""
        return []

    def resolve_options(self, reference: Reply) -> Self:
        """This function with the options filled in that depend on the full coalition."""
        return self

    def get_target(self) -> str:
        """Without `needs_answer`, once settled: what is explained."""
        raise NotImplementedError

    def list_warnings(self, reference: Reply) -> list[str]:
        """Warnings about the values, given the full coalition's reply."""
        return []

    def get_embedding_source(self) -> Source | None:
        """With `needs_embeddings`. None takes the sentence encoder if there is one, and else `static`."""
        return None

    @classmethod
    def needs_generation(cls) -> bool:
        return cls.needs_text or cls.needs_embeddings or cls.needs_entailment

    @classmethod
    def scores_answer(cls) -> bool:
        return cls.needs_logprobs or cls.needs_distributions

    @classmethod
    def list_missing_capabilities(cls, offered: frozenset[Capability]) -> list[Capability]:
        needs: dict[Capability, bool] = {
            "text": cls.needs_generation(),
            "logprobs": cls.needs_logprobs or cls.needs_alternatives,
            "distributions": cls.needs_distributions,
            "embeddings": cls.needs_embeddings and "encoder" not in offered,
            "entailment": cls.needs_entailment,
        }
        return [capability for capability, needed in needs.items() if needed and capability not in offered]
