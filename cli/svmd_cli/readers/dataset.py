"""The inputs (`FileFormat`, `ReadOptions`) and the result (`Dataset`) that all file readers share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from svmd import InvalidInput, Version
from svmd_table import Array, Csr, Rows, normalize_column_name

# Model version tags that record how the training file was read.
LABEL_TAG = "file.label"
FIRST_INDEX_TAG = "file.first_index"
ORIGIN_TAG = "file.model"  # "libsvm" if the version was imported from a LIBSVM model file.

QUOTING_STYLES = ("double", "backslash", "none")
NO_ROWS_MESSAGE = "the file has no rows of data"


class FileFormat(NamedTuple):
    """The values of the file flags. The reader infers each setting that is None."""

    label: str | None = None
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    exact_labels: bool = False
    header: bool | None = None
    first_index: int | None = None
    separator: str | None = None
    quoting: str | None = None  # One of QUOTING_STYLES.
    header_rows: int | None = None
    footer_lines: int | None = None
    row_names: bool = False
    missing_labels: tuple[str, ...] = ()


class ReadOptions(NamedTuple):
    """How the rows will be used, which determines the label column and the column types."""

    model: Version | None = None  # The model that will score the rows or, in training, the one that --like names.
    needs_labels: bool = True
    is_training: bool = False
    is_precomputed: bool = False  # Whether the rows are a precomputed kernel matrix.
    text_columns: tuple[str, ...] = ()  # Columns to keep as text, in addition to the model's text-valued features.
    referenced_columns: tuple[str, ...] = ()  # Every column that a flag other than --label names.

    @classmethod
    def from_model(cls, model: Version, needs_labels: bool = True) -> Self:
        """Return the options for rows that `model` will score."""
        return cls(model, needs_labels, is_precomputed=model.options.get("kernel") == "precomputed")

    @property
    def feature_names(self) -> list[str]:
        """The model's input columns. The list is empty if the model takes a matrix."""
        return [feature.name for feature in self.model.features] if self.model else []

    @property
    def label_name(self) -> str | None:
        """The label column of the model's training file."""
        return self.model.tags.get(LABEL_TAG) if self.model else None

    def can_be_feature(self, column_name: str) -> bool:
        """Return whether the column is one of the model's features, or could become one in training."""
        return self.is_training or normalize_column_name(column_name) in map(normalize_column_name, self.feature_names)

    def is_for_model_before(self, model_format: int) -> bool:
        """Return whether the rows are for a model that the command trained, in a format older than `model_format`.

        Such a model must receive the same cell values that the reader produced when it was trained.
        """
        if self.model is None or self.is_training or self.label_name is None:
            return False
        return self.model.format < model_format


@dataclass(frozen=True)
class Dataset:
    """The rows and labels of a file, ready to send to the server."""

    rows: Rows
    labels: Array | None = None
    line_numbers: Array | None = None  # For a text file, the 1-based line on which each row starts.
    tags: dict[str, str] = field(default_factory=dict)
    has_header: bool = False  # Whether the file names its columns.
    categorical_columns: tuple[str, ...] = ()  # The columns that the file declares categorical, label included.
    has_nulls: bool = False  # Whether the format has its own null value, so that text such as NA is not missing.

    def format_location(self, row_index: int) -> str:
        """Return a row's location in the file for use in a message, such as "line 7" or "row 6"."""
        return f"row {row_index + 1}" if self.line_numbers is None else f"line {self.line_numbers[row_index]}"

    @contextmanager
    def add_error_locations(self) -> Iterator[None]:
        """Re-raise any `InvalidInput` about a row with that row's location in the file."""
        try:
            yield
        except InvalidInput as error:
            if error.row is None:
                raise
            raise error.with_row(error.row, self.format_location(error.row)) from None


def get_text_feature_names(model: Version | None) -> tuple[str, ...]:
    """Return the features whose cells must reach the model as text, without conversion to numbers."""
    features = model.features if model else []
    return tuple(feature.name for feature in features if feature.kind in ("categorical", "time", "text"))


def to_dense(rows: Csr) -> Array:
    X = np.zeros(rows.shape)
    X[np.repeat(np.arange(len(X)), np.diff(rows.indptr)), rows.indices] = rows.data
    return X


def apply_rules[Context, Result](
    rules: Iterable[Callable[[Context], Result | None]], context: Context, default: Result
) -> Result:
    """Return the result of the first rule that does not return None, or else `default`.

    The separator, the header, the label column and the label type are each inferred by such an ordered list of rules.
    """
    for rule in rules:
        if (result := rule(context)) is not None:
            return result
    return default
