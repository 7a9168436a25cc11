"""A search's settings, its folds, and the fits within one fold.

Candidates that differ only in C form a regularization path. Its fits share their preprocessed rows and kernel values,
and each one is warm-started from the previous one.
"""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from svmd_solver.inputs import check_regression_target, create_training_set, encode_labels
from svmd_solver.model_selection.dataset import EncodedTable, RawFeatures, TrainingData
from svmd_solver.model_selection.feature_weights import apply_feature_weights
from svmd_solver.model_selection.metrics import Metric, OutOfFold, compute_constant_prediction, compute_nanmean
from svmd_solver.model_selection.splitters import (
    Split,
    compute_quantile_bins,
    split_by_time,
    split_stratified,
    subsample_rows,
)
from svmd_solver.model_selection.thresholds import Goal, select_positive_class
from svmd_solver.models import Model, Prediction, Scorer
from svmd_solver.options import Options, parse_options
from svmd_solver.preprocessing import Scale
from svmd_solver.runtime import Array, Matrix
from svmd_solver.training import Progress, ProgressCallback, train_path
from svmd_table.errors import DeadlineExceeded, InvalidInput

OptionValues = dict[str, Any]  # Values by option name, including "scale".

MAX_SEARCH_ROWS = 5000  # A table's model is selected and scored on a subsample of about this size.
DEFAULT_FOLD_COUNT = 5
DEFAULT_TIME_BUDGET = 600.0  # In seconds.
_LARGE_SAMPLE_ROWS = 1500  # A larger subsample gets fewer folds, which are faster and as informative.
_LARGE_SAMPLE_FOLD_COUNT = 4
# With fewer rows than this, or fewer in the second largest class, a search would select at random.
_MIN_ROWS = 30
_MIN_CLASS_ROWS = 3


@dataclass(frozen=True)
class Hyperparameters:
    """One validated combination of options. It records which options were set, so that svmd selects only the rest."""

    options: Options  # With the algorithm's defaults filled in.
    scale: Scale | None
    values: OptionValues  # The options that were set.
    searched: OptionValues  # Those of `values` that a search varies.

    @classmethod
    def parse(cls, fixed: Mapping[str, Any], searched: Mapping[str, Any] | None = None) -> Self:
        """Validate a combination in which the `searched` values override the `fixed` values."""
        values = {**fixed, **(searched or {})}
        scale = values.get("scale") or None
        if scale not in (None, *get_args(Scale)):
            raise InvalidInput(f"scale is {scale!r:.40}, but must be 'none', 'auto', 'standard' or 'minmax'")
        options = parse_options({name: value for name, value in values.items() if name != "scale"})
        return cls(options, scale, values, dict(searched or {}))

    def with_defaults(self, defaults: OptionValues) -> Self:
        """Add those `defaults` whose options are not set yet."""
        return self.parse(defaults | self.values, self.searched) if defaults else self

    def with_searched(self, values: OptionValues) -> Self:
        """Add or override values on behalf of a search."""
        return self.parse(self.values, self.searched | values)

    def select_unset(self, values: OptionValues) -> OptionValues:
        """Return those `values` whose options are not set yet."""
        return {name: value for name, value in values.items() if name not in self.values}


class SearchMethod(Enum):
    """The source of a search's candidates."""

    GRID = auto()  # The user's grid, optionally filled from the default grid.
    AUTO_KERNEL = auto()  # Kernel models with learned feature weights.
    AUTO_LINEAR = auto()  # Linear models, for a table with text.


