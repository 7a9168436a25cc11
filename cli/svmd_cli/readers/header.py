"""Finds the header row of a text table, if it has one. `HEADER_RULES` lists the heuristics in order of priority."""

import csv
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, NoReturn

from svmd import InvalidInput
from svmd_cli.readers.cells import infer_number
from svmd_cli.readers.dataset import apply_rules
from svmd_cli.readers.sample import (
    COMMENT,
    SPACES,
    ColumnProfile,
    Row,
    collapse_spaces,
    drop_comments,
    find_modal_width,
    is_majority_numeric,
)
from svmd_table import estimate_number, normalize_column_name

POSITIONAL_NAME = re.compile(r"column\d+")  # The generated name of a column in a file without a header.
_YEARS = range(1800, 2101)
_MIN_SEQUENCE_LENGTH = 6  # This many equally spaced numbers are unlikely to occur by chance.
_MIN_ROWS_TO_COMPARE = 3
_MAX_SEARCHED_ROWS = 20  # Further down, a cell that equals an expected column name is more likely a value.
_MAX_TITLE_LIKE_WIDTH = 3  # Up to this width, a title such as "Report, 2024" resembles a header above row names.
_DATE_OR_TIME = re.compile(r"\s*\d+[-/:]\d[-+/:.\dTZ ]*")
_UNDERLINE = re.compile(r"[-=_:\s]+")


class Header(NamedTuple):
    """The column names, which are all empty if the file has no header, and the line after which the data starts."""

    names: list[str]
    last_line: int
    raw_cells: list[str] | None = None  # The header as written, used to recognize repeats of it.
    has_row_names: bool = False  # Whether the header has no cell for the first column, as in files written by R.


def _parse_numbers(cells: list[str]) -> list[float]:
    return [value for value in map(infer_number, cells) if value is not None and not math.isnan(value)]


def _compute_steps(numbers: list[float]) -> set[float]:
    return {right - left for left, right in pairwise(numbers)}


def _is_index_sequence(cells: list[str]) -> bool:
    """Return whether the numeric cells are three or more consecutive integers that start at 0 or 1."""
    numbers = _parse_numbers(cells)
    return len(numbers) > 2 and numbers[0] in (0, 1) and _compute_steps(numbers) == {1}


def _has_unit(cell: str) -> bool:
    """Return whether a cell is a formatted number such as `$5` or `28%`, rather than a plain one."""
    return infer_number(cell) is None and estimate_number(cell) is not None


def _is_similar_to_column(cell: str, column: Collection[str]) -> bool:
    """Return whether `cell` occurs in `column`, shares its date or unit format, or is non-blank above numbers."""
    if cell.strip() in map(str.strip, column):
        return True
    if _DATE_OR_TIME.fullmatch(cell) and any(map(_DATE_OR_TIME.fullmatch, column)):
        return True
    if _has_unit(cell) and any(map(_has_unit, column)):
        return True
    return bool(cell.strip()) and any(column) and is_majority_numeric(column)


