"""Validates the user's rows, labels and weights. All data passes these checks before it reaches compiled code."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from svmd_solver.errors import TooManyClasses
from svmd_solver.options import Options
from svmd_solver.runtime import Array, Matrix
from svmd_table.errors import InvalidInput

MAX_CLASSES = 1000  # One-vs-one then has half a million problems.
_MAX_MAGNITUDE = 1e140  # Its square, summed over any row, is still finite.


def _as_csr(X: Any, dtype: type) -> Matrix:
    try:
        X = sparse.csr_array(X, dtype=dtype)
        X.check_format()
        if (np.diff(X.indptr) < 0).any():
            raise ValueError("indptr must be non-decreasing")
    except ValueError as error:
        raise InvalidInput(f"X is not a valid sparse matrix: {error}") from None
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _create_invalid_value_error(X: Matrix, values: Array, first_row: int) -> InvalidInput:
    index = int(np.argmin(np.abs(values, dtype=np.float64) < _MAX_MAGNITUDE))
    if sparse.issparse(X):
        row = int(np.searchsorted(X.indptr, index, "right")) - 1
        column = int(X.indices[index])
    else:
        row, column = divmod(index, X.shape[1])
    value = values.flat[index]
    if np.isfinite(value):
        name = f"{value:g}"
        advice = "the kernel would overflow, so scale the features"
    else:
        name = "NaN" if np.isnan(value) else "infinity"
        advice = "fill or drop it"
    suffix = f", column {column}: {advice}"
    return InvalidInput.from_row(first_row + row, f"X contains {name}", suffix, str(column))


def as_matrix(X: Any, first_row: int = 0) -> Matrix:
    """Convert X to a C-ordered array or a canonical CSR array of float32 or float64, whose squares are finite.

    Row indices in errors start at `first_row`.
    """
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if X.ndim != 2:
        raise InvalidInput(f"X must have rows and columns, but its shape is {X.shape}")
    if sparse.issparse(X):
        X = _as_csr(X, dtype)
        values = X.data
    else:
        X = values = np.ascontiguousarray(X, dtype)
    if values.size and not -_MAX_MAGNITUDE < float(values.min()) <= float(values.max()) < _MAX_MAGNITUDE:
        raise _create_invalid_value_error(X, values, first_row)
    return X


class Targets(NamedTuple):
    """The validated labels and weights of a training set."""

    codes: Array  # Each row's index in `classes`; 0 unless the task is classification.
    values: Array  # The continuous target for regression, and otherwise the codes.
    weights: Array
    classes: Array  # Empty for regression; for one-class, -1 and 1.
    class_weights: Array


class TrainingSet(NamedTuple):
    """Validated rows and their targets. Create one with `create_training_set`."""

    X: Matrix
    targets: Targets
    is_table: bool = False  # If so, gamma="scale" ignores the differences between the columns' means.


def check_sample_weight(sample_weight: Any, row_count: int) -> Array:
    """Return a validated weight for each row."""
    if sample_weight is None:
        return np.ones(row_count)
    try:
        weights = np.asarray(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"sample_weight needs a number for every row: {error!s:.120}") from None
    weights = np.full(row_count, weights) if weights.ndim == 0 else weights
    if weights.shape != (row_count,):
        raise InvalidInput(f"sample_weight has shape {weights.shape}, but X has {row_count} rows")
    invalid_rows = np.flatnonzero(~((weights >= 0) & (weights < _MAX_MAGNITUDE)))
    if len(invalid_rows):
        row = int(invalid_rows[0])
        raise InvalidInput.from_row(row, f"sample_weight is {weights[row]}", "; it must be finite and not negative")
    if not weights.any():
        raise InvalidInput("sample_weight is zero for every row; at least one weight must be non-zero")
    return weights


def encode_labels(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's class index."""
    try:
        sorted_labels = np.sort(y)
        classes = sorted_labels[np.concatenate([[True], sorted_labels[1:] != sorted_labels[:-1]])]
    except TypeError:
        raise InvalidInput("Unknown label type: y mixes label types, or has missing values") from None
    if classes.dtype == object and not isinstance(classes[0], str):
        raise InvalidInput("Unknown label type: y holds objects; give it a numeric, boolean or text type")
    if classes.dtype.kind == "f":
        if not np.isfinite(classes).all():
            row = int(np.argmin(np.isfinite(y)))
            raise InvalidInput.from_row(row, "y contains NaN or infinity", "; each row needs a label")
        if (classes % 1).any():
            example = classes[classes % 1 != 0][0]
            raise InvalidInput(f"Unknown label type: y is continuous ({example:g}), which needs SVR, not a classifier")
    if len(classes) > MAX_CLASSES:
        raise TooManyClasses(
            f"y has {len(classes):,} distinct labels, over the limit of {MAX_CLASSES:,}; is it continuous?"
        )
    if len(classes) < 2:
        raise InvalidInput(f"y has one class, {classes.tolist()[0]!r:.80}; a classifier needs two or more")
    return classes, classes.searchsorted(y)


