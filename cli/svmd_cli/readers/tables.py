"""Builds a `Dataset` from the columns of a table in any format, by separating the labels from the features."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from svmd import Version
from svmd_cli.output import print_note
from svmd_cli.readers.cells import Cells, disambiguate_number, to_normalized_text, to_numeric_column, to_table_column
from svmd_cli.readers.dataset import LABEL_TAG, Dataset, FileFormat, ReadOptions, get_text_feature_names
from svmd_cli.readers.labels import MIN_CONTINUOUS_VALUES, LabelColumnContext, find_label_column
from svmd_table import (
    Array,
    Table,
    factorize,
    find_unambiguous_marks,
    has_formatted_numbers,
    normalize_column_name,
    to_text_column,
)


@dataclass(frozen=True)
class TextTable:
    """Named columns of unparsed text. The fields that `Dataset` also has mean the same here."""

    columns: dict[str, Cells]
    line_numbers: Array
    decimal_mark: str | None  # None if it is unknown.
    has_header: bool = True
    is_label_last: bool = False
    categorical_columns: tuple[str, ...] = ()
    has_nulls: bool = False


def convert_to_matrix(dataset: Dataset, features: Table, model: Version) -> Dataset:
    """Replace the dataset's rows with `features` as a numeric matrix, for a model that has no column names."""
    if dataset.has_header:
        print_note(f"{model.ref} was trained without column names, so the columns are used in file order")
    with dataset.add_error_locations():
        columns = [to_numeric_column(column, name) for name, column in features.columns.items()]
    return replace(dataset, rows=np.column_stack(columns))


def _split_label_column(dataset: Dataset, table: Table, label_name: str | None, options: ReadOptions) -> Dataset:
    features = Table({name: column for name, column in table.columns.items() if name != label_name})
    dataset = replace(dataset, rows=features)
    if label_name is not None:
        dataset = replace(dataset, labels=table.columns[label_name], tags={LABEL_TAG: label_name})
    if options.model is None or options.feature_names:
        return dataset
    return convert_to_matrix(dataset, features, options.model)


def from_typed_table(
    table: Table,
    file_format: FileFormat,
    options: ReadOptions,
    categorical_columns: tuple[str, ...] = (),
    line_numbers: Array | None = None,
) -> Dataset:
    """Build the dataset of a table whose file format stores each column's name and type."""
    label_name = find_label_column(LabelColumnContext(list(table.columns), options, file_format.label))
    dataset = Dataset(
        table, line_numbers=line_numbers, has_header=True, categorical_columns=categorical_columns, has_nulls=True
    )
    return _split_label_column(dataset, table, label_name, options)


def _apply_decimal_mark(
    column: Array, decimal_mark: str, is_label: bool, file_format: FileFormat, options: ReadOptions
) -> Array:
    """Rewrite a text column's ambiguous numbers for the server. Categories and classes are returned unchanged."""
    cells, codes = factorize(column)
    if options.is_training:
        has_classes = is_label and (file_format.exact_labels or len(cells) <= MIN_CONTINUOUS_VALUES)
        if has_classes or not has_formatted_numbers(cells):
            return column
        # A mark inferred from other columns applies only if this column's cells do not contradict it.
        column_mark = file_format.decimal or (decimal_mark if find_unambiguous_marks(cells) <= {decimal_mark} else None)
    elif options.is_for_model_before(3) or (is_label and options.model and options.model.classes):
        return column
    else:
        column_mark = file_format.decimal  # Without --decimal, the model's stored number format applies.
    return to_text_column([disambiguate_number(cell, column_mark) for cell in cells])[codes]


def from_text_table(source: TextTable, file_format: FileFormat, options: ReadOptions) -> Dataset:
    """Build the dataset of a text table. Labels and categorical columns stay text, so that `007` differs from `7`."""
    label_name = find_label_column(
        LabelColumnContext(list(source.columns), options, file_format.label, source.has_header, source.is_label_last)
    )
    text_names = (*options.text_columns, *get_text_feature_names(options.model), *source.categorical_columns)
    text_keys = set(map(normalize_column_name, text_names))

    def convert_column(name: str) -> Array:
        is_label = name == label_name
        is_text = normalize_column_name(name) in text_keys
        convert = to_normalized_text if is_label or is_text else to_table_column
        column = convert(source.columns[name], source.decimal_mark, source.line_numbers)
        is_used = is_label or options.can_be_feature(name)
        if column.dtype != object or source.decimal_mark is None or is_text or not is_used:
            return column
        return _apply_decimal_mark(column, source.decimal_mark, is_label, file_format, options)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow releases the GIL.
        table = Table(dict(zip(source.columns, pool.map(convert_column, source.columns), strict=True)))
    dataset = Dataset(
        table,
        line_numbers=source.line_numbers,
        has_header=source.has_header,
        categorical_columns=source.categorical_columns,
        has_nulls=source.has_nulls,
    )
    return _split_label_column(dataset, table, label_name, options)
