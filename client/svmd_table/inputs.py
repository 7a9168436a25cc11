"""Validation and conversion of user input: arrays, lists, SciPy matrices and data frames. Only NumPy is imported."""

from collections.abc import Mapping, Set
from decimal import Decimal
from typing import Any

import numpy as np

from svmd_table.cells import NESTED_PLACEHOLDER, is_in_int64_range
from svmd_table.columns import Array, as_floats, is_missing, to_text_column
from svmd_table.errors import InvalidInput
from svmd_table.frames import as_column, get_frame_columns, has_mask, is_frame
from svmd_table.table import MULTILABEL_HINT, Csr, DataSet, Rows, Table, convert_records_to_table, create_table

_SINGLE_TYPE_RULE = "must be all integers, all numbers, all booleans or all text"


def _as_float_matrix(values: Array) -> Array:
    if values.dtype.kind not in "fiubO":
        raise InvalidInput(
            f"a matrix must contain real numbers, not {values.dtype}; for text, pass a data frame or dicts"
        )
    return as_floats(values)


def _reject_masked_values(X: Any) -> None:
    """Raise InvalidInput for a masked value. A matrix cannot have missing values, and NumPy would ignore the mask."""
    if has_mask(X) or (isinstance(X, list | tuple) and X and isinstance(X[0], np.ndarray)):
        for row, values in enumerate(X):
            if has_mask(values):
                advice = "; fill it, or pass a table, which allows missing values"
                raise InvalidInput.from_row(row, "X has a masked value", advice)


def as_rows(X: Any) -> Rows:
    """Convert a user's matrix or table to a float array, a `Csr` or a `Table`."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.char in "fd":
        return X
    if isinstance(X, Table | Csr):
        return X
    if hasattr(X, "tocsr") and X.ndim == 2:
        X = X.tocsr()
        return Csr(_as_float_matrix(X.data), X.indices, X.indptr, X.shape)
    if hasattr(type(X), "collect"):
        raise InvalidInput("X is a lazy frame; collect it first")
    if is_frame(X):
        return create_table((name, as_column(name, values)) for name, values in get_frame_columns(X))
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return convert_records_to_table(X)
    _reject_masked_values(X)
    try:
        X = _as_float_matrix(np.asarray(X))
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"X is not a matrix of numbers: {error}") from None
    if X.ndim != 2:
        raise InvalidInput(f"X must have rows and columns, but its shape is {X.shape}; wrap a single row in a list")
    return X


def _from_decimal(value: Decimal) -> int | float:
    return int(value) if value.as_tuple().exponent == 0 else float(value)


def _reject_nested_values(values: list[Any], name: str, hint: str) -> None:
    """Raise InvalidInput for the first value that is a list, a set or a mapping."""
    for row, value in enumerate(values):
        if isinstance(value, list | tuple | Set | Mapping | np.ndarray) or (
            type(value) is str and value == NESTED_PLACEHOLDER
        ):
            raise InvalidInput.from_row(row, f"{name} has a list or a mapping instead of one value", hint)


def as_labels(y: Any, name: str) -> Array:
    """Convert `y` to a 1-D array of integers, floats, booleans or strings. `name` is the argument's name in errors."""
    hint = MULTILABEL_HINT if name == "y" else ""
    if hasattr(y, "tocsr"):
        raise InvalidInput(f"{name} must have one value for each row, but is a sparse matrix of shape {y.shape}{hint}")
    y = y.tolist() if has_mask(y) else y
    values = np.asarray(y, object if isinstance(y, list | tuple) else None)
    values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
    if values.ndim != 1:
        problem = f"{name} must have one value for each row, but its shape is {values.shape}"
        raise InvalidInput(problem + hint if values.ndim > 1 else problem)
    if values.dtype.kind in "fib" or (values.dtype.kind == "u" and values.max(initial=0) < 2**63):
        return values
    items = (values.astype(str) if values.dtype.kind == "M" and not np.isnat(values).any() else values).tolist()
    if all(issubclass(item_type, str) for item_type in set(map(type, items))) and NESTED_PLACEHOLDER not in items:
        return to_text_column(items)
    _reject_nested_values(items, name, hint)
    if (row := next((row for row, value in enumerate(items) if is_missing(value)), None)) is not None:
        raise InvalidInput.from_row(row, f"{name} has a missing value", "; drop the row, or fill in the value")
    items = [_from_decimal(value) if isinstance(value, Decimal) else value for value in items]
    for row, value in enumerate(items):
        if isinstance(value, str):
            raise InvalidInput.from_row(row, f"{name} has the text {value!r:.80}", f", but {_SINGLE_TYPE_RULE}")
        if isinstance(value, int) and not is_in_int64_range(value):
            raise InvalidInput.from_row(row, f"{name} has an integer beyond int64", "; convert the values to str")
    values = np.array(items)
    if values.dtype.kind not in "fib":
        raise InvalidInput(f"{name} {_SINGLE_TYPE_RULE}; convert values such as {items[0]!r:.80} to str")
    return values


def as_data_set(X: Any, y: Any, sample_weight: Any, groups: Any) -> DataSet:
    """Convert the training arguments to a `DataSet`.

    If X is a table, `y`, `sample_weight` and `groups` may each name a column, which is then removed from the features.
    """
    rows = as_rows(X)
    row_arrays = []
    for name, values in (("y", y), ("sample_weight", sample_weight), ("groups", groups)):
        if isinstance(values, str):
            if not isinstance(rows, Table) or values not in rows.columns:
                actual = f"it has {', '.join(rows.columns):.400}" if isinstance(rows, Table) else "it is a matrix"
                raise InvalidInput(f"{name} is {values!r:.80}, but X has no column of that name; {actual}")
            rows = Table({key: column for key, column in rows.columns.items() if key != values})
            if isinstance(X, list | tuple):
                values = [row.get(values) for row in X]
            else:
                values = dict(get_frame_columns(X.columns if isinstance(X, Table) else X))[values]
        row_arrays.append(None if values is None else as_labels(values, name))
        if values is not None and len(values) != rows.shape[0]:
            raise InvalidInput(f"X has {rows.shape[0]} rows, but {name} has {len(values)} values")
    return DataSet(rows, *row_arrays)
