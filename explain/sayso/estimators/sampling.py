"""Paired coalitions, spread evenly over sizes and drawn without replacement (arXiv 2410.01917)."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Masks = NDArray[np.bool_]
Floats = NDArray[np.float64]
Subsets = NDArray[np.intp]  # (effects, order): one player for a value, two for an interaction


def list_all_masks(n: int) -> Masks:
    """Row r holds player i where bit i of r is set."""
    return np.array(np.arange(2**n)[:, None] >> np.arange(n) & 1, bool)


def list_singletons(n: int) -> Subsets:
    return np.arange(n)[:, None]


def count_pairs(n: int, size: int) -> int:
    """How many pairs of a coalition and its complement have `size` players on the smaller side."""
    return math.comb(n, size) // (2 if 2 * size == n else 1)


def draw_pairs(n: int, seed: int) -> Iterator[Masks]:
    """The smaller side of every pair, the empty coalition first.

    The order depends on the seed alone, so a larger budget extends the sample of a smaller one.
    """
    rng = np.random.default_rng(seed)
    seen: set[bytes] = set()
    drawn: Counter[int] = Counter()
    available = {size: count_pairs(n, size) for size in range(1, n // 2 + 1)}
    yield np.zeros(n, bool)
    while sizes := [size for size, count in available.items() if drawn[size] < count]:
        for size in rng.permutation(sizes).tolist():
            while True:
                mask = rng.permutation(n) < size
                if (pair := pack_mask(mask ^ mask[0])) not in seen:
                    break
            seen.add(pair)
            drawn[size] += 1
            yield mask


def draw_coalitions(n: int, seed: int) -> Iterator[Masks]:
    """Both sides of each pair in turn."""
    return (side for mask in draw_pairs(n, seed) for side in (mask, ~mask))


def pack_mask(mask: Masks) -> bytes:
    return np.packbits(mask).tobytes()


def unpack_mask(packed: bytes, n: int) -> Masks:
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=n).astype(bool)
