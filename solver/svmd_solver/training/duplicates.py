"""Finds rows that are copies of each other, so that cross-validation keeps them in one fold.

A held-out row whose copy is in training measures memorization, not generalization. But columns with few values give
equal rows by chance, and new rows will then equal training rows too. So a set of equal rows is divided into as many
groups as independent columns would plausibly give it rows: one for real copies, and one for each row otherwise.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse

from svmd_solver.runtime import Array, Matrix

_CHANCE_FACTOR = 2  # Up to this many times the expected count of equal rows is attributed to chance.
_MIN_ROWS_PER_VALUE = 5  # With fewer on average, a column's value is not expected to recur in a new row.
_MAX_UNIFORM_COPIES = 5  # Rows that all occur equally often, and more often than this, are a factorial design.
_MIN_DISTINCT_ROWS = 10  # Fewer cannot be divided into folds.
_EXCESS_RATIO = 0.85  # The distinct row count, relative to that of independently shuffled columns.
_MIN_DISTINCT_ROWS_FOR_EXCESS = 100  # Fewer may be the categories of one key that is one-hot encoded.
_SMALL_SET_ROWS = 8
_MAX_MATRIX_COLUMNS = 256  # The number of columns that are read to estimate the expected counts.


def _factorize(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _count_earlier_equals(codes: Array) -> Array:
    """Count, for each element, the earlier elements with the same code."""
    order = np.argsort(codes, kind="stable")
    ranks = np.empty(len(codes), np.int64)
    ranks[order] = np.arange(len(codes)) - codes[order].searchsorted(codes[order])
    return ranks


def _count_copies(labeled_ids: Array, class_codes: Array) -> Array:
    """Count the repetitions of each row's whole class: the greatest common divisor of its duplicate counts."""
    _, first_rows, counts = np.unique(labeled_ids, return_index=True, return_counts=True)
    divisors = np.zeros(class_codes.max() + 1, np.int64)
    largest = divisors.copy()
    np.gcd.at(divisors, class_codes[first_rows], counts)
    np.maximum.at(largest, class_codes[first_rows], counts)
    is_design = (divisors == largest) & (divisors > _MAX_UNIFORM_COPIES)
    return np.where(is_design, 1, divisors)[class_codes]


def _estimate_frequencies(row_ids: Array, columns: Iterable[Array]) -> Array:
    """Estimate, for each row, the probability that a new row equals it, if the columns are independent.

    If there are far fewer distinct rows than independent columns give, copies are mixed in with the rows that are
    equal by chance. The small sets, in which one copy would matter, then get a probability of 0.
    """
    row_count = len(row_ids)
    equal_counts = np.bincount(row_ids)[row_ids]
    frequencies = np.ones(row_count)
    shuffled_ids = np.zeros(row_count, np.int64)
    rng = np.random.default_rng(0)
    for column in columns:
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        has_few_values = len(counts) * _MIN_ROWS_PER_VALUE <= row_count
        frequencies *= (counts[codes] - (0 if has_few_values else equal_counts)) / row_count
        if frequencies.max() * _CHANCE_FACTOR * row_count <= 1:
            return frequencies
        shuffled_ids = _factorize(shuffled_ids * row_count + rng.permutation(codes))
    if _MIN_DISTINCT_ROWS_FOR_EXCESS <= len(np.unique(row_ids)) < _EXCESS_RATIO * (shuffled_ids.max() + 1):
        frequencies[frequencies * row_count < _SMALL_SET_ROWS] = 0
    return frequencies


def group_duplicates(row_keys: Array, columns: Iterable[Array], y: Array, is_regression: bool) -> Array | None:
    """Return a group index for each row, which copies share, or None if there are no copies.

    Rows are equal where `row_keys` are. `columns` yields each column's values, and is read only if some rows are equal.
    """
    _, first_rows, row_ids = np.unique(row_keys, return_index=True, return_inverse=True)
    row_count = len(row_ids)
    if not _MIN_DISTINCT_ROWS <= len(first_rows) < row_count:
        return None
    row_ids = first_rows[row_ids]  # The folds then do not depend on the keys' values.
    label_codes = _factorize(y)
    labeled_ids = row_ids * row_count + label_codes
    copy_counts = _count_copies(labeled_ids, np.zeros(row_count, np.int64) if is_regression else label_codes)
    expected_counts = _estimate_frequencies(row_ids, columns) * (1 / copy_counts).sum()
    group_counts = np.maximum(np.ceil(_CHANCE_FACTOR * expected_counts), 1).astype(np.int64)

    # An original is a row with its whole-class copies. Each set's originals are assigned to its groups in turn.
    copy_numbers = _count_earlier_equals(labeled_ids) // copy_counts
    _, original_rows, originals = np.unique(
        _factorize(labeled_ids) * row_count + copy_numbers, return_index=True, return_inverse=True
    )
    groups = _factorize(row_ids * row_count + _count_earlier_equals(row_ids[original_rows])[originals] % group_counts)
    return groups if groups.max() + 1 < row_count else None


def _hash_rows(X: Matrix) -> Array:
    if not sparse.issparse(X):
        return np.fromiter((hash(row.tobytes()) for row in X), np.int64, X.shape[0])
    spans = map(slice, X.indptr[:-1], X.indptr[1:], strict=True)
    return np.fromiter((hash(X.indices[span].tobytes() + X.data[span].tobytes()) for span in spans), np.int64)


def _iterate_columns(X: Matrix) -> Iterator[Array]:
    """Yield evenly spaced columns of a dense matrix, or the densest columns of a sparse one."""
    if sparse.issparse(X):
        indices, counts = np.unique(X.indices, return_counts=True)
        densest = X[:, indices[np.argsort(-counts, kind="stable")[:_MAX_MATRIX_COLUMNS]]].tocsc()
        yield from (densest[:, [index]].toarray()[:, 0] for index in range(densest.shape[1]))
    else:
        yield from X.T[:: 1 + X.shape[1] // _MAX_MATRIX_COLUMNS]


def group_matrix_duplicates(X: Matrix, y: Array, is_regression: bool) -> Array | None:
    """Apply `group_duplicates` to a dense or CSR matrix."""
    return group_duplicates(_hash_rows(X), _iterate_columns(X), y, is_regression)
