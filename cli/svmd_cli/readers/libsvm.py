"""Detects and reads LIBSVM's text format, in which each line is a label followed by `index:value` pairs.

scikit-learn's reader is not used: it takes a second to import, reports no line numbers, and rejects text labels,
unlabeled rows and unsorted indices.
"""

import re
from dataclasses import replace
from itertools import dropwhile, islice, pairwise

import numpy as np
import pyarrow.compute as pc

from svmd import InvalidInput, Version
from svmd_cli.output import print_note
from svmd_cli.readers.cells import (
    Cells,
    as_numpy,
    normalize_cell,
    to_arrow_indices,
    to_arrow_strings,
    to_normalized_text,
    to_numpy_mask,
    try_cast_to_float,
)
from svmd_cli.readers.dataset import FIRST_INDEX_TAG, ORIGIN_TAG, Dataset, FileFormat, ReadOptions, to_dense
from svmd_table import EXACT_INTEGER_LIMIT, Array, Csr, parse_float, to_text_column

_MAX_SPARSE_DENSITY = 0.35  # Above this fraction of nonzero values, the solver is faster on dense rows.

# Limits on the text that format detection examines.
_PROBED_CHARACTERS = 1 << 20
_PROBED_LINES = 50
_PROBED_TOKENS = 10

_NUMERIC_LABELS = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?(?:,[-+]?\d+)*,?"
_LABEL = rf"(?:{_NUMERIC_LABELS}|(?![\d/.-]+ )[^\s:,;|]+)"  # Excludes a date, or table cells, before a time of day.
_PAIR = r"\d+:(?:[-+.\deE]+|\?|[-+]?(?i:nan?|inf(?:inity)?))"
_PAIR_WITH_COMMAS = r"\d+:[-+.,\deE]+"
_ROW_PATTERNS = (
    re.compile(rf"(?:{_LABEL} )?(?:{_PAIR} )+"),
    re.compile(rf"{_NUMERIC_LABELS} (?:{_PAIR_WITH_COMMAS} )+"),
    re.compile(rf"(?:[^\s:]+ )?(?:{_PAIR_WITH_COMMAS} ){{2,}}"),
)
_COMMENT = re.compile(r"#.*")
_QUERY_ID = "qid:"
# The lenient patterns also accept commas or semicolons between pairs, and spaces after a colon.
_LENIENT_TOKEN = re.compile(r"(?:\d+: +)?[^\s,;]+")
_LENIENT_PAIR = re.compile(r"(?P<index>\d+): *(?P<value>[-+.\deE]+)")
_MINUTES = re.compile(r"[0-5]\d")
_TIME_OF_DAY = re.compile(rf"(?:[01]?\d|2[0-4]):{_MINUTES.pattern}")


def _get_first_lines(text: str) -> list[str]:
    """Return the lines that format detection examines, without their comments."""
    lines = text[:_PROBED_CHARACTERS].split("\n", _PROBED_LINES)[:_PROBED_LINES]
    return [line.partition("#")[0] for line in lines]


def _has_leading_pairs(text: str) -> bool:
    """Return whether the first line with a colon is a LIBSVM row, and the lines above it contain only labels."""
    for line in _get_first_lines(text):
        first_tokens = line.split(None, _PROBED_TOKENS)[:_PROBED_TOKENS]
        tokens = [token for token in first_tokens if not token.startswith(_QUERY_ID)]
        prefix = "".join(f"{token} " for token in tokens)
        if ":" in prefix:
            return any(pattern.fullmatch(prefix) for pattern in _ROW_PATTERNS)
        if len(tokens) > 1 or set(prefix) & set(",;"):
            return False
    return False


def _can_be_table(rows: list[list[str]]) -> bool:
    """Return whether all rows have the same number of tokens, and their indices are not those of dense rows."""
    indices = [[token.partition(":")[0] for token in row if ":" in token] for row in rows]
    dense_indices = [list(map(str, range(first, first + len(indices[0])))) for first in (0, 1)]
    is_dense = any(all(row == dense for row in indices) for dense in dense_indices)
    return len(set(map(len, rows))) == 1 and not is_dense


