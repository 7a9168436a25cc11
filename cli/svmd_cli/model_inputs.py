"""Matches a file to a model: the columns of --keep, the labels that flags name, and column numbers and positions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from svmd import DriftReport, Explanation, Feature, InvalidInput, Version
from svmd_cli.readers.dataset import FIRST_INDEX_TAG, LABEL_TAG, Dataset, FileFormat, ReadOptions
from svmd_cli.readers.loader import read_dataset
from svmd_table import (
    EXACT_INTEGER_LIMIT,
    Array,
    Table,
    find_column,
    normalize_category,
    normalize_column_name,
    normalize_text,
    parse_float,
)

type KeptColumns = dict[str, list[Any]]  # The cells of each --keep column, by its name in the file. None is missing.

_MIN_ROWS_TO_CHECK_SHIFT = 4  # In fewer rows, a column of counts may contain only class labels by chance.
_POSITIONAL_LABEL = re.compile(r"column(?P<position>\d+)")
_MEDIAN_IN_TREATMENT = re.compile(r"filled with (?P<median>[^,]+)")


def resolve_label(text: str | None, dataset: Dataset, classes: Sequence[Any] = ()) -> Any:
    """Return the file's label, or else the model's class, that a flag's `text` names. Return None if `text` is None.

    The result has the label's own type, which may be text, a number or a boolean.
    """
    if text is None:
        return None
    labels = [] if dataset.labels is None else list(dict.fromkeys(dataset.labels.tolist()))
    matches = [
        label
        for label in (*labels, *classes)
        if (normalize_text(label) == normalize_text(text) if isinstance(label, str) else label == parse_float(text))
    ]
    if not matches:
        raise InvalidInput(f"{text!r} is not among the file's labels, which are {', '.join(map(str, labels)):.200}")
    return text if text in matches else matches[0]


def _to_file_indices(names: list[str], model: Version) -> list[str]:
    """Convert the server's 0-based column indices to 1-based ones if the model's LIBSVM file used those."""
    is_one_based = not model.features and model.tags.get(FIRST_INDEX_TAG) == "1"
    return [str(int(name) + 1) for name in names] if is_one_based else names


def rename_explanation_columns(explanation: Explanation, model: Version) -> Explanation:
    """Number the columns of a matrix model as its training file did."""
    return replace(explanation, columns=_to_file_indices(explanation.columns, model))


def rename_drift_columns(report: DriftReport, model: Version) -> DriftReport:
    """Number the columns of a matrix model as its training file did."""
    shift = dict(zip(_to_file_indices(list(report.shift), model), report.shift.values(), strict=True))
    return replace(report, shift=shift, shifted=_to_file_indices(report.shifted, model))


def _to_output_cells(column: Array) -> list[Any]:
    """Convert a column to a list. Integers that a typed format stores as floats, such as IDs, must not gain ".0"."""
    if column.dtype.kind != "f":
        return column.tolist()
    missing_mask = np.isnan(column)
    values = column[~missing_mask]
    if (np.abs(values) < EXACT_INTEGER_LIMIT).all() and not (values % 1).any():
        column = np.where(missing_mask, 0, column).astype(np.int64)
    return [None if is_missing else cell for cell, is_missing in zip(column.tolist(), missing_mask, strict=True)]


def _add_categorical_features(model: Version, names: list[str]) -> Version:
    """Return a copy of `model` with `names` as extra categorical features, so that the reader keeps them as text."""
    feature_keys = {normalize_column_name(feature.name) for feature in model.features}
    added = [
        Feature(name, kind="categorical", treatment="")
        for name in names
        if normalize_column_name(name) not in feature_keys
    ]
    # A matrix model has no feature names, so without this tag the reader could select a feature as the label column.
    tags = model.tags if model.features else {LABEL_TAG: "label"} | model.tags
    return replace(model, features=[*model.features, *added], tags=tags)


def _contains_text(column: Array) -> bool:
    return column.dtype == object and any(parse_float(cell) is None for cell in set(column.tolist()))


def _select_matrix_features(table: Table, model: Version, kept_names: list[str]) -> Table:
    """Drop the kept columns that are not features: all if the file has exactly that many extra, else the text ones."""
    excess_count = max(table.shape[1] - model.width, 0)
    dropped_names = [name for name in kept_names if _contains_text(table.columns[name])]
    if len(kept_names) == excess_count:
        dropped_names = kept_names
    elif excess_count and len(dropped_names) != excess_count:
        raise InvalidInput(
            f"{model.ref} takes {model.width} of the file's {table.shape[1]} columns, in order, and it is unclear "
            "which; pass --keep only for the columns that are not features, and --label for any label column"
        )
    return Table({name: column for name, column in table.columns.items() if name not in dropped_names})


def read_prediction_file(
    path: Path, file_format: FileFormat, model: Version, keep_names: list[str] | None = None
) -> tuple[Dataset, KeptColumns]:
    """Read unlabeled rows for `model`. Also return the columns in `keep_names`, to be copied to the output."""
    from svmd_cli.readers.tables import convert_to_matrix  # It imports PyArrow.

    options = ReadOptions.from_model(model, needs_labels=False)
    if not keep_names:
        return read_dataset(path, file_format, options), {}
    if file_format.label and normalize_column_name(file_format.label) in map(normalize_column_name, keep_names):
        file_format = file_format._replace(label=None)
    options = options._replace(model=_add_categorical_features(model, keep_names), text_columns=tuple(keep_names))
    dataset = read_dataset(path, file_format, options)
    table = dataset.rows
    if not isinstance(table, Table):
        raise InvalidInput(f"--keep needs a table with named columns, but {path} contains a matrix")
    kept_columns = {}
    for name in keep_names:
        column_name = find_column(name, table.columns)
        if column_name is None:
            raise InvalidInput(f"{path} has no column {name!r:.80} for --keep; it has {', '.join(table.columns):.400}")
        kept_columns[column_name] = _to_output_cells(table.columns[column_name])
    if not model.features:
        if not dataset.has_header:
            raise InvalidInput(f"{model.ref} was trained without column names, so --keep needs a file with a header")
        dataset = convert_to_matrix(dataset, _select_matrix_features(table, model, list(kept_columns)), model)
    return dataset, kept_columns


def _contains_only_classes(column: Array, model: Version) -> bool:
    values = set(column.tolist())
    categories = set(map(normalize_category, values)) - {""}
    return len(values) > 1 and categories <= set(map(normalize_category, model.classes))


def _get_training_median(feature: Feature) -> float | None:
    """Return a numeric feature's median. A version that was stored without `fill` has it only in `treatment`."""
    if feature.fill is not None:
        return feature.fill
    match = _MEDIAN_IN_TREATMENT.search(feature.treatment)
    return None if match is None else parse_float(match["median"])


