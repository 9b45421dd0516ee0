"""What a model offers. A pool of Ray replicas implements this, and so does a model in the same process."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress, count, pairwise
from operator import ne
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from sayso.audio import Clip
from sayso.errors import JobFailed, Refused
from sayso.estimators import Masks
from sayso.players import Game, Prompt, PromptOptions, Segment
from sayso.schema import Capability, ModelIdentity, ToolCall, Usage
from sayso.schema.request import ValueChoice

Embeddings = NDArray[np.float32]  # (texts, width)
#: Where an answer's tokens go: right after the generation prompt, or after the (empty) reasoning, where the
#: model's template puts a text answer or a tool call.
type AnswerPosition = Literal["start", "answer", "call"]


@dataclass(frozen=True)
class Description:
    identity: ModelIdentity
    capabilities: frozenset[Capability]
    #: Why a capability is missing and what to set, where there is something to say.
    hints: dict[Capability, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    audio_players: Literal["words", "runs"] = "words"
    scores_audio: bool = True  # whether `logprobs` holds for prompts with audio
    transcribes: bool = False  # whether its answer to a clip is that clip's transcript
    #: What makes its outputs differ from the ideal model's. A job repeats some prompts to measure that.
    noise: Literal["rounding", "randomness"] | None = None
    #: Why its server could not be asked, so that the capabilities and the revision are unknown.
    outage: str | None = None
    #: Each optimization that applies to this kind of model: None if it is on, or else why it is off.
    fast_paths: dict[str, str | None] = field(default_factory=dict)
    chunk_size: int = 32  # the most coalitions in one call
    max_inflight_chunks: int = 8  # calls that keep one replica busy
    replicas: int = 1  # the most that there can be

    def build_capability_error(self, field: str, capability: Capability, advice: str = "") -> Refused:
        hint = f" ({self.hints[capability]})" if capability in self.hints else ""
        return Refused(
            f"the model {self.identity.id} lacks the capability `{capability}`{hint}{advice}", field
        )


class Answer(BaseModel):
    """A text and the tokens that make it up."""

    text: str
    #: One for each id, joining to `text`. A stop token is "", and so is all but the last of a character.
    tokens: list[str]
    ids: list[int] = []
    position: AnswerPosition = "start"
    is_truncated: bool = False
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    #: How it would read as an `Outcome.answer`, where that is not `text`.
    generated_text: str | None = None
    warnings: list[str] = []


def count_common_prefix[T](first: Sequence[T], second: Sequence[T]) -> int:
    if first == second:
        return len(first)
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


def build_answer_from_prefixes(text: str, ids: list[int], prefixes: list[str]) -> Answer:
    """From what the first id decodes to, the first two, and so on."""
    ends = accumulate((count_common_prefix(prefix, text) for prefix in prefixes[:-1]), max)
    return Answer(text=text, ids=ids, tokens=[text[a:b] for a, b in pairwise([0, *ends, len(text)])])


def build_answer_from_words(text: str) -> Answer:
    """For a model whose tokens cannot be seen."""
    return Answer(text=text, tokens=re.findall(r"\s*\S+|\s+", text))


def build_reasoning_error(token_count: int) -> JobFailed:
    return JobFailed(
        f"the model was still reasoning after {token_count} tokens, and gave no answer. "
        "Raise max_new_tokens, or turn the reasoning off through chat_template_kwargs",
        field="max_new_tokens",
    )


@dataclass(frozen=True)
class Query:
    """What to find out about each coalition."""

    max_new_tokens: int = 0  # generate an answer, unless 0
    score: dict[str, Answer] = field(default_factory=dict)  # teacher-force each of these
    #: With this answer teacher-forced, score these token ids at each of its positions.
    distributions: tuple[Answer, list[list[int]]] | None = None
    reasoning_tokens: int = 0  # beside `max_new_tokens`, for a model that reasons before it answers
    is_repeat: bool = False  # each mask's outcome then has rounding errors of its own

    def __bool__(self) -> bool:
        return bool(self.max_new_tokens or self.score or self.distributions)


class Outcome(BaseModel):
    """What the model did with one coalition. It is stored, so it holds nothing of a value function."""

    answer: str | None = None
    logprobs: dict[str, list[float]] = {}  # by the keys of `Query.score`
    distributions: list[list[float]] | None = None

    def merge(self, newer: Outcome) -> Outcome:
        return Outcome(
            answer=self.answer if newer.answer is None else newer.answer,
            logprobs=self.logprobs | newer.logprobs,
            distributions=newer.distributions or self.distributions,
        )


@dataclass(frozen=True)
class Evaluation:
    outcomes: list[Outcome]
    usage: Usage
    replica: str = ""


@dataclass(frozen=True)
class Inspection:
    prompt: str  # as the model is given it
    tokens: int | None = None
    warnings: tuple[str, ...] = ()


class DeviceBroken(JobFailed):
    """The accelerator fails every call, as CUDA does after an assertion, until the process ends."""

    code = "device_broken"


class Backend:
    """A method may be left out where the capability named in its docstring is not declared."""

    async def describe(self) -> Description:
        raise NotImplementedError

    async def inspect_prompt(
        self, prompt: Prompt, answer_tokens: int, position: AnswerPosition
    ) -> Inspection:
        """Raise `Refused` unless the model takes this prompt, and an answer this long after it."""
        return Inspection(str(prompt))

    async def render(self, prompt: Prompt) -> str | None:
        """The text that the model is given, or None where that cannot be seen."""
        return None

    async def check_generation(self, prompt: Prompt) -> Usage:
        """Raise unless the model reads all of this prompt when it generates. It may call the model."""
        return Usage()

    async def generate_answer(self, prompt: Prompt, query: Query) -> tuple[Answer, Usage]:
        """The greedy answer, within the query's token limits."""
        raise NotImplementedError

    async def evaluate(self, game: Game, masks: Masks, query: Query) -> Evaluation:
        raise NotImplementedError

    async def encode(self, text: str, options: PromptOptions, tool_calls: Sequence[ToolCall] = ()) -> Answer:
        """`logprobs`: a given answer as the model would write it."""
        raise NotImplementedError

    async def find_top_tokens(self, prompt: Prompt, answer: Answer, count: int) -> list[list[int]]:
        """`distributions`: the most likely token ids at each position of the answer."""
        raise NotImplementedError

    async def find_token_offsets(self, texts: list[str]) -> list[list[int]]:
        """`tokens`: the offsets at which each text's tokens start."""
        raise NotImplementedError

    async def embed(self, texts: list[str], contextual: bool) -> Embeddings:
        """`embeddings`: one vector for each text, which depends on that text alone."""
        raise NotImplementedError

    def check_health(self) -> None:
        """Raise `DeviceBroken` if only a new process can serve this model again."""

    def set_core_count(self, cores: int) -> None:
        """Compute on this many cores from here on. A replica's share changes as others come and go."""

    async def close(self) -> None:
        """Release threads and connections."""


