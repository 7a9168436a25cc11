"""Inference of each training column's type from its name and its cells.

`choose_columns` is the entry point. A type that the user has specified takes precedence. Otherwise `infer_column`
dispatches on the column's layout:

- Vectors make a `VectorColumn`.
- Numbers are checked against `_NUMERIC_RULES`. If no rule matches, they make a `NumericColumn`.
- Strings make a `TextColumn` if they are free text, and are otherwise checked against `_STRING_RULES`, which pass
  numeric strings on to `_NUMERIC_RULES`. If no rule matches, they make a `CategoricalColumn`.

Finally, `_adjust_column` turns categories that are dates into a `DateCategoriesColumn`, and drops a datetime column
that yields no features.

A rule returns a column, or None if it does not apply, and the first match is used. An `IgnoredColumn` means that the
column is dropped. The thresholds are heuristics for typical tables, and are not derived from theory.
"""

import math
import re
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from svmd_solver.preprocessing.base import (
    USER_IGNORED_REASONS,
    Column,
    IgnoredColumn,
    PreprocessingMode,
    factorize_cells,
)
from svmd_solver.preprocessing.categorical import CategoricalColumn, is_float_overflow
from svmd_solver.preprocessing.date_categories import DateCategoriesColumn
from svmd_solver.preprocessing.datetime import DatetimeColumn
from svmd_solver.preprocessing.numeric import NumericColumn, VectorColumn, parse_numbers
from svmd_solver.preprocessing.text import TextColumn
from svmd_table import (
    EXACT_INTEGER_LIMIT,
    NESTED_PLACEHOLDER,
    Array,
    ColumnLookup,
    Table,
    factorize,
    has_formatted_numbers,
    is_common_unit,
    normalize_code,
    normalize_number,
    normalize_text,
    parse_float,
)
from svmd_table.errors import InvalidInput

# Patterns for column names.
_ID_NAME = re.compile(r"(?i:^\s*(|#|id|index|idx|row|row\.?names?|unnamed: ?0|column0+|.*[ ._-]id)\s*$)|.*[a-z]I[dD]$")
_FOREIGN_KEY_NAME = re.compile(r"(?i:(.*[ ._-])?id\s*$)|.*[a-z]I[dD]$")  # An ID that may repeat, such as customer_id.
_TIME_NAME = re.compile(r"(?i)(.*[ ._-])?(year|yr|quarter|month|week|day|date|time|period)s?\s*$")
_FRAME_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_0__")  # A saved pandas index, which may repeat.
_NAME_OR_ADDRESS_NAME = re.compile(r"(?i)(name|address|addr|street)\W*\d?$")

# Thresholds for IDs and numbers.
_MIN_YEAR, _MAX_YEAR = 1600, 2200
_MIN_ROWS_FOR_UNIQUENESS = 30  # In fewer rows, unique values are no evidence of an ID.
_MIN_ROWS_FOR_SEQUENCE = 5  # Fewer rows may be consecutive integers by chance.
_MAX_ORDINAL_LEVELS = 10  # Up to this many distinct numbers may be ordinal levels, as in a rating from 1 to 10.
_MIN_NUMERIC_RATIO = 9  # With this many numeric cells per non-numeric cell, the non-numeric ones are typos.
_MAX_PLACEHOLDERS = 3  # Distinct non-numeric strings that may mark missing values, such as "unknown".

# Thresholds for free text.
_MAX_SAMPLED_TEXTS = 200
_MAX_SAMPLED_LENGTH = 200  # Characters of each sampled cell.
_DATETIME_SAMPLE_SIZE = 30
_MIN_DISTINCT_TEXTS = 30  # Fewer distinct strings that repeat are categories, however long they are.
_MIN_MEAN_WORDS = 1.5  # Per cell. An ID or a code has one word.
_MIN_MEAN_LOWERCASE_WORDS = 3  # Per cell. Most words in a name or an address are capitalized.
_UNSPACED_SCRIPTS = r"\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff"  # In these, two characters count as a word.
_WORD = re.compile(rf"[{_UNSPACED_SCRIPTS}]{{1,2}}|(?<!\S)[^\w\s]{{0,2}}[^\W\d_]+")

# Reasons for dropping a column.
_ALL_MISSING = "all values are missing"
_CONSTANT = "constant value"
_MOSTLY_UNIQUE = "most values are unique, like IDs"