def _count_nonblank(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


@dataclass(frozen=True)
class HeaderContext:
    """The input of the header rules: the sampled rows, and what the flags and the model say about the header."""

    rows: list[Row]
    comments: list[str]  # The comment lines above the rows.
    separator: str
    expected_names: Collection[str] = ()  # Column names from the flags and the model.
    header_flag: bool | None = None  # True for --header, False for --no-header.

    @cached_property
    def width(self) -> int:
        return find_modal_width(drop_comments(self.rows))

    @cached_property
    def expected_keys(self) -> set[str]:
        return set(map(normalize_column_name, self.expected_names))

    @cached_property
    def full_rows(self) -> list[Row]:
        """The rows that have too many cells, and too many non-blank cells, to be titles."""
        max_count = min(self.width, max(map(_count_nonblank, self.rows)))
        return [row for row in self.rows if len(row.cells) >= self.width - 1 and 2 * _count_nonblank(row) > max_count]

    @cached_property
    def first_row(self) -> Row:
        """The first row below any titles. It is either the header or data."""
        row = (self.full_rows or self.rows)[0]
        next_row = next((other for other in self.rows if other.line_number > row.line_number), None)
        can_be_title = len(row.cells) < self.width <= _MAX_TITLE_LIKE_WIDTH
        if not can_be_title or next_row is None:
            return row
        return next_row if not is_majority_numeric(next_row.cells) or _is_index_sequence(next_row.cells) else row

    @cached_property
    def data_rows(self) -> list[list[str]]:
        """The cells of the rows below `first_row`, excluding repeats of it."""
        line_number, cells = self.first_row
        return [row.cells for row in drop_comments(self.rows) if row.line_number > line_number and row.cells != cells]

    def has_text_above_numbers(self, cells: list[str]) -> bool:
        """Return whether a non-numeric cell is above a numeric column, and does not occur in that column."""
        return any(
            infer_number(cell) is None
            and cell.strip() not in map(str.strip, column)
            and any(column)
            and is_majority_numeric(column)
            for cell, column in zip(cells, zip(*self.data_rows, strict=False), strict=False)
        )

    def is_similar_to_data(self, cells: list[str]) -> bool:
        """Return whether all cells resemble their columns, or a majority do and some cell is a number."""
        if self.has_text_above_numbers(cells):
            return False
        similar_count = sum(map(_is_similar_to_column, cells, zip(*self.data_rows, strict=False), strict=False))
        if similar_count == len(cells):
            return True
        return 2 * similar_count > len(cells) and (bool(_parse_numbers(cells)) or any(map(_has_unit, cells)))

    def find_expected_keys(self, names: list[str]) -> set[str]:
        return self.expected_keys.intersection(map(normalize_column_name, names))

    def has_expected_name(self, names: list[str]) -> bool:
        """Return whether `names` includes an expected name that is not a number."""
        return any(infer_number(key) is None for key in self.find_expected_keys(names))


def _build_header(row: Row, context: HeaderContext) -> Header:
    names = [cell.strip() for cell in row.cells]
    if names[0].startswith("#") and normalize_column_name(names[0][1:]) in context.expected_keys - {""}:
        names[0] = names[0][1:]
    while len(names) > context.width and not names[-1]:
        names.pop()
    if len(names) != context.width - 1:
        return Header(names, row.last_line, raw_cells=row.cells)
    rows_below = (other.cells for other in context.rows if other.line_number > row.line_number)
    has_trailing_separators = not any(cells[-1].strip() for cells in rows_below if len(cells) == context.width)
    if has_trailing_separators:
        return Header([*names, ""], row.last_line, raw_cells=row.cells)
    return Header(["", *names], row.last_line, raw_cells=row.cells, has_row_names=True)


def _build_empty_header(context: HeaderContext) -> Header:
    """Return the result for a file with no header. Data rows with many missing values may precede `first_row`."""
    start = context.first_row.line_number
    for line_number, cells in reversed([row for row in context.rows if row.line_number < start]):
        if len(cells) != context.width or not (is_majority_numeric(cells) or context.is_similar_to_data(cells)):
            break
        start = line_number
    return Header([""] * context.width, last_line=start - 1)


def _split_comment(text: str, separator: str, width: int) -> list[str]:
    """Split a comment into cells, dropping blank cells beyond `width`."""
    line = collapse_spaces(text) if separator == SPACES else text
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    return cells if any(cells[width:]) else cells[:width]


def _parse_comment_names(comment: str, context: HeaderContext) -> list[str] | None:
    """Return the comment's column names if it has one per column. Its separator may differ from the table's."""
    cells = _split_comment(comment, context.separator, context.width)
    is_marker_in_name = (
        (len(cells[0]) == 1 and context.separator != SPACES)  # A column named # or %.
        or cells[0].startswith(("# of ", "% of "))
        or context.has_expected_name(cells[:1])
    )
    if len(cells) == context.width and is_marker_in_name:
        return cells
    text = COMMENT.sub("", comment, count=1)
    for separator in (context.separator, "\t", ",", ";", "|", SPACES):
        names = _split_comment(text, separator, context.width)
        is_prose = separator == SPACES and any(name.endswith((",", ":")) for name in names)
        if len(names) == len(set(names)) == context.width and not is_prose and len(_parse_numbers(names)) < len(names):
            return names
    return None


def _find_comment_headers(context: HeaderContext) -> list[Header]:
    """Return the candidate headers in the leading comments, last comment first."""
    return [
        Header(names, _build_empty_header(context).last_line, _split_comment(comment, context.separator, context.width))
        for comment in reversed(context.comments)
        if (names := _parse_comment_names(comment, context))
    ]


def _reject_ambiguous_header(context: HeaderContext) -> NoReturn:
    line_number = context.first_row.line_number
    raise InvalidInput(f"line {line_number} could be a header or a row of data; pass --header or --no-header")


def match_no_header_flag(context: HeaderContext) -> Header | None:
    return _build_empty_header(context) if context.header_flag is False else None


def match_row_with_expected_name(context: HeaderContext) -> Header | None:
    """Select a row that names the label column or one of the model's columns."""
    for row in context.full_rows[:_MAX_SEARCHED_ROWS]:
        if context.has_expected_name([*row.cells, row.cells[0].removeprefix("#")]):
            return _build_header(row, context)
    return None


def match_comment_with_expected_name(context: HeaderContext) -> Header | None:
    """Select a comment that has an expected name. `numpy.savetxt` writes its header as a comment."""
    return next((header for header in _find_comment_headers(context) if context.has_expected_name(header.names)), None)


def match_row_with_numeric_names(context: HeaderContext) -> Header | None:
    """Select the first full row if a majority of its cells are expected names, which may be numbers."""
    for row in context.full_rows[:1]:
        if len(context.find_expected_keys(row.cells)) > max(1, context.width // 2):
            return _build_header(row, context)
    return None


def match_row_with_expected_number(context: HeaderContext) -> Header | None:
    """Select the first full row if it has an expected name such as 2022, which is too large to be a column number."""
    for row in context.full_rows[:1]:
        if any(key.isdecimal() and int(key) > context.width for key in context.find_expected_keys(row.cells)):
            return _build_header(row, context)
    return None


def match_short_row_with_expected_name(context: HeaderContext) -> Header | None:
    """Select a header directly above wider data rows, so that `read_body` reports their unquoted separators."""
    first_row = context.first_row
    row = next((row for row in reversed(context.rows) if row.line_number < first_row.line_number), None)
    if row is None or not 1 < _count_nonblank(row) <= len(row.cells) < context.width - 1:
        return None
    if context.has_expected_name(row.cells) and not context.has_text_above_numbers(first_row.cells):
        return _build_header(row, context)
    return None


def match_comment_with_all_names(context: HeaderContext) -> Header | None:
    """Select a comment that has one name per column, unless the first row is clearly a header."""
    headers = _find_comment_headers(context)
    return headers[0] if headers and not context.has_text_above_numbers(context.first_row.cells) else None


def match_header_flag(context: HeaderContext) -> Header | None:
    return _build_header(context.first_row, context) if context.header_flag else None


def match_equally_spaced_numbers(context: HeaderContext) -> Header | None:
    """Select a row of column indices, as pandas writes. Reject years or wavelengths, which could also be data."""
    cells = context.first_row.cells
    if not context.data_rows or not is_majority_numeric(cells):
        return None
    numbers = _parse_numbers(cells)
    is_long = len(numbers) >= _MIN_SEQUENCE_LENGTH
    if _is_index_sequence(cells):
        has_fractions_below = any(value % 1 > 0 for row in context.data_rows for value in _parse_numbers(row))
        if is_long or (numbers[0] == 0 and has_fractions_below):
            return _build_header(context.first_row, context)
    elif not (is_long and len(_compute_steps(numbers)) == 1 and numbers[1] > numbers[0]):
        return None
    _reject_ambiguous_header(context)


def _is_year_list(numbers: Collection[float]) -> bool:
    return bool(numbers) and all(value in _YEARS for value in numbers)


def _is_integer_sequence(numbers: list[float]) -> bool:
    """Return whether there are three or more integers that increase in equal steps."""
    steps = _compute_steps(numbers)
    return len(numbers) > 2 and len(steps) == 1 and min(steps) > 0 and all(value.is_integer() for value in numbers)


def reject_first_row_unlike_data(context: HeaderContext) -> Header | None:
    """Reject a majority-numeric first row that differs from all rows below it, as `geo,2020,2021` does."""
    cells, data_rows = context.first_row.cells, context.data_rows
    is_model_headerless = any(map(POSITIONAL_NAME.fullmatch, context.expected_names))
    if is_model_headerless or len(data_rows) < _MIN_ROWS_TO_COMPARE or not is_majority_numeric(cells):
        return None
    columns = zip(cells, *(row for row in data_rows if len(row) == len(cells)), strict=True)
    text_cells = [
        (column[0], ColumnProfile(column, candidate_count=1)) for column in columns if infer_number(column[0]) is None
    ]
    if any(profile.is_typical(cell) for cell, profile in text_cells):
        return None
    has_anomalous_text = any(profile.is_uniform and profile.is_anomalous(cell) for cell, profile in text_cells)
    has_unique_pattern = any(
        matches(_parse_numbers(cells)) and not any(matches(_parse_numbers(row)) for row in data_rows)
        for matches in (_is_year_list, _is_integer_sequence)
    )
    if has_anomalous_text or has_unique_pattern:
        _reject_ambiguous_header(context)
    return None


def match_first_row_as_data(context: HeaderContext) -> Header | None:
    """Conclude that there is no header if the first row is majority numeric, or resembles the rows below it."""
    cells = context.first_row.cells
    return _build_empty_header(context) if is_majority_numeric(cells) or context.is_similar_to_data(cells) else None


HEADER_RULES = (
    match_no_header_flag,
    match_row_with_expected_name,
    match_comment_with_expected_name,
    match_row_with_numeric_names,
    match_row_with_expected_number,
    match_short_row_with_expected_name,
    match_comment_with_all_names,
    match_header_flag,
    match_equally_spaced_numbers,
    reject_first_row_unlike_data,
    match_first_row_as_data,
)


def find_header(context: HeaderContext, row_count: int = 1) -> Header:
    """Return the header that the rules select, or else the first row.

    The header extends over `row_count` rows and any row of dashes below them. Title rows above it are skipped.
    """
    header = apply_rules(HEADER_RULES, context, default=_build_header(context.first_row, context))
    if not any(header.names):
        return header
    rows_below = [row for row in context.rows if row.line_number > header.last_line]
    has_underline = context.width > 1 and any(
        _UNDERLINE.fullmatch("".join(row.cells)) for row in rows_below[row_count - 1 : row_count]
    )
    skipped_rows = rows_below[: row_count - 1 + has_underline]
    return header._replace(last_line=skipped_rows[-1].last_line) if skipped_rows else header
