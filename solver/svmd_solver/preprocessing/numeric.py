"""Numeric columns: single numbers, which may need parsing, and fixed-length vectors such as embeddings."""

import math
from collections.abc import Callable
from typing import Literal, Self

import numpy as np
from pydantic import Field

from svmd_solver.options import Finite
from svmd_solver.preprocessing.base import (
    Column,
    ColumnDescription,
    EncodedBatch,
    EncodeFunction,
    FittedColumn,
    InputOffsets,
    NumericInput,
    factorize_cells,
)
from svmd_table import (
    Array,
    NumberFormat,
    NumberFormatError,
    factorize,
    get_vector_lengths,
    infer_number_format,
    normalize_code,
    normalize_text,
    parse_float,
    parse_number,
)
from svmd_table.errors import InvalidInput

NumberParser = Callable[[str], float | None]  # Returns NaN for a missing value, and None for non-numeric text.

MAX_MAGNITUDE = 1e100  # Its square, summed over any number of columns, cannot overflow float64.
BOOLEAN_STRINGS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n"], False),
}
_MAX_MISSING_VALUE_LENGTH = 100  # In characters. It avoids normalizing long texts.

_MAX_VECTOR_LENGTH = 1 << 20  # Far above any embedding. It bounds the memory that a model file can demand.


def parse_numbers(name: str, cells: Array, lenient: bool, parse: NumberParser = parse_float) -> Array:
    """Convert a column to float64, with NaN for missing values.

    Non-numeric text counts as a missing value if `lenient`, and otherwise raises InvalidInput.
    """
    if cells.dtype == object or cells.ndim > 1:
        unique_cells, inverse = factorize_cells(name, cells)
        try:
            parsed = list(map(parse, unique_cells))
        except NumberFormatError as error:
            raise error.to_invalid_input(f"column {name!r:.80}", cells, column=name) from None
        if None in parsed and not lenient:
            invalid_index = parsed.index(None)
            raise InvalidInput.from_row(
                int(np.argmax(inverse == invalid_index)),
                f"column {name!r:.80} is numeric, but has {unique_cells[invalid_index]!r:.80}",
                "; correct it, or train with the column listed in numeric (text is then missing) or in categorical",
                column=name,
            )
        cells = np.array(parsed, np.float64)[inverse]
    values = cells.astype(np.float64, copy=False)
    check_magnitude(name, values)
    return values


def check_magnitude(name: str, values: Array) -> None:
    is_too_large = np.abs(values) > np.float64(MAX_MAGNITUDE)
    if is_too_large.any():
        raise InvalidInput.from_row(
            int(is_too_large.nonzero()[0][0]),
            f"column {name!r:.80} has {values[is_too_large][0]:g}",
            f", which is too large; the limit is {MAX_MAGNITUDE:g}",
            column=name,
        )


def _is_missing(text: str, parse: NumberParser | None) -> bool:
    if len(text) > _MAX_MISSING_VALUE_LENGTH:
        return False
    if parse:
        value = parse(text)
        return value is None or math.isnan(value)
    return not normalize_code(text)


def get_missing_mask(cells: Array, parse: NumberParser | None = None) -> Array:
    """Return a mask of the missing cells. With a numeric column's `parse`, non-numeric text counts as missing too."""
    if cells.dtype != object:
        return np.isnan(cells if cells.ndim == 1 else np.fmax.reduce(cells, axis=1))
    unique_cells, inverse = factorize(cells)
    return np.array([_is_missing(text, parse) for text in unique_cells], bool)[inverse]


