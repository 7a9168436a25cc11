"""Selects a table's model when the user sets none of kernel, C, nu, gamma, sigma or scale. See `select_model`.

A table without text gets a kernel model:

1. In each fold, fit a Laplacian kernel, learn feature weights from it, and refit, for a few rounds.
2. With the best round's weights, race several values of C, and the RBF kernel against the Laplacian kernel.
3. In an extended search, also race the best candidate's neighbors. The folds are the same and the earlier candidates
   remain, so its best cross-validation score is never lower.

The feature variances always sum to 1, so gamma and C mean the same on every table.

A table with text gets a linear model, for which only C is searched: text has far more features than rows, so a kernel
gains little and costs much more. If there are other columns too, the same folds decide whether to keep the text.

All candidate values were tuned on the benchmark tables, and on the training rows of the benchmark texts.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from svmd_solver.inputs import check_regression_target, encode_labels
from svmd_solver.model_selection.calibration import LinearCorrection, fit_linear_corrections
from svmd_solver.model_selection.cross_validation import (
    MAX_SEARCH_ROWS,
    CrossValidation,
    Elimination,
    FoldResult,
    Hyperparameters,
    OptionValues,
    RegularizationPath,
    SearchMethod,
    SearchSettings,
    create_cross_validation,
    evaluate_fit,
    fit_path,
)
from svmd_solver.model_selection.dataset import EncodedTable, TableFeatures, TrainingData
from svmd_solver.model_selection.feature_weights import (
    apply_feature_weights,
    compute_feature_scales,
    compute_feature_variances,
    compute_uniform_weights,
    normalize_feature_weights,
)
from svmd_solver.model_selection.search import (
    Candidate,
    SearchResult,
    compute_z_score,
    find_best,
    list_neighbors,
    run_race,
    shift_progress,
    summarize_search,
)
from svmd_solver.options import ALGORITHMS, Options
from svmd_solver.preprocessing import Column, IgnoredColumn, Preprocessor, TextColumn, restore_as_short_text
from svmd_solver.runtime import Array, Matrix
from svmd_solver.training import Executor, ProgressCallback
from svmd_table import ColumnLookup

# Kernel models. Values of C are multiples of `OptionScales.C`, and epsilon and tol of `OptionScales.y`.
_ROUND_COUNT = 3
_EXTENDED_ROUND_COUNT = 6
_KERNEL_DEFAULTS = {"kernel": "laplacian", "gamma": 0.5, "C": 1.6, "nu": 0.3, "epsilon": 0.1}
_KERNEL_GRID = (  # Each kernel and gamma, with its values of C.
    ("laplacian", 0.5, (0.1, 0.4, 1.6, 6.4)),
    ("laplacian", 0.15, (0.4, 1.6, 6.4)),
    ("rbf", 0.04, (0.4, 1.6, 6.4, 25.6)),
    ("rbf", 0.2, (0.4, 1.6, 6.4, 25.6)),
    ("rbf", 1.0, (0.4, 1.6, 6.4)),
)
_NO_KERNEL_C_VALUES = (0.025, 0.1, 0.4, 1.6, 6.4, 25.6, 102.4)  # For linear_svc and linear_svr without text.
_NU_VALUES = (0.1, 0.3, 0.5, 0.7)
_EXTENDED_EPSILONS = (0.01, 0.03, 0.1, 0.3, 0.6)
_EXTENDED_FACTORS = (0.25, 0.5, 1, 2, 4)
_KERNEL_REGRESSION_TOL = 1e-3
_KERNEL_SEARCH_TOL = 2e-2  # The looser tolerance changes scores by less than their noise.
_BOUNDARY_FRACTION = 0.5  # Of the distance from the positive class's frequency to `min_precision`.

# Linear models for text, whose rows have unit norm. Coordinate descent is three times slower with an
# `intercept_scaling` of 1, which makes the constant feature as large as a whole text.
_TEXT_DEFAULTS = {"kernel": "linear", "C": 2.0, "epsilon": 0.05, "tol": 1e-2, "intercept_scaling": 0.3}
_TEXT_C_VALUES = (2.0, 0.5, 0.125)  # The first wins a tie.
_EXTENDED_TEXT_C_VALUES = (*_TEXT_C_VALUES, 1.0, 4.0, 0.25, 8.0, 0.06, 16.0, 0.03, 32.0)
_TEXT_SEARCH_TOL = 0.1
MAX_TEXT_SEARCH_ROWS = 20_000  # For a classifier with no other column set to compare. Its fit time is linear in rows.
_MIN_TEXT_Z_SCORE = 2.0  # The improvement, in standard errors, for which text columns are kept.
_MIN_SHORT_TEXT_Z_SCORE = 3.5  # The same for short texts, which may be names or addresses.
_UNHELPFUL_TEXT_REASON = "its text did not help in cross-validation"

# The default for `max_support_vectors`.
_MAX_EXACT_FIT_COST = 4e10  # Rows times support vectors: several minutes on two cores.
_BUDGET_SAMPLE_ROWS = 40_000
_CANDIDATE_BUDGETS = (400, 1200)
_BUDGET_FACTOR = 2  # The final fit gets this many times the budget that was sufficient for the subsample.
_MAX_BUDGET_Z_SCORE = 1.0  # A budget is sufficient if the exact model is better by at most this many standard errors.


class OptionScales(NamedTuple):
    """The factors that make option values independent of the units of y and of the sample weights."""

    y: float  # The standard deviation of a regression target, or 1.
    C: float

    @classmethod
    def from_targets(cls, y: Array | None, weights: Array, is_regression: bool) -> Self:
        mean_weight = float(weights[weights > 0].mean())
        if y is None or not is_regression:
            return cls(y=1.0, C=1 / mean_weight)
        targets = check_regression_target(y)
        mean = np.average(targets, weights=weights)
        std = float(np.sqrt(np.average((targets - mean) ** 2, weights=weights))) or 1.0
        return cls(y=std, C=std / mean_weight)

    def apply(self, values: OptionValues) -> OptionValues:
        """Convert C, epsilon and tol from relative to absolute values."""
        factors = {"C": self.C, "epsilon": self.y, "tol": self.y}
        return {name: value * factors[name] if name in factors else value for name, value in values.items()}


def _get_kernel_defaults(options: Options, scales: OptionScales) -> OptionValues:
    """Return the values that a kernel search starts from, which a table that is too small to search keeps."""
    values = _KERNEL_DEFAULTS | ({"nu": options.nu, "tol": _KERNEL_REGRESSION_TOL} if options.is_regression else {})
    return scales.apply({name: value for name, value in values.items() if name in options.traits.options})


def get_text_defaults(user_values: OptionValues, scales: OptionScales) -> OptionValues:
    """Return the default values for a table with text, for the options that are not in `user_values`."""
    algorithm = user_values.get("algorithm")
    if algorithm is None:
        supports_options = user_values.keys() <= ALGORITHMS["linear_svc"].options - {"decision_function_shape"}
        algorithm = "linear_svc" if supports_options else "svc"
    unset_names = ALGORITHMS[algorithm].options - user_values.keys()
    values = {"algorithm": algorithm} | _TEXT_DEFAULTS
    return scales.apply({name: value for name, value in values.items() if name in unset_names})


def _compute_balanced_class_weights(classes: Array, y_true: Array, weights: Array) -> OptionValues:
    """Return the `class_weight` option that balances two classes. Without it, the SVM would ignore a rare class."""
    if len(classes) != 2 or not (totals := np.bincount(y_true, weights, 2)).all():
        return {}
    return {"class_weight": dict(zip(classes.tolist(), (totals.sum() / 2 / totals).tolist(), strict=True))}


def _select_class_weights(cv: CrossValidation, min_precision: float | None) -> OptionValues:
    """Return balanced class weights, or for a `min_precision` those that move the SVM's boundary toward the threshold.

    The hinge loss does not rank the rows beyond its margin. With balanced weights, the threshold for a high precision
    lies in that region, where its recall is low and it varies from one fit to the next.
    """
    positive = cv.ranking_metric.positive
    if min_precision is None or len(cv.classes) != 2 or positive is None:
        return _compute_balanced_class_weights(cv.classes, cv.y_true, cv.weights)
    prior = float(np.average(cv.y_true == positive, weights=cv.weights))
    boundary = prior + _BOUNDARY_FRACTION * max(min_precision - prior, 0)  # As a probability.
    weights = np.where(np.arange(2) == positive, 1 - boundary, boundary)
    weights /= prior * (1 - boundary) + (1 - prior) * boundary  # The mean row weight stays 1, so C keeps its meaning.
    return {"class_weight": dict(zip(cv.classes.tolist(), weights.tolist(), strict=True))}


def _learn_fold_weights(
    cv: CrossValidation, task: tuple[RegularizationPath, int], report: ProgressCallback, n_jobs: int
) -> list[tuple[Array, FoldResult | Elimination]]:
    """Return one fold's feature weights and result before and after each round. This is a task for `Executor.map`."""
    path, round_count = task
    table = cast(EncodedTable, cv.features)
    variances = compute_feature_variances(table.X[cv.rows])
    weights = compute_uniform_weights(variances)
    history: list[tuple[Array, FoldResult | Elimination]] = []
    while True:
        report_round = shift_progress(report, len(history), round_count + 1)
        (fit,) = fit_path(cv, path._replace(feature_weights=weights), report_round, n_jobs)
        history.append((weights, evaluate_fit(cv, path.fold, fit, n_jobs)))
        if isinstance(fit, Elimination) or len(history) > round_count:
            return history + history[-1:] * (round_count + 1 - len(history))
        scales = compute_feature_scales(fit.model, fit.X_train, table.feature_to_column, table.weight_groups)
        weights = normalize_feature_weights(weights * scales, variances)


