"""The report of a trained model: its `ModelInfo` and `SearchReport`, and hints about problems that the user can fix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from svmd_results import Feature, ModelInfo, SearchPoint, SearchReport
from svmd_solver.model_selection import (
    MAX_SEARCH_ROWS,
    Candidate,
    CrossValidation,
    Metric,
    OutOfFold,
    SearchResult,
    SearchSettings,
    TrainingData,
    compute_confusion_matrix,
    compute_constant_prediction,
    compute_precision_recall_f1,
    create_cross_validation,
    has_enough_rows,
    run_race,
    subsample_rows,
)
from svmd_solver.models import Model, Scorer
from svmd_solver.pipeline.config import TrainingPlan
from svmd_solver.preprocessing import PreprocessingMode, Preprocessor, compute_column_ranges, needs_scaling
from svmd_solver.runtime import Array, Matrix
from svmd_solver.training import Executor, ProgressCallback

# The comparison with a constant prediction.
_BOOTSTRAP_SAMPLES = 50
_MIN_Z_SCORE = 3.0
_MIN_GAIN = 0.03  # Of the distance from the baseline to a perfect score. A smaller gain is useless even if significant.
_QUICK_TEST_ROWS = 600  # One fold of this many rows shows that most models beat the baseline.
_QUICK_TEST_Z_SCORE = 3.5  # Higher, because a second test may follow.
_Z_SCORE_95 = 1.96
_MAX_MARGIN_OF_ERROR = 0.06  # Half the width of the 95% confidence interval, for a score whose maximum is 1.

_MIN_RECALL = 0.25
_MAX_DUPLICATE_FRACTION = 0.05
_RANGE_SAMPLE_ROWS = 2000  # Enough to estimate the columns' ranges.
_MAX_TARGET_STD = 10  # Ten times the default C.
_MAX_SMALL_CLASSES = 20  # This many numeric classes are plausible, however few rows they have.
_MIN_ROWS_PER_CLASS = 10
_MAX_PLAUSIBLE_CLASSES = 100  # More distinct integers are unlikely to be classes.

_RARE_CLASS_FRACTION = 0.5  # A class is rare if it has less than this fraction of the mean class size.


def _get_reported_options(model: Model, preprocessor: Preprocessor) -> dict[str, Any]:
    options = dict(model.options.to_dict())
    if "C" in options:  # As a float, even if it is infinite.
        options["C"] = model.options.C
    if isinstance(model.options.class_weight, list):  # Keyed by the model's labels, which all have one type.
        weights = dict(model.options.class_weight)
        options["class_weight"] = {label: weights.get(label, 1.0) for label in model.classes.tolist()}
    if preprocessor.scale not in ("given", "robust"):  # Users cannot request these two.
        options["scale"] = preprocessor.scale
    return options


def describe_model(model: Model, preprocessor: Preprocessor) -> ModelInfo:
    """Return the part of a model's description that its model file holds."""
    classes = model.classes.tolist()
    features = [
        Feature(
            name=column.name,
            kind=cast(Any, column.kind),
            treatment=column.treatment,
            fill=column.fill,
            importance=column.importance,
            strongest_words=dict(zip(classes or ["lower", "higher"], map(list, column.strongest_words), strict=False)),
        )
        for column in preprocessor.describe()
    ]
    return ModelInfo(
        classes=classes,
        kkt_gap=model.kkt_gap,
        options=_get_reported_options(model, preprocessor),
        gamma=model.kernel.gamma,
        width=0 if preprocessor.columns else model.width,
        features=features,
        support_vectors=0 if model.coefs is None else model.vectors.shape[0],
        chosen=preprocessor.chosen,
        positive=None if model.decision.positive is None else classes[model.decision.positive],
        threshold=model.decision.threshold,
        budgeted=model.budgeted,
    )


def _find_reported_class(search: SearchResult) -> int | None:
    """Return the class whose precision and recall are reported: the named one, the rarer of two, or a rare one."""
    cv = search.cv
    if cv.positive is None or search.out_of_fold is None:
        return None
    frequency = np.average(cv.y_true == cv.positive, weights=cv.weights)
    is_rare = frequency * len(cv.classes) < _RARE_CLASS_FRACTION
    return cv.positive if is_rare or len(cv.classes) == 2 or cv.metric.positive is not None else None


