"""Calibrates the best candidate on out-of-fold predictions, and transfers the calibration to the final model.

`calibrate` takes a classifier through three steps:

1. Get out-of-fold margins. The race usually kept them. The folds are refitted if the model is one-vs-one, since the
   race keeps only votes; if the final model has many more rows than the subsample; or if a threshold is tuned.
2. Fit a sigmoid for each binary problem, and then a correction: a curve for two classes, or an exponent for more.
3. Select the decision rule on the resulting probabilities (see thresholds.py). The reported score uses rules that
   were selected without the rows that they label.

`fit_calibrated_model` then fits the final model. A table's model takes the sigmoids, the correction and the decision
rule. A matrix's model keeps the probabilities of its own fit, as in scikit-learn, and takes only the decision rule.

An automatic regression model gets a `LinearCorrection` instead.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy.special import expit

from svmd_solver.inputs import compute_class_weights, encode_labels
from svmd_solver.model_selection.cross_validation import (
    DEFAULT_FOLD_COUNT,
    MAX_SEARCH_ROWS,
    CrossValidation,
    Elimination,
    FoldFit,
    Hyperparameters,
    OptionValues,
    RegularizationPath,
    SearchMethod,
    SearchSettings,
    create_cross_validation,
    fit_path,
    predict_test_rows,
)
from svmd_solver.model_selection.dataset import TrainingData
from svmd_solver.model_selection.log_odds import fit_curve, fit_pair_sigmoids, fit_shared_sigmoid, get_pair_indices
from svmd_solver.model_selection.metrics import OutOfFold
from svmd_solver.model_selection.search import Candidate, SearchResult, shift_progress
from svmd_solver.model_selection.splitters import assign_folds
from svmd_solver.model_selection.thresholds import clip_threshold, select_decision, select_positive_class
from svmd_solver.models import (
    NO_CORRECTION,
    Correction,
    Decision,
    Model,
    Scorer,
    apply_exponent,
    compute_class_probabilities,
)
from svmd_solver.options import Options
from svmd_solver.runtime import Array
from svmd_solver.training import (
    MAX_UNCORRECTED_CLASSES,
    Executor,
    Progress,
    ProgressCallback,
    fit_exponent,
    fit_sigmoid,
)

_MAX_ROW_RATIO = 1.2  # The subsample's margins are used if the final model has at most this many times its rows.
_MIN_TEST_ROWS_PER_CLASS = 1000  # Folds of all rows are refitted until their test sets have this many of each class.
# Margins grow with C times the row count, so a refitted binary fold multiplies C by its row ratio to this power. With
# 1, noise in the smaller fit makes a threshold select about 15% too few rows in the final model; with 0, 10% too many.
_C_RATIO_EXPONENT = 0.6
_MISSING_CLASS_MARGIN = -1.0  # The one-vs-rest margin of a class that is absent from a fold's training rows.
_MAX_CHUNK_VALUES = 1 << 22  # The number of one-vs-one margins held in memory at a time.
_DECISION_FOLD_COUNT = 10
_CORRECTION_PRIOR_ROWS = 50  # A linear correction is shrunk toward the identity, as if by this many more rows.
_CORRECTION_SLOPE_BOUNDS = (0.25, 2.0)


class Calibration(NamedTuple):
    """The mapping from a classifier's margins to probabilities and labels."""

    sigmoids: Array  # Shape (problems, 2): the slope and shift of the log odds.
    correction: Correction
    decision: Decision


# Step 1: out-of-fold margins.


def _create_full_size_folds(search: SearchResult, final_options: OptionValues) -> tuple[CrossValidation, Candidate]:
    """Return as few folds of all rows as give enough test rows, and the best candidate with `final_options`."""
    fold_count = search.settings.fold_count
    if fold_count is None and search.cv.groups is not None:
        fold_count = min(DEFAULT_FOLD_COUNT, len(np.unique(search.cv.groups)))
    cv = create_cross_validation(replace(search.settings, max_rows=None, fold_count=fold_count), search.data)
    class_sizes = np.bincount(cv.y_true)
    test_fraction = max(MAX_SEARCH_ROWS / class_sizes.sum(), _MIN_TEST_ROWS_PER_CLASS / class_sizes.min())
    splits = cv.splits[-math.ceil(test_fraction * len(cv.splits)) :]
    candidate = replace(
        search.best,
        fold_options=search.best.fold_options.model_copy(update=final_options),
        feature_weights=None if search.feature_weights is None else [search.feature_weights] * len(splits),
    )
    return cv._replace(splits=splits), candidate


