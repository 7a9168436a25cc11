"""Plots of a model's errors on a labeled file: confusion matrix, precision-recall curve and prediction error."""

from typing import Any

import numpy as np

from svmd import Client, Evaluation, InvalidInput, Version
from svmd_cli.plots.common import MAX_SCATTER_POINTS, draw_heatmap, parse_coordinates
from svmd_cli.readers.dataset import LABEL_TAG, Dataset
from svmd_results.report import format_value

_UNIT_LIMITS = (-0.02, 1.02)  # Leaves room for a marker at 0 or 1.
_REFERENCE_LINE_STYLE = {"color": "grey", "linestyle": "dashed", "linewidth": 1}
_REGRESSOR_ADVICE = "for a regressor, pass --kind prediction-error"


def draw_confusion_matrix(axes: Any, client: Client, model: Version, dataset: Dataset, positive: Any) -> None:
    if not model.classes:
        raise InvalidInput(f"a confusion matrix needs a classifier; {_REGRESSOR_ADVICE}")
    evaluation = client.evaluate(model.ref, dataset.rows, dataset.labels, positive=positive)
    names = [format_value(str(label)) for label in evaluation.classes]
    draw_heatmap(axes, evaluation.confusion, x_ticks=names, y_ticks=names, format_spec="g", cmap="Blues")
    axes.set(xlabel="predicted", ylabel="true", title=f"{model.ref}: accuracy {evaluation.accuracy:.1%}")


def _draw_operating_point(axes: Any, model: Version, evaluation: Evaluation) -> None:
    class_index = evaluation.classes.index(evaluation.positive)
    precision = evaluation.precision[class_index]
    recall = evaluation.recall[class_index]
    if np.isnan(precision):
        axes.plot([], [], " ", label="the model never predicts this class")
        return
    has_threshold = model.threshold is not None and model.positive == evaluation.positive
    name = f"at its threshold, {model.threshold:.3g}" if has_threshold else "predicted labels"
    axes.plot(recall, precision, "o", color="tab:red", label=f"{name}: precision {precision:.2f}, recall {recall:.2f}")


def draw_precision_recall(axes: Any, client: Client, model: Version, dataset: Dataset, positive: Any) -> None:
    """Draw the positive class's precision-recall curve, and the model's operating point on it."""
    if not model.classes:
        raise InvalidInput(f"a precision-recall curve needs a classifier; {_REGRESSOR_ADVICE}")
    evaluation = client.evaluate(model.ref, dataset.rows, dataset.labels, positive=positive)
    if evaluation.positive is None:
        raise InvalidInput(f"{model.ref} has {len(model.classes)} classes; select the one to plot with --positive")
    is_one_class = model.options["algorithm"] == "one_class"
    class_name = "outliers" if is_one_class else format_value(repr(evaluation.positive))
    if evaluation.curve is None:
        raise InvalidInput(f"a precision-recall curve needs both positive rows ({class_name}) and negative rows")
    # Each precision applies from the previous recall onward, as in the sum that defines average precision.
    recall = np.append(0, evaluation.curve.recall)
    precision = np.append(evaluation.curve.precision[0], evaluation.curve.precision)
    axes.step(recall, precision, where="pre", label=f"average precision: {evaluation.average_precision:.3f}")
    chance_level = evaluation.baselines["average_precision"]
    axes.axhline(chance_level, label=f"chance level: {chance_level:.3f}", **_REFERENCE_LINE_STYLE)
    _draw_operating_point(axes, model, evaluation)
    title = f"{model.ref}: precision and recall for {class_name}"
    axes.set(xlabel="recall", ylabel="precision", xlim=_UNIT_LIMITS, ylim=_UNIT_LIMITS, title=title)
    axes.grid(alpha=0.2)
    axes.legend(loc="best")


def draw_prediction_error(axes: Any, client: Client, model: Version, dataset: Dataset, positive: Any) -> None:
    """Draw a regressor's true targets against its predictions."""
    if model.classes:
        raise InvalidInput("a prediction-error plot needs a regressor; for a classifier, pass --kind confusion")
    evaluation = client.evaluate(model.ref, dataset.rows, dataset.labels, positive=positive)
    y_true = parse_coordinates(np.asarray(dataset.labels), dataset.tags.get(LABEL_TAG, "y"))
    y_pred = client.predict(model.ref, dataset.rows)
    sample = slice(None, None, 1 + len(y_true) // MAX_SCATTER_POINTS)
    axes.scatter(y_pred[sample], y_true[sample], s=14, alpha=0.6, label="rows")
    limits = [min(y_true.min(), y_pred.min()), max(y_true.max(), y_pred.max())]
    axes.plot(limits, limits, label="perfect prediction", **_REFERENCE_LINE_STYLE)
    axes.set(xlabel="predicted", ylabel="true", title=f"{model.ref}: r2 {evaluation.metrics['r2']:.3f}")
    axes.grid(alpha=0.2)
    axes.legend(loc="best")
