"""Finds a table's label column, drops the rows whose label is missing, and infers the type of the labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from svmd import InvalidInput
from svmd_cli.output import print_note
from svmd_cli.readers.cells import normalize_width
from svmd_cli.readers.dataset import LABEL_TAG, Dataset, FileFormat, ReadOptions, apply_rules
from svmd_table import (
    EXACT_INTEGER_LIMIT,
    MISSING_VALUE_STRINGS,
    MULTILABEL_HINT,
    NESTED_PLACEHOLDER,
    Array,
    Csr,
    Table,
    estimate_number,
    factorize,
    find_column,
    has_formatted_numbers,
    is_in_int64_range,
    normalize_category,
    normalize_column_name,
    normalize_text,
    parse_float,
    to_text_column,
)

_UNAMBIGUOUS_LABEL_NAMES = ("label", "target", "class")
_CONVENTIONAL_LABEL_NAMES = (*_UNAMBIGUOUS_LABEL_NAMES, "y")  # "y" can also be a coordinate, or a cell meaning "yes".
_NO_LABEL_COLUMN = ""  # A rule's result if the table has no labels. Column names are never empty.

_ZERO_PADDED = re.compile(r"\s*0\d")
_INTEGER = re.compile(r"\s*[-+]?\d{1,1000}\s*")
_LIST_LITERAL = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)
_ITEM_BOUNDARY = re.compile(r"""[\w'"] ?, ?[-\w'"]|['"] ['"]|\d \d""")  # NumPy prints no commas.

MIN_CONTINUOUS_VALUES = 20  # Distinct numbers in a continuous target.
_MAX_MARKER_COUNT = 3  # Up to this many distinct strings in a continuous target mark missing values, as `#NULL!` does.
_MAX_TYPO_FRACTION = 0.02  # Among numeric labels, strings in a smaller fraction of the rows are treated as typos.
# A missing value marker that occurs in this many rows, and in this fraction of them, is frequent enough to be a class.
_MIN_CLASS_ROWS = 5
_MIN_CLASS_FRACTION = 0.1


@dataclass(frozen=True)
class LabelColumnContext:
    """The input of the rules that select the label column."""

    names: list[str]
    options: ReadOptions
    label_flag: str | None = None  # The value of --label.
    has_header: bool = True  # False if `names` were generated.
    is_label_last: bool = False  # Whether the file format conventionally has the label last.

    @cached_property
    def non_feature_names(self) -> list[str]:
        feature_keys = set(map(normalize_column_name, self.options.feature_names))
        return [name for name in self.names if normalize_column_name(name) not in feature_keys]


def match_label_flag(context: LabelColumnContext) -> str | None:
    """Resolve --label as a column name, or else as a 1-based column number, which counts from the end if negative."""
    label, names = context.label_flag, context.names
    if label is None:
        return None
    if (name := find_column(label, names)) is not None:
        return name
    if label.removeprefix("-").isdecimal() and 0 < abs(position := int(label)) <= len(names):
        return names[position - 1 if position > 0 else position]
    raise InvalidInput(f"the file has no column {label!r}; its columns are {', '.join(names):.400}")


def match_one_class_label(context: LabelColumnContext) -> str | None:
    """Accept only an unambiguous name in one-class training, where "y" or the last column may be a feature."""
    if context.options.needs_labels or context.options.model:
        return None
    return next(
        (name for name in context.names if normalize_column_name(name) in _UNAMBIGUOUS_LABEL_NAMES), _NO_LABEL_COLUMN
    )


def match_matrix_model_width(context: LabelColumnContext) -> str | None:
    """Select no column if the model takes a matrix and needs every column as a feature."""
    model = context.options.model
    return _NO_LABEL_COLUMN if model and not model.features and len(context.names) == model.width else None


def match_training_label_name(context: LabelColumnContext) -> str | None:
    """Select the training file's label column. A file whose header lacks that name has no labels."""
    if context.options.label_name is None:
        return None
    key = normalize_column_name(context.options.label_name)
    default = _NO_LABEL_COLUMN if context.has_header else None
    return next((name for name in context.non_feature_names if normalize_column_name(name) == key), default)


def match_conventional_name(context: LabelColumnContext) -> str | None:
    """Select the column named "label", or else the only column named "target", "class" or "y"."""
    candidates = [
        name for name in context.non_feature_names if normalize_column_name(name) in _CONVENTIONAL_LABEL_NAMES
    ]
    matches = [name for name in candidates if normalize_column_name(name) == "label"] or candidates
    return matches[0] if len(matches) == 1 else None


def match_last_column(context: LabelColumnContext) -> str | None:
    """Select the last column of an ARFF file or of a file without a header."""
    candidates = context.non_feature_names
    return candidates[-1] if candidates and (context.is_label_last or not context.has_header) else None


def match_only_non_feature(context: LabelColumnContext) -> str | None:
    """Select the only column that is not one of the model's features."""
    candidates = context.non_feature_names
    return candidates[0] if context.options.feature_names and len(candidates) == 1 else None


LABEL_COLUMN_RULES = (
    match_label_flag,
    match_one_class_label,
    match_matrix_model_width,
    match_training_label_name,
    match_conventional_name,
    match_last_column,
    match_only_non_feature,
)


def find_label_column(context: LabelColumnContext) -> str | None:
    """Return the name of the label column, or None if the table has none."""
    return apply_rules(LABEL_COLUMN_RULES, context, default=_NO_LABEL_COLUMN) or None


def get_expected_label_names(file_format: FileFormat, options: ReadOptions) -> tuple[str, ...]:
    """Return the label column names that identify a row as the header."""
    name = file_format.label or options.label_name
    return (name,) if name else _UNAMBIGUOUS_LABEL_NAMES


def _has_same_case_pattern(marker: str, class_name: str) -> bool:
    """Return whether both have the same length and capitalization, as NA and EU or Na and Cl do."""
    is_same_case = list(map(str.isupper, marker)) == list(map(str.isupper, class_name))
    return marker.isalpha() and class_name.isalpha() and is_same_case and not marker.islower()


def _can_be_class(marker: str, row_counts: Counter[str], class_names: Collection[str]) -> bool:
    is_frequent = row_counts[marker] >= max(_MIN_CLASS_ROWS, _MIN_CLASS_FRACTION * row_counts.total())
    has_letters = any(map(str.isalpha, marker))
    return has_letters and (is_frequent or any(_has_same_case_pattern(marker, name) for name in class_names))


def _find_missing_labels(column: Array, has_nulls: bool, file_format: FileFormat, options: ReadOptions) -> Array:
    """Return a mask of the rows whose label is missing.

    A marker such as `NA` can also be a class (North America). In training, an ambiguous marker raises `InvalidInput`.
    """
    if column.dtype != object:
        missing_values = [value for cell in file_format.missing_labels if (value := parse_float(cell)) is not None]
        return np.isnan(column) | np.isin(column, missing_values)
    cells, codes = factorize(column)
    cells = [cell.strip() for cell in cells]
    classes = options.model.classes if options.model else []
    missing = {"", *file_format.missing_labels}
    markers = [
        cell
        for cell in cells
        if normalize_text(cell) in MISSING_VALUE_STRINGS and cell not in missing and cell not in classes
    ]
    class_names = set(cells).difference(missing, markers)
    has_text_classes = any(estimate_number(name) is None for name in class_names)
    if file_format.exact_labels or (has_nulls and has_text_classes):
        markers = []
    if markers and has_text_classes and options.is_training:
        row_counts = Counter(cells[code] for code in codes.tolist())
        for marker in markers:
            if _can_be_class(marker, row_counts, class_names):
                raise InvalidInput.from_row(
                    int(np.argmax(codes == cells.index(marker))),
                    f"the label {marker!r}",
                    f" could be a class or a missing value, and {row_counts[marker]:,} rows have it; pass "
                    f"--exact-labels if it is a class, or --missing-label {marker} to drop those rows",
                )
    missing.update(markers)
    return np.array([cell in missing for cell in cells], bool)[codes]


@dataclass(frozen=True)
class _LabelCells:
    """The distinct cells of a label column. Each type rule returns one label per cell, or None if it does not apply."""

    cells: list[str]
    codes: Array  # For each row, its index in `cells`.
    model_classes: list[Any]  # Empty without a model.
    exact_labels: bool

    @cached_property
    def values(self) -> Array:
        """The value of each cell, or NaN if it is not a number."""
        return np.array([parse_float(cell) for cell in self.cells], np.float64)

    def create_error(self, cell_index: int, problem: str, advice: str) -> InvalidInput:
        """Return an error about the first row that contains `cells[cell_index]`."""
        return InvalidInput.from_row(int(np.argmax(self.codes == cell_index)), problem, advice)


def _normalize_unicode(name: str) -> str:
    return unicodedata.normalize("NFC", normalize_width(name))


def _to_text_labels(labels: _LabelCells) -> Array:
    """Return text labels. Those that differ only in Unicode normalization or width become their shortest variant."""
    names = [" ".join(cell.split()) for cell in labels.cells]
    shortest_variants: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (len(name.encode()), name)):
        shortest_variants.setdefault(_normalize_unicode(name), name)
    names = [shortest_variants[_normalize_unicode(name)] for name in names]
    first_variants: dict[str, str] = {}
    for index, name in enumerate(names):
        first_variant = first_variants.setdefault(normalize_text(name), name)
        if first_variant != name and not labels.exact_labels:
            raise labels.create_error(
                index,
                f"the label {name!r:.80}",
                f" differs from {first_variant!r:.80} only in case or punctuation; "
                "make them identical, or pass --exact-labels if they are two classes",
            )
    return to_text_column(names)