@dataclass(frozen=True)
class SearchSettings:
    """What a search tries, and how it scores the candidates."""

    points: list[Hyperparameters]  # The user's options at each point of the user's grid. Without a grid, one point.
    method: SearchMethod = SearchMethod.GRID
    is_extended: bool = False  # Whether to fill a grid from the default grid, or to try more automatic candidates.
    max_rows: int | None = None  # The approximate size of the subsample. None uses all rows.
    metric: str | None = None
    positive: Any = None  # The label that the metric or the goal refers to.
    goal: Goal = field(default_factory=Goal)
    probability: bool = False  # Whether the final model has probabilities, unless a grid point sets that option.
    fold_count: int | None = None
    time_budget: float = DEFAULT_TIME_BUDGET

    def create_metric(self, classes: Array) -> Metric:
        """Return the requested or default metric. `classes` is empty for regression."""
        labels = classes.tolist()
        if self.positive is not None and self.positive not in labels:
            raise InvalidInput(f"the positive class is {self.positive!r:.80}, but the classes are {labels!r:.200}")
        if not labels:
            default = "r2"
        elif len(labels) == 2 and (self.max_rows or self.goal.constraints):
            default = "roc_auc"  # Accuracy hides the errors on a rare class.
        else:
            default = "accuracy"
        positive = None if self.positive is None else labels.index(self.positive)
        return Metric(self.metric or default, len(labels), positive)


class CrossValidation(NamedTuple):
    """The state that all fits of a search share. Each array has one entry per row of the subsample."""

    features: RawFeatures | EncodedTable
    rows: Array  # Indices into `features`.
    y: Array
    y_true: Array  # Indices into `classes`, or regression targets as floats.
    weights: Array
    groups: Array | None
    splits: list[Split]
    is_time_ordered: bool  # Whether each fold's test rows are later than its training rows.
    classes: Array  # Empty for regression.
    positive: int | None  # The index of a classifier's positive class.
    metric: Metric  # The metric that is reported.
    ranking_metric: Metric  # The metric that selects the best candidate.
    keeps_predictions: bool  # Whether candidates keep their out-of-fold labels and scores, for calibration.
    deadline: float  # As `time.time()`, so that it also holds on other machines.

    def compute_baseline(self, metric: Metric) -> float:
        """Score the constant prediction. With time-ordered folds, it is computed from each fold's training rows."""
        all_rows = np.arange(len(self.y_true))
        scores = []
        for train, test in self.splits if self.is_time_ordered else [Split(all_rows, all_rows)]:
            constant = compute_constant_prediction(self.y_true[train], self.weights[train], bool(len(self.classes)))
            y_pred = np.full(len(test), constant)
            scores.append(metric.evaluate(self.y_true[test], y_pred, None, self.weights[test]).score)
        return compute_nanmean(scores)

    def evaluate_fold(self, fold: int, prediction: Prediction, metric: Metric) -> FoldResult:
        test = self.splits[fold].test
        score, losses = metric.evaluate(self.y_true[test], prediction.y_pred, prediction.scores, self.weights[test])
        return FoldResult(score, losses, prediction if self.keeps_predictions else None)

    def join_predictions(self, predictions_by_fold: dict[int, Prediction]) -> OutOfFold:
        rows = np.concatenate([self.splits[fold].test for fold in predictions_by_fold])
        groups = rows if self.groups is None else self.groups[rows]
        prediction = Prediction.join(list(predictions_by_fold.values()))
        return OutOfFold(self.y_true[rows], self.weights[rows], groups, prediction)


def has_enough_rows(data: TrainingData[Any], options: Options) -> bool:
    """Return whether cross-validation can compare models on this data. Duplicate rows of a class count once."""
    is_used = data.weights > 0
    if data.y is None or options.is_outlier_detection or np.count_nonzero(is_used) < _MIN_ROWS:
        return False
    if options.is_regression:
        return True
    classes, codes = encode_labels(data.y[is_used])
    if data.duplicate_groups is not None:
        codes = np.unique(data.duplicate_groups[is_used] * len(classes) + codes) % len(classes)
    return bool(np.sort(np.bincount(codes))[-2] >= _MIN_CLASS_ROWS)


def _select_fold_count(settings: SearchSettings, row_count: int, groups: Array | None) -> int:
    if settings.fold_count or not settings.max_rows:
        return settings.fold_count or DEFAULT_FOLD_COUNT
    fold_count = _LARGE_SAMPLE_FOLD_COUNT if row_count > _LARGE_SAMPLE_ROWS else DEFAULT_FOLD_COUNT
    return fold_count if groups is None else int(np.clip(len(np.unique(groups)), 2, fold_count))


