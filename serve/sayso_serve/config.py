"""The service's configuration: YAML, checked by pydantic. Unknown keys are errors."""

import hashlib
import json
import os
import re
from collections.abc import Hashable
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, ByteSize, Field, HttpUrl, field_validator, model_validator

from sayso import values
from sayso.errors import Refused
from sayso.schema.request import MAX_BUDGET, MAX_PLAYERS, StrictModel, TemplateKwargs, Value, parse
from sayso.schema.response import resolve_model_name

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


class Settings(StrictModel):
    @model_validator(mode="wrap")
    @classmethod
    def _refuse_bool_as_number(cls, given: Any, validate: Any) -> Any:
        settings = validate(given)
        for name, value in given.items() if isinstance(given, dict) else ():
            if isinstance(value, bool) and not isinstance(getattr(settings, name), bool):
                raise ValueError(
                    f"{name} needs a number, and YAML reads yes, no, on and off as true or false"
                )
        return settings


class Replicas(Settings):
    min: int = Field(1, ge=0)
    max: int = Field(default_factory=lambda given: max(1, given.get("min", 1)), ge=1)
    busy_seconds: float = Field(5, ge=0)  # of queued work, until more replicas are started
    idle_seconds: float = Field(300, ge=0)  # until a replica above `min` is stopped

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"replicas.min ({self.min}) exceeds replicas.max ({self.max})")
        return self


Scale = Annotated[Replicas, BeforeValidator(lambda n: {"min": n} if isinstance(n, int) else n)]


