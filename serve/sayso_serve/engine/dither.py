"""Gives a sequence rounding errors of its own, so that a second evaluation measures their size.

Each element of a dithered token's embedding moves by about one unit in the last place. Every later rounding
error is then resampled. Only positions that no other sequence shares are dithered, so the prefix cache is
unaffected.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

#: Seeds are 1 to this. 0 is no dither.
DITHER_COUNT = 64


class Dither:
    def __init__(self, embedding: nn.Module, dtype: torch.dtype) -> None:
        self._thread_state = threading.local()
        # A quantized model in float32 rounds its activations more coarsely than its dtype does.
        self._epsilon = max(torch.finfo(dtype).eps, torch.finfo(torch.float16).eps)
        self._factors: Tensor | None = None  # (seeds, width)
        embedding.register_forward_hook(self._perturb)

    @contextmanager
    def apply(self, seeds: Tensor | None) -> Iterator[None]:
        """On this thread. `seeds` is (batch, tokens), or (batch, 1) for all of each row's tokens."""
        self._thread_state.seeds = seeds
        try:
            yield
        finally:
            self._thread_state.seeds = None

    def _perturb(self, _: nn.Module, __: object, embeddings: Tensor) -> Tensor:
        if (seeds := getattr(self._thread_state, "seeds", None)) is None:
            return embeddings
        if self._factors is None:
            shape, generator = (DITHER_COUNT + 1, embeddings.shape[-1]), torch.Generator().manual_seed(0)
            noise = torch.rand(shape, generator=generator) * 2 - 1
            noise[0] = 0
            self._factors = (1 + self._epsilon * noise).to(embeddings.device)
        return (embeddings * self._factors[seeds.to(embeddings.device)]).to(embeddings.dtype)
