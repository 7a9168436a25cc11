"""Selects the `Decision` that turns probabilities into labels: a threshold for one class, or a weight for each.

`select_decision` applies the first case that matches the user's `Goal`:

- `threshold`: use it as it is.
- `min_precision`, with or without `min_recall`: the threshold with the highest recall that meets the constraints.
- `min_recall` alone: the threshold with the highest precision that meets it.
- `maximize_metric`: the threshold with the best F1 or balanced accuracy. With more than two classes and no positive
  class, the probabilities are reweighted by class frequency instead.
- Otherwise: predict the most probable class, after applying any class weights.

Thresholds are tuned on calibrated out-of-fold probabilities, and lie halfway between two adjacent probabilities.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import expit, logit

from svmd_solver.model_selection.log_odds import fit_curve
from svmd_solver.model_selection.metrics import Metric, OutOfFold, ThresholdCurve
from svmd_solver.models import Decision
from svmd_solver.runtime import Array
from svmd_solver.training import fit_sigmoid
from svmd_table.errors import InvalidInput

_MIN_PREDICTED_POSITIVES = 10  # A precision measured on fewer rows is mostly noise.
# A class's weight is its inverse frequency raised to one of these exponents. 1 maximizes balanced accuracy.
_PRIOR_EXPONENTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_MIN_PROBABILITY = 1e-9  # Probabilities are clipped to [this, 1 - this], so that their log odds are finite.


class Goal(NamedTuple):
    """The user's requirements for the predicted labels. With no field set, they are the most probable classes."""

    threshold: float | None = None
    min_precision: float | None = None
    min_recall: float | None = None
    maximize_metric: bool = False  # Set only with a metric in `THRESHOLD_METRICS`.

    @property
    def is_set(self) -> bool:
        return bool(self.constraints) or self.maximize_metric

    @property
    def constraints(self) -> dict[str, float]:
        """Those of `threshold`, `min_precision` and `min_recall` that are set."""
        values = {"threshold": self.threshold, "min_precision": self.min_precision, "min_recall": self.min_recall}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def needs_tuning(self) -> bool:
        """Whether the decision rule is tuned on out-of-fold predictions."""
        return self.is_set and self.threshold is None


def clip_threshold(threshold: float) -> float:
    return float(np.clip(threshold, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))


def select_positive_class(goal: Goal, metric: Metric, y_true: Array, weights: Array) -> int:
    """Return the index of the class that the user named as `positive`, or else of the rarest class."""
    if metric.positive is not None:
        return metric.positive
    if goal.constraints and metric.class_count > 2:
        raise InvalidInput(f"a threshold applies to one of the {metric.class_count} classes; name it as positive")
    return int(np.argmin(np.bincount(y_true, weights)))