class _NumericProfile:
    """The statistics that `_NUMERIC_RULES` use."""

    def __init__(self, name: str, cells: Array, mode: PreprocessingMode) -> None:
        self.name = name
        self.cells = cells
        self.mode = mode
        self.numeric_column = NumericColumn.from_cells(name, cells)
        self.values = self.numeric_column.parse_cells(cells)
        self.unique_values = np.unique(self.values[~np.isnan(self.values)])
        self.is_integer = not (self.unique_values % 1).any()


def _drop_all_missing(profile: _NumericProfile) -> Column | None:
    return None if len(profile.unique_values) else IgnoredColumn(name=profile.name, reason=_ALL_MISSING)


def _detect_long_integer_ids(profile: _NumericProfile) -> Column | None:
    """Treat integers that collide in float64 as IDs: categorical if they repeat, and dropped otherwise.

    A few collisions among otherwise distinct values, as in nanosecond timestamps, leave the column numeric.
    """
    if not profile.is_integer or np.abs(profile.unique_values).max() < EXACT_INTEGER_LIMIT:
        return None
    exact_count = len({normalize_number(normalize_code(cell)) for cell in factorize(profile.cells)[0]} - {None})
    rounded_count = len(profile.unique_values)  # Distinct values after the conversion to float64.
    if exact_count <= rounded_count:
        return None
    if exact_count <= len(profile.values) / 2:
        return CategoricalColumn(name=profile.name)
    return IgnoredColumn(name=profile.name, reason=_MOSTLY_UNIQUE) if rounded_count <= exact_count / 2 else None


def _drop_constant_number(profile: _NumericProfile) -> Column | None:
    """Drop a constant, unless it gets a missing-value indicator, or a one-class model must detect a change in it."""
    has_missing_indicator = profile.mode is PreprocessingMode.AUTOMATIC and np.isnan(profile.values).any()
    if len(profile.unique_values) > 1 or has_missing_indicator or profile.mode is PreprocessingMode.ONE_CLASS:
        return None
    return IgnoredColumn(name=profile.name, reason=_CONSTANT)


def _keep_numbers_with_unit(profile: _NumericProfile) -> Column | None:
    """Keep numbers that have a currency or a unit. They are never IDs."""
    number_format = profile.numeric_column.number_format
    return profile.numeric_column if number_format and is_common_unit(number_format.unit) else None


def _drop_frame_index(profile: _NumericProfile) -> Column | None:
    if _FRAME_INDEX_NAME.fullmatch(profile.name) and profile.is_integer:
        return IgnoredColumn(name=profile.name, reason="row index of a data frame")
    return None


def _keep_years_or_periods(profile: _NumericProfile) -> Column | None:
    """Keep years and period numbers, which may be consecutive like row numbers, but carry a trend.

    The rule does not apply to a one-class model, for which every later row would be an outlier.
    """
    is_in_year_range = profile.unique_values[0] >= _MIN_YEAR and profile.unique_values[-1] <= _MAX_YEAR
    is_time = (is_in_year_range and not _ID_NAME.match(profile.name)) or _TIME_NAME.match(profile.name)
    return profile.numeric_column if is_time and profile.mode is not PreprocessingMode.ONE_CLASS else None


def _drop_row_number_or_id(profile: _NumericProfile) -> Column | None:
    """Drop unique integers that count up from 0 or 1, fill over half of their range, or have an ID's column name."""
    values = profile.values
    if len(profile.unique_values) != len(values) or not profile.is_integer:
        return None
    is_sequence = len(values) >= _MIN_ROWS_FOR_SEQUENCE and values[0] in (0, 1) and (np.diff(values) == 1).all()
    fills_range = len(values) >= _MIN_ROWS_FOR_UNIQUENESS and np.ptp(profile.unique_values) < 2 * len(values)
    if is_sequence or fills_range or _ID_NAME.match(profile.name):
        return IgnoredColumn(name=profile.name, reason="likely a row number or an ID")
    return None


def _detect_foreign_key(profile: _NumericProfile) -> Column | None:
    """In an automatic model, treat repeating IDs as categories, since the distance between two IDs is meaningless."""
    unique_count = len(profile.unique_values)
    is_key = _FOREIGN_KEY_NAME.match(profile.name) and profile.is_integer and unique_count > _MAX_ORDINAL_LEVELS
    if not is_key or profile.mode is not PreprocessingMode.AUTOMATIC:
        return None
    if 2 * unique_count > len(profile.values):
        return IgnoredColumn(name=profile.name, reason=_MOSTLY_UNIQUE)
    return CategoricalColumn(name=profile.name)


