"""The dialect of a text table: its separator, its decimal mark and its quoting style."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from svmd import InvalidInput
from svmd_cli.readers.cells import find_valid_decimal_marks, infer_number
from svmd_cli.readers.dataset import apply_rules
from svmd_cli.readers.sample import SPACES, Row, TextSample, count_numeric_cells, drop_comments, find_modal_width

_DELIMITERS = "\t;|,"  # The earlier one wins a tie, because a comma can also be a decimal mark.
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": SPACES, "spaces": SPACES}
_DECIMAL = r"[-+]?\d+\.\d+(?:[eE][-+]?\d+)?"
_JOINED_DECIMALS = re.compile(
    rf'\s*{_DECIMAL} *(?P<separator>[^\w\s.+"-]+) *{_DECIMAL}(?: *(?P=separator) *{_DECIMAL})*'
)

_POSSIBLE_THOUSANDS = re.compile(r"\s*-?[1-9]\d?\d?\.\d{3}\s*")
_THREE_DIGIT_INTEGER = re.compile(r"\s*-?[1-9]\d\d\s*")

QUOTED_CELL = r'"[^"]*+(?:""[^"]*+)*+"'
BACKSLASH_ADVICE = 'if quotes in cells are escaped as \\", pass --quoting backslash'
_BACKSLASH_QUOTED_CELL = re.compile(r'"((?:[^"\\]|\\.)*+)"', re.DOTALL)
_BACKSLASH_ESCAPE = re.compile(r'\\(["\\])')


@dataclass(frozen=True)
class Split:
    """The sampled rows, split at one candidate separator."""

    separator: str
    rows: list[Row]
    width: int  # The most frequent number of cells per row.
    consistency: float  # The fraction of rows that have `width` cells, or 0 if `width` is 1.

    @classmethod
    def from_sample(cls, sample: TextSample, separator: str) -> Self:
        rows = drop_comments(sample.split_rows(separator))
        width = find_modal_width(rows)
        consistency = sum(len(row.cells) == width for row in rows) / len(rows) if width > 1 else 0.0
        return cls(separator, rows, width, consistency)

    @property
    def last_cells(self) -> list[str]:
        """The last row that has `width` cells, which is the least likely to be a title or a header."""
        return next((row.cells for row in reversed(self.rows) if len(row.cells) == self.width), [])


class SeparatorCandidates(NamedTuple):
    """The input of the separator rules: the most consistent split at a delimiter, and the split at whitespace."""

    delimited: Split
    spaced: Split

    @classmethod
    def from_sample(cls, sample: TextSample) -> Self:
        splits = [Split.from_sample(sample, separator) for separator in _DELIMITERS]
        return cls(max(splits, key=lambda split: split.consistency), Split.from_sample(sample, SPACES))


def _contains_aligned_numbers(cell: str) -> bool:
    """Return True for `5.5 4.3` and `5  4`, but False for `5 200` or a telephone number."""
    tokens = cell.split()
    number_count = count_numeric_cells(tokens)
    return number_count > 1 and 2 * number_count >= len(tokens) and ("." in cell or "  " in cell.strip())


def match_repeated_tabs(candidates: SeparatorCandidates) -> str | None:
    """Select whitespace if rows differ in their number of tabs, but agree when each run of tabs counts as one."""
    delimited, spaced = candidates
    if delimited.separator == "\t" and spaced.consistency > delimited.consistency and spaced.width <= delimited.width:
        return SPACES
    return None


def match_aligned_numbers(candidates: SeparatorCandidates) -> str | None:
    """Select whitespace if it is as consistent as the delimiter, which leaves several numbers in one cell."""
    delimited, spaced = candidates
    if delimited.separator not in "\t," or not 0 < delimited.consistency <= spaced.consistency:
        return None
    return SPACES if any(map(_contains_aligned_numbers, delimited.last_cells)) else None


def match_spaced_decimal_commas(candidates: SeparatorCandidates) -> str | None:
    """Select whitespace if every comma is a decimal mark, as in `5,5 4,3 low`."""
    delimited, spaced = candidates
    if delimited.separator != "," or not 0 < delimited.consistency <= spaced.consistency:
        return None
    comma_cells = [cell for cell in spaced.last_cells if "," in cell]
    if len(comma_cells) > 1 and all("," in find_valid_decimal_marks(cell) for cell in comma_cells):
        return SPACES
    return None


def match_delimiter(candidates: SeparatorCandidates) -> str | None:
    """Select the most consistent delimiter if it produces several columns. This is the common case."""
    return candidates.delimited.separator if candidates.delimited.consistency else None


def match_symbol_between_decimals(candidates: SeparatorCandidates) -> str | None:
    """Select any other symbol between decimal numbers, as in `5.5:4.3` or `5.5 & 4.3`."""
    match = _JOINED_DECIMALS.fullmatch(" ".join(candidates.spaced.last_cells))
    return match["separator"] if match else None


def match_spaced_numbers(candidates: SeparatorCandidates) -> str | None:
    """Select whitespace if it separates several numbers."""
    return SPACES if count_numeric_cells(candidates.spaced.last_cells) > 1 else None


def match_equal_token_counts(candidates: SeparatorCandidates) -> str | None:
    """Select whitespace if all rows have the same number of tokens. Two non-numeric tokens could be one full name."""
    spaced = candidates.spaced
    is_regular = spaced.consistency == 1 and len(spaced.rows) > 1
    return SPACES if is_regular and (spaced.width > 2 or count_numeric_cells(spaced.last_cells)) else None


SEPARATOR_RULES = (
    match_repeated_tabs,
    match_aligned_numbers,
    match_spaced_decimal_commas,
    match_delimiter,
    match_symbol_between_decimals,
    match_spaced_numbers,
    match_equal_token_counts,
)


def resolve_separator(sample: TextSample, separator_flag: str | None) -> str:
    """Return the separator that --separator specifies, or else infer it. A single-column table gets a comma."""
    if separator_flag is None:
        return apply_rules(SEPARATOR_RULES, SeparatorCandidates.from_sample(sample), default=",")
    if not separator_flag or set(separator_flag) & set('"\r\n'):
        raise InvalidInput(f"--separator is {separator_flag!r}, but must be the text between two cells, tab or spaces")
    return _SEPARATOR_ALIASES.get(separator_flag, separator_flag.strip(" ") or SPACES)


def _requires_decimal_mark(cell: str, mark: str) -> bool:
    """Return whether `cell` is a number only under `mark`, and has it or several of the other mark's separators."""
    other_mark = "," if mark == "." else "."
    return (mark in cell or cell.count(other_mark) > 1) and find_valid_decimal_marks(cell) == [mark]


