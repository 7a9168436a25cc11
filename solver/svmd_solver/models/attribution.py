"""Attributes a margin to a row's features, by DeepSHAP's rescale rule (Chen, Lundberg and Lee, "Explaining a series
of models by propagating Shapley values", Nature Communications 13, 2022).

A row x is compared with each background row z. A kernel is a function g of a sum u over the features: the squared
distance, or the dot product. So for each support vector v,

    k(x, v) - k(z, v) = m * (u(x, v) - u(z, v)),  where m is the slope of g between those two values.

The bracket has a term for each feature, which is its contribution. The contributions sum to margin(x) - margin(z)
exactly, and their mean over the background approximates the Shapley values. For a linear model it equals them.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from svmd_solver.kernels import LAPLACIAN, LINEAR, TANIMOTO, Kernel, compute_kernel_values, is_distance_kernel
from svmd_solver.models.model import Model, list_class_pairs
from svmd_solver.runtime import Array, Matrix, nogil

_MIN_RELATIVE_STEP = 1e-9  # The smallest step for a secant's slope, as a fraction of the typical u.
# A squared distance under this fraction of the two squared norms has lost 20 bits, so it is summed from differences.
_CANCELLATION_RATIO = 2.0**-20
_MAX_DENSE_SIZE_RATIO = 12  # Dense products are faster than sparse ones, with up to this many times the values.
_TANIMOTO_EPSILON = 1e-150  # Added to both parts of Tanimoto's ratio, which is 1 for two rows of zeros.


class Contributions(NamedTuple):
    """One row's margin, as the background's mean margin `base` plus the contributions in `values`."""

    features: Array  # The indices of the features that may contribute.
    values: Array
    base: float


class _Slopes(NamedTuple):
    """coefs * (k(x, v) - k(z, v)) = products * (x - z).v + norms * (|x|^2 - |z|^2), with `norms` summed over v."""

    products: Array  # Background rows by support vectors.
    norms: Array


@nogil
def _write_secants(
    sums: Array, derivatives: Array, other_sums: Array, values: Array, min_step: float, out: Array
) -> None:
    """Write the secant slopes of g from `sums` to `other_sums`. `derivatives` has g and g' at `sums`."""
    for row in range(len(other_sums)):
        for vector in range(len(sums)):
            step = sums[vector] - other_sums[row, vector]
            secant = (derivatives[0, vector] - values[row, vector]) / step
            out[row, vector] = secant if abs(step) > min_step else derivatives[1, vector]


def _to_dense(matrix: Matrix) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, np.float64)


def get_lead_weights(model: Model, winner: int, runner_up: int) -> Array:
    """Return the weight of each problem's margin in the score difference of classes `winner` and `runner_up`."""
    weights = np.zeros(len(model.intercepts))
    if len(weights) == 1:
        weights[0] = 1
    elif model.options.multiclass == "ovr":
        weights[[winner, runner_up]] = 1, -1
    else:
        pair = min(winner, runner_up), max(winner, runner_up)
        weights[list_class_pairs(len(model.classes), "ovo").index(pair)] = 1 if winner < runner_up else -1
    return weights