_NUMERIC_RULES: list[Callable[[_NumericProfile], Column | None]] = [
    _drop_all_missing,
    _detect_long_integer_ids,
    _drop_constant_number,
    _keep_numbers_with_unit,
    _drop_frame_index,
    _keep_years_or_periods,
    _drop_row_number_or_id,
    _detect_foreign_key,
]


def _infer_from_numbers(name: str, cells: Array, mode: PreprocessingMode) -> Column:
    profile = _NumericProfile(name, cells, mode)
    for rule in _NUMERIC_RULES:
        if column := rule(profile):
            return column
    return profile.numeric_column


class _StringProfile:
    """The statistics that `_STRING_RULES` use. Each cell is numeric, non-numeric or missing."""

    def __init__(self, name: str, cells: Array, mode: PreprocessingMode) -> None:
        self.name = name
        self.cells = cells
        self.mode = mode
        self.unique_cells, inverse = factorize(cells)
        parsed = [None if is_float_overflow(cell) else parse_float(cell) for cell in self.unique_cells]
        is_non_numeric = np.array([value is None for value in parsed], bool)
        self._is_missing = np.array([value is not None and math.isnan(value) for value in parsed], bool)
        is_numeric = ~is_non_numeric & ~self._is_missing
        counts = np.bincount(inverse)
        self.numeric_row_count = counts[is_numeric].sum()
        self.non_numeric_row_count = counts[is_non_numeric].sum()
        self.non_missing_row_count = self.numeric_row_count + self.non_numeric_row_count
        self.unique_numeric_count = is_numeric.sum()
        self.unique_non_numeric_count = is_non_numeric.sum()

    @cached_property
    def cardinality(self) -> int:
        """The number of distinct non-missing values, ignoring case and whitespace."""
        pairs = zip(self.unique_cells, self._is_missing, strict=True)
        return len({normalize_text(cell) for cell, is_missing in pairs if not is_missing})

    @property
    def is_mostly_unique(self) -> bool:
        """Whether the cardinality exceeds half the rows, and there are enough rows or the column has an ID's name."""
        if self.cardinality <= self.non_missing_row_count / 2:
            return False
        is_named_id = bool(_ID_NAME.match(self.name)) and self.cardinality == len(self.cells)
        return self.non_missing_row_count >= _MIN_ROWS_FOR_UNIQUENESS or is_named_id


def _drop_mostly_nested(profile: _StringProfile) -> Column | None:
    cells = profile.cells
    if NESTED_PLACEHOLDER in profile.unique_cells and (cells == NESTED_PLACEHOLDER).sum() > (cells != "").sum() / 2:
        return IgnoredColumn(name=profile.name, reason="contains lists or records")
    return None


def _detect_numeric_strings(profile: _StringProfile) -> Column | None:
    """Treat a column as numeric if its non-numeric cells are probably typos or placeholders.

    Parsing then raises InvalidInput for those cells, so that a typo never silently makes a column categorical.
    """
    has_few_typos = profile.non_numeric_row_count <= profile.numeric_row_count / _MIN_NUMERIC_RATIO
    has_single_typo = profile.non_numeric_row_count == 1 and profile.numeric_row_count > 1
    has_placeholders = (
        profile.unique_non_numeric_count <= _MAX_PLACEHOLDERS and profile.unique_numeric_count > _MAX_ORDINAL_LEVELS
    )
    if has_few_typos or has_single_typo or has_placeholders:
        return _infer_from_numbers(profile.name, profile.cells, profile.mode)
    return None


def _detect_formatted_numbers(profile: _StringProfile) -> Column | None:
    """Treat cells such as 12%, $1,200 or 3,5 as numeric. Mixed units raise InvalidInput for the first that differs."""
    if profile.unique_non_numeric_count and has_formatted_numbers(profile.unique_cells):
        return _infer_from_numbers(profile.name, profile.cells, profile.mode)
    return None


def _detect_datetimes(profile: _StringProfile) -> Column | None:
    """Detect dates and times. Dates with an ambiguous day and month cannot be ordered, and may be categories."""
    column = DatetimeColumn.detect(profile.name, profile.unique_cells)
    if column is None or len(profile.unique_cells) < 2:
        return None
    try:
        return column.infer_format(profile.cells)
    except InvalidInput:
        if profile.is_mostly_unique:
            return IgnoredColumn(name=profile.name, reason="ambiguous order of day and month; use YYYY-MM-DD")
        return None