class _KernelSearch:
    """The three steps of the search for a kernel model. `cv.features` must be an `EncodedTable`."""

    def __init__(
        self, settings: SearchSettings, cv: CrossValidation, executor: Executor, report: ProgressCallback
    ) -> None:
        self._cv = cv
        self._executor = executor
        self._report = report
        self._user = settings.points[0]
        self._scales = OptionScales.from_targets(cv.y, cv.weights, self._user.options.is_regression)
        self._defaults = _get_kernel_defaults(self._user.options, self._scales)
        self._defaults.pop("tol", None)
        self._fold_defaults = self._scales.apply({"tol": _KERNEL_SEARCH_TOL})
        self._fold_defaults |= _select_class_weights(cv, settings.goal.min_precision)
        self._weights_by_round: list[list[Array]] = []  # Each entry has the weights of every fold.
        self._candidates: dict[str, Candidate] = {}

    def _add_candidate(self, values: OptionValues, rounds: int) -> Candidate:
        """Return the candidate with these values, which is created unless it exists."""
        hyperparameters = self._user.with_searched(self._user.select_unset(values))
        candidate = Candidate(hyperparameters, hyperparameters.with_defaults(self._fold_defaults).options, rounds)
        return self._candidates.setdefault(repr((sorted(hyperparameters.searched.items()), rounds)), candidate)

    def _learn_weights(self, round_count: int) -> list[Candidate]:
        """Run step 1, and return a candidate for each number of rounds from 0 to `round_count`."""
        candidates = [self._add_candidate(self._defaults, rounds) for rounds in range(round_count + 1)]
        options = candidates[0].fold_options.model_copy(update={"probability": False})
        paths = [candidates[0].create_path(fold)._replace(options=options) for fold in range(len(self._cv.splits))]
        report = shift_progress(self._report, 0, total=len(paths) * len(candidates))
        histories = self._executor.map(_learn_fold_weights, self._cv, [(path, round_count) for path in paths], report)
        for candidate, folds in zip(candidates, zip(*histories, strict=True), strict=True):
            candidate.feature_weights = [weights for weights, _ in folds]
            self._weights_by_round.append(candidate.feature_weights)
            for _, result in folds:
                candidate.record_result(result)
        return candidates

    def _run_race(self, points: list[OptionValues], round_counts: Sequence[int]) -> None:
        evaluated_count = len(self._candidates)
        for values, rounds in itertools.product(points, round_counts):
            self._add_candidate(values, rounds).feature_weights = self._weights_by_round[rounds]
        run_race(self._cv, list(self._candidates.values()), self._executor, self._report, evaluated_count)

    def _create_grid(self) -> list[OptionValues]:
        """Return the points of step 2."""
        if "kernel" not in self._defaults:
            return [{"C": C * self._scales.C} for C in _NO_KERNEL_C_VALUES]
        points = []
        for kernel, gamma, Cs in _KERNEL_GRID:
            base = self._defaults | {"kernel": kernel, "gamma": gamma}
            if "C" in base:
                points += [base | {"C": C * self._scales.C} for C in Cs]
            else:
                points += [base | {"nu": nu} for nu in _NU_VALUES]
        return points

    def _refine_best(self, round_candidates: list[Candidate]) -> None:
        """Run step 3: vary the best candidate's rounds, then its epsilon, and then its gamma and C."""

        def get_best() -> tuple[OptionValues, int]:
            best = find_best(list(self._candidates.values())) or round_candidates[0]
            return best.hyperparameters.searched, best.rounds

        self._run_race([get_best()[0]], range(len(round_candidates)))
        values, rounds = get_best()
        if "epsilon" in values:
            self._run_race([values | {"epsilon": epsilon * self._scales.y} for epsilon in _EXTENDED_EPSILONS], [rounds])
            values, rounds = get_best()
        self._run_race(list_neighbors(values, _EXTENDED_FACTORS), [rounds])

    def run(self, is_extended: bool) -> list[Candidate]:
        """Return all evaluated candidates."""
        weight_count = len(np.unique(cast(EncodedTable, self._cv.features).weight_groups))
        round_count = _EXTENDED_ROUND_COUNT if is_extended else _ROUND_COUNT
        round_candidates = self._learn_weights(round_count if "kernel" in self._defaults and weight_count > 1 else 0)
        # The extra rounds of an extended search join after step 2, so that step 2 is the same in both kinds of search.
        items = list(self._candidates.items())
        self._candidates = dict(items[: _ROUND_COUNT + 1])
        best_round = find_best(round_candidates[: _ROUND_COUNT + 1]) or round_candidates[0]
        self._run_race(self._create_grid(), [best_round.rounds])
        if is_extended:
            self._candidates.update(items[_ROUND_COUNT + 1 :])
            self._refine_best(round_candidates)
        return list(self._candidates.values())


