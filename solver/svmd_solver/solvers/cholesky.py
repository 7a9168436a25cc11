"""Cholesky factorization with row removal. Unlike LAPACK's, its rounding does not depend on a thread count."""

import numpy as np

from svmd_solver.runtime import Array, inner, nogil, nogil_reducing
from svmd_solver.runtime.simd import item, store


@nogil_reducing
def compute_dot(x: Array, y: Array) -> float:
    result = 0.0
    for t in range(len(x)):
        result += item(x, t) * item(y, t)
    return result


@inner
def add_scaled(target: Array, weight: float, source: Array) -> None:
    """Compute `target += weight * source`."""
    for t in range(len(target)):
        store(target, t, item(target, t) + weight * item(source, t))


@nogil
def factorize(upper: Array, count: int) -> bool:
    """Overwrite the upper triangle of a `count` by `count` matrix A with U, where U'U = A.

    Return False if A is not positive definite.
    """
    for a in range(count):
        row = upper[a, a:count]
        for previous in range(a):
            if upper[previous, a] != 0:
                add_scaled(row, -upper[previous, a], upper[previous, a:count])
        if not row[0] > 0:
            return False
        scale = 1 / np.sqrt(row[0])
        for b in range(len(row)):
            row[b] *= scale
    return True


@nogil
def solve_in_place(upper: Array, x: Array) -> None:
    """Overwrite x with the solution z of U'U z = x."""
    count = len(x)
    for a in range(count):
        x[a] /= upper[a, a]
        add_scaled(x[a + 1 :], -x[a], upper[a, a + 1 : count])
    for a in range(count - 1, -1, -1):
        x[a] = (x[a] - compute_dot(upper[a, a + 1 : count], x[a + 1 :])) / upper[a, a]


@inner
def remove_row(upper: Array, removed: int, count: int) -> None:
    """Update the factor as if row and column `removed` of the matrix were those of the identity matrix."""
    removed_row = upper[removed]
    for a in range(removed + 1, count):  # Givens rotations merge the removed row into the rows below it.
        row = upper[a]
        length = np.sqrt(row[a] * row[a] + removed_row[a] * removed_row[a])
        cos = row[a] / length
        sin = removed_row[a] / length
        for b in range(a, count):
            x = item(row, b)
            y = item(removed_row, b)
            store(row, b, cos * x + sin * y)
            store(removed_row, b, cos * y - sin * x)
    for a in range(count):
        upper[a, removed] = upper[removed, a] = 1.0 if a == removed else 0.0
