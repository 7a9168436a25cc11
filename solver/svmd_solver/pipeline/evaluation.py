"""Evaluates a pipeline on rows that arrive in chunks: metrics for labeled rows, and drift for any rows."""

from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np

from svmd_results import DriftReport, Evaluation, PrecisionRecallCurve
from svmd_solver.inputs import MAX_CLASSES, check_regression_target, check_sample_weight
from svmd_solver.model_selection import (
    CLASSIFICATION_METRICS,
    REGRESSION_METRICS,
    Metric,
    ThresholdCurve,
    compute_confusion_matrix,
    compute_precision_recall_f1,
)
from svmd_solver.models import Prediction
from svmd_solver.pipeline.drift import DriftDetector, get_drift_scores
from svmd_solver.pipeline.pipeline import CancellationCheck, Pipeline
from svmd_solver.preprocessing import check_labels, infer_target_format, merge_equivalent_labels, parse_targets
from svmd_solver.runtime import Matrix
from svmd_table import Array, DataSet, Rows, factorize
from svmd_table.errors import InvalidInput

_OUTLIER = 0  # Indices into a one-class model's classes, which are [-1, 1].
_INLIER = 1
_MIN_PROBABILITY = 1e-15  # Near float64's precision. It keeps the log loss finite.
_LABEL_METRICS = CLASSIFICATION_METRICS[:3]  # The classification metrics that need no scores.
_MAX_EXACT_SCORES = 1 << 21  # Summed over all classes: 36 MB, or 2,097 scores for each of 1,000 classes.
_MAX_BATCH_SCORES = 1 << 21  # Rows times classes in one call of the scorer: 17 MB.
_CURVE_BINS = 249  # This gives up to 500 points, about one per pixel of a plot.
_SKETCH_ENTRIES_PER_BIN = 8  # Compression leaves up to four entries per bin, so the sketch is then at most half full.
_RANKING_METRIC_DECIMALS = 10  # Removes the rounding error of cumulative sums, so that a perfect ranking scores 1.


def _check_label_count(labels: dict[Any, int]) -> None:
    if len(labels) > MAX_CLASSES:
        raise InvalidInput(f"y has over {MAX_CLASSES:,} distinct labels; check that it is the target column")


def _has_fractional_label(labels: list[Any]) -> bool:
    return any(isinstance(label, float) and label % 1 for label in labels)


class _ClassLabelEncoder:
    """Encodes a classifier's true labels as indices: first the model's classes, then any other labels in y."""

    def __init__(self, pipeline: Pipeline, positive: Array) -> None:
        self._title = pipeline.title
        self._classes = pipeline.model.classes
        self._label_to_index = {label: index for index, label in enumerate(self._classes.tolist())}
        self._has_known_label = False
        self.positive_index = self._find_positive_index(positive) if len(positive) else None

    @property
    def labels(self) -> list[Any]:
        return list(self._label_to_index)

    def _find_positive_index(self, positive: Array) -> int:
        if positive.dtype == object and self._classes.dtype == object:
            positive = merge_equivalent_labels(positive, classes=self._label_to_index)
        (label,) = positive.tolist()
        if label not in self._label_to_index:
            raise InvalidInput(f"positive is {label!r:.80}, but must be a class of {self._title}: {self.labels!r:.200}")
        return self._label_to_index[label]

    def encode(self, y: Array) -> Array:
        """Return each label's index in `labels`, appending those that are new."""
        has_text_labels = y.dtype == object
        has_text_classes = self._classes.dtype == object
        if has_text_labels and has_text_classes:
            y = merge_equivalent_labels(y, classes=self._label_to_index)
        labels, inverse = factorize(y)
        if has_text_labels != has_text_classes or _has_fractional_label(labels):
            raise InvalidInput(f"y has labels like {labels[0]!r:.80}, but the model's are like {self.labels[0]!r:.80}")
        check_labels(labels)
        indices = [self._label_to_index.setdefault(label, len(self._label_to_index)) for label in labels]
        _check_label_count(self._label_to_index)
        self._has_known_label |= min(indices) < len(self._classes)
        return np.array(indices)[inverse]

    def check_encoded_labels(self) -> None:
        """Raise InvalidInput if no chunk had a label that is one of the model's classes."""
        if not self._has_known_label:
            raise InvalidInput(
                f"no label in y is one of the model's classes: y has {self.labels[len(self._classes) :]!r:.200}, "
                f"and {self._title} has {self._classes.tolist()!r:.200}"
            )