def _reject_ambiguous_thousands_separator(rows: list[Row], separator: str) -> None:
    """Reject `1.234` in a semicolon-separated file, or in a column that also has an integer such as `987`.

    Semicolons are common in locales where the point separates thousands. Comma-separated files are exempt.
    """
    if separator == ",":
        return
    suspects = {index for row in rows for index, cell in enumerate(row.cells) if _THREE_DIGIT_INTEGER.fullmatch(cell)}
    for row in rows:
        for index, cell in enumerate(row.cells):
            if (separator == ";" or index in suspects) and _POSSIBLE_THOUSANDS.fullmatch(cell):
                raise InvalidInput(
                    f"line {row.line_number}: {cell!r} could have a thousands point; pass --decimal , or --decimal ."
                )


def infer_decimal_mark(rows: list[Row], separator: str) -> str | None:
    """Return the only decimal mark that some cell requires, as `39,1` does. With None, each cell determines its own."""
    cells = {cell for row in rows for cell in row.cells}
    required_marks = [mark for mark in ".," if any(_requires_decimal_mark(cell, mark) for cell in cells)]
    if len(required_marks) == 1:
        return required_marks[0]
    _reject_ambiguous_thousands_separator(rows, separator)
    return None


def _quote(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _build_cell_end_class(separator: str) -> str:
    """Return the characters that end an unquoted cell, for use in a regular expression's character class."""
    return r"\s" if separator == SPACES else rf"\n{re.escape(separator)}"


def convert_backslash_escapes(text: str) -> str:
    """Rewrite `\\"` and `\\\\` in quoted cells in the style of RFC 4180."""
    return _BACKSLASH_QUOTED_CELL.sub(lambda cell: _quote(_BACKSLASH_ESCAPE.sub(r"\1", cell[1])), text)


def escape_literal_quotes(text: str, separator: str) -> str:
    """Quote each cell that starts with a quote, so that the original quote remains part of the value."""
    cell_end = _build_cell_end_class(separator)
    return re.sub(rf'(?<![^{cell_end}]) *+("[^{cell_end}]*+)', lambda cell: _quote(cell[1]), text)


def reject_backslash_escapes(text: str, separator: str) -> None:
    """Reject a quoted cell that a `\\"` closes early, because the rest of it would be split at the next separator."""
    if '\\"' not in text:
        return
    cell_end = _build_cell_end_class(separator)
    # The rest of such a cell is text directly after the quote, or a later quote on the line that starts no cell.
    remainder = re.compile(rf'[^ {cell_end}]|[^"\n]*[^" {cell_end}]"')
    for cell in re.finditer(rf"(?<![^{cell_end}]) *+{QUOTED_CELL}", text):
        if '\\"' in cell[0] and remainder.match(text, cell.end()):
            line_number = text.count("\n", 0, cell.start()) + 1
            raise InvalidInput(f"line {line_number} has text after a cell's closing quote; {BACKSLASH_ADVICE}")


def reject_unclosed_quote(lines: Sequence[str], first_line: int, separator: str) -> None:
    """Reject the `lines` of a multi-line row unless each quoted cell is closed at the end of the cell."""
    escaped_separator = re.escape(separator)
    cell = rf'(?:{QUOTED_CELL} *|(?!")[^\n{escaped_separator}]*+)'
    if not re.fullmatch(rf"{cell}(?:{escaped_separator}{cell})*", "\n".join(lines)):
        advice = "if quotes are ordinary characters in this file, pass --quoting none"
        if '\\"' in lines[0]:
            advice = BACKSLASH_ADVICE
        raise InvalidInput(f"line {first_line} opens a quote that does not close; {advice}")


def _is_consistent_with_column(cells: Sequence[str], column: Sequence[str]) -> bool:
    """Return whether all `cells` occur in `column`, or both contain only numbers."""
    values = {value.strip() for value in column}
    if values.issuperset(cell.strip() for cell in cells):
        return True
    return all(infer_number(cell) is not None for cell in (*cells, *values))


def _can_be_separate_rows(lines: Sequence[str], separator: str, width: int, sample_rows: Sequence[Row]) -> bool:
    """Return whether each line of a multi-line row would be a complete row if quotes were ordinary characters."""
    rows = [line.split(separator) for line in lines if line]
    if any(len(cells) != width for cells in rows):
        return False
    if width > 2 or separator == "\t":
        return True
    # Prose with one comma per line also splits into two cells, so one column must also match the other rows.
    other_rows = [row.cells for row in sample_rows if len(row.cells) == width and "\n" not in "".join(row.cells)]
    columns = zip(zip(*rows, strict=True), zip(*other_rows, strict=True), strict=False)
    return width == 2 and any(_is_consistent_with_column(cells, column) for cells, column in columns)


def reject_rows_in_quotes(
    lines: Sequence[str], first_line: int, separator: str, width: int, sample_rows: Sequence[Row]
) -> None:
    """Reject the `lines` of a multi-line row if two stray quotes may have merged several rows into it."""
    if _can_be_separate_rows(lines, separator, width, sample_rows):
        raise InvalidInput(
            f"line {first_line} opens a quote that closes only at line {first_line + len(lines) - 1}, and the lines "
            "between look like rows; pass --quoting none if they are, or --quoting double if they are one cell"
        )
