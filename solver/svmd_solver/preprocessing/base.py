"""The base class of the column types, the batch that they encode into, and their serialization.

Each column type (numeric, categorical, datetime, text, vector) encodes a table column into inputs of two kinds:

- Numeric inputs. The encoder then imputes and scales them, or applies the piecewise-linear encoding.
- Sparse features: a 0/1 indicator for each category, and a TF-IDF weight for each term of a text.
"""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, PlainValidator

from svmd_solver.preprocessing.tfidf import TfidfMatrix
from svmd_table import NESTED_PLACEHOLDER, Array, factorize
from svmd_table.errors import InvalidInput

# Selects the rules that parse a column's cells. Models before format 3 keep version 1, and so their predictions.
ParserVersion = Literal[1, 2]

# The `reason` of a column that the user listed in `ignore`: the current text, then the one in older model files.
USER_IGNORED_REASONS = ("listed in ignore", "as asked")


class PreprocessingMode(Enum):
    """The kind of model that a table is preprocessed for."""

    MANUAL = auto()  # An SVM whose kernel, C or scaling the user has specified.
    AUTOMATIC = auto()  # A model whose hyperparameters svmd selects.
    ONE_CLASS = auto()  # A one-class model, for which values that never occurred in training are the strongest signal.


class NumericInput(NamedTuple):
    """One numeric input: the value that replaces missing values, and the range in the training data."""

    fill: float
    low: float = -math.inf
    high: float = math.inf
    scale_group: str = ""  # A column's inputs in the same group are scaled by one factor. Empty for no group.


class InputOffsets(NamedTuple):
    """The index of a column's first numeric input, and of its first sparse feature."""

    numeric: int
    sparse: int


class EncodedText(NamedTuple):
    """A text column as TF-IDF vectors with `width` features."""

    width: int
    tfidf: TfidfMatrix
    lengths: list[int]  # Each text's length in characters. Empty if the texts were tokenized in advance.


@dataclass(slots=True)
class EncodedBatch:
    """The buffers that the columns encode a batch of rows into.

    Imputation and scaling are applied afterwards to all columns at once, which keeps a one-row prediction fast.
    """

    numbers: Array  # Shape (n_rows, n_numeric_inputs), with NaN for missing values.
    # For each categorical column, each row's active sparse feature; negative for none.
    category_indices: list[Array | list[int]]
    encoded_texts: list[EncodedText]
    drift: Counter[str]  # Counts of missing values ("gaps"), unseen categories and out-of-range numbers.


EncodeFunction = Callable[[Array, EncodedBatch], None]  # Encodes one column's cells into a batch.


class ColumnDescription(NamedTuple):
    """The user-facing description of one column of a model."""

    name: str
    kind: str
    treatment: str  # How the column is encoded, or why it was dropped.
    lenient: bool = False  # Whether a cell that cannot be parsed counts as a missing value.
    fill: float | None = None  # The value that replaces missing values.
    importance: float = 0.0
    inferred: bool = False  # Whether svmd inferred the column's type.
    strongest_words: Sequence[Sequence[str]] = ()  # For each class, the words of a text with the largest weights.


class FittedColumn(NamedTuple):
    """The result of `Column.fit`."""

    column: Column
    numbers: list[Array]  # The training values of each numeric input, with NaN for missing values, to fit the scaling.


class Column(BaseModel):
    """The base class of the column types. An instance describes how a model encodes one column of a table.

    The fields are what the model file stores. A field that equals its default is not stored, so a default must never
    change. Type inference creates an unfitted instance, and `fit` returns a fitted copy.
    """

    cell_type: ClassVar[Literal["numbers", "texts", "vectors"] | None]  # What a request sends. None if it is dropped.

    name: str
    kind: str  # The type's name in model files and in the API.

    @abstractmethod
    def fit(self, cells: Array) -> FittedColumn:
        """Fit a copy to the training cells. `self` is not modified, because a search calls this for each fold."""

    def get_numeric_inputs(self) -> list[NumericInput]:
        return []

    def count_sparse_features(self) -> int:
        return 0

    @abstractmethod
    def create_encoder(self, offsets: InputOffsets) -> EncodeFunction:
        """Return the function that encodes this column's cells. It is created once, when a model is loaded."""

    @abstractmethod
    def describe(self, scaling: str) -> ColumnDescription:
        """Describe the column. `scaling` is a phrase such as "standardized", or empty if numbers are not scaled."""


class IgnoredColumn(Column):
    """A training column that was dropped. Requests may omit it."""

    cell_type = None

    kind: Literal["ignored"] = "ignored"
    reason: str = ""

    def fit(self, cells: Array) -> FittedColumn:
        return FittedColumn(column=self, numbers=[])

    def create_encoder(self, offsets: InputOffsets) -> EncodeFunction:
        return lambda cells, batch: None

    def describe(self, scaling: str) -> ColumnDescription:
        return ColumnDescription(name=self.name, kind=self.kind, treatment=f"dropped: {self.reason}")


def factorize_cells(name: str, cells: Array) -> tuple[list[Any], Array]:
    """Return a column's unique values and each row's index among them. Raise InvalidInput for a nested cell."""
    if cells.ndim > 1:  # A vector column, which is acceptable only if all its rows are missing.
        cells = np.where(np.isnan(cells).all(axis=1), "", NESTED_PLACEHOLDER).astype(object)
    unique_cells, inverse = factorize(cells)
    if NESTED_PLACEHOLDER in unique_cells:
        raise InvalidInput.from_row(
            int(np.argmax(inverse == unique_cells.index(NESTED_PLACEHOLDER))),
            f"column {name!r:.80} has a list or a mapping",
            ", but a cell must be a number, a string or a missing value",
            column=name,
        )
    return unique_cells, inverse


def _validate_floats(values: Any) -> Array:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "fi" or not np.isfinite(array).all():
        raise ValueError("expected a list of finite numbers")
    return array.astype(np.float64)


def _validate_integers(values: Any) -> Array:
    array = np.asarray(values)
    if array.ndim != 1 or (len(array) and (array.dtype.kind != "i" or array.min() < 0)):
        raise ValueError("expected a list of non-negative integers")
    return array.astype(np.int64)


FloatArray = Annotated[Array, PlainValidator(_validate_floats)]
IntegerArray = Annotated[Array, PlainValidator(_validate_integers)]


def serialize_fields(model: BaseModel) -> dict[str, Any]:
    """Return the fields that differ from their defaults. Arrays stay arrays, which a model file stores as tensors.

    `model_dump(exclude_defaults=True)` cannot be used, because it cannot compare arrays.
    """
    fields: dict[str, Any] = {}
    for name, field in type(model).model_fields.items():
        value = getattr(model, name)
        if isinstance(value, BaseModel):
            fields[name] = serialize_fields(value)
        elif is_dataclass(value) and not isinstance(value, type):
            fields[name] = asdict(value)
        elif isinstance(value, np.ndarray) or value != field.default:
            fields[name] = value
    return fields
