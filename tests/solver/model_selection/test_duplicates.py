"""Duplicated rows never inflate a score, and rows that are equal by chance never lower it."""

import numpy as np
import pytest
from scipy import sparse

from svmd_solver import SVC
from svmd_solver.training import group_matrix_duplicates
from tests.calibration_data import make_many_classes, to_frame
from tests.local_training import cross_validate, train


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("convert", "options"),
    [(to_frame, {}), (np.asarray, {"gamma": 5, "C": 10}), (sparse.csr_array, {"gamma": 5, "C": 10})],
    ids=["table", "matrix", "sparse"],
)
@pytest.mark.parametrize("copy_count", [1, 20])
def test_oversampling_a_rare_class_does_not_inflate_the_score(rng, convert, options, copy_count):
    X = rng.normal(size=(1000, 5))
    rows = np.append(np.arange(1000), np.tile(np.arange(40), copy_count))
    assert cross_validate(convert(X[rows]), rows < 40, {"metric": "roc_auc"}, **options).score < 0.68


@pytest.mark.parametrize("column_count", [1, 4])
def test_resampled_regression_does_not_inflate_the_score(rng, column_count):
    X, y = rng.normal(size=(300, column_count)), rng.normal(size=300)
    rows = rng.integers(300, size=600)
    assert cross_validate(to_frame(X[rows]), y[rows]).score < 0.05


def test_repeated_low_cardinality_table_does_not_inflate_the_score(rng):
    X, y = rng.integers(4, size=(300, 4)), rng.integers(2, size=300)
    assert cross_validate(to_frame(np.tile(X, (3, 1))), np.tile(y, 3)).score < 0.6


def test_partly_repeated_low_cardinality_table_does_not_inflate_the_score(rng):
    X, y = rng.integers(5, size=(600, 4)), rng.integers(2, size=600)
    rows = np.append(np.arange(600), np.arange(400))
    assert cross_validate(to_frame(X[rows]), y[rows]).score < 0.58


def test_duplicates_in_different_groups_share_a_fold(rng):
    X, y = rng.normal(size=(200, 4)), rng.integers(2, size=200)
    frame = to_frame(np.tile(X, (2, 1))).assign(batch=np.arange(400) // 2)
    assert cross_validate(frame, np.tile(y, 2), groups="batch").score < 0.62


@pytest.mark.parametrize("is_balanced", [False, True])
def test_rows_of_one_product_with_its_attributes_are_not_duplicates(rng, is_balanced):
    products = np.arange(3000) % 30 if is_balanced else rng.integers(30, size=3000)
    table = {"product": [f"p{product}" for product in products], "price": rng.random(30)[products]}
    assert cross_validate(table | {"weight": rng.random(30)[products]}, products % 3).score == 1


def test_one_hot_rows_are_not_duplicates(rng):
    products = rng.integers(30, size=3000)
    groups = group_matrix_duplicates(np.eye(30)[products], products % 3, is_regression=False)
    assert np.bincount(groups).max() <= 2


def test_duplicates_do_not_inflate_an_estimators_confidence():
    X_train, y_train, X_test, y_test = make_many_classes(class_count=20, rows_per_class=20, noise=1.0)
    model = SVC(C=10, probability=True).fit(np.tile(X_train, (2, 1)), np.tile(y_train, 2))
    probabilities = model.predict_proba(X_test)
    accuracy = np.mean(probabilities.argmax(axis=1) == y_test)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


def test_class_of_one_repeated_row_trains_without_a_score(rng):
    X = np.vstack([rng.normal(size=(200, 3)), np.full((5, 3), 4.0)])
    model = train(to_frame(X), np.arange(205) >= 200)
    assert model.info.search is None
    assert any("too few rows" in hint for hint in model.info.hints)
    assert model.predict(to_frame(X[[0, -1]])).tolist() == [False, True]


def test_leave_one_out_has_a_fold_for_each_distinct_row(rng):
    X, y = rng.normal(size=(20, 3)), np.arange(20) % 2
    rows = np.append(np.arange(20), 0)
    assert cross_validate(X[rows], y[rows], {"folds": 21}).folds == 20
