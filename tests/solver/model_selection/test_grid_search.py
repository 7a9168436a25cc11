"""Cross-validation, metrics and grid search."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics, svm
from sklearn.datasets import make_circles
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmd_solver.model_selection import MatrixFeatures, Metric, assign_folds, cross_validation
from svmd_solver.pipeline import StreamingEvaluator
from svmd_table import as_data_set
from svmd_table.errors import DeadlineExceeded, InvalidInput
from tests.local_training import cross_validate, train
from tests.reference import make_blobs

X, Y = make_blobs(300, 4, 3, spread=1.5)


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_ranking_metrics_match_scikit_learn_with_ties_and_weights(name):
    rng = np.random.default_rng(0)
    y_true = rng.integers(2, size=200)
    y_score, weights = (y_true + rng.normal(size=200)).round(1), rng.random(200)
    expected = getattr(metrics, f"{name}_score")(y_true, y_score, sample_weight=weights)
    assert Metric(name, 2, 1).evaluate(y_true, y_true, y_score, weights).score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("y", "search", "scoring"),
    [
        (Y, {}, "accuracy"),
        (np.minimum(Y, 1), {"metric": "balanced_accuracy"}, "balanced_accuracy"),
        (Y, {"metric": "f1"}, "f1_macro"),
        (Y == 2, {"metric": "f1", "positive": True}, "f1"),
        (Y == 2, {"metric": "roc_auc"}, "roc_auc"),
    ],
)
def test_cross_validation_matches_scikit_learn(y, search, scoring):
    X_unscaled = X * [100, 1, 1, 1]
    report = cross_validate(X_unscaled, y, search, C=2, scale="standard", tol=1e-6)
    folds = PredefinedSplit(assign_folds(y * 1, None, 5, 0))
    pipeline = make_pipeline(StandardScaler(), svm.SVC(C=2, tol=1e-6, break_ties=True))
    expected = cross_val_score(pipeline, X_unscaled, y, cv=folds, scoring=scoring)
    np.testing.assert_allclose(report.best.fold_scores, expected, atol=1e-3)
    assert report.score > report.baseline


def test_groups_prevent_leakage_between_folds():
    rng = np.random.default_rng(0)
    noise, y = rng.normal(size=(100, 5)), np.tile(rng.integers(0, 2, 100), 4)
    near_duplicates = np.tile(noise, (4, 1)) + rng.normal(0, 1e-3, (400, 5))
    assert cross_validate(near_duplicates, y, C=100, gamma=10).score > 0.95
    assert cross_validate(near_duplicates, y, C=100, gamma=10, groups=np.tile(np.arange(100), 4)).score < 0.7


def test_default_grid_fixes_unsuitable_defaults():
    X, y = make_circles(500, noise=0.05, random_state=0)
    X *= [1000, 1]
    assert cross_validate(X, y).score < 0.7
    model = train(X, y, probability=True, search={})
    report = model.info.search
    assert report.score > 0.95
    assert (report.baseline, report.cut_short) == (0.5, False)
    assert report.best.options.items() <= model.info.options.items()
    assert any("significantly worse" in point.note for point in report.points)
    assert np.mean(model.predict(X) == y) > 0.95


def test_warm_started_path_scores_like_separate_fits():
    search = {"grid": {"C": [0.1, 1, 10], "kernel": ["rbf", "linear"]}}
    for point in cross_validate(sparse.csr_array(X), Y, search, tol=1e-6).points:
        separate_scores = cross_validate(X, Y, **point.options, tol=1e-6).best.fold_scores
        assert point.fold_scores == separate_scores[: len(point.fold_scores)] != []


def test_failed_candidate_is_eliminated_and_reported():
    report = train(X, Y, search={"grid": {"max_iter": [1, -1]}}).info.search
    assert report.points[0].score is None
    assert "max_iter" in report.points[0].note
    assert report.best.options == {"max_iter": -1}


def test_preprocessing_error_in_a_fold_keeps_its_location(monkeypatch):
    def raise_error(*_):
        raise InvalidInput.from_row(3, "X is invalid")

    monkeypatch.setattr(MatrixFeatures, "fit_encoder", raise_error)
    with pytest.raises(InvalidInput, match=r"^X is invalid") as error:
        cross_validate(X, Y)
    assert error.value.row == 3


def test_search_keeps_its_best_candidate_when_the_time_budget_expires(monkeypatch):
    elapsed = itertools.count(step=1000)  # Each check of the deadline advances the clock by this many seconds.
    monkeypatch.setattr(cross_validation, "time", SimpleNamespace(time=lambda: time.time() + next(elapsed)))
    report = train(X, Y, search={"grid": {"gamma": np.linspace(0.1, 2, 100)}, "time_budget": 50_000}).info.search
    assert report.cut_short
    assert report.score > report.baseline


def test_time_budget_interrupts_the_first_fit():
    X_large, y = make_blobs(300_000, 30, spread=30.0)  # One fit would take minutes.
    with pytest.raises(DeadlineExceeded, match="time_budget=1 seconds expired; raise time_budget"):
        train(X_large.astype(np.float32), y, search={"grid": {"C": [1000]}, "time_budget": 1})
    with pytest.raises(DeadlineExceeded, match="raise time_budget"):
        cross_validate(X, Y, {"time_budget": 1e-6})


@pytest.mark.parametrize(
    ("algorithm", "y", "min_score"),
    [
        ("svr", 500 * np.sin(X[:, 0]), 0.9),
        ("nu_svr", np.sin(X[:, 0]), 0.9),
        ("nu_svc", Y, 0.6),
        ("linear_svc", Y, 0.6),
        ("one_class", np.where((X**2).sum(1) > 35, -1, 1), 0.9),
    ],
)
def test_every_algorithm_can_be_tuned_and_evaluated(algorithm, y, min_score):
    model = train(X, y, algorithm=algorithm, scale="none", search={})
    evaluator = StreamingEvaluator(model.pipeline, np.empty(0))
    evaluator.add_chunk(as_data_set(X, y, None, None))
    assert min(model.info.score, evaluator.compute_result().metrics[model.info.metric]) > min_score


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"search": {"metric": "r2"}}, "must be one of accuracy"),
        ({"search": {"grid": {"C": [1, -1]}}}, "greater than 0"),
        ({"search": {"grid": {"cost": [1]}}}, "not an option"),
        ({"search": {"grid": {"algorithm": ["svc", "svr"]}}}, "cannot mix tasks"),
        ({"search": {"folds": 1}}, "from 2"),
        ({"search": {"cv": 3}}, "search has the key 'cv'"),
        ({"search": {"metric": "f1", "positive": 9}}, "the classes are"),
        ({"search": {}, "groups": Y}, "as many rows or groups"),
    ],
)
def test_invalid_search_is_rejected(keywords, message):
    with pytest.raises(InvalidInput, match=message):
        train(X, Y, **keywords)