def _select_ranking_metric(settings: SearchSettings, metric: Metric, positive: int | None) -> Metric:
    """Rank binary candidates by a threshold-independent metric if calibration sets the decision boundary later."""
    is_automatic = settings.method is not SearchMethod.GRID
    if metric.class_count != 2 or not (is_automatic or settings.goal.is_set):
        return metric
    if is_automatic and settings.goal.min_precision is not None:  # The highest scores matter most.
        return metric._replace(name="average_precision", positive=positive)
    return metric._replace(name="roc_auc")


def create_cross_validation(settings: SearchSettings, data: TrainingData[Any]) -> CrossValidation:
    """Subsample the rows and split them into folds. The time budget starts here."""
    deadline = time.time() + settings.time_budget
    options = settings.points[0].options
    if data.y is None:
        raise InvalidInput("a search needs y to score its candidates; for one_class, 1 for inliers and -1 for outliers")
    rows = np.flatnonzero(data.weights)
    y = data.y[rows]
    classes, y_true = (np.empty(0), check_regression_target(y)) if options.is_regression else encode_labels(y)
    if options.is_outlier_detection and classes.tolist() != [-1, 1]:
        raise InvalidInput("to search one_class, y must be 1 for inliers and -1 for outliers")

    strata = compute_quantile_bins(y_true) if options.is_regression else y_true
    sample, sample_weights = subsample_rows(strata, settings.max_rows or len(rows), options.random_state)
    rows, y, y_true, strata = rows[sample], y[sample], y_true[sample], strata[sample]
    weights = data.weights[rows] * sample_weights
    groups = None if data.groups is None else data.groups[rows]

    fold_count = _select_fold_count(settings, len(rows), groups)
    if data.times is None:
        splits = split_stratified(strata, groups, fold_count, options.random_state)
    else:
        splits = split_by_time(data.times[rows], groups, fold_count)
    if settings.max_rows and not settings.fold_count:  # A larger subsample trains better, but needs no more test rows.
        splits = splits[-math.ceil(fold_count * MAX_SEARCH_ROWS / len(rows)) :]

    metric = settings.create_metric(classes)
    positive = select_positive_class(settings.goal, metric, y_true, weights) if options.is_classification else None
    return CrossValidation(
        features=data.features,
        rows=rows,
        y=y,
        y_true=y_true,
        weights=weights,
        groups=groups,
        splits=splits,
        is_time_ordered=data.times is not None,
        classes=classes,
        positive=positive,
        metric=metric,
        ranking_metric=_select_ranking_metric(settings, metric, positive),
        keeps_predictions=bool(settings.max_rows) or settings.goal.is_set,
        deadline=deadline,
    )


class EliminationCause(Enum):
    """The reason why a candidate left the search."""

    LOW_SCORE = auto()
    TIMEOUT = auto()
    NOT_CONVERGED = auto()
    INVALID_INPUT = auto()


class Elimination(NamedTuple):
    """The outcome that removes a candidate from the search."""

    cause: EliminationCause
    message: str


class FoldResult(NamedTuple):
    """A candidate's result on one fold's test rows. `score` and `losses` are as in `MetricResult`."""

    score: float
    losses: Array
    prediction: Prediction | None  # Only with `CrossValidation.keeps_predictions`.


class RegularizationPath(NamedTuple):
    """The fits of one fold that differ only in C."""

    fold: int
    scale: Scale | None
    options: Options
    Cs: list[float]  # In increasing order.
    feature_weights: Array | None = None


class FoldFit(NamedTuple):
    """A model that was fitted on one fold, with the fold's preprocessed rows."""

    model: Model
    X_train: Matrix
    X_test: Matrix


