"""The target: whether it is continuous, validation of class labels, and parsing of text such as "$22,875"."""

import math
import re
import unicodedata
from collections.abc import Iterable
from itertools import compress
from typing import Any

import numpy as np

from svmd_table import (
    Array,
    NumberFormat,
    NumberFormatError,
    estimate_number,
    factorize,
    has_formatted_numbers,
    infer_number_format,
    parse_float,
    parse_number,
    to_text_column,
)
from svmd_table.errors import InvalidInput

_MAX_LABEL_LENGTH = 1000  # In characters. Every prediction reply contains all the classes.

# Heuristics that tell a continuous target from classes.
_MAX_CLASS_VALUES = 20  # Up to this many distinct integers are classes,
_MAX_UNIQUE_CLASS_VALUES = 8  # or up to this many if most of them occur only once.
_MAX_CLASS_CODES = 1000  # Consecutive integers from 0 or 1 are class codes up to this many,
_MAX_CLASS_SIZE_RATIO = 8  # if their frequencies differ by less than this factor. Counts have a long tail instead.
_MAX_PERCENTAGE = 100  # Integers that end here are percentages, and not class codes.
_ZERO_PADDED = re.compile(r"0[0-9]")  # A code, such as "0111".
_MAX_MARKER_COUNT = 3  # Distinct words among numbers that may mark missing values, such as ".." and "#NULL!".


def _are_class_codes(values: Array, counts: Array) -> bool:
    """Return whether sorted integers are consecutive from 0 or 1 and about equally frequent, like encoded classes."""
    is_consecutive = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values) <= _MAX_CLASS_CODES
    is_balanced = counts.min() > 2 and counts.max() < _MAX_CLASS_SIZE_RATIO * counts.min()
    return bool(is_consecutive and is_balanced and values[-1] != _MAX_PERCENTAGE)


def _has_high_cardinality(values: Array, counts: Array) -> bool:
    has_many_values = len(values) > _MAX_CLASS_VALUES or len(values) > max(_MAX_UNIQUE_CLASS_VALUES, counts.sum() / 2)
    return has_many_values and not _are_class_codes(values, counts)


def _is_continuous_text(y: Array) -> bool:
    """Return whether labels are many numbers that are text only because of their format or of missing value markers.

    Unformatted numbers were made text on purpose, so they stay classes unless most of them occur once.
    """
    cells, indices = factorize(y)
    estimates = np.array(list(map(estimate_number, cells)), np.float64)
    is_number = np.isfinite(estimates)
    values, counts = np.unique(estimates[indices][is_number[indices]], return_counts=True)
    is_mostly_unique = 2 * len(values) > len(y)
    if ((~is_number).sum() > _MAX_MARKER_COUNT and not is_mostly_unique) or not _has_high_cardinality(values, counts):
        return False
    number_cells = list(compress(cells, is_number))
    if any(map(_ZERO_PADDED.match, number_cells)):
        return False
    if any(parse_float(cell) is None for cell in number_cells):
        return has_formatted_numbers(number_cells)
    return not is_number.all() or is_mostly_unique


def is_continuous_target(y: Array) -> bool:
    """Return whether a table's target is continuous rather than a set of classes."""
    if y.dtype == object:
        return _is_continuous_text(y)
    if y.dtype.kind not in "fi":
        return False
    values, counts = np.unique(y[np.isfinite(y)], return_counts=True)
    return bool((values % 1).any()) or _has_high_cardinality(values, counts)


def check_labels(classes: list[Any]) -> None:
    if any(isinstance(label, str) and len(label) > _MAX_LABEL_LENGTH for label in classes):
        raise InvalidInput(f"a label is longer than {_MAX_LABEL_LENGTH} characters; is y the right column?")


def merge_equivalent_labels(labels: Array, classes: Iterable[str] = ()) -> Array:
    """Replace labels that differ only in Unicode normalization by the form in `classes`, or else by the first seen."""
    unique_labels, inverse = factorize(labels)
    classes = list(classes)
    label_by_nfc: dict[str, str] = {}
    for label in classes + unique_labels:
        label_by_nfc.setdefault(unicodedata.normalize("NFC", label), label)
    class_set = set(classes)  # A stored model may have both forms as separate classes.
    merged = [
        label if label in class_set else label_by_nfc[unicodedata.normalize("NFC", label)] for label in unique_labels
    ]
    return to_text_column(merged)[inverse]


def infer_target_format(labels: Array) -> NumberFormat | None:
    """Infer the number format of text targets. Return None if the targets are already numeric."""
    if labels.dtype != object:
        return None
    try:
        return infer_number_format(factorize(labels)[0])
    except NumberFormatError as error:
        raise error.to_invalid_input("y", labels) from None


def _parse_target(cell: str, target_format: NumberFormat | None) -> float:
    value = parse_number(cell, target_format)
    if value is None or math.isnan(value):
        advice = '; correct it or drop the rows with a missing target, or pass algorithm="svc" if y contains classes'
        raise NumberFormatError(cell, advice)
    return value


def parse_targets(labels: Array, target_format: NumberFormat | None) -> Array:
    """Convert the targets to numbers. Raise InvalidInput for the first non-numeric or missing value."""
    if labels.dtype != object:
        return labels
    unique_cells, inverse = factorize(labels)
    try:
        return np.array([_parse_target(cell, target_format) for cell in unique_cells], np.float64)[inverse]
    except NumberFormatError as error:
        raise error.to_invalid_input("y", labels) from None
