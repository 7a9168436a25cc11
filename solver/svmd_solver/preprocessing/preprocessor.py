"""The fitted preprocessing state that a model file stores, and the function that fits it."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainValidator, model_validator
from scipy import sparse

from svmd_solver.inputs import as_matrix
from svmd_solver.options import NonNegative
from svmd_solver.preprocessing.base import (
    Column,
    ColumnDescription,
    FloatArray,
    IgnoredColumn,
    IntegerArray,
    NumericInput,
    serialize_fields,
)
from svmd_solver.preprocessing.categorical import CategoricalColumn
from svmd_solver.preprocessing.date_categories import DateCategoriesColumn
from svmd_solver.preprocessing.datetime import DatetimeColumn
from svmd_solver.preprocessing.numeric import NumericColumn, VectorColumn
from svmd_solver.preprocessing.piecewise_linear import PiecewiseLinearEncoder, fit_ramps
from svmd_solver.preprocessing.scaling import (
    Scale,
    Scaling,
    compute_column_ranges,
    fit_scaling,
    merge_group_factors,
    needs_scaling,
)
from svmd_solver.preprocessing.text import TextColumn
from svmd_solver.runtime import Matrix
from svmd_table import Array, NumberFormat

HISTOGRAM_EDGE_COUNT = 15
# One bin below each edge, one at each edge, one above the last, and one for missing values and rare categories.
HISTOGRAM_BIN_COUNT = 2 * HISTOGRAM_EDGE_COUNT + 2
MAX_BACKGROUND_ROWS = 64  # On the benchmark tables, more rows barely bring contributions closer to Shapley values.

_COLUMN_TYPES: dict[str, type[Column]] = {
    "numeric": NumericColumn,
    "categorical": CategoricalColumn,
    "time": DatetimeColumn,
    "text": TextColumn,
    "vector": VectorColumn,
    "ignored": IgnoredColumn,
}
_SCALING_DESCRIPTIONS = {"standard": "standardized", "minmax": "scaled to [0, 1]", "robust": "robustly scaled"}
_SPARSE_FEATURE_RANGE = 1.0  # One-hot and TF-IDF features are in [0, 1].


def deserialize_column(fields: Any) -> Column:
    """Validate a column's stored fields, and return the column. A `Column` instance is returned unchanged."""
    if isinstance(fields, Column):
        return fields
    kind = fields.get("kind") if isinstance(fields, Mapping) else None
    if not isinstance(kind, str) or kind not in _COLUMN_TYPES:
        raise ValueError("a column has a kind that this version of svmd does not support")
    if kind == "categorical" and fields.get("dates") is not None:
        return DateCategoriesColumn(**fields)
    return _COLUMN_TYPES[kind](**fields)


def serialize_column(column: Column) -> dict[str, Any]:
    return {"name": column.name, "kind": column.kind} | serialize_fields(column)


class TrainingSummary(BaseModel):
    """What a model file keeps of its training rows: histograms to detect drift, and background rows to explain."""

    edges: FloatArray  # `HISTOGRAM_EDGE_COUNT` values for each feature that drift detection monitors.
    counts: IntegerArray  # `HISTOGRAM_BIN_COUNT` values for each such feature.
    background_values: FloatArray  # The data, indices and indptr of a CSR matrix of encoded rows.
    background_features: IntegerArray
    background_starts: IntegerArray

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        """Check the array lengths, since compiled code does no bounds checking."""
        if (
            len(self.edges) % HISTOGRAM_EDGE_COUNT
            or len(self.edges) * HISTOGRAM_BIN_COUNT != len(self.counts) * HISTOGRAM_EDGE_COUNT
        ):
            raise ValueError("the summary's edges and counts have inconsistent lengths")
        if not np.all(self.counts.reshape(-1, HISTOGRAM_BIN_COUNT).any(axis=1)):
            raise ValueError("the summary has an empty histogram")
        if not 1 <= len(self.background_starts) - 1 <= MAX_BACKGROUND_ROWS:
            raise ValueError(f"the summary's background must have from 1 to {MAX_BACKGROUND_ROWS} rows")
        return self

    def get_background(self, width: int) -> Matrix:
        """Return the background rows as a matrix of `width` columns."""
        arrays = self.background_values, self.background_features, self.background_starts
        return as_matrix(sparse.csr_array(arrays, (len(self.background_starts) - 1, width)))


