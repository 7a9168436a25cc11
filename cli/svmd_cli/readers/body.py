"""Parses the rows below a text table's header with PyArrow, and detects extra header rows and footers among them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from svmd import InvalidInput
from svmd_cli.readers.cells import Cells, as_numpy, to_arrow_indices, to_arrow_strings, to_numpy_mask
from svmd_cli.readers.dialect import BACKSLASH_ADVICE, QUOTED_CELL, reject_rows_in_quotes, reject_unclosed_quote
from svmd_cli.readers.sample import COMMENT, ColumnProfile, Row, count_lines_from
from svmd_table import Array, estimate_number

_BLOCK_BYTES = 1 << 30  # PyArrow rejects a row that is longer than a block, and a block's size must fit in 31 bits.
_MAX_FOOTER_LINES = 20
_UNSPACED_COMMENT = re.compile(r"#[^\W\d](?!/)")  # Matches "#note", but not "#12" or "#N/A".

_MAX_EXTRA_ROWS = 4  # At each end. Qualtrics writes two extra header rows, and Campbell data loggers write three.
_PROFILED_ROWS = 100  # At each end.
_MIN_ROWS_TO_PROFILE = 8
_MIN_SUM_TO_MAX_RATIO = 2  # A sum is at least this many times its largest term, unlike a row of skewed data.
_SUM_TOLERANCE = 1e-3  # Relative, because the terms may be rounded.
_SUMMARY_TITLE = re.compile(
    r"(?i)(?:(?:grand |sub-? ?)?totals?|sum|average|avg\.?|mean|median|count"
    r"|gesamt|summe|totaal|totale|итого|合計|合计):?"
)


class Layout(NamedTuple):
    """The properties of the data rows that are known before they are parsed."""

    separator: str  # One ASCII character.
    width: int
    first_line: int
    is_last_cell_optional: bool  # Whether the header has a trailing separator, which rows may omit.
    sample_rows: list[Row] | None  # Used to detect stray quotes. None if --quoting is given.


@dataclass(frozen=True)
class Body:
    """The data rows as columns of text, and the line on which each row starts."""

    columns: list[Cells]
    line_numbers: Array

    def __len__(self) -> int:
        return len(self.line_numbers)

    @cached_property
    def _stripped_first_column(self) -> Cells:
        return pc.utf8_trim_whitespace(self.columns[0])

    def take_rows(self, row_indices: Array) -> Body:
        indices = to_arrow_indices(row_indices)
        return Body([column.take(indices) for column in self.columns], self.line_numbers[row_indices])

    def drop_rows(self, row_indices: Array) -> Body:
        return self.take_rows(np.delete(np.arange(len(self)), row_indices)) if len(row_indices) else self

    def find_rows(self, cells: list[str]) -> Array:
        """Return the indices of the rows that equal `cells` padded with blanks, ignoring surrounding whitespace."""
        row_indices = np.arange(len(self))
        for index, column in enumerate(self.columns):
            expected = to_arrow_strings([cells[index].strip() if index < len(cells) else ""])[0]
            if index:
                candidates = pc.utf8_trim_whitespace(column.take(to_arrow_indices(row_indices)))
            else:
                candidates = self._stripped_first_column
            row_indices = row_indices[to_numpy_mask(pc.equal(candidates, expected))]
            if not len(row_indices):
                break
        return row_indices


def _parse_csv(text: str, layout: Layout) -> tuple[list[Cells], list[csv.InvalidRow]]:
    """Return the columns of the valid rows, which are empty or have `layout.width` cells, and the invalid rows."""
    invalid_rows = []

    def record_invalid_row(row: csv.InvalidRow) -> str:
        invalid_rows.append(row)
        return "skip"

    names = list(map(str, range(layout.width)))
    content = text.encode()
    read_options = csv.ReadOptions(column_names=names)
    parse_options = csv.ParseOptions(
        delimiter=layout.separator, newlines_in_values='"' in text, ignore_empty_lines=False
    )
    convert_options = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False)
    try:
        table = csv.read_csv(pa.BufferReader(content), read_options, parse_options, convert_options)
    except pa.ArrowInvalid:  # A very long row, or an invalid row. PyArrow numbers those only when single-threaded.
        parse_options.invalid_row_handler = record_invalid_row
        read_options = csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False)
        table = csv.read_csv(pa.BufferReader(content), read_options, parse_options, convert_options)
    columns = [
        column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks) for column in table.columns
    ]
    return columns, invalid_rows


def _strip_spaces_before_quotes(text: str, separator: str) -> str:
    """Remove the spaces before quoted cells, because PyArrow recognizes a quote only as a cell's first character."""
    if '"' not in text or ' "' not in text or separator == " ":
        return text
    return re.sub(rf"(?<![^\n{re.escape(separator)}]) *+({QUOTED_CELL})", r"\1", text)