def _cast_to_int_if_exact(values: Array) -> Array:
    """Return floats as int64 if all of them are exactly represented integers, and any other array unchanged."""
    is_integral = values.dtype.kind == "f" and (np.abs(values) < EXACT_INTEGER_LIMIT).all() and not (values % 1).any()
    return values.astype(np.int64) if is_integral else values


def _match_model_text_classes(labels: _LabelCells) -> Array | None:
    """Map cells to a model's text classes, ignoring case and number formatting (a spreadsheet saves 01 as 1)."""
    classes = labels.model_classes
    if not classes or not isinstance(classes[0], str):
        return None
    by_category = {normalize_category(label): label for label in classes}
    approximate = by_category if len(by_category) == len(classes) else {}
    approximate |= {normalize_text(label): label for label in classes}
    exact = {_normalize_unicode(label): label for label in classes} | {label: label for label in classes}
    names = [" ".join(cell.split()) for cell in labels.cells]
    return to_text_column(
        [
            exact.get(name)
            or exact.get(_normalize_unicode(name))
            or approximate.get(normalize_text(name))
            or approximate.get(normalize_category(name), name)
            for name in names
        ]
    )


def _match_codes(labels: _LabelCells) -> Array | None:
    """Keep labels as text with --exact-labels or a leading zero, unless the model's classes are numbers."""
    if labels.model_classes:
        return None
    is_text = labels.exact_labels or any(_ZERO_PADDED.match(normalize_width(cell)) for cell in labels.cells)
    return _to_text_labels(labels) if is_text else None


