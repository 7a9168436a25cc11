"""Bar charts of the feature contributions to one row's score, and of feature importance over many rows."""

from typing import Any

import numpy as np

from svmd import Client, InvalidInput, Version
from svmd_cli.model_inputs import rename_explanation_columns
from svmd_cli.readers.dataset import Dataset
from svmd_results.report import format_value
from svmd_table import Array

_MAX_BARS = 15
_MAX_NAME_LENGTH = 40
_MAX_IMPORTANCE_ROWS = 200


def _draw_bars(axes: Any, names: list[str], values: Array, value_format: str) -> None:
    """Draw the values in descending order of magnitude. Those beyond `_MAX_BARS` are summed in a final bar."""
    order = np.argsort(-np.abs(values), kind="stable")
    labels = [format_value(names[index])[:_MAX_NAME_LENGTH] for index in order[:_MAX_BARS]]
    lengths = values[order[:_MAX_BARS]].tolist()
    if len(order) > _MAX_BARS:
        labels.append(f"{len(order) - _MAX_BARS} others")
        lengths.append(values[order[_MAX_BARS:]].sum())
    colors = ["C0" if length >= 0 else "C3" for length in lengths]
    bars = axes.barh(range(len(lengths)), lengths, tick_label=labels, color=colors)
    axes.bar_label(bars, fmt=value_format, padding=3)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.margins(x=0.15)
    axes.invert_yaxis()


def draw_contributions(axes: Any, client: Client, model: Version, dataset: Dataset | None, row_number: int) -> None:
    """Explain the 1-based row `row_number`. A text column has one bar per top term, and one for its other terms."""
    if dataset is None or not 1 <= row_number <= dataset.rows.shape[0]:
        raise InvalidInput("--kind reasons needs a file, and --row must be one of its rows, counting from 1")
    try:
        explanation = client.explain(model.ref, dataset.rows[row_number - 1 : row_number])
    except InvalidInput as error:
        raise error.with_row_offset(row_number - 1) from None
    explanation = rename_explanation_columns(explanation, model)
    bars = dict(zip(explanation.columns, explanation.contributions[0], strict=True))
    for column, terms in explanation.words[0].items():
        bars[f"other terms in {column}"] = bars.pop(column) - sum(terms.values())
        bars |= {f'"{term}" in {column}': contribution for term, contribution in terms.items()}
    _draw_bars(axes, list(bars), np.array(list(bars.values())), value_format="%+.3g")
    output_name = "the prediction"
    if model.classes:
        pair = model.classes[::-1] if explanation.rivals is None else [explanation.labels[0], explanation.rivals[0]]
        output_name = "the score for {} over {}".format(*map(format_value, pair))
    axes.set_xlabel(f"contribution to {output_name}: from {explanation.base[0]:.4g} to {explanation.scores[0]:.4g}")
    axes.set_title(f"{model.ref}: row {row_number} is predicted as {format_value(explanation.labels[0].item())}")


def draw_importance(axes: Any, client: Client, model: Version, dataset: Dataset | None) -> None:
    """Draw the mean absolute contributions in the file's first rows, or without a file the stored importances."""
    if dataset is not None:
        rows = dataset.rows[0 : min(dataset.rows.shape[0], _MAX_IMPORTANCE_ROWS)]
        explanation = rename_explanation_columns(client.explain(model.ref, rows), model)
        _draw_bars(axes, explanation.columns, np.abs(explanation.contributions).mean(axis=0), value_format="%.3g")
        axes.set_xlabel(f"mean absolute contribution over {len(explanation.scores)} rows")
    elif percentages := {feature.name: 100 * feature.importance for feature in model.features if feature.importance}:
        _draw_bars(axes, list(percentages), np.array(list(percentages.values())), value_format="%.0f%%")
        axes.set_xlabel("relative importance, %")
    else:
        raise InvalidInput(f"{model.ref} has no stored importances, so --kind importance needs a file")
    axes.set_title(f"{model.ref}: feature importance")
