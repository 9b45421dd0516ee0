"""Errors for the user. Their `code` and `field` survive Ray, the store and HTTP."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice
from typing import Any, Self


class SaysoError(Exception):
    """The base of all errors that sayso raises. Its text is `field: message`, or `message` without a field.

    Attributes:
        code: A stable name for the cause, such as "refused". For a failed job, it is that of the job's error.
        field: The request field, setting, option or file at fault, such as "messages.0.role", or None.
        message: The cause, for a person.

    Example:
        try:
            client.explain("Why?", budget=1)
        except SaysoError as error:
            print(error.code, error.field)  # refused budget
    """

    code = "internal"

    def __init__(self, message: str, field: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message, self.field, self.code = message, field, code or self.code

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    @classmethod
    def restore(cls, text: str, field: str | None, code: str | None) -> Self:
        """From an error's text and attributes, as HTTP and the store carry them."""
        return cls(text.removeprefix(f"{field}: "), field, code)

    def nest_under(self, parent_field: str) -> Self:
        """The same error, for a field that lies inside `parent_field`."""
        return type(self)(
            self.message, f"{parent_field}.{self.field}" if self.field else parent_field, self.code
        )


class Refused(SaysoError):
    """The request is invalid, or the model cannot serve it."""

    code = "refused"


class NotFound(SaysoError):
    """There is no such job."""

    code = "not_found"


class JobFailed(SaysoError):
    """The job failed or was cancelled, so it has no result."""

    code = "job_failed"


class Unavailable(SaysoError):
    """The service, or a server behind it, cannot be reached or cannot answer."""

    code = "unavailable"


class Unreachable(Unavailable):
    """A model's server takes no connection, or says that it is not ready. A job can wait for it."""

    code = "model_unreachable"


class Busy(Unavailable):
    """The key's queue is full. The same call can succeed later."""

    code = "queue_full"


def convert_validation_errors(errors: Iterable[Mapping[str, Any]], root_field: str) -> Refused:
    """pydantic's first errors, without their input. `root_field` names an error that has no location."""
    (field, message), *others = (
        (".".join(map(str, error["loc"]))[:200] or root_field, error["msg"].removeprefix("Value error, "))
        for error in islice(errors, 5)
    )
    return Refused("; ".join([message, *map(": ".join, others)]), field)


def describe_missing_extra(purpose: str, extra: str) -> str:
    return f'{purpose} needs the `{extra}` extra: run pip install ".[{extra}]" in a clone of sayso'


@contextmanager
def require_extra(extra: str, purpose: str, *modules: str) -> Iterator[None]:
    """Name the install command if one of `modules`, or a module that the block imports, is missing."""
    try:
        for module in modules:
            if not find_spec(module):
                raise ModuleNotFoundError(name=module)
        yield
    except ModuleNotFoundError as error:
        message = f"{error.name or 'a library'} is missing: {describe_missing_extra(purpose, extra)}"
        raise SaysoError(message, code="missing_library") from None
