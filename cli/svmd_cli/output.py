"""The command's output: results on stdout as text, JSON or CSV, and notes on stderr."""

import csv
import dataclasses
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import combinations
from typing import Any

import numpy as np

from svmd import AliasMove, DriftReport, Explanation, Prediction, Version
from svmd_results.report import Grid, Report, Reportable, format_list, format_value

_MAX_LISTED_DRIFT_COLUMNS = 8

# A spreadsheet evaluates a cell that starts with one of these as a formula, unless an apostrophe precedes it.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")
# A spreadsheet that splits at semicolons or tabs ignores a quote after a comma, so it starts a cell at each of these.
_SEPARATORS = re.compile(r"[;\t\r\n]")
_BEFORE_INNER_FORMULA = re.compile(rf'(?<={_SEPARATORS.pattern})(?=[ "]*+[-=+@])')
_NEGATIVE_NUMBER = re.compile(r"-(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")  # It starts like a formula, but is harmless.


def print_note(text: str) -> None:
    """Print one line on stderr."""
    print(f"svmd: {format_value(text)}", file=sys.stderr)


def print_drift_note(report: DriftReport) -> None:
    """Print a note that names the drifted columns, if there are any."""
    if report.shifted:
        columns = format_list(report.shifted, _MAX_LISTED_DRIFT_COLUMNS)
        print_note(f"these columns have drifted since training: {columns}; run `svmd drift` for details")


def show_result[Result](result: Result, show_text: Callable[[Result], None], json: bool) -> None:
    """Print a result as JSON if `json` is true, and otherwise with `show_text`."""
    if json:
        show_json(result)
    else:
        show_text(result)


def _print_report(report: Report) -> None:
    print(report.render_text(wrap=sys.stdout.isatty()))


def show_report(result: Reportable) -> None:
    _print_report(result.build_report())


def show_version(version: Version) -> None:
    _print_report(version.build_detailed_report())


def show_alias_move(move: AliasMove) -> None:
    print(f"{move.name}@{move.alias}: {move.previous or 'none'} -> {move.version or 'none'}")


def show_table(rows: Iterable[Sequence[Any]]) -> None:
    """Print rows with aligned columns. A cell of None is empty."""
    print(Grid(None, list(rows)).render_text())


def _to_json_value(value: Any) -> Any:
    """Convert what JSON cannot represent: dataclasses, arrays, datetimes, NaN and infinity."""
    if isinstance(value, Version):  # Put these first, before the fields of the base class.
        value = {"name": value.name, "version": value.version} | vars(value)
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value.isoformat() if isinstance(value, datetime) else value


def show_json(value: Any) -> None:
    print(json.dumps(_to_json_value(value)))


def _get_cell_formatter() -> Callable[[Any], str]:
    """Return a formatter that escapes control characters if stdout is a terminal."""
    return format_value if sys.stdout.isatty() else str


def _escape_formula(cell: Any) -> Any:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES):
        return f"'{cell}"
    return cell


def _escape_kept_cell(cell: Any) -> str:
    if cell is None:
        return ""
    return cell if isinstance(cell, str) and _NEGATIVE_NUMBER.fullmatch(cell) else str(_escape_formula(cell))


def _write_csv(header: list[str], columns: list[list[Any]], kept: Mapping[str, list[Any]]) -> None:
    """Write the `kept` input columns followed by the result `columns`."""
    format_cell = _get_cell_formatter()
    # A kept column, such as the true labels, can have the same name as a result column.
    header = [_escape_formula(f"{name}_kept" if name in header else name) for name in kept] + header
    header = [format_cell(name) for name in header]
    columns = [[format_cell(_escape_kept_cell(cell)) for cell in cells] for cells in kept.values()] + columns
    quoting: Any = csv.QUOTE_MINIMAL
    for cells in (header, *columns):
        if cells and isinstance(cells[0], str) and _SEPARATORS.search("".join(cells)):
            cells[:] = [_BEFORE_INNER_FORMULA.sub("'", cell) for cell in cells]
            quoting = csv.QUOTE_NONNUMERIC
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=quoting)
    writer.writerow(header)
    writer.writerows(zip(*columns, strict=True))


def show_prediction(prediction: Prediction, kept: Mapping[str, list[Any]], pair_scores: bool) -> None:
    """Print one CSV row per prediction. `pair_scores` means that there is a score for each pair of classes."""
    format_cell = _get_cell_formatter()
    classes = prediction.classes
    labels = prediction.labels.tolist()
    if prediction.labels.dtype.kind == "U":
        formatted_labels = {label: format_cell(_escape_formula(label)) for label in classes}
        labels = [formatted_labels[label] for label in labels]
    header = ["label"]
    columns = [labels]
    if prediction.scores is not None and prediction.scores.ndim == 1:
        header.append("score")
        columns.append(prediction.scores.tolist())
    elif prediction.scores is not None:
        names = [f"{first}_vs_{second}" for first, second in combinations(classes, 2)] if pair_scores else classes
        header += [f"score_{name}" for name in names]
        columns += prediction.scores.T.tolist()
    if prediction.probabilities is not None:
        header += [f"p_{label}" for label in classes]
        columns += prediction.probabilities.T.tolist()
    _write_csv(header, columns, kept)


def show_explanation(explanation: Explanation, kept: Mapping[str, list[Any]]) -> None:
    """Print one CSV row per explained row: its contributions, followed by the top terms of each text column."""
    format_cell = _get_cell_formatter()
    label_columns = {"label": explanation.labels}
    if explanation.rivals is not None:
        label_columns["rival"] = explanation.rivals
    header = [*label_columns, "score", "base"]
    header += [_escape_formula(f"{name}_column" if name in header else name) for name in explanation.columns]
    columns: list[list[Any]] = [
        [format_cell(_escape_formula(label)) for label in labels.tolist()] for labels in label_columns.values()
    ]
    columns += [explanation.scores.tolist(), explanation.base.tolist(), *explanation.contributions.T.tolist()]
    for name in dict.fromkeys(name for row_terms in explanation.words for name in row_terms):
        header.append(_escape_formula(f"{name}_words"))
        cells = (
            "; ".join(f"{term} {contribution:+.3f}" for term, contribution in row_terms.get(name, {}).items())
            for row_terms in explanation.words
        )
        columns.append([format_cell(_escape_formula(cell)) for cell in cells])
    _write_csv(header, columns, kept)
