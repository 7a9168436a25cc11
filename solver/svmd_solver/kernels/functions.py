"""The kernel functions: their properties, their vectorized formulas, and their rounding errors.

Most kernels are a function of either the dot product or the squared distance of two rows. panels.py computes those,
and `apply_kernel` converts them to kernel values. The Tanimoto kernel also needs the rows' norms, so `fill_tile` calls
`compute_tanimoto` directly. docs/architecture.md describes how to add a kernel.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numba.extending import register_jitable

from svmd_solver.data import Centering
from svmd_solver.runtime import Array, inner, nogil
from svmd_solver.runtime.simd import (
    LOG2_E,
    allocate_aligned,
    count_lanes,
    exp2,
    fma,
    load,
    maximum,
    pad_to_vectors,
    splat,
    sqrt,
    store,
    where_greater,
)
from svmd_table.errors import InvalidInput

# The values of `Kernel.kind`. Compiled code branches on them, and estimators pickled in format 1 store them.
LINEAR = 0
POLY = 1
SIGMOID = 2
RBF = 3
LAPLACIAN = 4
PRECOMPUTED = 5
TANIMOTO = 6

KernelName = Literal["linear", "poly", "rbf", "exponential", "laplacian", "sigmoid", "tanimoto", "precomputed"]

# A squared distance below this fraction of the sum of the squared norms has lost five bits to cancellation.
CANCELLATION_RATIO = 1 / 32
FLOAT32_RANGE = 1e18  # The product of two numbers up to this size is finite in float32.
_MAX_SQUARED_NORM = np.finfo(np.float64).max / 4  # The sum of two such norms, minus a dot product, is finite.
_MAX_FLOAT32_ERROR = 1e4  # In machine epsilons. Above it, float32 kernel values have at most three correct digits.
_MAX_KERNEL_VALUE = 1e290  # Low enough that sums of kernel values do not overflow.


class KernelFamily(NamedTuple):
    """The properties of a named kernel that do not depend on its parameters."""

    kind: int
    uses_gamma: bool = True  # Whether a hyperparameter search tries values of gamma.
    gamma_from_sigma: Callable[[float], float] | None = None  # None if the kernel has no bandwidth.
    is_local: bool = False  # Whether values decay to zero far from the data, where one_class must detect outliers.
    uses_unsquared_distance: bool = (
        False  # Whether gamma multiplies the distance. Its defaults are then square roots too.
    )


def _compute_gaussian_gamma(sigma: float) -> float:
    return 1 / (2 * sigma**2)


def _compute_laplacian_gamma(sigma: float) -> float:
    return 1 / sigma


KERNELS: dict[KernelName, KernelFamily] = {
    "linear": KernelFamily(LINEAR, uses_gamma=False),
    "poly": KernelFamily(POLY),
    "rbf": KernelFamily(RBF, gamma_from_sigma=_compute_gaussian_gamma, is_local=True),
    "exponential": KernelFamily(
        LAPLACIAN, gamma_from_sigma=_compute_gaussian_gamma, is_local=True, uses_unsquared_distance=True
    ),
    "laplacian": KernelFamily(
        LAPLACIAN, gamma_from_sigma=_compute_laplacian_gamma, is_local=True, uses_unsquared_distance=True
    ),
    "sigmoid": KernelFamily(SIGMOID),
    "tanimoto": KernelFamily(TANIMOTO, uses_gamma=False, is_local=True),
    "precomputed": KernelFamily(PRECOMPUTED, uses_gamma=False, is_local=True),  # Most precomputed kernels are local.
}


class Kernel(NamedTuple):
    """A kernel function with its parameters, as passed to compiled code."""

    kind: int
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1
    differences: bool = False  # Compute distances from x - y, because |x|^2 + |y|^2 - 2 x.y would lose precision.


@register_jitable
def is_distance_kernel(kind: int) -> bool:
    """Return whether the kernel is a function of the squared distance, rather than of the dot product."""
    return kind in (RBF, LAPLACIAN)


def get_allowed_centering(kind: int) -> Centering:
    """Return the centering that leaves the model unchanged. For a linear kernel, beta must also sum to zero."""
    if kind == LINEAR:
        return Centering.FULL_COLUMNS
    return Centering.DENSE_ROWS if is_distance_kernel(kind) else Centering.NONE


@inner
def apply_kernel(kernel: Kernel, tile: Array, row_count: int) -> None:
    """Convert `row_count` vectors of dot products or squared distances to kernel values, in place."""
    lane_count = count_lanes(tile)
    if kernel.kind == RBF:
        for offset in range(0, row_count * lane_count, lane_count):
            store(tile, offset, exp2(load(tile, offset) * (-kernel.gamma * LOG2_E)))
    elif kernel.kind == LAPLACIAN:
        for offset in range(0, row_count * lane_count, lane_count):
            store(tile, offset, exp2(sqrt(load(tile, offset)) * (-kernel.gamma * LOG2_E)))
    elif kernel.kind == SIGMOID:  # tanh(x) is computed from exp(-2 |x|), which cannot overflow.
        for offset in range(0, row_count * lane_count, lane_count):
            x = fma(load(tile, offset), kernel.gamma, kernel.coef0)
            decay = exp2(maximum(x, 0 - x) * (-2 * LOG2_E))
            store(tile, offset, where_greater(x, 0, 1 - decay, decay - 1) / (1 + decay))
    elif kernel.kind == POLY:  # Exponentiation by squaring.
        for offset in range(0, row_count * lane_count, lane_count):
            base = fma(load(tile, offset), kernel.gamma, kernel.coef0)
            power = splat(tile, 1)
            degree = kernel.degree
            while degree:
                if degree & 1:
                    power = power * base
                base = base * base
                degree >>= 1
            store(tile, offset, power)


@nogil
def _apply_to_array(kernel: Kernel, values: Array) -> None:
    apply_kernel(kernel, values, len(values) // count_lanes(values))


def compute_kernel_values(kernel: Kernel, arguments: Array) -> Array:
    """Return the float64 kernel values for an array, of any shape, of dot products or squared distances."""
    values = allocate_aligned(pad_to_vectors(arguments.size), np.float64, np.zeros)
    values[: arguments.size] = arguments.ravel()
    _apply_to_array(kernel, values)
    return values[: arguments.size].reshape(arguments.shape)


@inner
def compute_tanimoto(dot_products: Any, norm_sums: Any) -> Any:
    """Return Tanimoto kernel values from vectors of dot products and of sums of the two rows' squared norms.

    The denominator is at least half of `norm_sums`, so there is no cancellation. Two all-zero rows have similarity 1.
    """
    return where_greater(norm_sums, 0, dot_products / (norm_sums - dot_products), 1)


def guard_against_cancellation(kernel: Kernel, norms: Array) -> Kernel:
    """Return the kernel with `differences` set if rows with these squared norms need it."""
    is_far_from_origin = kernel.kind == RBF and kernel.gamma * float(norms.sum()) > len(norms) / CANCELLATION_RATIO
    return kernel._replace(differences=is_far_from_origin or kernel.kind == LAPLACIAN)


def get_min_float32_norm(kernel: Kernel) -> float:
    """Return the squared norm below which a row needs float64. Tanimoto must distinguish tiny rows from zero rows."""
    return 1 / FLOAT32_RANGE if kernel.kind == TANIMOTO else 0.0


def fits_float32(kernel: Kernel, norms: Array, errors: Array) -> bool:
    """Return whether float32 has enough range for rows with these squared norms and rounding errors."""
    min_norm = get_min_float32_norm(kernel)
    if min_norm and norms[norms < min_norm].any():
        return False
    magnitudes = kernel.gamma, float(norms.max(initial=0)), float(errors.max(initial=0))
    return kernel.kind != LINEAR and all(1 / FLOAT32_RANGE < magnitude < FLOAT32_RANGE for magnitude in magnitudes)


def estimate_rounding_errors(kernel: Kernel, norms: Array, is_sparse: bool, max_norm: float) -> Array:
    """Estimate the rounding error of each row's kernel values, in machine epsilons.

    `norms` holds the rows' squared norms, and `max_norm` is the largest squared norm of a row that they are paired
    with. Each estimate is the error of the dot product or distance times the function's slope, plus the function's own
    rounding error. The last case is the polynomial kernel. A fit rejects rows whose error is not finite.
    """
    if kernel.kind == RBF and not kernel.differences:
        return 1 + 2 * kernel.gamma * norms
    if kernel.kind == TANIMOTO:  # Its slope decreases as fast as the dot product's error increases.
        return np.where(norms < _MAX_SQUARED_NORM, 4.0, np.inf)
    lengths = np.sqrt(norms)
    if is_distance_kernel(kernel.kind):
        slope = math.sqrt(kernel.gamma) if kernel.kind == RBF else kernel.gamma
        return (1 / CANCELLATION_RATIO if is_sparse else 1) + slope * lengths
    max_products = lengths * math.sqrt(max_norm)
    if kernel.kind == LINEAR:
        return max_products
    with np.errstate(over="ignore"):
        max_arguments = kernel.gamma * max_products + abs(kernel.coef0)
        if kernel.kind == SIGMOID:
            return 1 + max_arguments
        return (4 + 4 * kernel.degree) * max_arguments**kernel.degree


def choose_working_dtype(kernel: Kernel, norms: Array, is_sparse: bool) -> type:
    """Return the float type in which to fit rows with these squared norms."""
    errors = estimate_rounding_errors(kernel, norms, is_sparse, norms.max())
    if not errors.max() < _MAX_KERNEL_VALUE:
        raise InvalidInput("the kernel overflows float64 on this data: scale the features, or lower gamma or degree")
    return np.float32 if fits_float32(kernel, norms, errors) and errors.mean() < _MAX_FLOAT32_ERROR else np.float64