def _match_text(labels: _LabelCells) -> Array | None:
    """Keep all labels as text if any is not a number, but reject such a label if it is rare or the rest continuous."""
    if not np.isnan(labels.values).any():
        return None
    is_text = np.isnan(np.array(list(map(estimate_number, labels.cells)), np.float64))
    number_cells = list(compress(labels.cells, ~is_text))
    if len(number_cells) < MIN_CONTINUOUS_VALUES or not has_formatted_numbers(number_cells):
        is_text = np.isnan(labels.values)  # Classes such as 10mg or 12B count as text.
    is_rare = is_text[labels.codes].mean() < _MAX_TYPO_FRACTION
    is_continuous = is_text.sum() <= _MAX_MARKER_COUNT and (~is_text).sum() >= MIN_CONTINUOUS_VALUES
    if is_text.any() and (is_rare or is_continuous) and not labels.exact_labels:
        index = int(is_text.argmax())
        cell = labels.cells[index]
        advice = (
            f"; correct it, or pass --missing-label {cell!r:.80} to drop its rows, or --exact-labels if it is a class"
        )
        raise labels.create_error(index, f"the labels are numbers, except {cell!r:.80}", advice)
    return _to_text_labels(labels)


def _match_booleans(labels: _LabelCells) -> Array | None:
    is_boolean = all(normalize_text(cell) in ("true", "false") for cell in labels.cells)
    return labels.values.astype(bool) if is_boolean else None