def create_search_report(search: SearchResult) -> SearchReport:
    cv, out_of_fold = search.cv, search.out_of_fold
    has_rounds = any(candidate.rounds for candidate in search.candidates)
    points = [
        SearchPoint(
            options=candidate.hyperparameters.searched | ({"rounds": candidate.rounds} if has_rounds else {}),
            score=candidate.score if candidate is search.best or not candidate.elimination else None,
            fold_scores=candidate.fold_scores,
            note=candidate.elimination.message if candidate.elimination else "",
        )
        for candidate in search.candidates
    ]
    precision = recall = np.nan
    if out_of_fold is not None and (positive := _find_reported_class(search)) is not None:
        counts = compute_confusion_matrix(
            out_of_fold.y_true, out_of_fold.prediction.y_pred, out_of_fold.weights, len(cv.classes)
        )
        precision, recall, _ = (float(values[positive]) for values in compute_precision_recall_f1(counts))
    return SearchReport(
        metric=cv.metric.name,
        score=search.score,
        baseline=cv.compute_baseline(cv.metric),
        folds=len(cv.splits),
        best=points[search.candidates.index(search.best)],
        cut_short=any(candidate.is_timed_out for candidate in search.candidates),
        points=points,
        points_metric=cv.ranking_metric.name,
        rows=len(cv.rows),
        precision=None if np.isnan(precision) else precision,
        recall=None if np.isnan(recall) else recall,
    )


def add_search_results(info: ModelInfo, search: SearchResult | None) -> ModelInfo:
    """Return `info` with the cross-validation results of `search`, if there was one."""
    if search is None:
        return info
    if info.positive is None and (positive := _find_reported_class(search)) is not None:
        info = replace(info, positive=search.cv.classes.tolist()[positive])
    report = create_search_report(search)
    return replace(info, search=report, metric=report.metric, score=report.score, baseline=report.baseline)


class _ScoreEstimate(NamedTuple):
    """A cross-validated score and the baseline's score, with bootstrap standard errors."""

    metric: str
    score: float
    baseline: float
    standard_error: float
    gain_standard_error: float  # Of the paired difference between the two scores.

    @property
    def has_useful_gain(self) -> bool:
        perfect_score = 0.0 if self.metric.startswith("neg_") else 1.0
        return self.score > self.baseline + _MIN_GAIN * (perfect_score - self.baseline)

    def is_significant(self, min_z_score: float = _MIN_Z_SCORE) -> bool:
        return self.has_useful_gain and self.score - self.baseline > min_z_score * self.gain_standard_error

    def __str__(self) -> str:
        return (
            f"{self.metric} is {self.score:.3g} ± {_Z_SCORE_95 * self.standard_error:.2g} in cross-validation "
            f"(95% confidence), against a baseline of {self.baseline:.3g}"
        )


def _estimate_score(cv: CrossValidation, out_of_fold: OutOfFold, metric: Metric, score: float) -> _ScoreEstimate:
    """Estimate the standard errors of `score` with a Bayesian bootstrap, in which a group's rows share a weight."""
    y_true = out_of_fold.y_true
    baseline = cv.compute_baseline(metric)
    y_constant = np.full(len(y_true), compute_constant_prediction(y_true, out_of_fold.weights, metric.class_count > 0))
    groups = np.unique(out_of_fold.groups, return_inverse=True)[1]
    rng = np.random.default_rng(0)
    scores = np.empty(_BOOTSTRAP_SAMPLES)
    baselines = np.full(_BOOTSTRAP_SAMPLES, baseline)
    for index in range(_BOOTSTRAP_SAMPLES):
        weights = out_of_fold.weights * rng.exponential(size=groups.max() + 1)[groups]
        scores[index] = out_of_fold._replace(weights=weights).compute_score(metric)
        if metric.name != "roc_auc":  # A constant's ROC AUC does not depend on the weights.
            baselines[index] = metric.evaluate(y_true, y_constant, None, weights).score
    return _ScoreEstimate(metric.name, score, baseline, float(scores.std()), float((scores - baselines).std()))