def _estimate_precision(curve: ThresholdCurve, probabilities: Array, is_positive: Array, weights: Array) -> Array:
    """Estimate the precision on new rows at each threshold.

    The observed precision is biased upward at the lowest threshold where it reaches `min_precision`. So the estimate
    is the mean of the observed precision and the precision that the recalibrated probabilities predict.
    """
    log_odds = logit(np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    slope, shift = fit_sigmoid(log_odds, is_positive, weights)
    log_odds = slope * log_odds + shift
    if (correction := fit_curve(log_odds, is_positive, weights)) is not None:
        log_odds = correction.apply(log_odds)
    order = np.argsort(-probabilities, kind="stable")
    expected_true_positives = np.cumsum((weights * expit(log_odds))[order])[curve.row_counts - 1]
    return (curve.precision + expected_true_positives / (curve.true_positives + curve.false_positives)) / 2


def _find_constrained_threshold(
    goal: Goal, curve: ThresholdCurve, probabilities: Array, is_positive: Array, weights: Array
) -> tuple[int, bool]:
    """Return the best threshold's index in `curve`, and whether it meets `min_precision` and `min_recall`.

    If no threshold reaches `min_precision`, return the one with the highest precision.
    """
    is_allowed = curve.recall >= (goal.min_recall or 0) - 1e-12  # The margin absorbs rounding in the cumulative sums.
    if goal.min_precision is not None:
        is_allowed &= curve.row_counts >= min(_MIN_PREDICTED_POSITIVES, int(is_positive.sum()))
        # The estimate never reaches 1, even without errors, so the observed precision is the fallback.
        for precision in (_estimate_precision(curve, probabilities, is_positive, weights), curve.precision):
            meets_goal = is_allowed & (precision >= goal.min_precision)
            if meets_goal.any():
                return int(np.argmax(np.where(meets_goal, curve.recall, -1))), True
    return int(np.argmax(np.where(is_allowed, curve.precision, -1))), goal.min_precision is None


def _describe_unattainable_goal(goal: Goal, curve: ThresholdCurve, best_index: int, label: Any) -> str:
    recall_constraint = "" if goal.min_recall is None else f" with min_recall={goal.min_recall:g}"
    return (
        f"no threshold gives {label!r:.80} min_precision={goal.min_precision:g}{recall_constraint} in "
        f"cross-validation; the best attainable precision is {np.floor(1000 * curve.precision[best_index]) / 1000:g}, "
        f"at a recall of {curve.recall[best_index]:.3g}"
    )


def _tune_class_weights(out_of_fold: OutOfFold, metric: Metric) -> Decision:
    """Select the class weights, from uniform to inverse frequency, that maximize a multiclass metric."""
    probabilities = cast(Array, out_of_fold.prediction.probabilities)
    frequencies = np.bincount(out_of_fold.y_true, out_of_fold.weights, metric.class_count) / out_of_fold.weights.sum()
    frequencies = np.where(frequencies > 0, frequencies, frequencies.max())
    decisions = [Decision.from_class_weights(frequencies**-exponent) for exponent in _PRIOR_EXPONENTS]
    scores = [out_of_fold.with_labels(rule.select_classes(probabilities)).compute_score(metric) for rule in decisions]
    return decisions[scores.index(max(scores))]


def select_decision(
    out_of_fold: OutOfFold | None,
    goal: Goal,
    metric: Metric,
    classes: Array,
    positive: int,
    default: Decision,
    raise_if_unmet: bool = True,
) -> Decision:
    """Return the decision rule for `goal`. `default` is the rule without a goal, which applies any class weights.

    `positive` is an index into `classes`. If the goal cannot be met, raise InvalidInput, or with
    `raise_if_unmet=False` return the closest rule.
    """
    if goal.threshold is not None:
        return default._replace(positive=positive, threshold=goal.threshold)
    if not goal.is_set:
        return default
    label = classes.tolist()[positive]
    if out_of_fold is None or len(np.unique(out_of_fold.y_true == positive)) < 2:
        if not raise_if_unmet:
            return default
        raise InvalidInput(f"there are too few rows of {label!r:.80} to tune a threshold; set threshold instead")
    if not goal.constraints and len(classes) > 2 and metric.positive is None:
        return _tune_class_weights(out_of_fold, metric)

    is_positive = out_of_fold.y_true == positive
    probabilities = cast(Array, out_of_fold.prediction.probabilities)[:, positive]
    curve = ThresholdCurve.from_scores(probabilities, is_positive, out_of_fold.weights)
    if goal.constraints:
        index, meets_goal = _find_constrained_threshold(goal, curve, probabilities, is_positive, out_of_fold.weights)
        if raise_if_unmet and not meets_goal:
            raise InvalidInput(_describe_unattainable_goal(goal, curve, index, label))
    else:
        index = int(np.argmax(curve.compute_scores(metric)))
    # `curve.thresholds` are the observed probabilities in decreasing order. Take the midpoint to the next one.
    next_lower = curve.thresholds[index + 1] if index + 1 < len(curve.thresholds) else 0.0
    return default._replace(positive=positive, threshold=clip_threshold((curve.thresholds[index] + next_lower) / 2))