def compute_class_weights(options: Options, classes: Array, codes: Array, weights: Array) -> Array:
    """Compute each class's weight from the option `class_weight`."""
    if options.class_weight == "balanced":
        sizes = np.bincount(codes, weights if options.traits.uses_liblinear_class_weights else weights > 0)
        return np.divide(sizes.sum() / len(classes), sizes, np.zeros(len(sizes)), where=sizes > 0)
    user_weights = dict(options.class_weight or ())
    class_weights = np.array([user_weights.pop(label, 1.0) for label in classes.tolist()])
    # A fold may lack a class; but a mapping that both omits a class and names an unknown one is a mistake.
    if user_weights and len(options.class_weight or ()) - len(user_weights) < len(classes):
        raise InvalidInput(f"class_weight names {next(iter(user_weights))!r:.80}, which is not among the labels in y")
    return class_weights


def check_regression_target(y: Array) -> Array:
    """Return the validated targets as float64."""
    try:
        values = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"regression needs numbers in y: {error!s:.120}") from None
    if not (is_finite := np.abs(values) < _MAX_MAGNITUDE).all():
        row = int(np.argmin(is_finite))
        raise InvalidInput.from_row(row, "y contains NaN, infinity or a number too large to square,")
    return values


def _check_nu(options: Options, totals: Array) -> None:
    """Check that each side of each problem has at least nu / 2 of its weight. `totals` has each class's weight."""
    opposite_totals = totals.max() if options.multiclass == "ovo" else totals.sum() - totals
    max_nu = float(np.min(2 * np.minimum(totals, opposite_totals) / (totals + opposite_totals)))
    if options.nu > max_nu * (1 + 1e-12):
        raise InvalidInput(
            f"nu={options.nu:g} is infeasible for classes of these sizes; "
            f"the largest feasible nu is {np.floor(max_nu * 1e6 + 1e-6) / 1e6:g}"
        )


def check_targets(shape: tuple[int, int], y: Array | None, sample_weight: Any, options: Options) -> Targets:
    """Validate everything that does not depend on the values of X."""
    row_count, width = shape
    if not row_count or not width:
        raise InvalidInput(f"X is empty: it has {row_count} rows and {width} columns")
    if options.is_precomputed and row_count != width:
        raise InvalidInput(f"a precomputed kernel must be square, but X is {row_count} by {width}")
    weights = check_sample_weight(sample_weight, row_count)
    zeros = np.zeros(row_count, np.int64)
    if options.is_outlier_detection:
        return Targets(codes=zeros, values=zeros, weights=weights, classes=np.array([-1, 1]), class_weights=np.ones(1))
    if y is None:
        raise InvalidInput(f"{options.algorithm} requires y to be passed, but the target y is None")
    if y.shape != (row_count,):
        raise InvalidInput(f"X has {row_count} rows, but y has shape {y.shape}; give one label for each row")
    if options.is_regression:
        values = check_regression_target(y)
        return Targets(codes=zeros, values=values, weights=weights, classes=np.empty(0), class_weights=np.ones(1))
    classes, codes = encode_labels(y)
    class_weights = compute_class_weights(options, classes, codes, weights)
    totals = np.bincount(codes, weights) * class_weights
    if not totals.all():
        label = classes.tolist()[int(np.argmin(totals))]
        raise InvalidInput(f"every row of class {label!r:.80} has weight zero; give one a weight, or remove those rows")
    if "nu" in options.traits.options:
        _check_nu(options, totals)
    return Targets(codes=codes, values=codes, weights=weights, classes=classes, class_weights=class_weights)


def create_training_set(X: Any, y: Array | None, sample_weight: Any, options: Options) -> TrainingSet:
    """Validate the user's data against the options."""
    X = as_matrix(X)
    if options.is_precomputed and sparse.issparse(X):
        raise InvalidInput("a precomputed kernel cannot be sparse")
    return TrainingSet(X, check_targets(X.shape, y, sample_weight, options))
