"""Prefix caching for the padded path: the prefix that all of a job's prompts share is prefilled once.

It uses the model's own cache, so it also holds for recurrent layers. Their state cannot be truncated to a
shorter prefix, which rules out a trie.
"""

from copy import deepcopy
from typing import Any

from sayso.backend import count_common_prefix
from sayso_serve.engine.model_adapter import ModelAdapter
from sayso_serve.engine.tasks import Task

#: A shorter prefix does not amortize its own forward pass.
MIN_PREFIX_LENGTH = 8


class SharedPrefix:
    """The first `length` tokens of `task`. The model's cache after them is computed at its first use."""

    def __init__(self, adapter: ModelAdapter, task: Task, length: int) -> None:
        self._adapter, self._owner, self._ids = adapter, task.caller.owner, task.tokens[:length]
        self._cache: Any = None
        self._is_accounted = False

    def __len__(self) -> int:
        return len(self._ids)

    def matches(self, task: Task) -> bool:
        return task.caller.owner == self._owner and _get_cacheable_tokens(task)[: len(self)] == self._ids

    def copy_cache(self, batch_size: int) -> Any:
        if self._cache is None:
            self._cache = self._adapter.prefill_cache(self._ids)
        cache = deepcopy(self._cache)
        cache.reorder_cache(self._adapter.to_tensor([0] * batch_size))
        return cache

    def count_reused_tokens(self) -> int:
        """Call once for each task that it served. The prefill counts as the first task's work."""
        was_accounted, self._is_accounted = self._is_accounted, True
        return len(self) if was_accounted else 0


def count_shared_tokens(tasks: list[Task], ids: list[int]) -> int:
    """The length of the longest cacheable prefix of `ids` that all `tasks` have."""
    prefixes = list(map(_get_cacheable_tokens, tasks))
    return min(count_common_prefix(ids, prefix) for prefix in (min(prefixes), max(prefixes)))


def _get_cacheable_tokens(task: Task) -> list[int]:
    return [] if task.prompt.media else task.tokens[: task.cacheable_length]
