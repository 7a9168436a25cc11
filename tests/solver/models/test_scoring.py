"""Prediction on rows that overflow, tie, or lose precision."""

import numpy as np
import pytest
from sklearn.datasets import load_iris

from svmd_solver import SVC, SVR
from svmd_table.errors import InvalidInput
from tests import reference
from tests.reference import make_blobs

IRIS = load_iris(return_X_y=True)


def test_overflow_at_prediction_is_an_error():
    with pytest.raises(InvalidInput, match="overflow"):
        SVC(kernel="poly", degree=5).fit(*IRIS).predict(IRIS[0] * 1e100)


def test_tied_votes_go_to_the_highest_score():
    svc = SVC(kernel="linear").fit(*make_blobs(90, 4, 5, spread=2.0))
    X_test = np.random.default_rng(0).normal(size=(2000, 4))
    scores = svc.decision_function(X_test)
    assert (np.diff(np.sort(scores.round())[:, -2:]) == 0).any()
    np.testing.assert_array_equal(svc.predict(X_test), scores.argmax(axis=1))


@pytest.mark.parametrize("size", [20, 100, 400, 700])
@pytest.mark.parametrize("levels", [2, 5])
def test_wide_integer_rows_do_not_hide_the_error_of_float32(size, levels):
    rng = np.random.default_rng(0)
    X = rng.integers(0, levels, (100, 1500)) * 1.0
    svr = SVR(C=1000, gamma=1 / 1500 / X.var()).fit(X, rng.normal(size=100) * size)
    for X_test in (X * 0.7, X + 0.1):
        expected = (
            reference.compute_kernel_matrix(svr, svr.gamma, X_test, svr.support_vectors_) @ svr.dual_coef_[0]
            + svr.intercept_
        )
        np.testing.assert_allclose(svr.predict(X_test), expected, rtol=0, atol=1e-3)