def should_read_as_libsvm(text: str, file_format: FileFormat, options: ReadOptions) -> bool:
    """Detect the format. Raise `InvalidInput` if the text could equally be a table with cells such as `9:10`."""
    if file_format.separator is not None or not _has_leading_pairs(text):
        return False
    rows = [tokens for line in _get_first_lines(text) if (tokens := line.split())]
    if file_format.first_index is not None or not _can_be_table(rows):
        return True
    if options.model:
        return bool(options.model.width)  # The width is 0 if the model takes only tables.
    pairs = [token for row in rows for token in row if ":" in token]
    if file_format.label or file_format.header is not None or all(map(_TIME_OF_DAY.fullmatch, pairs)):
        raise InvalidInput(
            f"{pairs[0]!r:.80} could be a table cell or a LIBSVM index:value pair; pass --separator spaces for a "
            "table, or --first-index 1 (or 0) for LIBSVM text"
        )
    return True


def _match_lenient_pairs(line: str) -> list[re.Match[str]]:
    """Return a line's first pairs, or none unless only pairs with increasing indices follow its labels."""
    tokens = [token[0] for token in islice(_LENIENT_TOKEN.finditer(line), _PROBED_TOKENS)]
    after_labels = list(dropwhile(lambda token: ":" not in token, tokens))
    pairs = [pair for token in after_labels if (pair := _LENIENT_PAIR.fullmatch(token))]
    is_increasing = all(float(left["index"]) < float(right["index"]) for left, right in pairwise(pairs))
    return pairs if is_increasing and len(pairs) == len(after_labels) else []


def reject_malformed_libsvm(text: str) -> None:
    """Reject LIBSVM text with the wrong separators. If it were read as a table, its pairs would become categories."""
    rows = []
    for line in filter(str.strip, _get_first_lines(text)):
        if not (pairs := _match_lenient_pairs(line)):
            return
        rows.append(pairs)
    can_be_times = all(_MINUTES.fullmatch(pair["value"]) for pairs in rows for pair in pairs)
    if not can_be_times and any(len(pairs) > 1 for pairs in rows):
        raise InvalidInput(
            "the rows contain index:value pairs, but LIBSVM text has one label and only spaces between its pairs, as "
            "in `1 1:0.5 2:3`; rewrite the file or, if it is a table, pass --separator"
        )


def _parse_numbers(cells: Cells, line_numbers: Array, decimal_mark: str) -> Array:
    """Parse the cells as floats. `line_numbers` has one entry per cell."""
    if (cast_values := try_cast_to_float(cells, decimal_mark)) is not None:
        return cast_values
    values = []
    for cell, line_number in zip(cells.to_pylist(), line_numbers.tolist(), strict=True):
        if "," in cell and decimal_mark != ",":
            raise InvalidInput(
                f"line {line_number}: {cell!r:.80} has a comma, but LIBSVM text has decimal points and spaces between "
                "its pairs; if it is a decimal comma, pass --decimal ,"
            )
        if (value := parse_float(normalize_cell(cell, decimal_mark))) is None:
            raise InvalidInput(f"line {line_number}: {cell!r:.80} is not a number")
        values.append(value)
    return np.array(values)


