"""Value functions: how much of the explained answer a coalition brings about."""

from functools import cache
from importlib.metadata import entry_points

from sayso.errors import Refused
from sayso.schema import Capability
from sayso.schema.request import ValueChoice, parse
from sayso.values.base import Reply, ValueFunction
from sayso.values.likelihood import AnswerJsd, AnswerLogprob, Contrastive, LabelMargin
from sayso.values.similarity import EmbeddingCosine, Entailment, TfidfCosine, WordErrorRate

__all__ = [
    "AUTO",
    "Reply",
    "ValueFunction",
    "check_choice",
    "create_value_function",
    "get_default",
    "list_supported_values",
    "load_value_functions",
]

AUTO = "auto"

_BUILT_IN: dict[str, type[ValueFunction]] = {
    "answer_logprob": AnswerLogprob,
    "contrastive": Contrastive,
    "label_margin": LabelMargin,
    "answer_jsd": AnswerJsd,
    "tfidf_cosine": TfidfCosine,
    "word_error_rate": WordErrorRate,
    "embedding_cosine": EmbeddingCosine,
    "entailment": Entailment,
}


@cache
def load_value_functions() -> dict[str, type[ValueFunction]]:
    """The built-in functions, and those that installed packages list under `sayso.values`."""
    added = {entry.name: entry.load() for entry in entry_points(group="sayso.values")}
    return {**_BUILT_IN, **added}


def list_supported_values(offered: frozenset[Capability]) -> list[str]:
    return [
        name
        for name, function in load_value_functions().items()
        if not function.list_missing_capabilities(offered)
    ]


def get_default(offered: frozenset[Capability], configured: ValueChoice | None) -> ValueChoice:
    """What `auto` stands for. Games on generated text are several times noisier than scored ones."""
    if configured and configured.name != AUTO:
        return configured
    return ValueChoice(name="answer_logprob" if "logprobs" in offered else "tfidf_cosine")


def check_choice(choice: ValueChoice) -> None:
    if choice.name != AUTO:
        create_value_function(choice)
    elif choice.model_extra:
        raise Refused("auto takes no options", field=f"value.{next(iter(choice.model_extra))}")


def create_value_function(choice: ValueChoice) -> ValueFunction:
    if choice.name not in load_value_functions():
        raise Refused(
            f"there is no {choice.name!r}; choose from {', '.join(load_value_functions())} or auto",
            field="value",
        )
    try:
        return parse(load_value_functions()[choice.name], choice.model_extra, "options")
    except Refused as refusal:
        raise refusal.nest_under("value") from None
