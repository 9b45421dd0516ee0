"""Prefix caching: allocates KV cache slots through a trie of token ids, with LRU eviction."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sayso.backend import count_common_prefix

Slots = NDArray[np.int64]

#: Slot 0 holds no token. It is the root of the trie, and pads attention's lists of keys.
ROOT_SLOT = 0


class _Branch(NamedTuple):
    """A chain of trie nodes that one sequence added. Eviction shortens `tokens` from its end."""

    edge: tuple[int, int]  # the parent's slot, and the first token
    tokens: list[int]
    slots: Slots


class PrefixCache:
    """Equal prefixes get the same slots.

    A slot is free, private to one sequence, or a node of the trie. A node's reference count is the number of
    running sequences that include it. Using a node also uses its ancestors, so evicting the least recently
    used nodes, deepest first, never orphans one. The trie is path-compressed, so that the Python work is for
    each branch and not for each token.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        size = capacity + 1
        #: Whether the slot's keys and values have been written.
        self.is_computed = np.zeros(size, bool)
        self._reference_counts = np.zeros(size, np.int32)
        self._last_used = np.zeros(size, np.int64)
        self._depths = np.zeros(size, np.int64)
        #: The first slot of each node's branch, and ROOT_SLOT for a slot that is not in the trie.
        self._branch_heads = np.zeros(size, np.int64)
        self._branch_by_edge: dict[tuple[int, int], _Branch] = {}
        self._branch_by_head: dict[int, _Branch] = {}
        # A stack with the lowest slot on top, so that untouched pages of the cache cost no resident memory.
        self._free_slots, self._free_count = np.arange(capacity, ROOT_SLOT, -1), capacity
        self._clock = 0

    def acquire(self, prefix: list[int], length: int, namespace: int = 0) -> Slots | None:
        """`length` slots, of which the first hold `prefix` in the trie. None if too few can be freed.

        Each `namespace`, from 0 up, has a separate trie.
        """
        matched, parent = self._match_prefix(ROOT_SLOT - namespace, prefix)
        self._reference_counts[matched] += 1
        if not self._ensure_free_slots(count := length - len(matched)):
            self._reference_counts[matched] -= 1
            return None
        self._free_count -= count
        allocated = self._free_slots[self._free_count : self._free_count + count][::-1].copy()
        self._reference_counts[allocated] = 1
        self.is_computed[allocated] = False
        self._depths[allocated] = np.arange(len(matched), length)
        if tokens := prefix[len(matched) :]:
            branch, head = _Branch((parent, tokens[0]), tokens, allocated[: len(tokens)]), int(allocated[0])
            self._branch_by_edge[branch.edge] = self._branch_by_head[head] = branch
            self._branch_heads[branch.slots] = head
        return np.concatenate([matched, allocated])

    def release(self, slots: Slots) -> None:
        """Free a sequence's private slots. Its trie nodes stay until they are evicted."""
        self._clock += 1
        self._last_used[slots] = self._clock
        self._reference_counts[slots] -= 1
        self._push_free_slots(slots[self._branch_heads[slots] == ROOT_SLOT][::-1])

    def _match_prefix(self, parent: int, prefix: list[int]) -> tuple[Slots, int]:
        """The slots of the longest match, and the node at which it ends."""
        parts, start = [self._free_slots[:0]], 0
        while start < len(prefix) and (branch := self._branch_by_edge.get((parent, prefix[start]))):
            length = count_common_prefix(branch.tokens, prefix[start : start + len(branch.tokens)])
            parts.append(branch.slots[:length])
            parent, start = int(branch.slots[length - 1]), start + length
        return np.concatenate(parts), parent

    def _push_free_slots(self, slots: Slots) -> None:
        self._free_slots[self._free_count : self._free_count + len(slots)] = slots
        self._free_count += len(slots)

    def _ensure_free_slots(self, count: int) -> bool:
        missing_count = count - self._free_count
        if missing_count <= 0:
            return True
        evictable = np.flatnonzero((self._branch_heads != ROOT_SLOT) & (self._reference_counts == 0))
        if len(evictable) < missing_count:
            return False
        lru_order = evictable[np.lexsort((-self._depths[evictable], self._last_used[evictable]))]
        evicted = lru_order[: max(missing_count, self.capacity // 16)]  # in bulk, to amortize the sort
        heads, evicted_counts = np.unique(self._branch_heads[evicted], return_counts=True)
        for head, evicted_count in zip(heads.tolist(), evicted_counts.tolist(), strict=True):
            branch = self._branch_by_head[head]
            del branch.tokens[-evicted_count:]
            if not branch.tokens:
                del self._branch_by_head[head], self._branch_by_edge[branch.edge]
        self._branch_heads[evicted] = ROOT_SLOT
        self._push_free_slots(evicted[::-1])
        return True