def _match_integers(labels: _LabelCells) -> Array | None:
    """Parse integers exactly, even above 2^53. They stay text if any exceeds int64."""
    if not all(map(_INTEGER.fullmatch, labels.cells)):
        return None
    integers = list(map(int, labels.cells))
    return np.array(integers) if all(map(is_in_int64_range, integers)) else to_text_column(list(map(str, integers)))


_LABEL_TYPE_RULES = (_match_model_text_classes, _match_codes, _match_text, _match_booleans, _match_integers)


def _convert_labels(column: Array, model_classes: list[Any], exact_labels: bool) -> Array:
    """Convert a column that has no missing values to the type that the rules infer, or else to numbers."""
    if column.dtype != object:
        return _cast_to_int_if_exact(column)
    cells, codes = factorize(column)
    labels = _LabelCells(cells, codes, model_classes, exact_labels)
    return apply_rules(_LABEL_TYPE_RULES, labels, default=_cast_to_int_if_exact(labels.values))[codes]


def _reject_multilabel(column: Array, name: str | None, allow_list_literals: bool) -> None:
    """Reject a column of lists. That includes text such as "['a', 'b']", unless `allow_list_literals` is set."""
    if column.ndim != 1 or (column.dtype == object and NESTED_PLACEHOLDER in set(column.tolist())):
        raise InvalidInput(f"the label column {name!r:.80} contains lists or records{MULTILABEL_HINT}")
    if column.dtype != object or allow_list_literals:
        return
    cells = set(column.tolist()) - {""}
    if all(map(_LIST_LITERAL.fullmatch, cells)) and any(map(_ITEM_BOUNDARY.search, cells)):
        raise InvalidInput(
            f"the label column {name!r:.80} contains lists such as {max(cells, key=len)!r:.80}{MULTILABEL_HINT}, "
            "or pass --exact-labels to make each list a class"
        )


def prepare_labels(dataset: Dataset, file_format: FileFormat, options: ReadOptions) -> Dataset:
    """Drop the rows whose label is missing, and convert the remaining labels to their inferred type."""
    labels, rows = dataset.labels, dataset.rows
    if labels is None:
        choices = f": {', '.join(rows.columns):.400}" if isinstance(rows, Table) else ", as a column number from 1"
        raise InvalidInput(f"specify the label column with --label{choices}")
    classes = options.model.classes if options.model else []
    with dataset.add_error_locations():
        allow_list_literals = file_format.exact_labels or bool(classes)
        _reject_multilabel(labels, dataset.tags.get(LABEL_TAG), allow_list_literals)
        has_label = ~_find_missing_labels(labels, dataset.has_nulls, file_format, options)
    if not has_label.all():
        location = dataset.format_location(int(has_label.argmin()))
        if not has_label.any() or isinstance(rows, Csr):
            raise InvalidInput(f"{location} has no label")
        print_note(f"dropped {(~has_label).sum():,} rows with a missing label, the first at {location}")
        labels = labels[has_label]
        line_numbers = None if dataset.line_numbers is None else dataset.line_numbers[has_label]
        dataset = replace(dataset, rows=rows[has_label], line_numbers=line_numbers)
    with dataset.add_error_locations():
        return replace(dataset, labels=_convert_labels(labels, classes, file_format.exact_labels))