def _build_csr(pairs: Cells, row_indices: Array, line_numbers: Array, decimal_mark: str) -> Csr:
    """Build the matrix. `row_indices` has one entry per pair, and `line_numbers` one per row."""
    pair_lines = line_numbers[row_indices]
    parts = pc.split_pattern(pairs, ":")
    is_malformed = (as_numpy(pc.list_value_length(parts)) != 2) | to_numpy_mask(pc.ends_with(pairs, ":"))
    if is_malformed.any():
        index = int(is_malformed.argmax())
        raise InvalidInput(f"line {pair_lines[index]}: {pairs[index].as_py()!r:.80} is not written as index:value")
    numbers = _parse_numbers(parts.flatten(), np.repeat(pair_lines, 2), decimal_mark)
    indices = numbers[0::2]
    values = numbers[1::2]
    is_valid_index = (indices >= 0) & (indices < EXACT_INTEGER_LIMIT) & (indices == indices.round())
    if not is_valid_index.all():
        raise InvalidInput(f"line {pair_lines[is_valid_index.argmin()]}: an index must be a non-negative integer")

    columns = indices.astype(np.int64)
    is_same_row = np.diff(row_indices) == 0
    if (is_same_row & (np.diff(columns) < 0)).any():
        order = np.lexsort((columns, row_indices))
        columns = columns[order]
        values = values[order]
    if (is_duplicate := is_same_row & (np.diff(columns) == 0)).any():
        index = int(is_duplicate.argmax())
        raise InvalidInput(f"line {pair_lines[index]} has the index {columns[index]} twice")
    indptr = np.searchsorted(row_indices, np.arange(len(line_numbers) + 1))
    return Csr(data=values.copy(), indices=columns, indptr=indptr, shape=(len(line_numbers), int(columns.max()) + 1))


def _parse_text(text: str, decimal_mark: str | None) -> tuple[Csr, Array, Array]:
    """Return the rows with their indices as written, the labels as text ("" if absent), and the line numbers.

    Comments and SVMlight query IDs are skipped.
    """
    lines = pc.utf8_trim_whitespace(pc.split_pattern(to_arrow_strings([_COMMENT.sub("", text)]), "\n").flatten())
    nonblank_indices = np.flatnonzero(as_numpy(pc.binary_length(lines)))
    line_numbers = nonblank_indices + 1
    token_lists = pc.utf8_split_whitespace(lines.take(to_arrow_indices(nonblank_indices)))
    tokens = token_lists.flatten()
    row_starts = as_numpy(token_lists.offsets)
    first_tokens = tokens.take(to_arrow_indices(row_starts[:-1]))
    has_label = ~to_numpy_mask(pc.match_substring(first_tokens, ":"))

    is_pair = ~to_numpy_mask(pc.starts_with(tokens, _QUERY_ID))
    is_pair[row_starts[:-1][has_label]] = False
    pair_indices = np.flatnonzero(is_pair)
    row_indices = np.repeat(np.arange(len(line_numbers)), np.diff(row_starts))[pair_indices]
    rows = _build_csr(tokens.take(to_arrow_indices(pair_indices)), row_indices, line_numbers, decimal_mark or ".")

    if decimal_mark == ",":
        labels = to_normalized_text(first_tokens, ",", line_numbers)
    else:
        labels = to_text_column(first_tokens.to_pylist())
    labels[~has_label] = ""
    return rows, labels, line_numbers


def _reject_multilabel(labels: Array, line_numbers: Array) -> None:
    for label, line_number in zip(labels.tolist(), line_numbers.tolist(), strict=True):
        if "," in label:
            raise InvalidInput(
                f"line {line_number} has several labels, {label!r:.80}, but a model takes one per row; train one model "
                "per label, or pass --exact-labels to make each set a class, or --decimal , if this is one number"
            )


def _resolve_first_index(rows: Csr, first_index: int | None, model: Version | None) -> int:
    """Return the index of the first column: --first-index if given, or else the model's, or else the file's."""
    min_index = int(rows.indices.min())
    if first_index is None:
        if model is None:
            return min(min_index, 1)
        first_index = 0 if model.tags.get(FIRST_INDEX_TAG) == "0" else 1
        if FIRST_INDEX_TAG not in model.tags and min_index > 0 and rows.shape[1] <= model.width:
            print_note(
                "assuming that indices start at 1, as in LIBSVM; for scikit-learn's default, pass --first-index 0"
            )
    if min_index < first_index:
        raise InvalidInput("the file has the index 0, but indices start at 1; if they start at 0, pass --first-index 0")
    return first_index


def _count_training_rows(rows: Csr, options: ReadOptions) -> int:
    """Return the width of a precomputed kernel matrix."""
    return options.model.width if options.model and not options.is_training else rows.shape[0]