def _drop_mostly_unique(profile: _StringProfile) -> Column | None:
    return IgnoredColumn(name=profile.name, reason=_MOSTLY_UNIQUE) if profile.is_mostly_unique else None


def _drop_constant_string(profile: _StringProfile) -> Column | None:
    """Drop a column with one category, except in a one-class model. The missing value counts as a category."""
    category_count = profile.cardinality
    if profile.non_missing_row_count < len(profile.cells):
        category_count += 1
    if category_count <= 1 and (profile.mode is not PreprocessingMode.ONE_CLASS or not profile.non_missing_row_count):
        return IgnoredColumn(name=profile.name, reason=_CONSTANT)
    return None


_STRING_RULES: list[Callable[[_StringProfile], Column | None]] = [
    _drop_mostly_nested,
    _detect_numeric_strings,
    _detect_formatted_numbers,
    _detect_datetimes,
    _drop_mostly_unique,
    _drop_constant_string,
]


class _TextKind(Enum):
    NOT_TEXT = auto()
    SHORT_TEXT = auto()  # A few words per cell: subjects and titles, but also names and addresses.
    FREE_TEXT = auto()


def _classify_text(name: str, cells: Array) -> _TextKind:
    """Classify a column by its cardinality and by the mean number of words in a sample of its cells."""
    if cells.dtype != object:
        return _TextKind.NOT_TEXT
    non_empty = [cell for cell in cells.tolist() if cell]
    unique_texts = list(dict.fromkeys(non_empty))
    is_mostly_unique = 2 * len(unique_texts) > len(non_empty)
    if len(unique_texts) < (2 if is_mostly_unique else _MIN_DISTINCT_TEXTS):
        return _TextKind.NOT_TEXT
    sample = unique_texts[:: len(unique_texts) // _MAX_SAMPLED_TEXTS + 1]
    words = [word for text in sample for word in _WORD.findall(text[:_MAX_SAMPLED_LENGTH])]
    if len(words) < _MIN_MEAN_WORDS * len(sample):
        return _TextKind.NOT_TEXT
    lowercase_count = sum(not word.istitle() and not word.isupper() for word in words)
    if lowercase_count >= _MIN_MEAN_LOWERCASE_WORDS * len(sample) and not _NAME_OR_ADDRESS_NAME.search(name):
        return _TextKind.FREE_TEXT
    return _TextKind.SHORT_TEXT if is_mostly_unique else _TextKind.NOT_TEXT


def _is_free_text(name: str, cells: Array) -> bool:
    if _classify_text(name, cells) is not _TextKind.FREE_TEXT:
        return False
    # A timestamp with a zone's full name has as many words as a sentence.
    return DatetimeColumn.detect(name, [cell[:_MAX_SAMPLED_LENGTH] for cell in cells[:_DATETIME_SAMPLE_SIZE]]) is None


def infer_column(name: str, cells: Array, mode: PreprocessingMode) -> Column:
    """Infer the type of one training column, and return an unfitted column of that type."""
    if cells.ndim > 1:
        is_empty = np.isnan(cells).all()
        return IgnoredColumn(name=name, reason=_ALL_MISSING) if is_empty else VectorColumn.from_cells(name, cells)
    if cells.dtype != object:
        return _infer_from_numbers(name, cells, mode)
    if _is_free_text(name, cells):  # Checked before the rules, because profiling long texts would take seconds.
        if mode is PreprocessingMode.ONE_CLASS:  # Nearly every new text has unseen words, and would be an outlier.
            return IgnoredColumn(name=name, reason="free text, which a one-class model uses only if listed in text")
        return TextColumn.from_cells(name, cells)
    profile = _StringProfile(name, cells, mode)
    for rule in _STRING_RULES:
        if column := rule(profile):
            return column
    return CategoricalColumn(name=name)


class ColumnChoices(NamedTuple):
    """The names of the columns whose types the user has specified."""

    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()  # Non-numeric text is a missing value.
    strictly_numeric: Sequence[str] = ()  # Non-numeric text is an error.
    times: Sequence[str] = ()
    text: Sequence[str] = ()


def _resolve_name(name: str, lookup: ColumnLookup, table: Table) -> str:
    match = lookup.find(name)
    if match is None:
        raise InvalidInput(f"the table has no column {name!r:.80}; it has {', '.join(table.columns):.400}")
    return match


def _create_datetime_column(name: str, cells: Array) -> DatetimeColumn:
    column = DatetimeColumn.detect(name, factorize_cells(name, cells)[0], accept_codes=True)
    if column is None:
        # This raises InvalidInput for the first cell that cannot be parsed, if there is one.
        DatetimeColumn(name=name, parser_version=2).parse_cells(cells, lenient=False, infer_order=True)
        raise InvalidInput(f"column {name!r:.80} is listed in times, but all its values are missing")
    return column.infer_format(cells)


def _create_numeric_column(name: str, cells: Array, lenient: bool) -> NumericColumn:
    column = NumericColumn.from_cells(name, cells, lenient)
    column.parse_cells(cells)  # Validate here, so that an error has the row's index in the table and not in a fold.
    return column


def _create_specified_columns(table: Table, choices: ColumnChoices) -> dict[str, Column]:
    factories: list[tuple[Sequence[str], Callable[[str, Array], Column]]] = [
        (choices.ignore, lambda name, _: IgnoredColumn(name=name, reason=USER_IGNORED_REASONS[0])),
        (choices.categorical, lambda name, _: CategoricalColumn(name=name)),
        (choices.numeric, lambda name, cells: _create_numeric_column(name, cells, lenient=True)),
        (choices.strictly_numeric, lambda name, cells: _create_numeric_column(name, cells, lenient=False)),
        (choices.times, _create_datetime_column),
        (choices.text, TextColumn.from_cells),
    ]
    lookup = ColumnLookup(table.columns)
    columns: dict[str, Column] = {}
    for names, create_column in factories:
        for name in names:
            resolved_name = _resolve_name(name, lookup, table)
            column = create_column(resolved_name, table.columns[resolved_name])
            if columns.setdefault(resolved_name, column) != column:
                raise InvalidInput(f"column {name!r:.80} is listed under two different types")
    return columns


def _adjust_column(column: Column, cells: Array, mode: PreprocessingMode) -> Column:
    """Apply the adjustments that hold for both specified and inferred types."""
    if isinstance(column, CategoricalColumn):
        return DateCategoriesColumn.detect(column.name, cells) or column.model_copy(update={"mode": mode})
    if isinstance(column, DatetimeColumn) and mode is PreprocessingMode.ONE_CLASS:
        column = column.model_copy(update={"trend": False})  # A trend would make every later row an outlier.
    if isinstance(column, DatetimeColumn) and not column.get_numeric_inputs():
        return IgnoredColumn(name=column.name, reason="datetime with no daily, weekly or yearly variation")
    return column


def restore_as_short_text(column: Column, table: Table) -> Column:
    """Return a text column if `column` was dropped as mostly unique but has a few words per cell, or else `column`."""
    cells = table.columns[column.name]
    is_mostly_unique = isinstance(column, IgnoredColumn) and column.reason == _MOSTLY_UNIQUE
    if is_mostly_unique and _classify_text(column.name, cells) is _TextKind.SHORT_TEXT:
        return TextColumn.from_cells(column.name, cells)
    return column


def choose_columns(table: Table, choices: ColumnChoices, mode: PreprocessingMode) -> list[Column]:
    """Return an unfitted column for each column of `table`, of the type in `choices` or else of the inferred type."""
    specified = _create_specified_columns(table, choices)
    columns = [
        _adjust_column(specified.get(name) or infer_column(name, cells, mode), cells, mode)
        for name, cells in table.columns.items()
    ]
    if all(isinstance(column, IgnoredColumn) for column in columns):
        columns = [restore_as_short_text(column, table) for column in columns]
    dropped = [column for column in columns if isinstance(column, IgnoredColumn)]
    if len(dropped) == len(columns):
        reasons = "; ".join(f"{column.name}: {column.reason}" for column in dropped)
        raise InvalidInput(f"all columns were dropped ({reasons:.400}); list some in numeric, categorical or text")
    return columns


def parse_row_times(table: Table, name: str) -> Array:
    """Convert a datetime or numeric column to numbers that order the rows in time, for time-series splits."""
    name = _resolve_name(name, ColumnLookup(table.columns), table)
    cells = table.columns[name]
    column = DatetimeColumn.detect(name, factorize_cells(name, cells)[0]) if cells.dtype == object else None
    if column is None:
        times = parse_numbers(name, cells, lenient=False)
    else:
        parsed = column.parse_cells(cells, lenient=False, infer_order=True)
        times = parsed.days - np.nan_to_num(parsed.utc_offsets)
    if np.isnan(times).any():
        problem = f"the time column {name!r:.80} has a missing value"
        raise InvalidInput.from_row(int(np.isnan(times).argmax()), problem, column=name)
    return times
