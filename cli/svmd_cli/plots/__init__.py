"""Plots of a model, computed only from the server's responses. Importing this package requires Matplotlib."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from svmd import Client, InvalidInput, Version
from svmd_cli.plots.evaluation import draw_confusion_matrix, draw_precision_recall, draw_prediction_error
from svmd_cli.plots.explanation import draw_contributions, draw_importance
from svmd_cli.plots.regions import can_draw_regions, draw_regions
from svmd_cli.plots.search import draw_search
from svmd_cli.readers.dataset import Dataset

# 770 by 528 pixels, which fits a page of the docs.
_FIGURE_INCHES = (7, 4.8)
_DPI = 110

# Evaluation plots need labels, and explanation plots use none.
EVALUATION_PLOTS = {
    "confusion": draw_confusion_matrix,
    "precision-recall": draw_precision_recall,
    "prediction-error": draw_prediction_error,
}
EXPLANATION_KINDS = ("reasons", "importance")
_KINDS = ("regions", "search", *EVALUATION_PLOTS, *EXPLANATION_KINDS)


def _select_default_kind(model: Version, dataset: Dataset | None) -> str:
    if dataset is None:
        return "search"
    if not model.classes:
        return "prediction-error"
    return "regions" if can_draw_regions(model) else "confusion"


def save_plot(
    client: Client,
    model: Version,
    dataset: Dataset | None,
    kind: str | None,
    path: Path | None,
    positive: Any,
    row_number: int,
) -> Path:
    """Draw and save a plot, and return its path. `row_number` is the 1-based row for the kind "reasons"."""
    kind = kind or _select_default_kind(model, dataset)
    path = path or Path(f"{model.name}-{kind}.png")
    if kind not in _KINDS or path.suffix.lower() not in (".png", ".svg"):
        raise InvalidInput(f"--kind must be one of {', '.join(_KINDS)}, and --out must end in .png or .svg")
    # With `text.parse_math`, a label that contains dollar signs would be rendered as a formula.
    with mpl.rc_context({"text.parse_math": False}), dataset.add_error_locations() if dataset else nullcontext():
        figure = Figure(_FIGURE_INCHES, layout="constrained")
        if kind == "search":
            draw_search(figure, model)
        elif kind == "reasons":
            draw_contributions(figure.add_subplot(), client, model, dataset, row_number)
        elif kind == "importance":
            draw_importance(figure.add_subplot(), client, model, dataset)
        elif dataset is None or (dataset.labels is None and kind in EVALUATION_PLOTS):
            raise InvalidInput(f"--kind {kind} needs a labeled file; specify its label column with --label")
        elif kind == "regions":
            draw_regions(figure.add_subplot(), client, model, dataset)
        else:
            EVALUATION_PLOTS[kind](figure.add_subplot(), client, model, dataset, positive)
        figure.savefig(path, dpi=_DPI)
    return path
