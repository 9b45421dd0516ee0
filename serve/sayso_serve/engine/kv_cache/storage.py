"""The KV cache's tensors. It is paged with a page size of one token, called a slot."""

from torch import Tensor

from sayso_serve.engine.kv_cache.prefix_cache import ROOT_SLOT


class KVCache:
    """Each layer's keys and values are (slots, KV heads, head size), and are allocated at their first use."""

    def __init__(self, capacity: int) -> None:
        self.slot_count = capacity + 1  # with ROOT_SLOT
        self.layers: list[tuple[Tensor, Tensor]] = []

    def get_layer(self, index: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """`key` and `value` give a new layer's shape, dtype and device."""
        if index == len(self.layers):
            keys, values = (states.new_empty(self.slot_count, *states.shape[1:]) for states in (key, value))
            keys[ROOT_SLOT] = values[ROOT_SLOT] = 0
            self.layers.append((keys, values))
        return self.layers[index]

    @property
    def bytes_per_slot(self) -> int:
        return sum(keys[ROOT_SLOT].nbytes + values[ROOT_SLOT].nbytes for keys, values in self.layers)
