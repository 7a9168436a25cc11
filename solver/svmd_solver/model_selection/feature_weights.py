"""Learns a weight for each feature from a model's gradients, so that the kernel's distance favors relevant features.

This is the diagonal form of the recursive feature machine (Radhakrishnan, Beaglehole, Pandit and Belkin, "Mechanism
for feature learning in neural networks and backpropagation-free machine learning models", Science 383, 2024): fit,
scale each feature by the root mean square of the margin's partial derivative, and fit again.
"""

from typing import cast

import numpy as np
from scipy import sparse

from svmd_solver.models import Model
from svmd_solver.runtime import Array, Matrix, limit_blas_threads

# These four were tuned on the benchmark tables.
_GRADIENT_ROWS = 400  # The number of rows at which gradients are evaluated.
_STEP_EXPONENT = 0.35  # A round multiplies a weight by this power of the mean squared gradient. 0.5 is a full step.
_GRADIENT_OFFSET = 0.03  # Added to the mean squared gradients, whose mean is 1, so that no weight becomes zero.
_COLUMN_SHRINKAGE = 0.7  # How strongly a feature's gradient is shrunk toward the mean of its table column.

_MAX_PROJECTIONS = 6  # With more binary problems, random projections estimate the sum of their squared gradients.
_MIN_DISTANCE = 0.02  # The Laplacian kernel is not differentiable at distance 0, where only rounding noise remains.


def _square_values(X: Matrix) -> Matrix:
    return X.multiply(X) if sparse.issparse(X) else X * X


def to_dense(X: Matrix) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def apply_feature_weights(X: Matrix, feature_weights: Array | None) -> Matrix:
    """Multiply each column of X by its weight."""
    if feature_weights is None:
        return X
    if sparse.issparse(X):
        return sparse.csr_array((X.data * feature_weights[X.indices].astype(X.dtype), X.indices, X.indptr), X.shape)
    return X * feature_weights.astype(X.dtype)


def compute_feature_variances(X: Matrix) -> Array:
    if not sparse.issparse(X):
        return X.var(axis=0, dtype=np.float64)
    means = X.mean(axis=0, dtype=np.float64)
    return np.maximum(_square_values(X).mean(axis=0, dtype=np.float64) - means**2, 0)


def normalize_feature_weights(feature_weights: Array, variances: Array) -> Array:
    """Rescale the weights so that the weighted variances sum to 1. `gamma` then means the same on every table."""
    total = (feature_weights**2 * variances).sum()
    return feature_weights / np.sqrt(total) if total > 0 else feature_weights


def compute_uniform_weights(variances: Array) -> Array:
    """Return equal feature weights, normalized so that the weighted variances sum to 1."""
    return normalize_feature_weights(np.ones(len(variances)), variances)


@limit_blas_threads()
def _compute_mean_squared_gradients(model: Model, X: Matrix) -> Array:
    """Compute the mean squared partial derivatives of a Laplacian model's margins, up to a common factor.

    A margin's gradient at x is -gamma * sum(coefs * k(x, v) * (x - v) / |x - v|), over the support vectors v.
    """
    vectors = model.vectors.astype(np.float32)
    X = to_dense(X).astype(np.float32)
    squared_norms = _square_values(X).sum(axis=1)[:, None] + _square_values(vectors).sum(axis=1)
    squared_distances = squared_norms - 2 * (vectors @ X.T).T
    distances = np.sqrt(np.maximum(squared_distances, _MIN_DISTANCE**2, dtype=np.float32))
    kernel_values = np.exp(distances * np.float32(-model.kernel.gamma))
    factors = kernel_values / distances * (squared_distances > _MIN_DISTANCE**2)
    coefs = cast(Matrix, model.coefs)
    if coefs.shape[0] > _MAX_PROJECTIONS:
        coefs = np.random.default_rng(0).choice([-1.0, 1.0], (_MAX_PROJECTIONS, coefs.shape[0])) @ coefs
    total = np.zeros(X.shape[1])
    for problem_coefs in to_dense(coefs).astype(np.float32):
        terms = factors * problem_coefs
        gradients = terms @ vectors - terms.sum(axis=1)[:, None] * X
        total += np.square(gradients).mean(axis=0)
    return total


def _compute_group_means(values: Array, weights: Array, groups: Array) -> Array:
    """Replace each value with the weighted mean of its group."""
    return np.bincount(groups, values * weights)[groups] / np.bincount(groups, weights)[groups]


def compute_feature_scales(model: Model, X: Matrix, feature_to_column: Array, weight_groups: Array) -> Array:
    """Compute the factor by which each feature's weight changes in the next round. X holds the training rows.

    `feature_to_column` and `weight_groups` are as in `EncodedTable`.
    """
    rows = np.random.default_rng(0).permutation(X.shape[0])[:_GRADIENT_ROWS]
    relevance = _compute_mean_squared_gradients(model, X[rows])
    if not relevance.any():
        return np.ones(len(relevance))
    relevance /= relevance.mean()
    relevance = _compute_group_means(relevance, np.ones(len(relevance)), weight_groups)
    column_relevance = _compute_group_means(relevance, compute_feature_variances(X) + 1e-12, feature_to_column)
    relevance = relevance ** (1 - _COLUMN_SHRINKAGE) * column_relevance**_COLUMN_SHRINKAGE
    return (relevance + _GRADIENT_OFFSET) ** _STEP_EXPONENT