class _OutlierLabelEncoder:
    """Encodes true labels for a one-class model. The label `positive` marks outliers; without it, y must be 1 or -1."""

    def __init__(self, pipeline: Pipeline, positive: Array) -> None:
        self._title = pipeline.title
        self._outlier_label = positive.tolist()[0] if len(positive) else -1
        self._label_to_index: dict[Any, int] = {}
        self.labels: list[Any] = pipeline.model.classes.tolist()
        self.positive_index = _OUTLIER if len(positive) else None

    def encode(self, y: Array) -> Array:
        """Return `_OUTLIER` or `_INLIER` for each label."""
        if y.dtype == object:
            text_classes = [self._outlier_label] if isinstance(self._outlier_label, str) else []
            y = merge_equivalent_labels(y, text_classes)
        labels, inverse = factorize(y)
        if self.positive_index is None and (y.dtype == bool or not set(labels) <= {1, -1}):
            raise InvalidInput(
                f"{self._title} predicts -1 for an outlier and 1 for an inlier, but y has {labels!r:.80}; "
                "name the label that marks an outlier, with positive= or --positive"
            )
        if _has_fractional_label(labels):
            raise InvalidInput(f"y has numbers like {labels[0]!r:.80}, but labels must be integers or text")
        self._label_to_index |= {label: _OUTLIER if label == self._outlier_label else _INLIER for label in labels}
        _check_label_count(self._label_to_index)
        return np.array([self._label_to_index[label] for label in labels])[inverse]

    def check_encoded_labels(self) -> None:
        """Raise InvalidInput if `positive` matches none of several labels. With one label, all rows may be inliers."""
        if len(self._label_to_index) > 1 and _OUTLIER not in self._label_to_index.values():
            labels = list(self._label_to_index)
            raise InvalidInput(f"positive is {self._outlier_label!r:.80}, but y has only {labels!r:.200}")


def _subsample_thresholds(curve: ThresholdCurve, bin_count: int) -> Array:
    """Return the indices of up to 2 * `bin_count` thresholds: quantiles of the positive and of the negative rows."""
    quantiles = np.arange(1, bin_count) / bin_count
    indices = [
        np.searchsorted(cumulative_weights / cumulative_weights[-1], quantiles)
        for cumulative_weights in (curve.true_positives, curve.false_positives)
        if cumulative_weights[-1]
    ]
    return np.unique(np.concatenate([*indices, [0, len(curve.thresholds) - 1]]))


