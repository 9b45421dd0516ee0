"""What a user asks for."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticSerializationError

from sayso.errors import convert_validation_errors
from sayso.log_formats import normalize_request
from sayso.log_formats.common import dump_json
from sayso.log_formats.messages import MAX_PARTS
from sayso.log_formats.plain_data import to_plain_data

MAX_PLAYERS = 2_000
MAX_BUDGET = 100_000
MAX_CHARACTERS = 2_000_000
#: Without `max_new_tokens`, an answer has up to DEFAULT_ANSWER_TOKENS, after up to DEFAULT_REASONING_TOKENS.
DEFAULT_ANSWER_TOKENS, DEFAULT_REASONING_TOKENS = 64, 4096
#: The validation context of a request from the store, which is in its final form already.
STORED = {"stored": True}
#: Arguments of transformers' `apply_chat_template` that are not variables of the template.
_RESERVED_TEMPLATE_KWARGS = frozenset(
    """add_generation_prompt chat_template continue_final_message conversation conversations
    load_audio_from_video max_length messages padding processor_kwargs return_assistant_tokens_mask
    return_dict return_tensors
    sanitize_control_tokens self strftime_now tokenize tokenizer_kwargs tools truncation""".split()
)

Role = Literal["system", "developer", "user", "assistant", "tool"]
PlayerKind = Literal["words", "sentences", "paragraphs", "lines", "fields", "messages", "tokens"]
Estimand = Literal["shapley", "banzhaf"]
Budget = Annotated[int, Field(ge=2, le=MAX_BUDGET)]
#: A prompt, a log in any format of `sayso.log_formats`, or a whole request body.
type Messages = str | Sequence[Any] | Mapping[str, Any]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Part(StrictModel):
    explain: bool = True
    player: str | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _check_not_pinned_and_named(self) -> Self:
        if self.player and not self.explain:
            raise ValueError("a part cannot be both pinned (explain: false) and a player")
        return self


class TextPart(Part):
    type: Literal["text"] = "text"
    text: str


class InputAudio(StrictModel):
    data: str = Field(description="The file's bytes in base64")
    format: str = Field("wav", description="Not relied on: the bytes tell the format")


class AudioPart(Part):
    type: Literal["input_audio"] = "input_audio"
    input_audio: InputAudio
    transcript: str | None = None


class FunctionCall(StrictModel):
    name: str
    arguments: str | dict[str, JsonValue]


class ToolCall(BaseModel):
    id: str | None = None
    type: Literal["function"] = "function"
    function: FunctionCall

    def __str__(self) -> str:
        return f"{self.function.name}({dump_json(self.function.arguments)})"


def _convert_to_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


_Parts = Annotated[list[Annotated[TextPart | AudioPart, Field(discriminator="type")]], Field(fail_fast=True)]


class Message(StrictModel):
    role: Role
    content: Annotated[
        _Parts, BeforeValidator(_convert_to_parts, json_schema_input_type=str | _Parts | None)
    ] = []
    name: str | None = None
    tool_calls: Annotated[list[ToolCall], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content if isinstance(part, TextPart))


class Replace(StrictModel):
    replace: str = Field(max_length=100)


class ValueChoice(BaseModel):
    """A value function's name, and its options as further keys."""

    model_config = ConfigDict(extra="allow")
    name: str