def _compute_line_numbers(
    text: str, columns: list[Cells], invalid_rows: list[csv.InvalidRow], is_valid: Array, layout: Layout
) -> Array:
    """Return the line on which each row starts, valid or not, and check the quotes of the multi-line rows."""
    if '"' not in text or text.count("\n") == len(is_valid):
        return layout.first_line + np.arange(len(is_valid))
    line_counts = np.ones(len(is_valid), np.int64)
    line_counts[is_valid] += sum(as_numpy(pc.count_substring(column, "\n")) for column in columns)
    line_counts[~is_valid] += np.array([row.text.count("\n") for row in invalid_rows], np.int64)
    starts = np.cumsum(line_counts) - line_counts
    lines = text.split("\n")
    is_multiline = line_counts > 1
    for start, line_count in zip(starts[is_multiline].tolist(), line_counts[is_multiline].tolist(), strict=True):
        row_lines = lines[start : start + line_count]
        line_number = layout.first_line + start
        reject_unclosed_quote(row_lines, line_number, layout.separator)
        if layout.sample_rows is not None:
            reject_rows_in_quotes(row_lines, line_number, layout.separator, layout.width, layout.sample_rows)
    return layout.first_line + starts


def _adjust_row_width(invalid_row: csv.InvalidRow, layout: Layout, header_cells: list[str] | None) -> str | None:
    """Return the row's text with `layout.width` cells, "" if it is not data, or None if only blanks cannot fix it."""
    text, separator = invalid_row.text, layout.separator
    cells = [cell.strip().strip('"') for cell in text.split(separator)]
    if not any(cells) or cells == header_cells or COMMENT.match(text) or _UNSPACED_COMMENT.match(text):
        return ""
    excess_count = invalid_row.actual_columns - layout.width
    if excess_count == -1 and layout.is_last_cell_optional:
        return text + separator
    if excess_count > 0 and not any(cells[-excess_count:]):
        return text.rsplit(separator, excess_count)[0]
    return None


def _describe_invalid_row(invalid_row: csv.InvalidRow, line_number: int, text: str, layout: Layout) -> str:
    """Return the error message for a row of the wrong width. `text` starts at `layout.first_line`."""
    message = f"line {line_number} has {invalid_row.actual_columns} cells, but the table has {layout.width} columns"
    remaining_count = count_lines_from(text, line_number - layout.first_line + 1)
    if '\\"' in invalid_row.text:
        return f"{message}; {BACKSLASH_ADVICE}"
    if invalid_row.actual_columns > layout.width:
        message += "; a cell that contains the separator needs quotes"
    if line_number > layout.first_line and remaining_count <= _MAX_FOOTER_LINES:
        message += f"; if it starts a footer, pass --footer-lines {remaining_count}"
    return message


def read_body(text: str, layout: Layout, header_cells: list[str] | None) -> Body:
    """Parse `text`, which starts at `layout.first_line`, dropping empty rows and repeats of the header."""
    text = _strip_spaces_before_quotes(text, layout.separator)
    end = None
    if '"' in text or not text.strip("\ufeff"):
        # Append an empty sentinel line: an unclosed quote absorbs it and is detected, and PyArrow needs one line.
        text += "\n" if text.endswith("\n") else "\n\n"
        end = -1
    columns, invalid_rows = _parse_csv(text, layout)
    is_valid = np.ones(len(columns[0]) + len(invalid_rows), bool)
    is_valid[[row.number - 1 for row in invalid_rows]] = False
    line_numbers = _compute_line_numbers(text, columns, invalid_rows, is_valid, layout)
    body = Body([column[:end] for column in columns], line_numbers[is_valid][:end])

    if invalid_rows:
        invalid_lines = line_numbers[~is_valid]
        adjusted_rows = [_adjust_row_width(row, layout, header_cells) for row in invalid_rows]
        if None in adjusted_rows:
            index = adjusted_rows.index(None)
            raise InvalidInput(_describe_invalid_row(invalid_rows[index], int(invalid_lines[index]), text, layout))
        adjusted_columns, _ = _parse_csv("".join(f"{row}\n" for row in adjusted_rows), layout)
        columns = [pa.concat_arrays(parts) for parts in zip(body.columns, adjusted_columns, strict=True)]
        body = Body(columns, np.concatenate([body.line_numbers, invalid_lines]))
        body = body.take_rows(np.argsort(body.line_numbers))

    body = body.drop_rows(body.find_rows([]))
    return body.drop_rows(body.find_rows(header_cells)) if header_cells else body