@dataclass(frozen=True)
class Diagnostics:
    """A trained model, with everything that its hints are based on."""

    plan: TrainingPlan
    data: TrainingData[Any]
    has_user_groups: bool
    model: Model
    X_train: Matrix  # The model's input for all training rows.
    search: SearchResult | None
    info: ModelInfo

    def list_hints(self, executor: Executor, report: ProgressCallback) -> list[str]:
        """Return the hints, most serious first. A matrix without a search may need a few small fits on `executor`."""
        estimate = self._estimate_search_score()
        if estimate is not None:
            beats_baseline = estimate.is_significant()
        elif self.info.search is not None:
            beats_baseline = self.info.search.score > self.info.search.baseline
        else:
            beats_baseline = self.data.features.is_table or self._test_against_baseline(executor, report)
        hints = self._check_score(estimate) if beats_baseline else self._describe_baseline_failure(estimate)
        data_hints = self._check_table() if self.data.features.is_table else self._check_matrix()
        return [*hints, *data_hints, *self._check_task()]

    def _estimate_search_score(self) -> _ScoreEstimate | None:
        """Estimate the reported score, or the ranking score if only that one is independent of the threshold."""
        search = self.search
        if search is None or search.out_of_fold is None:
            return None
        cv = search.cv
        if cv.ranking_metric.needs_scores and not cv.metric.needs_scores:
            return _estimate_score(cv, search.out_of_fold, cv.ranking_metric, search.ranking_score)
        return _estimate_score(cv, search.out_of_fold, cv.metric, search.score)

    def _has_few_support_vectors(self) -> bool:
        """Return whether a classifier has fewer support vectors than the baseline has errors.

        Only support vectors can be leave-one-out errors (Vapnik, "Statistical Learning Theory", 10.3).
        """
        model = self.model
        if model.coefs is None or model.budgeted or not model.options.is_classification:
            return False
        class_sizes = np.bincount(model.classes.searchsorted(cast(Array, self.data.y)))
        return bool(model.vectors.shape[0] < class_sizes.sum() - class_sizes.max())

    def _test_against_baseline(self, executor: Executor, report: ProgressCallback) -> bool:
        """Return whether a model without a search beats the baseline, using the cheapest test that is conclusive."""
        model = self.model
        if not has_enough_rows(self.data, model.options) or self._has_few_support_vectors():
            return True

        def is_significant(settings: SearchSettings, folds: slice, min_z_score: float) -> bool:
            cv = create_cross_validation(settings, self.data)
            cv = cv._replace(splits=cv.splits[folds])
            candidate = Candidate(settings.points[0], settings.points[0].options)
            run_race(cv, [candidate], executor, report)
            if candidate.elimination:  # A failed fit is no evidence against the model.
                return True
            out_of_fold = cv.join_predictions(candidate.predictions)
            estimate = _estimate_score(cv, out_of_fold, cv.metric, out_of_fold.compute_score(cv.metric))
            return estimate.is_significant(min_z_score)

        metric = "r2" if model.options.is_regression else "balanced_accuracy"
        settings = SearchSettings(self.plan.settings.points, metric=metric, max_rows=_QUICK_TEST_ROWS)
        if is_significant(settings, slice(1), _QUICK_TEST_Z_SCORE):
            return True
        if model.options.is_classification and self.X_train.shape[0] > MAX_SEARCH_ROWS:
            # A model of the subsample may never predict a rare class that the final model does predict. So check the
            # final model's labels, and only the ranking in the folds.
            rows, _ = subsample_rows(model.classes.searchsorted(cast(Array, self.data.y)), _QUICK_TEST_ROWS, seed=0)
            if len(np.unique(Scorer(model).predict(self.X_train[rows]).y_pred)) == 1:
                return False
            settings = replace(settings, metric="roc_auc")
        return is_significant(replace(settings, max_rows=MAX_SEARCH_ROWS), slice(None), _MIN_Z_SCORE)

    def _describe_baseline_failure(self, estimate: _ScoreEstimate | None) -> Iterator[str]:
        constant = "the mean" if self.model.options.is_regression else "the most frequent class"
        if self.plan.preprocessing_mode is PreprocessingMode.AUTOMATIC:
            advice = "the columns have too little information about y, or there are too few rows to detect it"
        elif self.data.features.is_table:
            advice = "leave kernel, C, gamma and scale unset, and svmd selects them"
        else:
            advice = "tune it, and check that X has information about y"
        verb = "may be" if estimate and estimate.has_useful_gain else "is"
        evidence = f": {estimate}" if estimate else " in cross-validation"
        yield f"this model {verb} no better than a constant prediction ({constant}){evidence}; {advice}"

    def _check_score(self, estimate: _ScoreEstimate | None) -> Iterator[str]:
        """Check the precision of the score and the recall of a model that beats the baseline."""
        is_bounded = estimate is not None and not estimate.metric.startswith("neg_")
        if estimate and is_bounded and _Z_SCORE_95 * estimate.standard_error >= _MAX_MARGIN_OF_ERROR:
            yield f"the score is uncertain: {estimate}; more rows would narrow the interval"
        recall = self.info.search.recall if self.info.search else None
        if recall is not None and recall < _MIN_RECALL and self.info.threshold is None:
            label = self.info.positive
            yield (
                f"the model rarely predicts {label!r:.80}: its recall is {recall:.0%}. To raise it, tune a threshold: "
                f'train with positive={label!r:.80} and min_recall=0.8, or with min_precision or metric="f1"'
            )

    def _check_table(self) -> Iterator[str]:
        options = self.model.options
        if self.search is None and not options.is_outlier_detection:
            rows = "rows" if options.is_regression else "rows, or rows of a second class,"
            if has_enough_rows(self.data, options):
                yield "the model could not be fitted in cross-validation, so it has no score; evaluate it on test data"
            elif self.plan.preprocessing_mode is PreprocessingMode.AUTOMATIC:
                yield f"there are too few {rows} for cross-validation, so the model has default options and no score"
            else:
                yield f"there are too few {rows} for cross-validation, so the model has no score"
        duplicates = self.data.duplicate_groups
        if self.search is not None and duplicates is not None and not self.has_user_groups:
            fraction = 1 - (duplicates.max() + 1) / len(duplicates)
            if fraction >= _MAX_DUPLICATE_FRACTION:
                yield (
                    f"{fraction:.0%} of the rows are duplicates. Each was kept in the same fold as its original, so "
                    "the score is for rows that are not in the training data"
                )
        if "max_support_vectors" in self.info.chosen:
            yield (
                f"the exact model would take many minutes to train, so this one has {self.info.support_vectors:,} "
                "support vectors, which cost no accuracy on a subsample; for the exact model, set max_support_vectors=0"
            )

    def _check_matrix(self) -> Iterator[str]:
        options, X = self.model.options, self.X_train
        set_values = (self.search.best.hyperparameters if self.search else self.plan.settings.points[0]).values
        may_need_scaling = "scale" not in set_values and not options.is_precomputed
        if may_need_scaling and needs_scaling(compute_column_ranges(X[:: 1 + X.shape[0] // _RANGE_SAMPLE_ROWS])):
            yield 'the columns\' ranges differ widely, which usually hurts accuracy; try scale="standard" or "minmax"'
        if options.is_regression and "C" not in set_values and np.std(np.asarray(self.data.y, float)) > _MAX_TARGET_STD:
            yield "y varies widely, so the default C=1 usually underfits; tune, or set C near y's standard deviation"

    def _check_task(self) -> Iterator[str]:
        """Check for a continuous target that became classes, and for class codes that became a continuous target."""
        classes = self.model.classes
        max_classes = max(_MAX_SMALL_CLASSES, len(self.data.weights) / _MIN_ROWS_PER_CLASS)
        if classes.dtype != object and len(classes) > max_classes:
            yield 'each number in y became a class with few rows; for regression, use algorithm="svr"'
        if self.model.options.is_regression and "algorithm" not in self.plan.config.options:
            values, counts = np.unique(np.asarray(self.data.y, float), return_counts=True)
            if len(values) <= _MAX_PLAUSIBLE_CLASSES and counts.min() >= _MIN_ROWS_PER_CLASS and not (values % 1).any():
                yield (
                    f"y has {len(values)} distinct integers, and was treated as a regression target; "
                    'if they are classes, use algorithm="svc"'
                )
