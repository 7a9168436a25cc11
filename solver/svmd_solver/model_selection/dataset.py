"""The data of a cross-validation: features whose preprocessing each fold fits separately, targets and groups."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from svmd_solver.model_selection.feature_weights import compute_feature_variances, compute_uniform_weights
from svmd_solver.preprocessing import (
    Column,
    Encoder,
    PreprocessingMode,
    Preprocessor,
    Scale,
    TextColumn,
    TokenizedTexts,
    compute_column_ranges,
    fit_preprocessor,
    needs_scaling,
)
from svmd_solver.runtime import Array, Matrix
from svmd_solver.training import group_duplicates, group_matrix_duplicates
from svmd_table import Table, factorize

RowEncoder = Callable[[Array], Matrix]  # Maps row indices to the model's input for those rows.

_DISTANCE_KERNELS = ("rbf", "laplacian", "exponential")
_CONSTANT_FEATURE_WEIGHT = 10.0  # For outlier detection, as a multiple of the rows' total standard deviation.
_MIN_VARIANCE_FRACTION = 1e-20  # A feature with less than this fraction of the total variance is constant.
_MIN_ROWS_PER_CATEGORY = 20  # On average, for a categorical column to count as a key that determines other columns.


@dataclass(frozen=True)
class RawFeatures:
    """Rows before preprocessing. The subclasses hold what differs between a matrix and a table."""

    is_table: ClassVar[bool]
    rows: Any
    weights: Array
    kernel: str

    def fit_preprocessor(self, scale: Scale | None, train_rows: Array | None = None) -> Preprocessor:
        """Fit the preprocessing to `train_rows`, or to all rows. A `scale` of None selects the default."""
        if train_rows is None:
            return self._fit_preprocessor(self.rows, self.weights, scale)
        return self._fit_preprocessor(self.rows[train_rows], self.weights[train_rows], scale)

    def _fit_preprocessor(self, rows: Any, weights: Array, scale: Scale | None) -> Preprocessor:
        raise NotImplementedError

    def find_duplicates(self, y: Array, is_regression: bool) -> Array | None:
        """Return a group number for each row that its duplicates share, or None if there are no duplicates."""
        raise NotImplementedError

    def transform(self, preprocessor: Preprocessor) -> Matrix:
        """Return the model's input for all rows."""
        return Encoder(preprocessor, self.rows.shape[1])(self.rows)

    def fit_encoder(self, scale: Scale | None, train_rows: Array) -> RowEncoder:
        if self.kernel == "precomputed":
            return lambda rows: self.rows[rows][:, train_rows]
        encode = Encoder(self.fit_preprocessor(scale, train_rows), self.rows.shape[1])
        return lambda rows: encode(self.rows[rows])

    def list_candidate_scales(self, rows: Array) -> list[Scale]:
        """Return the values of the `scale` option that the default grid tries."""
        if self.kernel == "precomputed":
            return ["none"]
        # Unscaled columns with very different ranges are slow to fit, and never score best.
        has_uneven_ranges = needs_scaling(compute_column_ranges(self.fit_encoder("none", rows)(rows)))
        return ["standard", "minmax"] if has_uneven_ranges else ["none", "standard"]


class MatrixFeatures(RawFeatures):
    """A dense or sparse matrix. By default it is not scaled."""

    is_table = False

    def _fit_preprocessor(self, rows: Matrix, weights: Array, scale: Scale | None) -> Preprocessor:
        return fit_preprocessor(rows, weights, scale or "none", None)

    def find_duplicates(self, y: Array, is_regression: bool) -> Array | None:
        return group_matrix_duplicates(self.rows, _factorize(y), is_regression)