def _search_linear(
    settings: SearchSettings, cv: CrossValidation, executor: Executor, report: ProgressCallback
) -> list[Candidate]:
    user = settings.points[0]
    scales = OptionScales.from_targets(cv.y, cv.weights, user.options.is_regression)
    defaults = get_text_defaults(user.values, scales)
    defaults.pop("tol", None)
    Cs = _EXTENDED_TEXT_C_VALUES if settings.is_extended else _TEXT_C_VALUES
    candidates = []
    for values in [defaults | {"C": C * scales.C} for C in Cs] if "C" in defaults else [defaults]:
        point = user.with_searched(values)
        candidates.append(Candidate(point, point.with_defaults(scales.apply({"tol": _TEXT_SEARCH_TOL})).options))
    run_race(cv, candidates, executor, report)
    return candidates


class Selection(NamedTuple):
    """The columns that an automatic search kept, and its result on them."""

    settings: SearchSettings
    features: TableFeatures
    preprocessor: Preprocessor | None  # For a kernel model, without feature weights. With text, each fold fits its own.
    table: EncodedTable | None  # The output of `preprocessor`.
    search: SearchResult | None = None  # None if there are too few rows.
    correction: LinearCorrection | None = None

    def encode_rows(self) -> tuple[Preprocessor, Matrix]:
        """Return the final model's preprocessor, and its output for all rows."""
        if self.preprocessor is None or self.table is None:
            preprocessor = self.features.fit_preprocessor(None)
            return preprocessor, self.features.transform(preprocessor)
        X = self.table.X
        weights = self.search.feature_weights if self.search else compute_uniform_weights(compute_feature_variances(X))
        return self.preprocessor.model_copy(update={"weights": weights}), apply_feature_weights(X, weights)

    def get_option_values(self, data: TrainingData[Any]) -> OptionValues:
        """Return the selected values of the options that the user did not set."""
        user = self.settings.points[0]
        scales = OptionScales.from_targets(data.y, data.weights, user.options.is_regression)
        values = _get_kernel_defaults(user.options, scales) if self.table else get_text_defaults(user.values, scales)
        return user.select_unset(values | (self.search.best.hyperparameters.searched if self.search else {}))

    def get_class_weights(self, data: TrainingData[Any]) -> OptionValues:
        """Return the `class_weight` option that a binary kernel classifier is fitted with, or an empty dict."""
        if self.table is None or not self.settings.points[0].options.is_classification:
            return {}
        balanced = _compute_balanced_class_weights(*encode_labels(np.asarray(data.y)), data.weights)
        return {"class_weight": self.search.best.fold_options.class_weight} if balanced and self.search else balanced


