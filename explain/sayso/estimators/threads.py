"""Limits BLAS to one thread while any estimator computes.

On matrices this small, more threads only spin, and take the cores from a model in the same process. The limit
is the whole process's, so the last estimator to leave restores it.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy  # noqa: F401 (the controller finds only the libraries that are loaded)
from threadpoolctl import ThreadpoolController

_CONTROLLER, _LOCK, _LIMIT = ThreadpoolController(), threading.Lock(), ExitStack()
_user_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    global _user_count
    with _LOCK:
        if not _user_count:
            _LIMIT.enter_context(_CONTROLLER.select(user_api="blas").limit(limits=1))
        _user_count += 1
    try:
        yield
    finally:
        with _LOCK:
            _user_count -= 1
            if not _user_count:
                _LIMIT.close()
