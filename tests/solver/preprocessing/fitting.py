"""Fitting and applying the preprocessor alone, without a model."""

from collections import Counter

import numpy as np
from scipy import sparse

from svmd_solver.preprocessing import (
    ColumnChoices,
    Encoder,
    PreprocessingMode,
    Preprocessor,
    choose_columns,
    fit_preprocessor,
)
from svmd_table import as_rows


def fit_table(X, mode=PreprocessingMode.MANUAL, scale="none", **choices):
    """Return a preprocessor that was fitted to X, serialized and loaded."""
    table = as_rows(X)
    columns = choose_columns(table, ColumnChoices(**choices), mode)
    return Preprocessor.model_validate(fit_preprocessor(table, np.ones(table.shape[0]), scale, columns).serialize())


def encode_table(preprocessor, X):
    """Return the features of X as nested lists, and the nonzero drift counts."""
    drift = Counter()
    features = Encoder(preprocessor, 0).transform_without_matrix_scaler(as_rows(X), drift)
    return (features.toarray() if sparse.issparse(features) else features).tolist(), +drift


def fit_column(cells, mode=PreprocessingMode.MANUAL, **choices):
    """Fit a preprocessor to a table whose only column is named "x"."""
    return fit_table({"x": cells}, mode, **choices)


def encode_column(preprocessor, cells):
    return encode_table(preprocessor, {"x": cells})


def assert_distinct_categories(features):
    """Assert that each row activates exactly one feature, and that no two rows activate the same one."""
    assert sorted(features, reverse=True) == np.eye(len(features)).tolist()