def prepare_selection(settings: SearchSettings, features: TableFeatures) -> Selection:
    """Return the selection of these columns before any search. A table with too few rows is trained from it."""
    if features.has_text:
        return Selection(replace(settings, method=SearchMethod.AUTO_LINEAR), features, None, None)
    preprocessor = features.fit_preprocessor(None)
    table = EncodedTable(features.transform(preprocessor), *preprocessor.get_feature_map())
    return Selection(replace(settings, method=SearchMethod.AUTO_KERNEL), features, preprocessor, table)


def _search_columns(
    settings: SearchSettings,
    data: TrainingData[TableFeatures],
    columns: list[Column],
    executor: Executor,
    report: ProgressCallback,
) -> Selection:
    selection = prepare_selection(settings, data.features.with_columns(columns))
    settings, table = selection.settings, selection.table
    search_data: TrainingData[Any] = data.with_features(table or selection.features)
    cv = create_cross_validation(settings, search_data)
    if table:
        candidates = _KernelSearch(settings, cv, executor, report).run(settings.is_extended)
    else:
        candidates = _search_linear(settings, cv, executor, report)
    corrections = fit_linear_corrections(cv, candidates)
    search = summarize_search(settings, search_data, cv, candidates)
    if table:  # The geometric mean of the folds' feature weights has a lower variance than any one fold's.
        weights = np.exp(np.log(cast(list[Array], search.best.feature_weights)).mean(axis=0))
        variances = compute_feature_variances(table.X[cv.rows])
        search = replace(search, feature_weights=normalize_feature_weights(weights, variances))
    return selection._replace(search=search, correction=corrections.get(search.best))


