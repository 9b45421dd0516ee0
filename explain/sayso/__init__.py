"""Which words of a conversation, typed or spoken, had a say in a language model's answer."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Busy",
    "Client",
    "Estimate",
    "JobFailed",
    "JobHandle",
    "NotFound",
    "Refused",
    "Reply",
    "Request",
    "Result",
    "SaysoError",
    "Unavailable",
    "ValueFunction",
    "audio_part",
    "estimate",
]

if TYPE_CHECKING:
    from sayso.client import Client, JobHandle, audio_part
    from sayso.errors import Busy, JobFailed, NotFound, Refused, SaysoError, Unavailable
    from sayso.estimators import Estimate, estimate
    from sayso.result import Result
    from sayso.schema import Request
    from sayso.values import Reply, ValueFunction
else:

    def __getattr__(name: str) -> object:
        """Names are imported at their first use, from the lightest module on, so a client loads no numpy."""
        if name in __all__:
            for home in ("errors", "schema", "result", "client", "estimators", "values"):
                if hasattr(module := import_module(f"sayso.{home}"), name):
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'sayso' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals().keys() | __all__]
