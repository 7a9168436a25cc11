"""Evaluates a search's candidates fold by fold, eliminates clearly worse ones early, and selects the best.

This is the racing of Maron and Moore ("Hoeffding races", NIPS 1993), with a paired test on the rows' losses.
`search_grid` races the user's grid, optionally filled with default values for C or nu, gamma and scale.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from svmd_solver.data import choose_layout
from svmd_solver.kernels import get_allowed_centering
from svmd_solver.model_selection.cross_validation import (
    CrossValidation,
    Elimination,
    EliminationCause,
    FoldResult,
    Hyperparameters,
    OptionValues,
    RegularizationPath,
    SearchSettings,
    create_cross_validation,
    evaluate_path,
)
from svmd_solver.model_selection.dataset import RawFeatures, TrainingData
from svmd_solver.model_selection.metrics import OutOfFold, compute_nanmean
from svmd_solver.models import Prediction
from svmd_solver.options import Options
from svmd_solver.runtime import Array, Matrix
from svmd_solver.training import Executor, ProgressCallback, resolve_kernel
from svmd_table.errors import DeadlineExceeded, InvalidInput, NotConverged

_ELIMINATION_Z_SCORE = 2.5  # A candidate is eliminated if its loss exceeds the leader's by this many standard errors.

KERNEL_WIDTH_OPTIONS = frozenset({"gamma", "sigma"})  # Two ways to set the same parameter.
DEFAULT_GRID_OPTIONS = KERNEL_WIDTH_OPTIONS | {"C", "nu", "scale"}  # The options that the default grid can select.

# Exponents of 2. The ranges are narrower than in Hsu, Chang and Lin's guide, because they are centered on the data.
_C_EXPONENTS = (-3, -1, 1, 3, 5, 7, 9)  # For regression, relative to the standard deviation of y.
_GAMMA_EXPONENTS = (0, -2, 2, -4, 4, -6)  # Relative to gamma="scale", with the most likely values first.
_NU_VALUES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7)
_NEIGHBOR_FACTORS = (1, 0.5, 2)  # Halfway, in log scale, to the adjacent grid points.


@dataclass(eq=False)
class Candidate:
    """One combination of hyperparameters, with its results on the folds evaluated so far."""

    hyperparameters: Hyperparameters
    fold_options: Options  # For the fits in the folds. An automatic search adds a looser `tol`, and class weights.
    rounds: int = 0  # The number of rounds in which `feature_weights` were learned.
    feature_weights: list[Array] | None = None  # For each fold.
    results: list[FoldResult] = field(default_factory=list)
    elimination: Elimination | None = None

    @property
    def fold_scores(self) -> list[float]:
        return [result.score for result in self.results]

    @property
    def score(self) -> float:
        """The mean over the folds in which the metric is defined, or NaN if there are none."""
        return compute_nanmean(self.fold_scores)

    @property
    def predictions(self) -> dict[int, Prediction]:
        """The test predictions by fold, if the cross-validation keeps them."""
        return {fold: result.prediction for fold, result in enumerate(self.results) if result.prediction is not None}

    @property
    def is_timed_out(self) -> bool:
        return self.elimination is not None and self.elimination.cause is EliminationCause.TIMEOUT

    def record_result(self, result: FoldResult | Elimination) -> None:
        """Record the result of the next fold."""
        if isinstance(result, Elimination):
            self.elimination = self.elimination or result
        elif not self.elimination:
            self.results.append(result)

    def create_path(self, fold: int, Cs: list[float] | None = None) -> RegularizationPath:
        """Describe this candidate's fits in `fold`, for each value in `Cs` or else for the candidate's C."""
        feature_weights = None if self.feature_weights is None else self.feature_weights[fold]
        options = self.fold_options
        return RegularizationPath(fold, self.hyperparameters.scale, options, Cs or [options.C], feature_weights)


def compute_z_score(candidate: Candidate, reference: Candidate, fold_count: int | None = None) -> float:
    """Compute by how many standard errors `candidate` has a lower loss than `reference`, on the first folds or all."""
    pairs = zip(candidate.results[:fold_count], reference.results[:fold_count], strict=False)
    differences = np.concatenate([reference_result.losses - result.losses for result, reference_result in pairs])
    return float(differences.sum() / (differences.std() * np.sqrt(len(differences)) or np.finfo(float).tiny ** 0.5))


def _eliminate_worse_candidates(candidates: list[Candidate], competitors: list[Candidate], fold_count: int) -> None:
    def sum_scores(candidate: Candidate) -> float:
        return float(np.nansum(candidate.fold_scores[:fold_count]))

    active = [other for other in competitors if len(other.results) >= fold_count and not other.elimination]
    if not active:
        return
    leader = max(active, key=sum_scores)
    for candidate in candidates:
        is_worse = not candidate.elimination and sum_scores(candidate) < sum_scores(leader)
        if is_worse and compute_z_score(leader, candidate, fold_count) > _ELIMINATION_Z_SCORE:
            message = f"significantly worse than the best candidate after fold {fold_count}"
            candidate.elimination = Elimination(EliminationCause.LOW_SCORE, message)
            candidate.results = [FoldResult(score, np.empty(0), None) for score in candidate.fold_scores]


def _group_into_paths(candidates: list[Candidate]) -> list[list[Candidate]]:
    """Group the candidates that differ only in C, in increasing order of C."""
    groups: dict[tuple[object, ...], list[Candidate]] = {}
    for candidate in candidates:
        key = candidate.hyperparameters.scale, candidate.rounds, candidate.fold_options.model_dump_json(exclude={"C"})
        groups.setdefault(key, []).append(candidate)
    return [sorted(group, key=lambda candidate: candidate.fold_options.C) for group in groups.values()]


def shift_progress(report: ProgressCallback, offset: int, total: int) -> ProgressCallback:
    """Wrap `report` for a batch of fits that starts at `offset` among `total` fits."""
    return lambda progress: report(progress._replace(done=offset + progress.done, total=total))


def run_race(
    cv: CrossValidation,
    candidates: list[Candidate],
    executor: Executor,
    report: ProgressCallback,
    evaluated_count: int = 0,
) -> None:
    """Evaluate `candidates` in place. The first `evaluated_count` already have results, and only compete."""
    fold_count = len(cv.splits)
    new_candidates = candidates[evaluated_count:]
    fit_count = 0
    for fold in range(fold_count):
        active = [candidate for candidate in new_candidates if not candidate.elimination]
        groups = _group_into_paths(active)
        paths = [group[0].create_path(fold, [candidate.fold_options.C for candidate in group]) for group in groups]
        report_fold = shift_progress(report, fit_count, total=fit_count + len(active) * (fold_count - fold))
        for group, results in zip(groups, executor.map(evaluate_path, cv, paths, report_fold), strict=True):
            for candidate, result in zip(group, results, strict=True):
                candidate.record_result(result)
        fit_count += len(active)
        if fold + 1 < fold_count:
            _eliminate_worse_candidates(new_candidates, candidates, fold + 1)


def find_best(candidates: Sequence[Candidate]) -> Candidate | None:
    """Return the highest-scoring candidate among those with the most folds. The first one wins a tie."""
    eligible = [
        candidate
        for candidate in candidates
        if not np.isnan(candidate.score) and (not candidate.elimination or candidate.is_timed_out)
    ]
    return max(eligible, key=lambda candidate: (len(candidate.results), round(candidate.score, 12)), default=None)


def require_best(candidates: list[Candidate], settings: SearchSettings, cv: CrossValidation) -> Candidate:
    """Return the best candidate, or raise the error that explains why none has a score."""
    if best := find_best(candidates):
        return best
    if any(candidate.is_timed_out for candidate in candidates):
        raise DeadlineExceeded(
            f"no candidate had a score when time_budget={settings.time_budget:g} seconds expired; "
            "raise time_budget, use fewer rows, or train without a search"
        )
    undefined_message = f"no fold has the classes that {cv.ranking_metric.name} needs"
    cause, message = candidates[0].elimination or (EliminationCause.INVALID_INPUT, undefined_message)
    error_type = NotConverged if cause is EliminationCause.NOT_CONVERGED else InvalidInput
    raise error_type(f"no candidate of the search has a score: {message}")


def _estimate_unbiased_score(best: Candidate, candidates: list[Candidate]) -> float:
    """Estimate the best candidate's score on new rows. Its mean score is a maximum over many, and so is optimistic.

    Each fold scores the candidate that the other folds would select, or the mean of those that tie.
    """
    finalists = [other for other in candidates if other is best or not (other.elimination or np.isnan(other.score))]
    scores = np.array([other.fold_scores for other in finalists if len(other.results) == len(best.results)])
    scores = scores[:, ~np.isnan(scores).any(axis=0)]
    if min(scores.shape) < 2:
        return best.score
    other_fold_sums = (scores.sum(axis=1, keepdims=True) - scores).round(12)
    return float(scores.mean(axis=0, where=other_fold_sums == other_fold_sums.max(axis=0)).mean())


@dataclass(frozen=True)
class SearchResult:
    """All evaluated candidates, the best one, and its estimated score on new rows."""

    settings: SearchSettings
    data: TrainingData[Any]
    cv: CrossValidation
    candidates: list[Candidate]
    best: Candidate
    ranking_score: float  # By `cv.ranking_metric`, corrected for the selection of the best candidate.
    score: float  # By `cv.metric`. If that depends on the decision rule, calibration updates it.
    out_of_fold: OutOfFold | None  # The best candidate's predictions, if `cv.keeps_predictions`.
    feature_weights: Array | None = None  # For the final model, if the search learned them.


def summarize_search(
    settings: SearchSettings, data: TrainingData[Any], cv: CrossValidation, candidates: list[Candidate]
) -> SearchResult:
    """Select the best of the evaluated `candidates`, and estimate its score."""
    best = require_best(candidates, settings, cv)
    score = ranking_score = _estimate_unbiased_score(best, candidates)
    if cv.metric != cv.ranking_metric:
        score = compute_nanmean([cv.evaluate_fold(*item, cv.metric).score for item in best.predictions.items()])
    out_of_fold = cv.join_predictions(best.predictions) if cv.keeps_predictions else None
    return SearchResult(settings, data, cv, candidates, best, ranking_score, score, out_of_fold)


def expand_grid(axes: Mapping[str, Sequence[Any]]) -> list[OptionValues]:
    """Return every combination of the values in `axes`."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def list_neighbors(center: OptionValues, factors: Sequence[float]) -> list[OptionValues]:
    """Multiply the gamma and C of `center`, where present, by every combination of `factors`."""
    names: list[str] = [name for name in ("gamma", "C") if name in center]
    axes = {name: [center[name] * factor for factor in factors] for name in names}
    return [center | values for values in expand_grid(axes)]


