"""Turns SDK objects into plain data, and bounds the size of that data before anything validates it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from sayso.errors import Refused

MAX_DEPTH = 64
MAX_VALUES = 200_000
MAX_KEYS = 10_000  # of one mapping


def to_plain_data(data: Any) -> Any:
    """A copy of `data` in which pydantic models and dataclasses are dicts, and tuples are lists."""
    value_count = 0

    def convert(value: Any, path: tuple[Any, ...]) -> Any:
        nonlocal value_count
        if value is None or isinstance(value, str | int | float):
            return value
        if hasattr(value, "model_dump"):
            value = value.model_dump(warnings=False)
        elif dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        elif isinstance(value, Iterator):
            value = list(value)
        elif hasattr(value, "tolist"):  # a cell of a pandas or Arrow table
            value = value.tolist()
        if not isinstance(value, Mapping | list | tuple):
            return value
        if (value_count := value_count + len(value)) > MAX_VALUES:
            raise Refused(f"the request has more than {MAX_VALUES} JSON values", field=str(_name_field(path)))
        if len(path) >= MAX_DEPTH:
            raise Refused(f"it is nested more than {MAX_DEPTH} levels deep", field=str(_name_field(path)))
        if isinstance(value, Mapping):
            if len(value) > MAX_KEYS:
                raise Refused(f"it has an object of more than {MAX_KEYS} keys", field=str(_name_field(path)))
            return {key: convert(item, (*path, key)) for key, item in value.items()}
        return [convert(item, (*path, index)) for index, item in enumerate(value)]

    return convert(data, ())


def _name_field(path: tuple[Any, ...]) -> str:
    return path[0][:64] if path and isinstance(path[0], str) else "request"