def _fit_fold(cv: CrossValidation, path: RegularizationPath, report: ProgressCallback, n_jobs: int) -> FoldFit | None:
    """Fit one fold, as a task for `Executor.map`. `X_train` is emptied, so that a cluster does not send it back."""
    (fit,) = fit_path(cv, path, report, n_jobs)
    return None if isinstance(fit, Elimination) else fit._replace(X_train=np.empty((0, 0)))


def _refit_folds(
    cv: CrossValidation,
    candidate: Candidate,
    row_count: int,
    is_sequential: bool,
    executor: Executor,
    report: ProgressCallback,
) -> dict[int, FoldFit]:
    """Return the successful fits by fold. They are part of the final fit, so the time budget does not apply.

    `row_count` is that of the final fit. With `is_sequential`, the folds are fitted one at a time, on all threads.
    """
    options = candidate.fold_options.model_copy(update={"probability": False})
    Cs = [options.C] * len(cv.splits)
    if len(cv.classes) == 2 and "C" in options.traits.options:  # With more classes, the exponent corrects the scale.
        row_count = min(row_count, int(_MAX_ROW_RATIO * len(cv.rows)))
        Cs = [options.C * (row_count / len(split.train)) ** _C_RATIO_EXPONENT for split in cv.splits]
    paths = [candidate.create_path(fold, [C])._replace(options=options) for fold, C in enumerate(Cs)]
    cv = cv._replace(deadline=np.inf)
    fits: list[FoldFit | None] = []
    for batch in [[path] for path in paths] if is_sequential else [paths]:
        fits += executor.map(_fit_fold, cv, batch, shift_progress(report, len(fits), len(paths)))
    return {fold: fit for fold, fit in enumerate(fits) if fit is not None}