class NumericColumn(Column):
    """A column that becomes one numeric input. Missing values are replaced by the training median."""

    cell_type = "numbers"

    kind: Literal["numeric"] = "numeric"
    lenient: bool = False  # Whether non-numeric text is a missing value instead of an error.
    fill: Finite = 0.0
    low: Finite = 0.0
    high: Finite = 0.0
    number_format: NumberFormat | None = None  # None accepts only unformatted numbers. Since format 3.
    boolean: bool = False  # All training values were 0 or 1, so `BOOLEAN_STRINGS` are accepted too. Since format 3.

    @classmethod
    def from_cells(cls, name: str, cells: Array, lenient: bool = False) -> Self:
        """Create the column, inferring the number format from all training cells, since a fold may not determine it."""
        text_cells = factorize_cells(name, cells)[0] if cells.dtype == object else []
        # Without a format, a lenient column would treat a later "1,200" or "12%" as a missing value.
        if not lenient and None not in map(parse_float, text_cells):
            return cls(name=name)
        try:
            return cls(name=name, lenient=lenient, number_format=infer_number_format(text_cells))
        except NumberFormatError as error:
            raise error.to_invalid_input(f"column {name!r:.80}", cells, column=name) from None

    def parse_cell(self, cell: str) -> float | None:
        """Parse one text cell. Return NaN for a missing value, and None for non-numeric text."""
        if self.boolean and (boolean_value := BOOLEAN_STRINGS.get(normalize_text(cell))) is not None:
            return float(boolean_value)
        return parse_number(cell, self.number_format)

    def parse_cells(self, cells: Array) -> Array:
        """Convert the cells to float64, with NaN for missing values."""
        return parse_numbers(self.name, cells, self.lenient, self.parse_cell)

    def fit(self, cells: Array) -> FittedColumn:
        values = self.parse_cells(cells)
        observed = values[~np.isnan(values)]
        fitted = self.model_copy()
        if len(observed):
            fitted.fill = float(np.median(observed))
            fitted.low = float(observed.min())
            fitted.high = float(observed.max())
            fitted.boolean = bool(((observed == 0) | (observed == 1)).all())
        return FittedColumn(column=fitted, numbers=[values])

    def get_numeric_inputs(self) -> list[NumericInput]:
        return [NumericInput(fill=self.fill, low=self.low, high=self.high)]

    def create_encoder(self, offsets: InputOffsets) -> EncodeFunction:
        index = (slice(None), offsets.numeric)

        def encode(cells: Array, batch: EncodedBatch) -> None:
            batch.numbers[index] = self.parse_cells(cells)

        return encode

    def describe(self, scaling: str) -> ColumnDescription:
        imputed = "missing and non-numeric values" if self.lenient else "missing values"
        treatment = f"{imputed} filled with {self.fill:g}"
        if self.number_format and self.number_format.unit:
            treatment = f"in {self.number_format.unit}, {treatment}"
        if scaling:
            treatment += f", {scaling}"
        return ColumnDescription(
            name=self.name, kind=self.kind, treatment=treatment, lenient=self.lenient, fill=self.fill
        )


class VectorColumn(Column):
    """A column that becomes one numeric input per coordinate. All coordinates are scaled by the same factor."""

    cell_type = "vectors"

    kind: Literal["vector"] = "vector"
    length: int = Field(gt=0, le=_MAX_VECTOR_LENGTH)

    @classmethod
    def from_cells(cls, name: str, cells: Array) -> Self:
        """Create the column for the most frequent vector length in the training cells."""
        lengths = get_vector_lengths(cells)
        return cls(name=name, length=int(np.bincount(lengths[lengths > 0]).argmax()))

    def _validate_vectors(self, cells: Array) -> Array:
        """Return an array of shape (n_rows, length), in which a missing vector is a row of NaN."""
        if cells.ndim == 1:
            is_present = ~get_missing_mask(cells)
            if is_present.any():
                raise self._create_error(int(is_present.argmax()), "a value that is not a vector")
            return np.full((len(cells), self.length), np.nan)
        if cells.shape[1] != self.length or np.isnan(cells).any():
            lengths = get_vector_lengths(cells)
            is_invalid = (lengths > 0) & ((lengths != self.length) | np.isnan(cells[:, : self.length]).any(axis=1))
            if is_invalid.any():
                raise self._create_error(int(is_invalid.argmax()), f"{lengths[is_invalid.argmax()]} numbers")
            cells = cells[:, : self.length] if lengths.any() else np.full((len(cells), self.length), np.nan)
        check_magnitude(self.name, cells)
        return cells

    def _create_error(self, row: int, actual: str) -> InvalidInput:
        problem = f"column {self.name!r:.80} requires vectors of {self.length} numbers, but has {actual}"
        return InvalidInput.from_row(row, problem, column=self.name)

    def fit(self, cells: Array) -> FittedColumn:
        return FittedColumn(column=self, numbers=list(self._validate_vectors(cells).T))

    def get_numeric_inputs(self) -> list[NumericInput]:
        return [NumericInput(fill=0.0, scale_group="vector")] * self.length

    def create_encoder(self, offsets: InputOffsets) -> EncodeFunction:
        def encode(cells: Array, batch: EncodedBatch) -> None:
            batch.numbers[:, offsets.numeric : offsets.numeric + self.length] = self._validate_vectors(cells)

        return encode

    def describe(self, scaling: str) -> ColumnDescription:
        treatment = f"vectors of length {self.length}" + (", scaled by one factor" if scaling else "")
        return ColumnDescription(name=self.name, kind=self.kind, treatment=treatment)
