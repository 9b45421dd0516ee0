"""The optimizations that are correct for a model. `validation` determines them at load."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelCapabilities:
    bytes_per_slot: int  # keys and values of one token
    max_packed_length: int = 0  # the longest sequence that the packed path computes correctly
    supports_batched_decode: bool = True  # transformers' RWKV mixes the rows of a batch
    supports_left_padding: bool = False
    supports_right_padding: bool = False
    supports_shared_prefix: bool = False