def _parse_numbers(cells: Sequence[str]) -> Array:
    return np.array(list(map(estimate_number, cells)), np.float64)


def _is_column_sum(column: Cells, row_index: int, sample: Sequence[str]) -> bool:
    """Return whether the cell at `row_index` is the sum of the rest of the column.

    `sample` is that cell followed by its neighbors. It rules out most columns without parsing them in full.
    """
    total = estimate_number(sample[0])
    if not total or not abs(total) > _MIN_SUM_TO_MAX_RATIO * np.nanmax(np.abs(_parse_numbers(sample[1:])), initial=0):
        return False
    terms = np.delete(_parse_numbers(column.to_pylist()), row_index)
    terms = terms[np.isfinite(terms) & (terms != 0)]
    return len(terms) >= _MIN_ROWS_TO_PROFILE - 1 and bool(np.isclose(terms.sum(), total, rtol=_SUM_TOLERANCE, atol=0))


def _has_summary_title(cells: Sequence[str], body: Body) -> bool:
    """Return whether the first non-blank cell is a title such as "Total" that is unique in its column."""
    title, column = next((pair for pair in zip(cells, body.columns, strict=True) if pair[0].strip()), ("", None))
    return column is not None and bool(_SUMMARY_TITLE.fullmatch(title.strip())) and column.to_pylist().count(title) == 1


def _is_outlier(cells: Sequence[str], profiles: Sequence[ColumnProfile]) -> bool:
    """Return whether no cell is typical of its column, and two are anomalous or one is in a uniform column."""
    pairs = list(zip(cells, profiles, strict=True))
    if any(profile.is_typical(cell) for cell, profile in pairs):
        return False
    mismatched = [profile for cell, profile in pairs if profile.is_anomalous(cell)]
    return len(mismatched) > 1 or any(profile.is_uniform for profile in mismatched)


def _count_outliers(body: Body, row_indices: range, label_index: int | None) -> int:
    """Count the leading `row_indices` that are summaries or outliers. Return 0 if they are all unlabeled."""
    if len(body) < _MIN_ROWS_TO_PROFILE:
        return 0
    indices = to_arrow_indices(np.array(row_indices[:_PROFILED_ROWS]))
    columns = [column.take(indices).to_pylist() for column in body.columns]
    candidate_count = min(_MAX_EXTRA_ROWS, len(columns[0]) // 3)
    profiles = [ColumnProfile(column, candidate_count) for column in columns]
    candidates = list(zip(*(column[:candidate_count] for column in columns), strict=True))
    outliers = list(
        takewhile(lambda cells: _is_outlier(cells, profiles) or _has_summary_title(cells, body), candidates)
    )
    if not outliers and any(map(_is_column_sum, body.columns, repeat(row_indices[0]), columns)):
        outliers = candidates[:1]
    has_label = any(label_index is None or cells[label_index].strip() for cells in outliers)
    return len(outliers) if has_label else 0


def reject_extra_header_rows(body: Body, label_index: int | None) -> None:
    """Reject rows such as units or survey questions between the header and the data."""
    if count := _count_outliers(body, range(len(body)), label_index):
        first_line, last_line = body.line_numbers[[0, count - 1]]
        raise InvalidInput(
            f"line {first_line} is unlike the rows below it; pass --header-rows {count + 1} if the header ends "
            f"at line {last_line}, or --header-rows 1 if line {first_line} is data"
        )


def reject_footer(body: Body, label_index: int | None, text: str) -> None:
    """Reject trailing rows that have the table's width but are not data, such as totals or a padded note."""
    if count := _count_outliers(body, range(len(body))[::-1], label_index):
        line_number = int(body.line_numbers[-count])
        raise InvalidInput(
            f"line {line_number} is unlike the rows above it; pass --footer-lines "
            f"{count_lines_from(text, line_number)} if it starts a footer, or --footer-lines 0 if it is data"
        )