@dataclass(frozen=True)
class TableFeatures(RawFeatures):
    """A table, with an unfitted encoder for each column."""

    is_table = True
    mode: PreprocessingMode
    columns: list[Column]

    def with_columns(self, columns: list[Column]) -> Self:
        """Return a copy that uses `columns`. Their texts are tokenized here once, rather than in every fold."""
        cells = self.rows.columns
        term_counts = {text.name: text.tokenize(cells[text.name]) for text in columns if isinstance(text, TextColumn)}
        return replace(self, rows=Table(cells | term_counts), columns=columns)

    @property
    def has_text(self) -> bool:
        return any(isinstance(column, TextColumn) for column in self.columns)

    def _fit_preprocessor(self, rows: Table, weights: Array, scale: Scale | None) -> Preprocessor:
        is_automatic = self.mode is PreprocessingMode.AUTOMATIC
        scaling: Scale | Literal["robust"] = "robust" if is_automatic else scale or "auto"
        preprocessor = fit_preprocessor(rows, weights, scaling, self.columns)
        has_text = any(isinstance(column, TextColumn) for column in preprocessor.used_columns)
        if self.mode is PreprocessingMode.ONE_CLASS and self.kernel in _DISTANCE_KERNELS:
            preprocessor.weights = _compute_outlier_weights(_compute_non_text_variances(preprocessor, rows, weights))
        elif is_automatic and has_text:  # Together, the other columns get the same weight as one text column.
            preprocessor.weights = compute_uniform_weights(_compute_non_text_variances(preprocessor, rows, weights))
        return preprocessor

    def find_duplicates(self, y: Array, is_regression: bool) -> Array | None:
        columns = [column for column in self.columns if column.cell_type]
        column_codes = []
        row_keys = np.zeros(len(y), np.int64)
        for column in columns:
            column_codes.append(_factorize(self.rows.columns[column.name]))
            row_keys = np.unique(row_keys * len(y) + column_codes[-1], return_inverse=True)[1]
            if row_keys.max() + 1 == len(y):
                return None
        return group_duplicates(row_keys, _drop_dependent_columns(columns, column_codes), _factorize(y), is_regression)


def _compute_non_text_variances(preprocessor: Preprocessor, table: Table, weights: Array) -> Array:
    columns = [column for column in preprocessor.used_columns if not isinstance(column, TextColumn)]
    if not columns:
        return np.empty(0)
    encode = Encoder(preprocessor.model_copy(update={"columns": columns}), 0)
    return compute_feature_variances(encode(table[np.flatnonzero(weights)]))


def _compute_outlier_weights(variances: Array) -> Array:
    """Give constant features a large weight, so that any change, such as an unseen category, makes an outlier."""
    total = max(variances.sum(), _MIN_VARIANCE_FRACTION**0.5)
    is_constant = variances < _MIN_VARIANCE_FRACTION * total
    return np.where(is_constant, _CONSTANT_FEATURE_WEIGHT * max(np.sqrt(total), 1.0), 1.0)


def _factorize(cells: Array | TokenizedTexts) -> Array:
    """Encode values as consecutive integers from 0."""
    if isinstance(cells, TokenizedTexts):
        cells = np.array([cells.texts[row] for row in cells.rows], object)
    if cells.dtype == object:
        return factorize(cells)[1].astype(np.int64)
    if cells.ndim > 1:
        return factorize(np.array([hash(vector.tobytes()) for vector in cells]))[1].astype(np.int64)
    return np.unique(cells, return_inverse=True)[1]


def _drop_dependent_columns(columns: list[Column], column_codes: list[Array]) -> list[Array]:
    """Drop columns that a key determines, such as a product's price. They make equal rows no less likely."""
    keys = [
        codes
        for column, codes in zip(columns, column_codes, strict=True)
        if column.kind == "categorical" and (codes.max() + 1) * _MIN_ROWS_PER_CATEGORY <= len(codes)
    ]
    if not keys:
        return column_codes
    key = max(keys, key=np.max)
    first_rows = np.unique(key, return_index=True)[1][key]
    return [key, *(codes for codes in column_codes if (codes != codes[first_rows]).any())]


@dataclass(frozen=True)
class EncodedTable:
    """A table that all folds share in encoded form. Its preprocessing saw no labels, so nothing leaks."""

    is_table: ClassVar[bool] = True
    X: Matrix
    feature_to_column: Array  # The index of the table column that each feature comes from.
    weight_groups: Array  # Features with the same number share one learned weight.

    def fit_encoder(self, scale: Scale | None, train_rows: Array) -> RowEncoder:
        return self.X.__getitem__


class TrainingData[Features: (RawFeatures | EncodedTable)](NamedTuple):
    """The training data. Each array has one entry per row."""

    features: Features
    y: Array | None
    weights: Array
    groups: Array | None = None  # Integers. The rows of a group share a fold.
    duplicate_groups: Array | None = None  # Integers that only the duplicates of a row share. `groups` includes them.
    times: Array | None = None  # Numbers. If present, each fold predicts later rows from earlier rows.

    def with_features[Other: (RawFeatures | EncodedTable)](self, features: Other) -> TrainingData[Other]:
        return TrainingData(features, self.y, self.weights, self.groups, self.duplicate_groups, self.times)