def _can_resemble_classes(feature: Feature, model: Version, row_count: int, drift_counts: dict[str, int]) -> bool:
    """Return whether a feature's valid values could equal the class labels, as 0 and 1 often do."""
    if feature.kind == "categorical":
        return drift_counts.get("unseen_categories", 0) < row_count
    median = _get_training_median(feature)
    if median is None:
        return True
    classes = sorted(value for label in model.classes if (value := parse_float(str(label))) is not None)
    midpoints = [(low + high) / 2 for low, high in pairwise(classes)]
    return median in (*classes, *midpoints)


def reject_shifted_columns(dataset: Dataset, model: Version, drift_counts: dict[str, int]) -> None:
    """Reject a headerless file that has its label column but lacks a feature, and so has the width of a valid file.

    Such a file has class labels near the training file's label position. `drift_counts` is from the rows' prediction.
    """
    label = _POSITIONAL_LABEL.fullmatch(model.tags.get(LABEL_TAG, ""))
    table = dataset.rows
    if not label or dataset.has_header or not isinstance(table, Table) or table.shape[0] < _MIN_ROWS_TO_CHECK_SHIFT:
        return
    if LABEL_TAG in dataset.tags or list(table.columns) != [feature.name for feature in model.features]:
        return
    label_position = int(label["position"])
    for position, feature in enumerate(model.features, 1):
        # The labels move one column to the left if the absent feature preceded them.
        is_label_position = position in (label_position - 1, label_position)
        if not is_label_position or not _contains_only_classes(table.columns[feature.name], model):
            continue
        if not _can_resemble_classes(feature, model, table.shape[0], drift_counts):
            raise InvalidInput(
                f"column {position} contains only the model's classes, so the file seems to include its labels and "
                f"lack one of the {len(model.features)} features; add that column, or a header with the names that "
                "`svmd describe` shows"
            )