class Preprocessor(BaseModel):
    """The fitted preprocessing state, which `Encoder` applies, and the other metadata of a model file."""

    model_config = ConfigDict(extra="forbid")

    scale: Literal["none", "standard", "minmax", "robust", "given"] = "none"
    scaling: Scaling | None = None  # Applies to a matrix, or to a table's numeric inputs.
    ramps: PiecewiseLinearEncoder | None = None  # Replaces `scaling` if `scale` is "robust".
    weights: FloatArray | None = None  # Multipliers for a table's features, excluding text features.
    columns: list[Annotated[Column, PlainValidator(deserialize_column)]] | None = None  # None for a matrix model.
    refuses_empty_rows: bool = False  # Whether a row in which all columns are missing is an error.
    names: list[str] = []  # A matrix's column names, if known. The model then accepts a table of them too.
    importances: dict[str, NonNegative] = {}  # By column name.
    summary: TrainingSummary | None = None  # None if the model was imported from another tool, or is in format 1.
    chosen: list[str] = []  # The options that svmd selected.
    inferred_columns: list[str] = []  # The columns whose types the user did not specify. Since format 3.
    target_format: NumberFormat | None = None  # The format of regression targets that were text. Since format 3.
    tags: dict[str, str] = {}  # The version's "file." tags, which say how to read input files for it.

    def serialize(self) -> dict[str, Any]:
        """Return the fields as a model file stores them."""
        fields = serialize_fields(self)
        if self.columns is not None:
            fields["columns"] = list(map(serialize_column, self.columns))
        return fields

    @property
    def transforms_input(self) -> bool:
        return bool(self.scaling or self.columns is not None or self.names)

    @property
    def used_columns(self) -> list[Column]:
        """The columns that a request must send. Text columns come last, as their features do."""
        columns = [column for column in self.columns or () if column.cell_type is not None]
        return sorted(columns, key=lambda column: isinstance(column, TextColumn))

    @property
    def input_names(self) -> list[str]:
        """The names of the columns that a table must have. Empty if the model takes only a matrix."""
        return self.names or [column.name for column in self.used_columns]

    def get_text_features(self, width: int) -> list[tuple[TextColumn, slice]]:
        """Return each text column with the slice of its features, which are the last of a model's `width`."""
        columns = [column for column in self.used_columns if isinstance(column, TextColumn)]
        start = width - sum(column.count_sparse_features() for column in columns)
        bounds = accumulate((column.count_sparse_features() for column in columns), initial=start)
        return [(column, slice(*pair)) for column, pair in zip(columns, pairwise(bounds), strict=True)]

    def get_numeric_inputs(self) -> tuple[list[NumericInput], list[int]]:
        """Return all numeric inputs, and for each one the index of its column in `used_columns`."""
        inputs = []
        input_to_column = []
        for index, column in enumerate(self.used_columns):
            inputs += (column_inputs := column.get_numeric_inputs())
            input_to_column += [index] * len(column_inputs)
        return inputs, input_to_column

    def get_scale_group_ids(self) -> Array:
        """Return for each numeric input the index of the first input in its scale group, or else its own index."""
        first_indices: dict[tuple[int, str], int] = {}
        group_ids = [
            first_indices.setdefault((column, numeric_input.scale_group), index) if numeric_input.scale_group else index
            for index, (numeric_input, column) in enumerate(zip(*self.get_numeric_inputs(), strict=True))
        ]
        return np.array(group_ids, int)

    def get_feature_map(self) -> tuple[Array, Array]:
        """Return each feature's index in `used_columns`, and its weight group, which a vector's coordinates share."""
        inputs, input_to_column = self.get_numeric_inputs()
        sources = self.ramps.sources if self.ramps else np.arange(len(inputs))
        widths = [column.count_sparse_features() for column in self.used_columns]
        feature_to_column = np.append(
            np.array(input_to_column, int)[sources], np.repeat(np.arange(len(widths)), widths)
        )
        weight_groups = len(inputs) + np.arange(len(feature_to_column))
        grouped = np.flatnonzero([inputs[source].scale_group != "" for source in sources])
        weight_groups[grouped] = self.get_scale_group_ids()[sources[grouped]]
        return feature_to_column, weight_groups

    def describe(self) -> list[ColumnDescription]:
        if self.names:
            return [ColumnDescription(name=name, kind="numeric", treatment="used as given") for name in self.names]
        scaling = _SCALING_DESCRIPTIONS.get(self.scale, "")
        inferred = set(self.inferred_columns)
        return [
            column.describe(scaling)._replace(
                importance=self.importances.get(column.name, 0.0), inferred=column.name in inferred
            )
            for column in self.columns or ()
        ]


def _select_scale(numbers: Any, preprocessor: Preprocessor) -> Literal["none", "standard"]:
    """Resolve scale="auto": standardize only if the ranges of the inputs differ widely."""
    input_ranges = compute_column_ranges(numbers).astype(np.float64)
    if preprocessor.columns:  # A scale group counts once, with the range of its widest input.
        group_ids = preprocessor.get_scale_group_ids()
        np.maximum.at(input_ranges, group_ids, input_ranges.copy())
        input_ranges = input_ranges[np.unique(group_ids)]
    if any(column.count_sparse_features() for column in preprocessor.used_columns):
        input_ranges = np.append(input_ranges, _SPARSE_FEATURE_RANGE)
    return "standard" if needs_scaling(input_ranges) else "none"


def fit_preprocessor(
    rows: Any, weights: Array, scale: Scale | Literal["robust"], columns: list[Column] | None
) -> Preprocessor:
    """Fit the columns, and then the scaling of their numeric inputs.

    Args:
        rows: the training table or matrix.
        weights: sample weights of shape (n_rows,). Rows with weight zero are excluded.
        scale: the scaling method. "robust" selects the piecewise-linear encoding.
        columns: the unfitted columns from `choose_columns`, or None for a matrix.
    """
    if not weights.all() and (columns or scale != "none"):
        rows = rows[np.flatnonzero(weights)]
        weights = weights[weights > 0]
    preprocessor = Preprocessor()
    numbers = rows
    if columns:
        results = [column.fit(rows.columns[column.name]) for column in columns]
        preprocessor.columns = [result.column for result in results]
        input_values = [values for result in results for values in result.numbers]
        inputs, input_to_column = preprocessor.get_numeric_inputs()
        if scale == "robust":
            preprocessor.scale = scale
            preprocessor.ramps = fit_ramps(input_values, inputs, input_to_column)
            return preprocessor
        numbers = np.array(input_values, np.float64).reshape(-1, len(weights)).T
        numbers = np.where(np.isnan(numbers), [numeric_input.fill for numeric_input in inputs], numbers)
    if scale == "auto":
        scale = _select_scale(numbers, preprocessor)
    if scale in ("standard", "minmax") and numbers.shape[1]:
        preprocessor.scale = scale
        preprocessor.scaling = fit_scaling(numbers, weights, scale)
        if columns:
            preprocessor.scaling = merge_group_factors(preprocessor.scaling, preprocessor.get_scale_group_ids())
    return preprocessor