def _check_template_kwargs(variables: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if reserved := sorted(variables.keys() & _RESERVED_TEMPLATE_KWARGS):
        raise ValueError(f"{reserved[0]} is not a variable that a request may set")
    return variables


TemplateKwargs = Annotated[dict[str, JsonValue], AfterValidator(_check_template_kwargs)]
Value = Annotated[
    ValueChoice,
    BeforeValidator(
        lambda value: {"name": value} if isinstance(value, str) else value,
        json_schema_input_type=str | ValueChoice,
    ),
]


class Request(StrictModel):
    """What to explain, and how. `messages` also takes a prompt, and other tools' logs and request bodies.

    Example:
        Request(messages="It rained. We left.", players="sentences", budget=64)
    """

    messages: Annotated[
        list[Message],
        Field(min_length=1, fail_fast=True),
        BeforeValidator(lambda messages: messages, json_schema_input_type=str | list[Message]),
    ]
    tools: Annotated[list[dict[str, JsonValue]], Field(fail_fast=True)] | None = None
    model: str | None = None
    players: PlayerKind = "words"
    audio_players: Literal["words", "runs"] | None = None
    roles: list[Literal[Role, "tools", "reasoning"]] = Field(["user", "tool"], fail_fast=True)
    absence: Literal["delete"] | Replace = "delete"
    audio_absence: Literal["silence", "cut"] = "silence"
    value: Value = ValueChoice(name="auto")
    answer: str | None = Field(None, min_length=1)
    estimand: Estimand = "shapley"
    budget: Budget | None = None
    tolerance: float | None = Field(None, gt=0)
    curves: bool = Field(False, description="Check the result with deletion and insertion curves")
    seed: int = Field(0, ge=0, lt=2**63)
    max_new_tokens: int | None = Field(None, ge=1, le=32_768, description="The answer with its reasoning")
    explain_final_message: bool = Field(True, description="A last message from the assistant is the answer")
    continue_final_message: bool = Field(False, description="That message is the start of the answer instead")
    chat_template: bool = Field(True, description="With false, the text goes to the model as it is")
    chat_template_kwargs: TemplateKwargs = {}
    template_date: datetime.date | None = Field(
        None, description="Today's date for the template; by default the job's"
    )
    empty_turns: Literal["drop", "keep"] = Field(
        "drop", description="For a turn whose players are all absent"
    )
    verbatim: bool = Field(
        False, description="Adapt nothing to the template, and take the model's whole output as its answer"
    )

    @model_validator(mode="before")
    @classmethod
    def _convert_log(cls, data: Any, info: ValidationInfo) -> Any:
        return data if info.context == STORED else normalize_request(data, cls.model_fields)

    @field_validator("absence", mode="wrap")
    @classmethod
    def _validate_absence(cls, absence: Any, validate: Any) -> Any:
        try:
            return validate(absence)
        except ValidationError:
            raise ValueError('should be "delete" or {"replace": "at most 100 characters"}') from None

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if sum(max(1, len(message.content)) for message in self.messages) > MAX_PARTS:
            raise ValueError(f"the messages have more than {MAX_PARTS} parts")
        audio_data = {"messages": {"__all__": {"content": {"__all__": {"input_audio": {"data"}}}}}}
        if len(str(self.model_dump(exclude=audio_data, exclude_defaults=True))) > MAX_CHARACTERS:
            raise ValueError(f"without its audio, it has more than {MAX_CHARACTERS} characters")
        try:
            self.model_dump_json(exclude=audio_data)
        except PydanticSerializationError:
            raise ValueError("the text holds half of a surrogate pair, which is not Unicode") from None
        return self


class PlanRequest(Request):
    coalition: list[Literal[0, 1]] | None = Field(
        None, max_length=MAX_PLAYERS, description="Whose prompt to show; all by default"
    )


class Reanalysis(StrictModel):
    value: Value | None = None
    estimand: Estimand | None = None
    budget: Budget | None = None
    tolerance: float | None = Field(None, gt=0, description="With a new `budget`, by default none")
    curves: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_size(cls, data: Any) -> Any:
        return to_plain_data(data)


class Refinement(Reanalysis):
    """Which players of a job to split more finely, and which of its options to change."""

    player_indices: Annotated[
        list[Annotated[int, Field(strict=True, ge=0)]],
        Field(min_length=1, max_length=MAX_PLAYERS, fail_fast=True),
        AfterValidator(lambda indices: sorted(set(indices))),
    ]
    into: PlayerKind | None = Field(None, description="By default the next finer kind that splits them")


def apply_changes(request: Request, changes: Reanalysis, **fields: Any) -> Request:
    """The request of a further job: `request` with `fields`, and then with the options set in `changes`."""
    changed = changes.model_dump(exclude_none=True, include=set(Reanalysis.model_fields))
    if "budget" in changed:  # the first job's tolerance would stop this one before its budget is used
        changed.setdefault("tolerance", None)
    return parse(Request, dict(request) | fields | changed, context=STORED)


def parse[M: BaseModel](model: type[M], data: Any, root_field: str = "request", context: Any = None) -> M:
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        raise convert_validation_errors(
            error.errors(include_url=False, include_input=False), root_field
        ) from None