class DeploymentConfig(Settings):
    replicas: Scale = Replicas()
    gpus: float | None = Field(0, ge=0)  # None: one, where there is an accelerator
    cpus: int | None = Field(None, ge=1)  # None: reserve none, and use an even share of the machine's

    @field_validator("gpus")
    @classmethod
    def _check_gpu_count(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1 and gpus % 1:
            raise ValueError(f"{gpus:g} is above 1, so it must be a whole number")
        return gpus


class ExplainedModelConfig(DeploymentConfig):
    """A model whose answers are explained."""

    value: Value | None = None  # what a request's `auto` stands for

    def compute_key(self) -> str:
        """A digest of the settings that decide what the model answers.

        A job runs only where this is equal.
        """
        fields = {
            "kind",
            "model",
            "revision",
            "language",
            "base_url",
            "audio",
            "extra_body",
            "chat_template_kwargs",
        }
        settings = self.model_dump(mode="json", include=fields, exclude_defaults=True)
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()

    @field_validator("value")
    @classmethod
    def _check_value(cls, value: Value | None) -> Value | None:
        try:
            if value:
                values.check_choice(value)
        except Refused as error:
            raise ValueError(error.message if error.field == "value" else str(error)) from None
        return value


type FastPath = Literal[
    "fused_modules",
    "float32_logits",
    "packed_batches",
    "packing_past_window",
    "batched_decode",
    "left_padding",
    "shared_prefix",
    "paged_attention",
    "fused_kernels",
    "async_scheduling",
    "cuda_graphs",
    "piecewise_tokenization",
]


class TransformersConfig(ExplainedModelConfig):
    kind: Literal["transformers"]
    model: str
    revision: str | None = None
    dtype: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    kv_cache: bool = True
    cache_size: ByteSize | None = Field(None, ge=2**20)
    disabled_fast_paths: list[FastPath] = []
    language: str | None = None  # for Whisper
    trust_remote_code: bool = False
    chat_template_kwargs: TemplateKwargs = {}
    gpus: float | None = Field(None, ge=0)


class ApiConfig(ExplainedModelConfig):
    kind: Literal["api"]
    model: str
    base_url: HttpUrl = HttpUrl("https://api.openai.com/v1")
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")
    teacher_forcing: Literal["auto", "vllm", "sglang", "llama.cpp", False] = "auto"
    audio: Literal[True, False, "transcript"] = True
    concurrency: int = Field(8, ge=1, le=1024)
    retries: int = Field(8, ge=0, le=100)
    timeout: float = Field(120, gt=0)
    extra_body: dict[str, Any] = {}
    chat_template_kwargs: TemplateKwargs = {}
    answers_as: str | None = None  # the `model` in the server's replies, where that is another name

    @field_validator("base_url")
    @classmethod
    def _reject_credentials(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password or url.query:
            raise ValueError("it takes no credentials and no query; name the key's variable in api_key_env")
        return url

    def read_api_key(self) -> str | None:
        if self.api_key_env is None:
            return None
        # The name is not repeated, in case the key itself was written there.
        if not (key := os.environ.get(self.api_key_env, "").strip()):
            raise Refused(f"the variable that it names for {self.model} is not set", field="api_key_env")
        return key


class LmStudioConfig(ApiConfig):
    kind: Literal["lmstudio"]  # type: ignore[assignment]
    base_url: HttpUrl = HttpUrl("http://127.0.0.1:1234/v1")
    teacher_forcing: Literal[False] = False
    audio: Literal[False, "transcript"] = False
    concurrency: int = Field(4, ge=1, le=1024)


class MockConfig(ExplainedModelConfig):
    kind: Literal["mock", "mock_audio"]
    delay: float = Field(0, ge=0)  # seconds for each coalition
    crash_on: str | None = Field(None, min_length=1)  # a coalition with this text kills its process


ModelConfig = Annotated[
    TransformersConfig | ApiConfig | LmStudioConfig | MockConfig, Field(discriminator="kind")
]


class AuxiliaryModelConfig(DeploymentConfig):
    """A model beside the explained ones. It runs only while it is needed."""

    model: str
    replicas: Scale = Replicas(min=0)


class ExplainConfig(Settings):
    replicas: Scale = Replicas(min=1, max=4)


class IngressConfig(Settings):
    replicas: int = Field(1, ge=1)


class Limits(Settings):
    body_size: ByteSize = Field(ByteSize(64 * 2**20), ge=1024)
    players: int = Field(MAX_PLAYERS, ge=1, le=MAX_PLAYERS)
    budget: int = Field(MAX_BUDGET, ge=2, le=MAX_BUDGET)
    queued_jobs: int = Field(10_000, ge=1)  # unfinished ones, for each key
    running_jobs: int = Field(32, ge=1)  # for each key and model: this many short ones, and as many long

    def check(self, players: int, coalitions: int) -> None:
        if players > self.players:
            raise Refused(
                f"there are {players}, and this service takes at most {self.players}", field="players"
            )
        if coalitions > self.budget:
            raise Refused(
                f"the job has {coalitions} coalitions; this service allows {self.budget}", field="budget"
            )


KeyName = Annotated[str, Field(pattern=r"^\w[\w .@-]{0,63}$")]


class Config(Settings):
    """The configuration of a service or of `Local`. Its fields are the keys of the YAML file.

    Example:
        Config(models={"mock": {"kind": "mock"}})
    """

    store: str = "sqlite:///sayso.db"
    retention_days: float | None = Field(None, gt=0)
    lease_seconds: float = Field(20, ge=1)  # of silence from a job's worker, until it is given to another
    outage_seconds: float = Field(3600, ge=0)  # for which a job waits for its model's server
    keys: dict[KeyName, str] = {}
    keyless_jobs_go_to: str | None = None
    limits: Limits = Limits()
    explain: ExplainConfig = ExplainConfig()
    ingress: IngressConfig = IngressConfig()
    models: dict[str, ModelConfig] = Field(
        {"smol": TransformersConfig(kind="transformers", model=DEFAULT_MODEL)}, min_length=1
    )
    aligner: AuxiliaryModelConfig = AuxiliaryModelConfig(model="facebook/wav2vec2-base-960h")
    entailment: AuxiliaryModelConfig | None = AuxiliaryModelConfig(model="facebook/bart-large-mnli")
    encoder: AuxiliaryModelConfig | None = None

    @field_validator("keys")
    @classmethod
    def _check_hashes(cls, keys: dict[str, str]) -> dict[str, str]:
        for name, hashed in keys.items():
            if not re.fullmatch("sha256:[0-9a-f]{64}", hashed):
                raise ValueError(f"{name} needs the hash that `sayso key` prints, which starts with sha256:")
        if len(set(keys.values())) < len(keys):
            raise ValueError("two names have the same key")
        return keys

    @model_validator(mode="after")
    def _check_keyless_owner(self) -> Self:
        if self.keyless_jobs_go_to is not None and self.keyless_jobs_go_to not in self.keys:
            raise ValueError("keyless_jobs_go_to must be a name under keys")
        return self

    def get_auxiliary_models(self) -> dict[str, AuxiliaryModelConfig]:
        by_role = {"aligner": self.aligner, "entailment": self.entailment, "encoder": self.encoder}
        return {role: auxiliary_model for role, auxiliary_model in by_role.items() if auxiliary_model}

    def resolve_model(self, name: str | None) -> str:
        """The configured model that a request names."""
        return resolve_model_name(
            name,
            {
                configured_name: getattr(model, "model", None)
                for configured_name, model in self.models.items()
            },
        )


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """PyYAML would silently keep the last of two equal keys, and so drop a model."""
        keys = [key.value for key, _ in node.value]
        if duplicates := [key for key in keys if keys.count(key) > 1]:
            raise yaml.MarkedYAMLError(
                problem=f"{duplicates[0]} is given twice", problem_mark=node.start_mark
            )
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """YAML 1.1 reads 030 as octal, and 1:30 in base 60."""
        if node.tag.endswith((":int", ":float")) and re.fullmatch(r"[-+]?0[\d_]+|.*:.*", node.value):
            problem = f"{node.value} is ambiguous; write a plain decimal number"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return super().construct_object(node, deep)


def load(path: str | os.PathLike[str] | None) -> Config:
    """Read a configuration.

    Args:
        path: A YAML file, or None for the defaults.

    Example:
        local = Local(load("configs/cpu.yaml"))
    """
    if path is None:
        return Config()
    try:
        with open(path, "rb") as file:
            return parse(Config, yaml.load(file, _Loader) or {}, "the configuration")
    except (yaml.YAMLError, Refused) as error:
        raise Refused(str(error), str(path)) from None