def _list_column_sets(features: TableFeatures, required_texts: ColumnLookup) -> list[tuple[list[Column], float]]:
    """Return the column sets to try, simplest first, each with the z-score that it needs to replace the best so far."""
    columns = features.columns
    without_text = [
        IgnoredColumn(name=column.name, reason=_UNHELPFUL_TEXT_REASON)
        if isinstance(column, TextColumn) and required_texts.find(column.name) is None
        else column
        for column in columns
    ]
    with_short_texts = [restore_as_short_text(column, features.rows) for column in columns]
    column_sets = [(columns, _MIN_TEXT_Z_SCORE)]
    if without_text != columns and any(column.cell_type for column in without_text):
        column_sets.insert(0, (without_text, 0.0))
    if with_short_texts != columns:
        column_sets.append((with_short_texts, _MIN_SHORT_TEXT_Z_SCORE))
    return column_sets


def select_model(
    settings: SearchSettings,
    data: TrainingData[TableFeatures],
    required_texts: ColumnLookup,
    executor: Executor,
    report: ProgressCallback,
) -> Selection:
    """Search each candidate set of columns, and return the best result. The `required_texts` are never dropped."""
    (columns, _), *alternatives = _list_column_sets(data.features, required_texts)
    is_text_classifier = data.features.has_text and not alternatives and settings.points[0].options.is_classification
    settings = replace(settings, max_rows=MAX_TEXT_SEARCH_ROWS if is_text_classifier else MAX_SEARCH_ROWS)
    best = _search_columns(settings, data, columns, executor, report)
    for columns, min_z_score in alternatives:
        alternative = _search_columns(settings, data, columns, executor, report)
        z_score = compute_z_score(cast(SearchResult, alternative.search).best, cast(SearchResult, best.search).best)
        if z_score > min_z_score:
            best = alternative
    return best


def _evaluate_budget(
    cv: CrossValidation, path: RegularizationPath, report: ProgressCallback, n_jobs: int
) -> tuple[FoldResult | Elimination, float]:
    """Return a fit's result and its fraction of support vectors. This is a task for `Executor.map`."""
    (fit,) = fit_path(cv, path, report, n_jobs)
    support_fraction = 0.0 if isinstance(fit, Elimination) else fit.model.vectors.shape[0] / fit.X_train.shape[0]
    return evaluate_fit(cv, path.fold, fit, n_jobs), support_fraction


def select_support_vector_budget(
    hyperparameters: Hyperparameters,
    metric: str,
    data: TrainingData[EncodedTable],
    executor: Executor,
    report: ProgressCallback,
) -> OptionValues:
    """Return the `max_support_vectors` option if the exact fit is slow and a budget scores as well on a subsample.

    Otherwise, return an empty dict.
    """
    row_count = len(data.weights)
    is_selectable = "max_support_vectors" in hyperparameters.options.traits.options - hyperparameters.values.keys()
    if row_count**2 <= _MAX_EXACT_FIT_COST or not is_selectable:
        return {}
    cv = create_cross_validation(SearchSettings([hyperparameters], metric=metric, max_rows=_BUDGET_SAMPLE_ROWS), data)

    def try_budget(budget: int) -> tuple[Candidate, float]:
        point = hyperparameters.with_searched({"max_support_vectors": budget})
        candidate = Candidate(point, point.options.model_copy(update={"probability": False}))
        ((result, support_fraction),) = executor.map(_evaluate_budget, cv, [candidate.create_path(fold=0)], report)
        candidate.record_result(result)
        return candidate, support_fraction

    exact, support_fraction = try_budget(0)
    if support_fraction * row_count**2 <= _MAX_EXACT_FIT_COST:
        return {}
    for budget in _CANDIDATE_BUDGETS:
        budgeted, _ = try_budget(budget)
        if not budgeted.elimination and compute_z_score(exact, budgeted) <= _MAX_BUDGET_Z_SCORE:
            return {"max_support_vectors": _BUDGET_FACTOR * budget}
    return {}