def _list_powers_of_two(center: float, exponents: Sequence[int]) -> list[float]:
    return [2.0 ** (round(math.log2(center)) + exponent) for exponent in exponents]


def _compute_default_gamma(options: Options, X: Matrix, is_table: bool) -> float:
    layout = choose_layout(X, get_allowed_centering(options.family.kind))
    return resolve_kernel(options, layout.to_samples(X, np.float64), layout, X.shape[1], is_table).gamma


def _fill_point(cv: CrossValidation, point: Hyperparameters) -> Iterator[Hyperparameters]:
    """Combine `point` with the default grid's values for the options that it does not set."""
    features = cast(RawFeatures, cv.features)
    options = point.options
    for scale in [point.scale] if "scale" in point.values else features.list_candidate_scales(cv.rows):
        axes: dict[str, Sequence[float]] = {}
        if options.family.uses_gamma and not point.values.keys() & KERNEL_WIDTH_OPTIONS:
            X = features.fit_encoder(scale, cv.rows)(cv.rows)
            axes["gamma"] = _list_powers_of_two(_compute_default_gamma(options, X, features.is_table), _GAMMA_EXPONENTS)
        if "C" in options.traits.options:
            target_std = float(cv.y_true.std()) if options.is_regression else 1.0
            axes["C"] = _list_powers_of_two(target_std or 1, _C_EXPONENTS)
        else:
            axes["nu"] = _NU_VALUES
        for values in expand_grid(point.select_unset(axes)):
            yield point.with_searched({"scale": scale} | values)


def search_grid(
    settings: SearchSettings, data: TrainingData[Any], executor: Executor, report: ProgressCallback
) -> SearchResult:
    """Race the user's grid points. An extended search fills them first, and then races the best one's neighbors."""
    cv = create_cross_validation(settings, data)
    candidates: dict[str, Candidate] = {}

    def run_points(points: list[Hyperparameters]) -> list[Candidate]:
        evaluated_count = len(candidates)
        for point in points:
            candidates.setdefault(repr(sorted(point.searched.items())), Candidate(point, point.options))
        run_race(cv, list(candidates.values()), executor, report, evaluated_count)
        return list(candidates.values())

    if not settings.is_extended:
        return summarize_search(settings, data, cv, run_points(settings.points))
    evaluated = run_points([filled for point in settings.points for filled in _fill_point(cv, point)])
    if not any(candidate.is_timed_out for candidate in evaluated):
        best = require_best(evaluated, settings, cv).hyperparameters
        neighbors = list_neighbors(settings.points[0].select_unset(best.searched), _NEIGHBOR_FACTORS)
        evaluated = run_points([best.with_searched(values) for values in neighbors])
    return summarize_search(settings, data, cv, evaluated)