def _has_serial_numbers(rows: Csr, file_format: FileFormat, options: ReadOptions) -> bool:
    """Return whether index 0 holds the serial numbers of a precomputed kernel, rather than its first column."""
    values = rows.data[rows.indices == 0]
    if not options.is_precomputed or not len(values) or rows.shape[1] <= _count_training_rows(rows, options):
        return False
    return file_format.first_index != 0 or not (np.abs(np.modf(values)[0]) > 0).any()


def _order_by_serial_number(serial_numbers: Array, line_numbers: Array) -> Array:
    """Return the row order in which training row i corresponds to kernel column i."""
    row_count = len(serial_numbers)
    order = np.argsort(serial_numbers, kind="stable")
    mismatches = np.flatnonzero(serial_numbers[order] != np.arange(1, row_count + 1))
    if len(mismatches):
        index = order[mismatches[0]]
        raise InvalidInput(
            f"line {line_numbers[index]} has the serial number 0:{serial_numbers[index]:g}, but the {row_count} "
            f"training rows of a precomputed kernel must have each number from 1 to {row_count} once"
        )
    return order


def _build_kernel_dataset(rows: Csr, labels: Array, line_numbers: Array, options: ReadOptions) -> Dataset:
    """Convert rows of the form `0:serial 1:K(x, x1) 2:K(x, x2) ...`, dropping columns beyond the kernel's width."""
    matrix = to_dense(rows)
    order = np.arange(len(matrix))
    if options.is_training or options.model is None:
        order = _order_by_serial_number(matrix[:, 0], line_numbers)
    kernel = matrix[order, 1 : 1 + _count_training_rows(rows, options)]
    return Dataset(kernel, labels[order], line_numbers[order], tags={FIRST_INDEX_TAG: "1"})


def _move_index_zero_last(rows: Csr, model: Version) -> Csr:
    """Renumber index 0 as an extra feature, which is how LIBSVM treats it if the support vectors lack that index."""
    new_index = max(rows.shape[1], model.width + 1)
    indices = np.where(rows.indices == 0, new_index, rows.indices)
    return replace(rows, indices=indices, shape=(rows.shape[0], new_index + 1))


def _align_features(rows: Csr, file_format: FileFormat, options: ReadOptions) -> tuple[Csr | Array, int]:
    """Return the rows with 0-based indices and at least the model's width, and the file's first index."""
    model = options.model
    if model and file_format.first_index is None and not options.is_training:
        is_imported = model.tags.get(ORIGIN_TAG) == "libsvm" and model.tags.get(FIRST_INDEX_TAG) == "1"
        if is_imported and rows.indices.min() == 0:
            rows = _move_index_zero_last(rows, model)
    first_index = _resolve_first_index(rows, file_format.first_index, model)
    row_count = rows.shape[0]
    model_width = model.width if model else 0
    width = max(rows.shape[1] - first_index, model_width)  # Trailing all-zero columns do not appear in the file.
    rows = replace(rows, indices=rows.indices - first_index, shape=(row_count, width))
    if model and not options.is_training and not options.is_precomputed and width > model_width:
        return replace(rows, open_width=True), first_index
    is_dense = options.is_precomputed or len(rows.data) > _MAX_SPARSE_DENSITY * row_count * width
    return (to_dense(rows) if is_dense else rows), first_index


def read_libsvm(text: str, file_format: FileFormat, options: ReadOptions) -> Dataset:
    """Read LIBSVM text as a matrix. The dataset has labels if any row has one."""
    rows, labels, line_numbers = _parse_text(text, file_format.decimal)
    if options.needs_labels and not file_format.exact_labels:
        _reject_multilabel(labels, line_numbers)
    if _has_serial_numbers(rows, file_format, options):
        dataset = _build_kernel_dataset(rows, labels, line_numbers, options)
    else:
        X, first_index = _align_features(rows, file_format, options)
        dataset = Dataset(X, labels, line_numbers, tags={FIRST_INDEX_TAG: str(first_index)})
    return dataset if any(labels) else replace(dataset, labels=None)
