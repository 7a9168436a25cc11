"""A table's reported score and probabilities hold on new rows."""

from unittest.mock import Mock

import numpy as np
import pytest

from svmd_solver.model_selection import (
    EncodedTable,
    Goal,
    Hyperparameters,
    SearchSettings,
    TrainingData,
    calibrate,
    search_grid,
)
from svmd_solver.training import ThreadExecutor
from tests.calibration_data import make_many_classes, make_threshold_table, to_frame
from tests.local_training import cross_validate, train


@pytest.mark.parametrize("noise", [0.15, 0.75], ids=["separated", "overlapping"])
@pytest.mark.parametrize("options", [{}, {"C": 1}], ids=["automatic", "manual"])
def test_confidence_matches_accuracy_with_many_small_classes(noise, options):
    X_train, y_train, X_test, y_test = make_many_classes(class_count=40, rows_per_class=12, noise=noise)
    probabilities = train(to_frame(X_train), y_train, **options).predict_proba(to_frame(X_test))
    accuracy = np.mean(probabilities.argmax(axis=1) == y_test)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


@pytest.mark.parametrize("class_count", [3, 5])
def test_class_that_is_absent_from_a_fold_does_not_distort_the_probabilities(class_count):
    X_train, y_train, X_test, y_test = make_many_classes(class_count - 1, rows_per_class=30, noise=0.3)
    model = train(to_frame(np.vstack([X_train, np.full(10, 3.0)])), np.append(y_train + 1, 0))
    assert model.predict_proba(to_frame(X_test))[np.arange(len(y_test)), y_test + 1].mean() > 0.9


def test_probabilities_follow_a_frequency_that_no_sigmoid_fits():
    def make_table(row_count, seed):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, row_count)
        return {"x": x}, rng.random(row_count) < np.interp(x, [-1, -0.6, 0.6, 1], [0, 0.4, 0.6, 1])

    table, y = make_table(40_000, 1)
    probabilities = train(*make_table(4000, 0), kernel="linear").predict_proba(table)[:, 1]
    for rows in np.array_split(np.argsort(probabilities), 10):
        assert probabilities[rows].mean() == pytest.approx(y[rows].mean(), abs=0.06)


def test_each_fold_scores_the_candidate_that_the_other_folds_select():
    frame, _ = make_threshold_table(200, seed=0)
    report = cross_validate(frame, np.random.default_rng(1).integers(2, size=200))
    scores = np.array([point.fold_scores for point in report.points if not point.note])
    selected = [np.delete(scores, fold, axis=1).sum(axis=1).argmax() for fold in range(report.folds)]
    assert report.score == pytest.approx(scores[selected, range(report.folds)].mean(), abs=0.003)
    assert report.score < report.best.score - 0.005


def test_table_larger_than_the_subsample_trains_with_three_groups():
    x = np.random.default_rng(0).normal(size=7000)
    model = train({"x": x}, x > 0, groups=np.arange(7000) % 3)
    assert model.info.search.folds == 3
    assert model.predict_proba({"x": [-1.0, 1.0]})[:, 1] == pytest.approx([0, 1], abs=0.05)


def test_folds_of_all_rows_are_fitted_one_at_a_time():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    settings = SearchSettings([Hyperparameters.parse({})], max_rows=500, goal=Goal(min_recall=0.8), probability=True)
    data = TrainingData(EncodedTable(X, np.arange(2), np.arange(2)), X[:, 0] > 1, np.ones(2000))
    search = search_grid(settings, data, ThreadExecutor(2), lambda _progress: None)
    executor = Mock(wraps=ThreadExecutor(2))
    _, calibration = calibrate(search, executor, lambda _progress: None, final_options={})
    assert calibration.decision.threshold is not None
    assert [len(call.args[2]) for call in executor.map.call_args_list] == [1] * 5