class Attribution:
    """Explains one weighted sum of a model's margins. `background` is a CSR matrix of the model's inputs."""

    def __init__(self, model: Model, problem_weights: Array, background: Matrix) -> None:
        coefs = problem_weights if model.coefs is None else problem_weights @ model.coefs
        vector_indices = np.flatnonzero(coefs)
        self._kernel = Kernel(LINEAR) if model.coefs is None else model.kernel
        self._coefs = coefs[vector_indices]
        vectors = model.vectors[vector_indices].astype(np.float64)
        if model.coefs is not None and np.prod(vectors.shape, dtype=float) <= _MAX_DENSE_SIZE_RATIO * vectors.size:
            vectors = _to_dense(vectors)
        # A feature that is zero in a row and in all the background contributes nothing, so it is skipped.
        self._uses_all_features = model.coefs is not None and not sparse.issparse(vectors)
        self._features = np.arange(model.width) if self._uses_all_features else np.unique(background.indices)
        self._background = _to_dense(background[:, self._features])
        self._center: Array | float = 0.0
        if self._uses_all_features and is_distance_kernel(self._kernel.kind):  # Centering avoids cancellation.
            self._center = self._background.mean(axis=0)
            self._background -= self._center
            vectors -= self._center
        self._vectors = sparse.csc_array(vectors) if sparse.issparse(vectors) else vectors
        self._norms = (vectors * vectors).sum(axis=1)

        self._products = np.ascontiguousarray((self._get_vector_columns(self._features) @ self._background.T).T)
        self._sums = self._compute_sums(self._background, self._features, self._products)
        self._values = self._apply_kernel(self._sums, self._products)
        typical_sum = np.abs(self._sums).sum() / max(1, self._sums.size) or 1.0
        if is_distance_kernel(self._kernel.kind):  # The kernel may be far narrower than the data.
            with suppress(OverflowError, ZeroDivisionError):  # If gamma is tiny or zero, the width is infinite.
                typical_sum = min(typical_sum, self._kernel.gamma ** (-2 if self._kernel.kind == LAPLACIAN else -1))
        self._min_step = _MIN_RELATIVE_STEP * typical_sum
        self._base = float(self._values.mean(axis=0) @ self._coefs + problem_weights @ model.intercepts)

    def _get_vector_columns(self, features: Array) -> Matrix:
        return self._vectors if self._uses_all_features else self._vectors[:, features]

    def _compute_squared_distances(self, row: Array, features: Array, vector_indices: Array) -> Array:
        """Compute the distances from differences, between some vectors and a row that is zero outside `features`."""
        vectors = self._vectors[vector_indices]
        is_outside = np.ones(vectors.shape[1])
        is_outside[features] = 0
        return np.square(_to_dense(vectors[:, features]) - row).sum(axis=1) + (vectors * vectors) @ is_outside

    def _compute_sums(self, rows: Array, features: Array, products: Array) -> Array:
        """Compute u (or Tanimoto's divisor) for each row and vector. The rows are zero outside `features`."""
        norms = np.square(rows).sum(axis=-1, keepdims=True)
        if self._kernel.kind == TANIMOTO:
            return norms + self._norms - products + _TANIMOTO_EPSILON
        if not is_distance_kernel(self._kernel.kind):
            return products
        norm_sums = norms + self._norms
        distances = norm_sums - 2 * products
        is_cancelled = distances < _CANCELLATION_RATIO * norm_sums
        for index in np.flatnonzero(is_cancelled.any(axis=1)):
            vector_indices = np.flatnonzero(is_cancelled[index])
            distances[index, vector_indices] = self._compute_squared_distances(rows[index], features, vector_indices)
        return distances

    def _apply_kernel(self, sums: Array, products: Array) -> Array:
        if self._kernel.kind == TANIMOTO:
            return (products + _TANIMOTO_EPSILON) / sums
        return compute_kernel_values(self._kernel, sums)

    def _compute_slopes(self, row: Array, features: Array, products: Array) -> _Slopes:
        sums = self._compute_sums(row[None], features, products[None])[0]
        zeros = np.zeros(len(self._background))
        if self._kernel.kind == LINEAR:
            return _Slopes(products=np.tile(self._coefs, (len(zeros), 1)), norms=zeros)
        if self._kernel.kind == TANIMOTO:  # The product rule, for a ratio.
            values = self._apply_kernel(sums, products)
            divisor_slopes = -self._coefs * (values / self._sums + self._values / sums) / 2
            product_slopes = self._coefs * (1 / sums + 1 / self._sums) / 2
            return _Slopes(products=product_slopes - divisor_slopes, norms=divisor_slopes.sum(axis=1))
        derivatives = compute_kernel_values(self._kernel, np.stack([sums, sums + self._min_step]))
        derivatives[1] = (derivatives[1] - derivatives[0]) / self._min_step
        secants = np.empty_like(self._sums)
        _write_secants(sums, derivatives, self._sums, self._values, self._min_step, secants)
        if not is_distance_kernel(self._kernel.kind):
            return _Slopes(products=secants * self._coefs, norms=zeros)
        norms = secants @ self._coefs
        secants *= -2 * self._coefs
        return _Slopes(products=secants, norms=norms)

    def compute_contributions(self, row: Matrix) -> Contributions:
        """Compute the contributions for a matrix of one row."""
        features = self._features
        background = self._background
        if not self._uses_all_features:
            features = np.union1d(features, row.nonzero()[1])
            background = np.zeros((len(background), len(features)))
            background[:, features.searchsorted(self._features)] = self._background
        x = _to_dense(row if self._uses_all_features else row[:, features])[0] - self._center
        vectors = self._get_vector_columns(features)
        slopes = self._compute_slopes(x, features, vectors @ x)
        feature_slopes = slopes.products @ vectors + (x + background) * slopes.norms[:, None]
        values = ((x - background) * feature_slopes).mean(axis=0)
        return Contributions(features=features, values=values, base=self._base)
