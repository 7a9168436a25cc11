"""Reads CSV, TSV and other delimited text: infers the dialect and the header, and then parses the body."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from svmd import InvalidInput
from svmd_cli.readers.body import Body, Layout, read_body, reject_extra_header_rows, reject_footer
from svmd_cli.readers.cells import Cells, as_numpy, to_numpy_mask, try_cast_to_float
from svmd_cli.readers.dataset import LABEL_TAG, NO_ROWS_MESSAGE, Dataset, FileFormat, ReadOptions
from svmd_cli.readers.dialect import (
    convert_backslash_escapes,
    escape_literal_quotes,
    infer_decimal_mark,
    reject_backslash_escapes,
    resolve_separator,
)
from svmd_cli.readers.header import POSITIONAL_NAME, Header, HeaderContext, find_header
from svmd_cli.readers.labels import get_expected_label_names
from svmd_cli.readers.sample import (
    COMMENT,
    COMMENT_CHARACTERS,
    SPACES,
    Row,
    TextSample,
    collapse_spaces,
    drop_comments,
    find_line_offset,
    is_majority_numeric,
)
from svmd_cli.readers.tables import TextTable, from_text_table
from svmd_table import Array, collect_columns

_UNIT_SEPARATOR = "\x1f"  # Replaces a multi-byte separator, because PyArrow splits only at a single byte.
_PANDAS_INDEX_NAME = "Unnamed: 0"  # pandas' name for an unnamed first column. The server treats it as a saved index.


def _find_full_width_comments(body: Body, sample_rows: list[Row], separator: str) -> Array:
    """Return the indices of comments that have one cell per column. In a text column, such rows count as data."""
    if separator != SPACES and not is_majority_numeric(row.cells[0] for row in sample_rows):
        return np.empty(0, np.int64)
    return np.flatnonzero(to_numpy_mask(pc.match_substring_regex(body.columns[0], f"^{COMMENT.pattern}")))


def _find_row_name_problem(body: Body, decimal_mark: str | None, is_unambiguous: bool) -> str | None:
    """Return why the first cells cannot be row names. `is_unambiguous` rules out unquoted separators in cells."""
    names = body.columns[0]
    codes = as_numpy(names.dictionary_encode().indices)
    duplicates = np.flatnonzero(codes != np.arange(len(codes)))
    if len(duplicates):
        return f"{names[int(duplicates[0])].as_py()!r:.80} is repeated at line {body.line_numbers[duplicates[0]]}"
    values = try_cast_to_float(names, decimal_mark)
    if values is not None and (np.modf(values)[0] != 0).any():
        return "they have fractions"
    return None if is_unambiguous else "they are not quoted"


def _check_row_names(body: Body, text: str, separator: str, decimal_mark: str | None, options: ReadOptions) -> None:
    """Reject rows that have one cell more than the header, unless their first cells are clearly row names."""
    line_number = int(body.line_numbers[0])
    is_quoted = text.startswith('"', find_line_offset(text, line_number))
    is_model_feature = not options.is_training and _PANDAS_INDEX_NAME in options.feature_names
    if problem := _find_row_name_problem(body, decimal_mark, is_quoted or separator == "\t" or is_model_feature):
        width = len(body.columns)
        raise InvalidInput(
            f"line {line_number} has {width} cells, but the header has {width - 1} names; name every column, and "
            f"quote any cell that contains the separator. The first cells were not read as row names because "
            f"{problem}; if they are row names, pass --row-names"
        )


def _fill_column_names(header_names: list[str], feature_names: Sequence[str]) -> list[str]:
    """Return the header's names, with a generated name in place of each empty one."""
    default_names = [f"column{position}" for position in range(1, len(header_names) + 1)]
    if any(header_names):
        if default_names[0] not in feature_names:
            default_names[0] = _PANDAS_INDEX_NAME
        return [name or default for name, default in zip(header_names, default_names, strict=True)]
    if len(feature_names) == len(header_names) and all(map(POSITIONAL_NAME.fullmatch, feature_names)):
        return list(feature_names)  # The file has no label column, so the numbering skips its position.
    return default_names


def _is_blank(cells: Cells) -> bool:
    return not as_numpy(pc.binary_length(pc.utf8_trim_whitespace(cells))).any()


