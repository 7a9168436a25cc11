"""The commands that apply a model to a file: predict, evaluate, explain, drift and plot."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from svmd import Client, Conflict, InvalidInput, Version
from svmd_cli import output
from svmd_cli.app import register_command
from svmd_cli.flags import FileArgument, JsonFlag, PositiveFlag, RefArgument, add_client_and_file_flags
from svmd_cli.model_inputs import (
    read_prediction_file,
    reject_shifted_columns,
    rename_drift_columns,
    rename_explanation_columns,
    resolve_label,
)
from svmd_cli.readers.dataset import Dataset, FileFormat, ReadOptions
from svmd_cli.readers.loader import read_dataset
from svmd_results.report import format_mapping
from svmd_table import Csr

KeepFlag = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Copy this column, such as an ID, to the output. Repeatable.")
]
_MAX_DRIFT_ROWS = 5000  # `predict` checks a sample of about this many rows for drift.


def _report_drift(client: Client, model: Version, dataset: Dataset) -> None:
    if not (row_count := dataset.rows.shape[0]):
        return
    if isinstance(dataset.rows, Csr):
        sample = slice(0, min(row_count, _MAX_DRIFT_ROWS))
    else:
        sample = slice(0, row_count, 1 + row_count // _MAX_DRIFT_ROWS)
    with suppress(Conflict):  # Raised if the model has no summary of its training data.
        output.print_drift_note(rename_drift_columns(client.drift(model.ref, dataset.rows[sample]), model))


def _report_skipped_lines(dataset: Dataset) -> None:
    if dataset.line_numbers is None:
        return
    header_line = 1 if dataset.has_header else 0
    follows_skipped_line = np.diff(dataset.line_numbers, prepend=header_line) > 1
    if follows_skipped_line.any():
        location = dataset.format_location(int(follows_skipped_line.argmax()))
        output.print_note(f"a line above {location} does not start a row, so output and input line numbers differ")


@register_command("predict", example="svmd predict penguins new.csv --keep id --probabilities > labels.csv")
@add_client_and_file_flags
def predict_file(
    ref: RefArgument,
    file: FileArgument,
    client: Client,
    file_format: FileFormat,
    scores: Annotated[bool, Option("--scores", help="Add the decision function scores.")] = False,
    probabilities: Annotated[bool, Option("--probabilities", "--proba", help="Add the class probabilities.")] = False,
    keep: KeepFlag = None,
    json: JsonFlag = False,
) -> None:
    """Predict a label for each row, and print the result as CSV."""
    model = client.describe(ref)
    dataset, kept_columns = read_prediction_file(file, file_format, model, keep)
    with dataset.add_error_locations():
        prediction = client.infer(model.ref, dataset.rows, scores=scores, probabilities=probabilities)
    reject_shifted_columns(dataset, model, prediction.drift)
    _report_skipped_lines(dataset)
    if prediction.drift:
        output.print_note(f"values unlike the training data: {format_mapping(prediction.drift)}")
    _report_drift(client, model, dataset)
    if json:
        output.show_json((vars(prediction) | {"kept": kept_columns}) if kept_columns else prediction)
    else:
        pair_scores = model.options.get("decision_function_shape") == "ovo"
        output.show_prediction(prediction, kept_columns, pair_scores)


@register_command("evaluate", example="svmd evaluate penguins:2 holdout.csv")
@add_client_and_file_flags
def evaluate_model(
    ref: RefArgument,
    file: FileArgument,
    client: Client,
    file_format: FileFormat,
    positive: PositiveFlag = None,
    json: JsonFlag = False,
) -> None:
    """Score a model on a labeled file."""
    model = client.describe(ref)
    dataset = read_dataset(file, file_format, ReadOptions.from_model(model))
    positive_label = resolve_label(positive, dataset, model.classes)
    with dataset.add_error_locations():
        evaluation = client.evaluate(model.ref, dataset.rows, dataset.labels, positive=positive_label)
    output.show_result(evaluation, output.show_report, json)
    if evaluation.drift:
        output.print_drift_note(rename_drift_columns(evaluation.drift, model))


@register_command("explain", example="svmd explain penguins new.csv --keep id > contributions.csv")
@add_client_and_file_flags
def explain_predictions(
    ref: RefArgument,
    file: FileArgument,
    client: Client,
    file_format: FileFormat,
    keep: KeepFlag = None,
    json: JsonFlag = False,
) -> None:
    """Print each column's contribution to each row's score, as CSV."""
    model = client.describe(ref)
    dataset, kept_columns = read_prediction_file(file, file_format, model, keep)
    with dataset.add_error_locations():
        explanation = rename_explanation_columns(client.explain(model.ref, dataset.rows), model)
    _report_skipped_lines(dataset)
    if json:
        output.show_json((vars(explanation) | {"kept": kept_columns}) if kept_columns else explanation)
    else:
        output.show_explanation(explanation, kept_columns)


@register_command("drift", example="svmd drift penguins new.csv")
@add_client_and_file_flags
def detect_drift(
    ref: RefArgument, file: FileArgument, client: Client, file_format: FileFormat, json: JsonFlag = False
) -> None:
    """Compare a file with a model's training data, and list the columns that have drifted."""
    model = client.describe(ref)
    dataset, _ = read_prediction_file(file, file_format, model)
    with dataset.add_error_locations():
        report = rename_drift_columns(client.drift(model.ref, dataset.rows), model)
    output.show_result(report, output.show_report, json)


@register_command("plot", example="svmd plot rings rings.csv --out rings.png")
@add_client_and_file_flags
def plot_model(
    ref: RefArgument,
    client: Client,
    file_format: FileFormat,
    file: Annotated[
        Path | None, Argument(help="A data file. It needs labels unless --kind is reasons or importance.")
    ] = None,
    kind: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="regions, search, confusion, precision-recall, prediction-error, reasons or importance. "
            "Default: the first that applies to the model and the file.",
        ),
    ] = None,
    positive: PositiveFlag = None,
    row: Annotated[int | None, Option(metavar="N", help="The row to explain with --kind reasons, from 1.")] = None,
    out: Annotated[
        Path | None,
        Option("--out", "--output", "-o", metavar="PATH", help="A .png or .svg file. Default: NAME-KIND.png."),
    ] = None,
) -> None:
    """Plot a model's decision regions, search results, errors or feature contributions."""
    try:
        from svmd_cli import plots
    except ImportError:
        raise InvalidInput('plots need Matplotlib: install the plot extra, as in pip install ".[plot]"') from None
    model = client.describe(ref)
    kind = kind or (None if row is None else "reasons")
    is_supervised = model.options["algorithm"] != "one_class" or bool(file_format.label or positive)
    needs_labels = kind in plots.EVALUATION_PLOTS or (is_supervised and kind not in plots.EXPLANATION_KINDS)
    dataset = read_dataset(file, file_format, ReadOptions.from_model(model, needs_labels)) if file else None
    positive_label = resolve_label(positive, dataset, model.classes) if dataset else None
    print(plots.save_plot(client, model, dataset, kind, out, positive_label, 1 if row is None else row))
