"""What the service answers. Unknown fields are ignored, so a client can read a newer service."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from sayso.errors import JobFailed, Refused

Capability = Literal[
    "text",  # generates answers
    "logprobs",  # scores a given answer
    "distributions",  # scores any token at each position of a given answer
    "embeddings",  # has embeddings of its own
    "encoder",  # a sentence encoder is configured
    "entailment",  # an NLI model is configured
    "tokens",  # splits text into its tokens
    "audio",  # takes audio input
    "transcript",  # takes audio, and reads its words
]
Syntax = Literal[
    "code",  # a fenced block, or a line of one
    "table",  # a whole Markdown table
    "table_row",
    "html",  # an element, or text between tags
    "json_member",  # an object's key and value, or an array's element
    "json_string",  # text within a string, with its escapes
    "json_line",  # a record of JSON Lines
]


class ModelIdentity(BaseModel):
    id: str
    revision: str | None = None
    dtype: str | None = None
    device: str | None = None
    settings: str | None = Field(None, description="Stands for the other settings that shape its answers")


class ModelInfo(BaseModel):
    name: str
    kind: str
    identity: ModelIdentity
    capabilities: list[Capability]
    values: list[str] = Field(description="The value functions that this model can serve")
    default_value: dict[str, Any] = Field({}, description="The name and options that `auto` stands for")
    outage: str | None = Field(
        None, description="Why the model cannot be asked. Its other fields may be incomplete"
    )
    fast_paths: dict[str, bool] = Field(
        {}, description="The optimizations that were checked at load, and whether each is on"
    )


def resolve_model_name(name: str | None, model_ids: Mapping[str, str | None]) -> str:
    """The configured name that a request's `model` stands for.

    A logged request has the server's id for it.
    """
    if name is None and len(model_ids) == 1:
        return next(iter(model_ids))
    if name in model_ids:
        return str(name)
    if (
        name
        and len(
            matches := [
                configured_name for configured_name, model_id in model_ids.items() if model_id == name
            ]
        )
        == 1
    ):
        return matches[0]
    cause = "there are several, so name one" if name is None else f"there is no {name[:80]!r}"
    raise Refused(f"{cause}; choose from {', '.join(model_ids)}", field="model")


class Location(BaseModel):
    """Characters of a message's text parts joined together, or seconds of one audio part."""

    kind: Literal["text", "audio"]
    message: int
    part: int
    start: int | float
    end: int | float


class Player(Location):
    text: str
    name: str | None = None
    also: list[Location] = Field([], description="The further parts of a named player")
    syntax: Syntax | None = Field(None, description="The structure that stays valid when it is absent")


class Usage(BaseModel):
    coalitions: int = 0
    evaluations: int = Field(0, description="Distinct prompts that the model was asked about")
    tokens_computed: int = 0
    tokens_reused: int = 0
    embeddings: int = Field(0, description="Texts embedded")
    replicas: int = Field(0, description="Replicas that took part")
    seconds: float = 0


class RunningEstimate(BaseModel):
    values: list[float]
    low: list[float]
    high: list[float]


class Job(BaseModel):
    id: str
    state: Literal["queued", "running", "done", "failed", "cancelled"]
    done: int
    total: int
    error: str | None
    error_code: str | None = Field(None, description="The `code` of that error")
    error_field: str | None = Field(None, description="The `field` of that error")
    model: str
    created: datetime
    preview: str = Field("", description="The start of the last user message, on one line")
    estimate: RunningEstimate | None = Field(None, description="From the last finished round, while running")

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    def build_error(self) -> JobFailed:
        """Why the job has no result."""
        if self.error:
            return JobFailed.restore(self.error, self.error_field, self.error_code)
        return JobFailed(f"the job is {self.state}, so it has no result", "id")


def check_refinable(state: str) -> None:
    """Only a job that is done is sure to have its players and its answer."""
    if state != "done":
        raise JobFailed(f"the job is {state}, and only a job that is done can be refined", field="id")


class JobPage(BaseModel):
    jobs: list[Job]
    next: str | None = Field(description="Pass as `after` for the next page")


class Coalition(BaseModel):
    mask: list[int]
    value: float
    answer: str | None = None


class CallRecord(BaseModel):
    """A tool call in the conversation or in the answer."""

    message: int | None = Field(description="The assistant message that made it; null for the answer")
    result_message: int | None = Field(None, description="The tool message that answers it")
    id: str | None = None
    name: str
    arguments: str

    def __str__(self) -> str:
        return f"{self.name}({self.arguments})"


class Transcript(BaseModel):
    """The conversation as the views show it.

    Tool definitions and the answer's reasoning, where they hold players, follow the messages under the roles
    `tools` and `reasoning`.
    """

    players: list[Player]
    texts: list[str] = Field(description="Each message's text, into which the players' offsets point")
    roles: list[str] = Field([], description="Each message's role")
    tool_calls: list[CallRecord] = []


class Plan(Transcript):
    warnings: list[str] = []
    coalitions: int
    exact: bool
    prompt: str = Field(description="What the model is given for the chosen coalition")
    prompt_tokens: int | None = Field(description="Of the full coalition, where the model can count them")
    tokens: int | None = Field(description="Expected for the whole job, before any reuse")