def _select_columns(body: Body, header: Header, names: list[str], feature_names: Sequence[str]) -> dict[str, Cells]:
    """Return the columns by name, dropping those that are unnamed, blank and not needed by the model."""
    required_names = {*header.names, *feature_names}
    if not header.names[-1] and names != list(feature_names):
        required_names.discard(names[-1])  # A trailing separator produces a blank last column.
    columns = zip(names, body.columns, strict=True)
    return collect_columns((name, cells) for name, cells in columns if name in required_names or not _is_blank(cells))


def _drop_last_lines(text: str, line_count: int) -> str:
    """Remove the last `line_count` non-blank lines."""
    lines = text.split("\n")
    while lines and line_count:
        line_count -= bool(lines.pop().strip())
    return "".join(f"{line}\n" for line in lines)


def _normalize_text(text: str, file_format: FileFormat) -> tuple[str, str, TextSample]:
    """Return the text with a one-byte separator, RFC 4180 quoting and no footer, then that separator and a sample."""
    text = text.replace("\n\ufeff", "\n")  # Concatenated files each keep their byte-order mark.
    if file_format.footer_lines:
        text = _drop_last_lines(text, file_format.footer_lines)
    quoting = file_format.quoting
    if quoting == "backslash":
        text = convert_backslash_escapes(text)
    sample = TextSample(text.replace('"', "'") if quoting == "none" else text)
    separator = resolve_separator(sample, file_format.separator)
    if len(separator.encode()) > 1:
        text = text.replace(separator, _UNIT_SEPARATOR)
        separator = _UNIT_SEPARATOR
    if quoting == "none":
        text = escape_literal_quotes(text, separator)
    elif quoting is None:
        reject_backslash_escapes(text, separator)
    return (collapse_spaces(text) if separator == SPACES else text), separator, TextSample(text)


def read_delimited(text: str, file_format: FileFormat, options: ReadOptions) -> Dataset:
    # 1. Resolve the separator and the quoting style.
    text, separator, sample = _normalize_text(text, file_format)

    # 2. Infer the header and the decimal mark from the first rows.
    rows = sample.split_rows(separator)
    if not rows:
        raise InvalidInput(NO_ROWS_MESSAGE)
    label_names = get_expected_label_names(file_format, options)
    expected_names = [*options.feature_names, *options.referenced_columns, *label_names]
    header_flag = file_format.header
    if header_flag is None and (file_format.header_rows or file_format.row_names):
        header_flag = True
    context = HeaderContext(rows, sample.comments, separator, expected_names, header_flag)
    header = find_header(context, row_count=file_format.header_rows or 1)
    sample_rows = drop_comments([row for row in rows if row.line_number > header.last_line])
    decimal_mark = file_format.decimal or infer_decimal_mark(sample_rows, separator)

    # 3. Parse the body.
    has_header = any(header.names)
    layout = Layout(
        separator=separator,
        width=len(header.names),
        first_line=header.last_line + 1,
        is_last_cell_optional=has_header and not header.names[-1],
        sample_rows=sample_rows if file_format.quoting is None else None,
    )
    body = read_body(text[find_line_offset(text, layout.first_line) :], layout, header.raw_cells)
    if any(character in text for character in COMMENT_CHARACTERS):
        body = body.drop_rows(_find_full_width_comments(body, sample_rows, separator))
    if not len(body):
        raise InvalidInput(NO_ROWS_MESSAGE)
    if header.has_row_names and not file_format.row_names:
        _check_row_names(body, text, separator, decimal_mark, options)

    # 4. Convert the columns.
    names = _fill_column_names(header.names, options.feature_names)
    columns = _select_columns(body, header, names, options.feature_names)
    dataset = from_text_table(TextTable(columns, body.line_numbers, decimal_mark, has_header), file_format, options)

    # 5. Reject extra header rows and a footer, unless a flag specifies their number.
    if options.is_training or options.needs_labels:
        label_index = names.index(dataset.tags[LABEL_TAG]) if LABEL_TAG in dataset.tags else None
        if has_header and file_format.header_rows is None:
            reject_extra_header_rows(body, label_index)
        if file_format.footer_lines is None:
            reject_footer(body, label_index, text)
    return dataset