class ScoreSketch:
    """The weighted one-vs-rest scores of one class, for ranking metrics in bounded memory.

    It is exact up to `capacity` rows. Beyond that, rows with adjacent scores are merged and count as ties.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._scores = np.empty(0)
        self._is_positive = np.empty(0, bool)
        self._weights: Array = np.empty(0)

    @property
    def has_both_classes(self) -> bool:
        return bool(self._is_positive.any() and not self._is_positive.all())

    def add(self, scores: Array, is_positive: Array, weights: Array) -> None:
        """Add rows, whose `weights` must be positive."""
        self._scores = np.concatenate([self._scores, scores])
        self._is_positive = np.concatenate([self._is_positive, is_positive])
        self._weights = np.concatenate([self._weights, weights])
        if len(self._scores) > self._capacity:
            self._compress()

    def _compress(self) -> None:
        """Replace each bin of scores with one positive and one negative entry, both at the bin's mean score."""
        curve = self.compute_curve()
        lower_edges = curve.thresholds[_subsample_thresholds(curve, self._capacity // _SKETCH_ENTRIES_PER_BIN)]
        bins = np.searchsorted(-lower_edges, -self._scores)
        positive_weights = np.bincount(bins, self._weights * self._is_positive)
        negative_weights = np.bincount(bins, self._weights * ~self._is_positive)
        mean_scores = np.bincount(bins, self._weights * self._scores) / (positive_weights + negative_weights)
        weights = np.concatenate([positive_weights, negative_weights])
        is_nonempty = weights > 0
        self._scores = np.tile(mean_scores, 2)[is_nonempty]
        self._is_positive = np.repeat([True, False], len(mean_scores))[is_nonempty]
        self._weights = weights[is_nonempty]

    def compute_curve(self) -> ThresholdCurve:
        return ThresholdCurve.from_scores(self._scores, self._is_positive, self._weights)

    def compute_metric(self, name: str) -> float:
        """Compute "roc_auc" or "average_precision". Both need `has_both_classes`."""
        y_true = self._is_positive.astype(np.int8)
        result = Metric(name, 2, 1).evaluate(y_true, y_true, self._scores, self._weights)
        return round(result.score, _RANKING_METRIC_DECIMALS)


def _get_true_class_probabilities(prediction: Prediction, y_true: Array) -> Array:
    """Return the probability of each row's true class: 0 if the model lacks the class, 1 if it has no probabilities."""
    if prediction.probabilities is None:
        return np.ones(len(y_true))
    class_count = prediction.probabilities.shape[1]
    return np.where(y_true < class_count, prediction.probabilities[np.arange(len(y_true)), y_true % class_count], 0.0)


def _get_class_scores(prediction: Prediction) -> Array:
    """Return the probabilities, or else the decision function, with the shape (n_rows, n_classes)."""
    if prediction.probabilities is not None:
        return prediction.probabilities
    scores = np.asarray(prediction.scores)
    return scores if scores.ndim == 2 else np.column_stack([-scores, scores])


class _ScoredRows(NamedTuple):
    """The per-row values that the metrics need. For a classifier, `y_true` and `y_pred` are class indices."""

    y_true: Array
    y_pred: Array
    true_class_probabilities: Array
    weights: Array

    def compute_metrics(self, metrics: list[Metric], y_pred: Array) -> dict[str, float]:
        """Score `y_pred` by each metric. Negated errors are returned as positive values, without the "neg_" prefix."""
        values = {}
        for metric in metrics:
            score = metric.evaluate(self.y_true, y_pred, None, self.weights).score
            values[metric.name.removeprefix("neg_")] = -score if metric.name.startswith("neg_") else score
        return values

    def compute_log_loss(self, true_class_probabilities: Array) -> float:
        return -float(np.average(np.log(np.maximum(true_class_probabilities, _MIN_PROBABILITY)), weights=self.weights))


class StreamingEvaluator:
    """Computes a pipeline's metrics: call `add_chunk` for each chunk of labeled rows, then `compute_result`.

    `positive` is an array with the label of the positive class, or an empty array for the default. Each metric has a
    baseline, which is its value for a constant prediction: the most frequent class, or the mean target.
    """

    def __init__(self, pipeline: Pipeline, positive: Array) -> None:
        model = pipeline.model
        if len(positive) > 1:
            raise InvalidInput(f"positive must be one label, but has {len(positive)}")
        if len(positive) and not len(model.classes):
            raise InvalidInput(f"positive applies only to classifiers, but {pipeline.title} is a regressor; omit it")
        self._pipeline = pipeline
        self.row_count = 0
        self._scored_batches: list[_ScoredRows] = []
        self._target_format = pipeline.preprocessor.target_format
        self._drift_counts = pipeline.drift_detector.create_counts() if pipeline.drift_detector else np.empty(0)
        self._is_one_class = model.options.algorithm == "one_class"
        self._label_encoder = (_OutlierLabelEncoder if self._is_one_class else _ClassLabelEncoder)(pipeline, positive)
        self._positive_index = self._label_encoder.positive_index if len(positive) else model.decision.positive
        ranked_classes = range(len(model.classes)) if self._positive_index is None else [self._positive_index]
        self._sketches = {index: ScoreSketch(_MAX_EXACT_SCORES // len(ranked_classes)) for index in ranked_classes}

    def _parse_regression_targets(self, y: Array) -> Array:
        """Return y as numbers. If the model was trained on numeric targets, the first text chunk sets the format."""
        self._target_format = self._target_format or infer_target_format(y)
        return check_regression_target(parse_targets(y, self._target_format))

    def _score_batch(self, X: Matrix, y_true: Array, weights: Array, check: CancellationCheck | None) -> Prediction:
        needs_scores = bool(self._sketches) and self._pipeline.model.sigmoids is None
        prediction = self._pipeline.scorer.predict(X, scores=needs_scores, check=check)
        probabilities = _get_true_class_probabilities(prediction, y_true)
        self._scored_batches.append(_ScoredRows(y_true, prediction.y_pred, probabilities, weights))
        self.row_count += len(y_true)
        if self._sketches:
            has_weight = np.isfinite(weights) & (weights > 0)  # `compute_result` rejects invalid weights.
            class_scores = _get_class_scores(prediction)[has_weight]
            for index, sketch in self._sketches.items():
                sketch.add(class_scores[:, index], y_true[has_weight] == index, weights[has_weight])
        return prediction

    def add_chunk(self, chunk: DataSet, check_cancelled: CancellationCheck | None = None) -> None:
        """Score a chunk of rows. Row numbers in errors count from the start of the first chunk."""
        y = chunk.labels
        if y is None:
            raise InvalidInput("evaluation needs a label for each row")
        if not len(y):
            return
        pipeline = self._pipeline
        class_count = len(pipeline.model.classes)
        batch_size = _MAX_BATCH_SCORES // max(class_count, 1)
        weights = np.ones(len(y)) if chunk.sample_weight is None else chunk.sample_weight
        if weights.dtype == object:
            raise InvalidInput("sample_weight needs a number for every row, but it holds text")
        try:
            y_true = self._label_encoder.encode(y) if class_count else self._parse_regression_targets(y)
            pipeline.check_rows(chunk.rows)
            parsed_rows = pipeline.parse_rows(chunk.rows)
            X = pipeline.compute_features(parsed_rows)
            drift_scores = np.empty(len(y))
            for start in range(0, len(y), batch_size):
                batch = slice(start, start + batch_size)
                X_batch = X if len(y) <= batch_size else X[batch]
                prediction = self._score_batch(X_batch, y_true[batch], weights[batch], check_cancelled)
                drift_scores[batch] = get_drift_scores(prediction)
        except InvalidInput as error:
            raise error.with_row_offset(self.row_count) from None
        if pipeline.drift_detector:
            pipeline.drift_detector.count_rows(parsed_rows, drift_scores, self._drift_counts)

    def _select_ranked_class(self, class_frequencies: Array) -> int | None:
        """Return the index of the class that the ranking metrics describe, or None for the macro average."""
        if self._positive_index is not None:
            return self._positive_index
        if self._is_one_class:
            return _OUTLIER
        if len(self._sketches) == 2:
            return 0 if class_frequencies[0] < class_frequencies[1] else 1
        return None

    def _compute_precision_recall_curve(self, class_index: int) -> PrecisionRecallCurve:
        curve = self._sketches[class_index].compute_curve()
        indices = _subsample_thresholds(curve, _CURVE_BINS)
        return PrecisionRecallCurve(
            thresholds=curve.thresholds[indices], precision=curve.precision[indices], recall=curve.recall[indices]
        )

    def _evaluate_classifier(self, rows: _ScoredRows) -> Evaluation:
        self._label_encoder.check_encoded_labels()
        labels = self._label_encoder.labels
        confusion_matrix = compute_confusion_matrix(rows.y_true, rows.y_pred, rows.weights, len(labels))
        precision, recall, _ = compute_precision_recall_f1(confusion_matrix)
        class_frequencies = confusion_matrix.sum(axis=1) / confusion_matrix.sum()

        label_metrics = [Metric(name, len(labels), self._positive_index) for name in _LABEL_METRICS]
        metrics = rows.compute_metrics(label_metrics, rows.y_pred) | {"baseline": float(class_frequencies.max())}
        baselines = rows.compute_metrics(label_metrics, np.full(self.row_count, class_frequencies.argmax()))
        if self._pipeline.model.sigmoids is not None:
            metrics["log_loss"] = rows.compute_log_loss(rows.true_class_probabilities)
            baselines["log_loss"] = rows.compute_log_loss(class_frequencies[rows.y_true])

        positive = self._select_ranked_class(class_frequencies)
        candidates = self._sketches if positive is None else [positive]
        ranked_classes = [index for index in candidates if self._sketches[index].has_both_classes]
        if ranked_classes:
            for name in ("roc_auc", "average_precision"):
                metrics[name] = fmean(self._sketches[index].compute_metric(name) for index in ranked_classes)
            baselines |= {"roc_auc": 0.5, "average_precision": float(class_frequencies[ranked_classes].mean())}
        return Evaluation(
            rows=self.row_count,
            metrics=dict(sorted(metrics.items())),
            baselines=dict(sorted(baselines.items())),
            classes=labels,
            precision=precision.tolist(),
            recall=recall.tolist(),
            confusion=confusion_matrix,
            positive=None if positive is None else labels[positive],
            f1_is_mean=self._positive_index is None,
            curve=self._compute_precision_recall_curve(positive) if positive is not None and ranked_classes else None,
        )

    def _evaluate_regressor(self, rows: _ScoredRows) -> Evaluation:
        metrics = [Metric(name) for name in sorted(REGRESSION_METRICS, key=lambda name: name.removeprefix("neg_"))]
        mean_target = np.average(rows.y_true, weights=rows.weights)
        return Evaluation(
            rows=self.row_count,
            metrics=rows.compute_metrics(metrics, rows.y_pred),
            baselines=rows.compute_metrics(metrics, np.full(self.row_count, mean_target)),
            classes=[],
            precision=[],
            recall=[],
            confusion=np.empty((0, 0)),
            f1_is_mean=False,
        )

    def compute_result(self) -> Evaluation:
        """Return the metrics of all the chunks, with a drift report if the model has a summary of its training rows."""
        if not self.row_count:
            raise InvalidInput("there are no rows to evaluate")
        rows = _ScoredRows(*map(np.concatenate, zip(*self._scored_batches, strict=True)))
        rows = rows._replace(weights=check_sample_weight(rows.weights, self.row_count))
        evaluate = self._evaluate_classifier if len(self._pipeline.model.classes) else self._evaluate_regressor
        result = evaluate(rows)
        detector = self._pipeline.drift_detector
        return replace(result, drift=detector.compute_report(self._drift_counts)) if detector else result


class StreamingDriftCheck:
    """Compares rows with a pipeline's training rows: call `add_chunk` for each chunk, then `compute_result`."""

    def __init__(self, pipeline: Pipeline) -> None:
        pipeline.require_summary()
        self._pipeline = pipeline
        self._detector = cast(DriftDetector, pipeline.drift_detector)
        self._counts = self._detector.create_counts()
        self._row_count = 0

    def add_chunk(self, rows: Rows, check_cancelled: CancellationCheck | None = None) -> None:
        """Score a chunk of rows. Row numbers in errors count from the start of the first chunk."""
        pipeline = self._pipeline
        try:
            pipeline.check_rows(rows)
            parsed_rows = pipeline.parse_rows(rows)
            prediction = pipeline.scorer.predict(pipeline.compute_features(parsed_rows), check=check_cancelled)
        except InvalidInput as error:
            raise error.with_row_offset(self._row_count) from None
        self._detector.count_rows(parsed_rows, get_drift_scores(prediction), self._counts)
        self._row_count += len(prediction.y_pred)

    def compute_result(self) -> DriftReport:
        if not self._row_count:
            raise InvalidInput("there are no rows to compare")
        return self._detector.compute_report(self._counts)