def fit_path(
    cv: CrossValidation, path: RegularizationPath, report: ProgressCallback, n_jobs: int
) -> Iterator[FoldFit | Elimination]:
    """Yield the fit for each C of `path`, or the reason why there is none."""
    fit_count = 0

    def report_and_check_deadline(progress: Progress) -> None:
        report(Progress(done=fit_count, total=len(path.Cs), kkt_gap=progress.kkt_gap))
        if time.time() > cv.deadline:
            raise DeadlineExceeded

    try:
        report_and_check_deadline(Progress(done=0, total=0, kkt_gap=0.0))
        # A preprocessing error is an error in the data and not in this candidate, so it propagates.
        train, test = cv.splits[path.fold]
        encode = cv.features.fit_encoder(path.scale, cv.rows[train])
        X_train = apply_feature_weights(encode(cv.rows[train]), path.feature_weights)
        X_test = apply_feature_weights(encode(cv.rows[test]), path.feature_weights)
        options = path.options.model_copy(update={"n_jobs": n_jobs})
        try:
            data = create_training_set(X_train, cv.y[train], cv.weights[train], options)
            data = data._replace(is_table=cv.features.is_table)
            fits = train_path(data, options, path.Cs, report_and_check_deadline, approximate=True, deadline=cv.deadline)
            for fit in fits:
                fit_count += 1
                if fit.converged:
                    yield FoldFit(fit.model, X_train, X_test)
                else:
                    yield Elimination(EliminationCause.NOT_CONVERGED, fit.describe_nonconvergence())
        except InvalidInput as error:
            yield from [Elimination(EliminationCause.INVALID_INPUT, str(error))] * (len(path.Cs) - fit_count)
    except DeadlineExceeded:
        yield from [Elimination(EliminationCause.TIMEOUT, "time_budget expired")] * (len(path.Cs) - fit_count)


def _expand_to_all_classes(values: Array | None, class_indices: Array, class_count: int, fill: float) -> Array | None:
    if values is None or len(class_indices) == class_count:
        return values
    expanded = np.full((len(values), class_count), fill)
    expanded[:, class_indices] = values if values.ndim == 2 else np.column_stack([-values, values])
    return expanded


def predict_test_rows(cv: CrossValidation, fit: FoldFit, with_scores: bool, n_jobs: int | None) -> Prediction:
    """Predict a fold's test rows. The result refers to `cv.classes`, even if the training rows lack some of them."""
    prediction = Scorer(fit.model).predict(fit.X_test, scores=with_scores, n_jobs=n_jobs)
    if not len(cv.classes):
        return prediction
    class_indices = np.searchsorted(cv.classes, fit.model.classes)
    return Prediction(
        y_pred=class_indices[prediction.y_pred],
        scores=_expand_to_all_classes(prediction.scores, class_indices, len(cv.classes), fill=-np.inf),
        probabilities=_expand_to_all_classes(prediction.probabilities, class_indices, len(cv.classes), fill=0.0),
    )


def evaluate_fit(cv: CrossValidation, fold: int, fit: FoldFit | Elimination, n_jobs: int) -> FoldResult | Elimination:
    if isinstance(fit, Elimination):
        return fit
    try:
        prediction = predict_test_rows(cv, fit, cv.ranking_metric.needs_scores or cv.keeps_predictions, n_jobs)
    except InvalidInput as error:
        return Elimination(EliminationCause.INVALID_INPUT, str(error))
    return cv.evaluate_fold(fold, prediction, cv.ranking_metric)


def evaluate_path(
    cv: CrossValidation, path: RegularizationPath, report: ProgressCallback, n_jobs: int
) -> list[FoldResult | Elimination]:
    """Fit and score each C of `path`. This is a task for `Executor.map`."""
    # Probabilities change the labels but not the ranking, and only the best candidate is calibrated.
    if cv.ranking_metric.needs_scores or cv.keeps_predictions:
        path = path._replace(options=path.options.model_copy(update={"probability": False}))
    return [evaluate_fit(cv, path.fold, fit, n_jobs) for fit in fit_path(cv, path, report, n_jobs)]
