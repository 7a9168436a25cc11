"""Samples the first rows of a text table, from which its separator, header and decimal mark are inferred."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from svmd_cli.readers.cells import infer_number
from svmd_table import estimate_number

SPACES = " "  # As a separator, this means any run of spaces and tabs.
COMMENT_CHARACTERS = "#%/"  # Every comment contains one, and searching for them is much faster than the pattern.
COMMENT = re.compile(r"\s*(?:#+|%+|//)(?:\s|$)")  # The space distinguishes it from data such as #12 and #N/A.

# The sample is large enough to outweigh any title rows, and small enough to split once per candidate separator.
_MAX_SAMPLE_ROWS = 500
_MAX_SAMPLE_CHARACTERS = 1 << 20
_MIN_SAMPLE_LINES = 5
_SPACE_SEPARATED_CELL = re.compile(r'"[^"]*"\S*|\S+')

_MIN_CONFORMING_FRACTION = 0.9
_MIN_UNIFORM_CELLS = 20  # A shorter column is too often uniform by chance.

csv.field_size_limit(2**31 - 1)  # The default rejects cells over 128 KB.


class Row(NamedTuple):
    """A non-empty row, and the 1-based line on which it starts."""

    line_number: int
    cells: list[str]

    @property
    def last_line(self) -> int:
        return self.line_number + "".join(self.cells).count("\n")


def collapse_spaces(text: str) -> str:
    """Replace each run of spaces and tabs between cells with one space."""
    lines = (_SPACE_SEPARATED_CELL.findall(line) if '"' in line else line.split() for line in text.split("\n"))
    return "\n".join(map(" ".join, lines))


def find_line_offset(text: str, line_number: int) -> int:
    """Return the offset at which a 1-based line starts, or `len(text)` if there is no such line."""
    offset = 0
    for _ in range(line_number - 1):
        offset = text.find("\n", offset) + 1 or len(text)
    return offset


def count_lines_from(text: str, line_number: int) -> int:
    """Count the non-blank lines from the 1-based `line_number` to the end of the text."""
    return sum(bool(line.strip()) for line in text[find_line_offset(text, line_number) :].split("\n"))


class TextSample:
    """The first lines of a text, divided into the leading `comments` and the lines below them."""

    def __init__(self, text: str) -> None:
        end = text.find("\n", max(find_line_offset(text, _MIN_SAMPLE_LINES), _MAX_SAMPLE_CHARACTERS))
        lines = (text if end < 0 else text[:end]).split("\n")
        self._start = next((index for index, line in enumerate(lines) if line.strip() and not COMMENT.match(line)), 0)
        self._lines = lines[self._start :]
        self.comments = [line for line in lines[: self._start] if line.strip()]

    def split_rows(self, separator: str) -> list[Row]:
        """Return the first rows below the comments, split at `separator`."""
        lines = map(collapse_spaces, self._lines) if separator == SPACES else self._lines
        reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
        rows: list[Row] = []
        consumed_count = 0
        for cells in reader:
            if "".join(cells).strip():
                rows.append(Row(self._start + consumed_count + 1, cells))
            if len(rows) == _MAX_SAMPLE_ROWS:
                break
            consumed_count = reader.line_num
        return rows


def drop_comments(rows: list[Row]) -> list[Row]:
    """Return the rows that do not start like a comment, or all rows if every one does."""
    return [row for row in rows if not COMMENT.match(row.cells[0])] or rows


def find_modal_width(rows: list[Row]) -> int:
    """Return the most frequent number of cells per row. The larger number wins a tie."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def count_numeric_cells(cells: Iterable[str]) -> int:
    """Count the cells that are numbers or missing values."""
    return sum(infer_number(cell) is not None for cell in cells)


def is_majority_numeric(cells: Iterable[str]) -> bool:
    """Return whether at least half of the non-blank cells are numbers or missing values."""
    nonblank_cells = [cell for cell in cells if cell.strip()]
    return 2 * count_numeric_cells(nonblank_cells) >= len(nonblank_cells)


def _is_missing(cell: str) -> bool:
    value = estimate_number(cell)
    return value is not None and math.isnan(value)


class ColumnProfile:
    """Statistics of a column, used to recognize rows that are not data.

    The first `candidate_count` cells are the ones to be tested, so the profile describes the cells after them.
    """

    def __init__(self, cells: Sequence[str], candidate_count: int) -> None:
        self._cells = cells
        self._candidate_count = candidate_count

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(cell.strip() for cell in self._cells)

    @cached_property
    def _values(self) -> list[str]:
        return [cell.strip() for cell in self._cells[self._candidate_count :] if not _is_missing(cell)]

    @cached_property
    def _numeric_fraction(self) -> float:
        return sum(estimate_number(cell) is not None for cell in self._values) / max(len(self._values), 1)

    @cached_property
    def _repeated_fraction(self) -> float:
        return sum(self._counts[cell] > 1 for cell in self._values) / max(len(self._values), 1)

    @property
    def _is_numeric(self) -> bool:
        return self._numeric_fraction >= _MIN_CONFORMING_FRACTION

    @property
    def is_uniform(self) -> bool:
        """Whether there are many values, and either all are numbers or all occur more than once."""
        return len(self._values) >= _MIN_UNIFORM_CELLS and 1 in (self._numeric_fraction, self._repeated_fraction)

    def is_typical(self, cell: str) -> bool:
        """Return whether `cell` is a number in a numeric column, or a value that occurs in the column."""
        if _is_missing(cell):
            return False
        return (estimate_number(cell) is not None and self._is_numeric) or cell.strip() in self._values

    def is_anomalous(self, cell: str) -> bool:
        """Return whether `cell` is unique non-numeric text in a column that is numeric or whose values repeat."""
        if estimate_number(cell) is not None or self._counts[cell.strip()] > 1:
            return False
        return self._is_numeric or self._repeated_fraction >= _MIN_CONFORMING_FRACTION
