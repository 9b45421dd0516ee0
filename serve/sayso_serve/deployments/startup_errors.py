"""Carries the error that stops a replica's constructor to `sayso serve`.

Serve itself keeps only a traceback.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_put

from sayso.errors import SaysoError

_KEY = b"sayso/startup_error"


@contextmanager
def record_startup_error() -> Iterator[None]:
    try:
        yield
    except Exception as fault:
        error = fault if isinstance(fault, SaysoError) else SaysoError(f"{type(fault).__name__}: {fault}")
        _internal_kv_put(_KEY, json.dumps([error.message, error.field, error.code]).encode(), overwrite=True)
        raise


def pop_startup_error() -> SaysoError | None:
    if not (stored := _internal_kv_get(_KEY)):
        return None
    _internal_kv_del(_KEY)
    return SaysoError(*json.loads(stored))