def _iter_pair_margins(fits: dict[int, FoldFit], classes: Array, report: ProgressCallback) -> Iterator[Array]:
    """Yield the one-vs-one margins of the folds' test rows, in chunks of shape (pairs of `classes`, rows).

    A class that is absent from a fold's training rows loses by an infinite margin. Two such classes have margin 0.
    """
    check = partial(report, Progress(done=len(fits), total=len(fits), kkt_gap=0.0))
    first, second = np.triu_indices(len(classes), 1)
    chunk_rows = max(1, _MAX_CHUNK_VALUES // len(first))
    for model, _, X_test in fits.values():
        is_present = np.isin(np.arange(len(classes)), np.searchsorted(classes, model.classes))
        sign = -1 if is_present.sum() == 2 else 1  # A binary model's margin is positive for its second class.
        default_margins = np.select([is_present[first], is_present[second]], [np.inf, -np.inf])
        scorer = Scorer(model)
        for start in range(0, X_test.shape[0], chunk_rows):
            X = X_test[start : start + chunk_rows]
            scores = scorer.predict(X, scores=True, pair_margins=True, n_jobs=model.options.n_jobs, check=check).scores
            margins = np.repeat(default_margins[:, None], X.shape[0], axis=1)
            margins[is_present[first] & is_present[second]] = sign * cast(Array, scores).T
            yield margins


# Step 2: probabilities.


def _fit_one_vs_rest_sigmoids(out_of_fold: OutOfFold, class_count: int, is_shared: bool) -> tuple[Array, Array]:
    """Return the sigmoids of a binary or one-vs-rest model, and the uncorrected out-of-fold probabilities."""
    y_true, weights, _, prediction = out_of_fold
    margins = np.atleast_2d(cast(Array, prediction.scores).T)
    margins = np.where(np.isfinite(margins), margins, _MISSING_CLASS_MARGIN)
    if is_shared and class_count > 2:
        sigmoids = np.tile(fit_shared_sigmoid(margins, y_true, weights), (class_count, 1))
    else:
        is_positive = y_true == (np.arange(class_count)[:, None] if class_count > 2 else np.ones((1, 1)))
        sigmoids = np.array([fit_sigmoid(*problem, weights) for problem in zip(margins, is_positive, strict=True)])
    return sigmoids, compute_class_probabilities(margins, sigmoids, class_count, is_pairwise=False)


def _fit_one_vs_one_sigmoids(
    out_of_fold: OutOfFold, classes: Array, fits: dict[int, FoldFit], report: ProgressCallback
) -> tuple[Array, Array]:
    """Return the sigmoids of a one-vs-one model, and the uncorrected out-of-fold probabilities.

    The margins are computed twice, because those of all pairs and all rows may not fit in memory.
    """
    pair_indices = get_pair_indices(len(classes))
    true_class_margins = np.empty((len(out_of_fold.y_true), len(classes)))
    start = 0
    for margins in _iter_pair_margins(fits, classes, report):
        rows = slice(start, start + margins.shape[1])
        pairs = pair_indices[out_of_fold.y_true[rows]]
        values = np.take_along_axis(margins.T, pairs, axis=1)
        true_class_margins[rows] = np.where((pairs >= 0) & np.isfinite(values), values, np.nan)
        start = rows.stop
    sigmoids = fit_pair_sigmoids(true_class_margins, out_of_fold.y_true, out_of_fold.weights)
    chunks = _iter_pair_margins(fits, classes, report)
    probabilities = [compute_class_probabilities(chunk, sigmoids, len(classes), is_pairwise=True) for chunk in chunks]
    return sigmoids, np.concatenate(probabilities)


def _fit_correction(out_of_fold: OutOfFold, sigmoids: Array, probabilities: Array) -> tuple[Correction, Array]:
    """Return the correction of the sigmoids' `probabilities`, and the corrected probabilities."""
    y_true, weights, _, prediction = out_of_fold
    if probabilities.shape[1] > 2:
        exponent = fit_exponent(probabilities, y_true, weights)
        return Correction(exponent=exponent), apply_exponent(probabilities, exponent)
    margins = cast(Array, prediction.scores)
    correction = Correction(curve=fit_curve(margins * sigmoids[0, 0] + sigmoids[0, 1], y_true == 1, weights))
    return correction, compute_class_probabilities(margins[None], sigmoids, 2, is_pairwise=False, correction=correction)


# Step 3: the decision rule.


def _cross_fit_decision(search: SearchResult, out_of_fold: OutOfFold, default: Decision) -> tuple[Decision, Array]:
    """Return the decision rule for all rows, and a label for each row from a rule that was selected without it."""
    goal, cv = search.settings.goal, search.cv
    select = partial(
        select_decision, goal=goal, metric=cv.metric, classes=cv.classes, positive=cv.positive or 0, default=default
    )
    decision = select(out_of_fold)
    probabilities = cast(Array, out_of_fold.prediction.probabilities)
    y_pred = decision.select_classes(probabilities)
    fold_count = min(_DECISION_FOLD_COUNT, len(np.unique(out_of_fold.groups)))
    if goal.needs_tuning and fold_count > 1:
        row_folds = assign_folds(out_of_fold.y_true, out_of_fold.groups, fold_count, seed=0)
        for fold in range(fold_count):
            is_test = row_folds == fold
            fold_decision = select(out_of_fold.select_rows(~is_test), raise_if_unmet=False)
            y_pred[is_test] = fold_decision.select_classes(probabilities[is_test])
    return decision, y_pred


def calibrate(
    search: SearchResult, executor: Executor, report: ProgressCallback, final_options: OptionValues | None = None
) -> tuple[SearchResult, Calibration | None]:
    """Calibrate the best candidate, and return `search` with the resulting out-of-fold labels and score.

    `final_options` are the options that the final fit adds to the best candidate's; None means that there is no final
    fit. The calibration is None if the model needs none, or if no fold could be fitted.
    """
    settings, cv, candidate = search.settings, search.cv, search.best
    goal, options = settings.goal, candidate.hyperparameters.options
    class_count = len(cv.classes)
    has_internal_class_weights = settings.method is SearchMethod.AUTO_KERNEL and class_count == 2
    if not options.is_classification or not (settings.probability or goal.is_set or has_internal_class_weights):
        return search, None
    default_decision = Decision.from_class_weights(compute_class_weights(options, cv.classes, cv.y_true, cv.weights))
    changes_labels = goal.is_set or default_decision != Decision()
    is_table = cv.features.is_table
    is_one_vs_one = class_count > 2 and options.multiclass == "ovo"
    out_of_fold = search.out_of_fold
    affects_model = final_options is not None and (is_table or goal.needs_tuning)
    affects_score = out_of_fold is not None and (changes_labels or not is_one_vs_one)
    if not (affects_model or affects_score):
        return search, None

    row_count = int(np.count_nonzero(search.data.weights))
    needs_all_rows = affects_model and row_count > _MAX_ROW_RATIO * len(cv.rows)
    if needs_all_rows:
        cv, candidate = _create_full_size_folds(search, final_options or {})
    fits: dict[int, FoldFit] = {}
    if out_of_fold is None or is_one_vs_one or needs_all_rows or goal.needs_tuning:
        # A job's memory estimate covers parallel fits of the subsample, but only one fit of all rows at a time.
        fits = _refit_folds(cv, candidate, row_count, needs_all_rows, executor, report)
        if not fits:
            return search, None
        predict = partial(predict_test_rows, cv, with_scores=True, n_jobs=options.n_jobs)
        out_of_fold = cv.join_predictions({fold: predict(fit) for fold, fit in fits.items()})

    if is_one_vs_one:
        sigmoids, probabilities = _fit_one_vs_one_sigmoids(out_of_fold, cv.classes, fits, report)
    else:
        is_shared = is_table and options.algorithm == "linear_svc" and options.class_weight is None
        sigmoids, probabilities = _fit_one_vs_rest_sigmoids(out_of_fold, class_count, is_shared)
    correction = NO_CORRECTION
    if is_table or class_count > MAX_UNCORRECTED_CLASSES:  # For a matrix, this matches what its final fit does.
        correction, probabilities = _fit_correction(out_of_fold, sigmoids, probabilities)
    out_of_fold = out_of_fold._replace(prediction=out_of_fold.prediction._replace(probabilities=probabilities))

    decision, y_pred = _cross_fit_decision(search, out_of_fold, default_decision)
    out_of_fold = out_of_fold.with_labels(y_pred)
    # A multiclass race scores votes, which nearly always agree with the most probable class.
    metric = search.cv.metric
    keeps_score = metric.needs_scores or search.out_of_fold is None or (class_count > 2 and not changes_labels)
    score = search.score if keeps_score else out_of_fold.compute_score(metric)
    return replace(search, out_of_fold=out_of_fold, score=score), Calibration(sigmoids, correction, decision)


# The final model.


def _convert_threshold(calibration: Calibration, sigmoids: Array) -> Decision:
    """Return the decision rule that has the same boundary in margin space under other binary `sigmoids`."""
    decision = calibration.decision
    margin = (decision.compute_threshold_log_odds() - calibration.sigmoids[0, 1]) / calibration.sigmoids[0, 0]
    log_odds = sigmoids[0, 0] * margin + sigmoids[0, 1]
    return decision._replace(threshold=clip_threshold(expit(log_odds if decision.positive else -log_odds)))


def _select_decision_without_folds(settings: SearchSettings, options: Options, data: TrainingData[Any]) -> Decision:
    """Return the rule for the user's class weights and threshold. Raise InvalidInput if the goal needs tuning."""
    classes, codes = encode_labels(np.asarray(data.y))
    metric = settings.create_metric(classes)
    default = Decision.from_class_weights(compute_class_weights(options, classes, codes, data.weights))
    positive = select_positive_class(settings.goal, metric, codes, data.weights)
    return select_decision(None, settings.goal, metric, classes, positive, default)


def _center_decision_boundary(model: Model) -> Model:
    """Shift a binary model's intercept so that its score is positive exactly where it predicts the second class.

    The probabilities do not change, and the model predicts the same labels without them.
    """
    ((slope, shift),) = cast(Array, model.sigmoids)
    log_odds = model.decision.compute_threshold_log_odds()
    if model.correction.curve is not None:
        log_odds = model.correction.curve.invert(log_odds)
    intercepts = model.intercepts + (shift - log_odds) / slope
    return replace(model, intercepts=intercepts, sigmoids=np.array([[slope, log_odds]]))


def fit_calibrated_model(
    fit: Callable[[Options], Model],
    hyperparameters: Hyperparameters,
    internal_class_weights: OptionValues,
    calibration: Calibration | None,
    settings: SearchSettings,
    data: TrainingData[Any],
) -> Model:
    """Call `fit` for the final model, and give a classifier its probabilities and decision rule.

    `internal_class_weights` is the `class_weight` option that an automatic search added, or is empty. These weights
    shape only the fit: calibration undoes their effect on the labels, and the model does not report them.
    """
    user_options = hyperparameters.options
    has_probabilities = user_options.probability if "probability" in hyperparameters.values else settings.probability
    if not (has_probabilities or internal_class_weights):
        return fit(user_options)
    options = hyperparameters.with_defaults(internal_class_weights).options

    if calibration is not None and data.features.is_table:
        model = replace(fit(options.model_copy(update={"probability": False})), **calibration._asdict())
    else:
        model = fit(options.model_copy(update={"probability": True}))
        if calibration is None:
            decision = _select_decision_without_folds(settings, user_options, data)
        elif settings.goal.needs_tuning and len(model.classes) == 2:
            decision = _convert_threshold(calibration, cast(Array, model.sigmoids))
        else:
            decision = calibration.decision
        model = replace(model, decision=decision)

    reported_options = {"class_weight": user_options.class_weight, "probability": has_probabilities}
    model = replace(model, options=model.options.model_copy(update=reported_options))
    if settings.method is not SearchMethod.GRID and len(model.classes) == 2:
        model = _center_decision_boundary(model)
    return model if has_probabilities else replace(model, sigmoids=None, correction=NO_CORRECTION, decision=Decision())


# Regression.


class LinearCorrection(NamedTuple):
    """A slope and shift that are applied to a regression model's predictions.

    SVR's loss targets the median of y, and regularization shrinks the predictions. For squared error, a least-squares
    line through the out-of-fold predictions does better, especially for a skewed target such as a price.
    """

    slope: float
    shift: float

    @classmethod
    def fit(cls, out_of_fold: OutOfFold) -> Self:
        y_true, weights, y_pred = out_of_fold.y_true, out_of_fold.weights, out_of_fold.prediction.y_pred
        predicted_mean = float(np.average(y_pred, weights=weights))
        true_mean = float(np.average(y_true, weights=weights))
        variance = np.average((y_pred - predicted_mean) ** 2, weights=weights)
        covariance = np.average((y_pred - predicted_mean) * (y_true - true_mean), weights=weights)
        least_squares_slope = float(np.clip(covariance / variance, *_CORRECTION_SLOPE_BOUNDS)) if variance > 0 else 1.0
        strength = len(y_pred) / (len(y_pred) + _CORRECTION_PRIOR_ROWS)
        slope = 1 + strength * (least_squares_slope - 1)
        return cls(slope, shift=predicted_mean + strength * (true_mean - predicted_mean) - slope * predicted_mean)

    def apply(self, model: Model) -> Model:
        model = replace(model, intercepts=model.intercepts * self.slope + self.shift)
        if model.coefs is None:
            return replace(model, vectors=model.vectors * self.slope)
        return replace(model, coefs=model.coefs * self.slope)


def fit_linear_corrections(cv: CrossValidation, candidates: list[Candidate]) -> dict[Candidate, LinearCorrection]:
    """Fit a correction for each remaining candidate of a regression, and rescore the candidate in place with it.

    Time-ordered folds get none: it would capture the drift in their test rows, which the final model learns directly.
    """
    if len(cv.classes) or cv.is_time_ordered or cv.ranking_metric.name == "neg_mean_absolute_error":
        return {}
    corrections = {}
    for candidate in candidates:
        if not candidate.elimination:
            corrections[candidate] = slope, shift = LinearCorrection.fit(cv.join_predictions(candidate.predictions))
            for fold, prediction in candidate.predictions.items():
                corrected = prediction._replace(y_pred=slope * prediction.y_pred + shift)
                candidate.results[fold] = cv.evaluate_fold(fold, corrected, cv.ranking_metric)
    return corrections