class AuxiliaryModels(Protocol):
    """The models beside the one that is explained. Each is loaded when it is first needed."""

    capabilities: frozenset[Capability]

    async def align(self, clip: Clip, transcript: str | None) -> list[Segment]:
        """The spoken words. Without a transcript they are recognised."""

    async def entail(self, premises: list[str], hypothesis: str) -> list[float]:
        """The probability that each premise entails the hypothesis."""

    async def embed(self, texts: list[str]) -> Embeddings:
        """With the sentence encoder, if there is one."""


@dataclass(frozen=True)
class Model:
    """A backend as jobs see it."""

    backend: Backend
    description: Description
    auxiliary_models: AuxiliaryModels
    configured_value: ValueChoice | None = None  # what `auto` stands for, by the model's configuration

    @classmethod
    async def from_backend(
        cls, backend: Backend, auxiliary_models: AuxiliaryModels, configured_value: ValueChoice | None = None
    ) -> Model:
        description = await backend.describe()
        return cls(
            backend,
            replace(description, capabilities=description.capabilities | auxiliary_models.capabilities),
            auxiliary_models,
            configured_value,
        )

    async def generate_text(self, prompt: Prompt, max_new_tokens: int) -> str:
        answer, _ = await self.backend.generate_answer(prompt, Query(max_new_tokens))
        return answer.text
