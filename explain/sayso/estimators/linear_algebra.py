"""Inverts stacks of symmetric positive definite matrices. numpy has only LU, which is slower."""

from functools import cache

import numpy as np

from sayso.estimators.sampling import Floats

_LEAF_SIZE = 24


def compute_inverse_cholesky(matrices: Floats) -> Floats:
    """L^-1, where L L^T is the matrix. It stays accurate for a nearly singular one, and overwrites it."""
    if (size := matrices.shape[-1]) <= _LEAF_SIZE:
        # The factor of [[A, I], [I, c I]] has L^-T below L, for any large c. That avoids numpy's LU.
        bordered = np.tile(_build_border(size), (len(matrices), 1, 1))
        bordered[:, :size, :size] = matrices
        matrices[...] = np.linalg.cholesky(bordered)[:, size:, :size].mT
        return matrices
    first, second = slice(size // 2), slice(size // 2, None)
    leading, trailing = compute_inverse_cholesky(matrices[:, first, first]), matrices[:, second, second]
    lower = matrices[:, second, first] @ leading.mT
    trailing -= lower @ lower.mT
    np.matmul(compute_inverse_cholesky(trailing), -lower @ leading, out=matrices[:, second, first])
    matrices[:, first, second] = 0
    return matrices


@cache
def _build_border(size: int) -> Floats:
    return np.asarray(np.kron([[0, 1], [1, 1e100]], np.eye(size)), float)
