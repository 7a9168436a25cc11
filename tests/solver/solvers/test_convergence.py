"""Convergence on ill-conditioned problems."""

import warnings

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning

from svmd_solver import SVC, SVR, LinearSVC, LinearSVR, NuSVR
from svmd_solver.inputs import create_training_set
from svmd_solver.options import parse_options
from svmd_solver.training import hinge_dual, train
from tests import reference
from tests.reference import make_blobs

IRIS = load_iris(return_X_y=True)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (([[1, 99999], [2, 99999]], [0, 1]), {"kernel": "poly", "degree": 2}),
        (([[1, 99999], [2, 99999]], [0, 1]), {"kernel": "poly", "degree": 2, "gamma": "auto"}),
        (IRIS, {"kernel": "poly", "degree": 7, "gamma": 4000}),
        (IRIS, {"kernel": "poly", "degree": 30}),
        (IRIS, {"kernel": "linear", "C": np.inf}),
    ],
)
def test_an_ill_conditioned_fit_converges_or_advises_scaling(data, options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        svc = SVC(**options).fit(*data)
    assert np.isfinite(svc.decision_function(data[0])).all()
    advice = [(warning.category, "scale the features" in str(warning.message)) for warning in caught]
    assert advice == ([] if svc.kkt_gap_ <= svc.tol else [(ConvergenceWarning, True)])


def test_one_feature_poly_and_large_c_converges():
    X, y = make_blobs(200, 1, spread=2.0)
    svc = SVC(kernel="poly", C=1e5, coef0=1).fit(X, y)
    assert reference.compute_max_kkt_gap(svc, X, y) <= 1e-3


def test_far_outliers_converge_report_progress_and_can_be_cancelled():
    X, y = make_blobs(3000, 4, spread=2.0)
    X[:5] *= 1e4
    assert reference.compute_max_kkt_gap(SVC(kernel="linear", C=25).fit(X, y), X, y) <= 1e-3

    def cancel(progress):
        if progress.done == 0:
            raise TimeoutError

    options = parse_options({"kernel": "linear", "C": 25})
    with pytest.raises(TimeoutError):
        train(create_training_set(X, y, None, options), options, cancel)


@pytest.mark.parametrize("options", [{"kernel": "linear"}, {"gamma": 1e-4, "C": 1000}, {"gamma": 0.125, "C": 10}])
def test_unscaled_features_reach_the_optimum(options):
    X, y = make_blobs(1500, 6, spread=2.0)
    X *= [3000, 200, 1, 1, 0.1, 0.01]
    assert reference.compute_max_kkt_gap(SVC(**options).fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("estimator", [SVC(max_iter=3), LinearSVC(max_iter=1), LinearSVC(loss="hinge", max_iter=1)])
def test_the_step_limit_warns(estimator):
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        estimator.fit(*make_blobs(width=30, spread=6.0))
    assert np.max(estimator.n_iter_) == estimator.max_iter


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("C", "max_scale"), [(1.0, 5e4), (1e8, 1.0)])
def test_a_linear_kernel_takes_few_steps_whatever_the_scales_or_c(seed, C, max_scale):
    X, y = make_blobs(2000, 10, class_count=2 + seed, spread=3.0, seed=seed)
    X[:, 0] *= max_scale
    weights = np.random.default_rng(seed).choice([0.0, 1.0, 2.0], len(y))
    svc = SVC(kernel="linear", C=C).fit(X, y, weights)
    rows = X.astype(np.longdouble)  # In float64, the reference's rounding error would be about as large as tol.
    kernel = LinearOperator((len(y), len(y)), lambda beta: rows @ (beta @ rows), dtype=np.longdouble)
    for signs, beta in reference.extract_problems(svc, y):
        assert reference.compute_kkt_gap(kernel, signs, beta, C * weights) <= 1e-3
    assert svc.n_iter_.max() < 15 * len(y)


def test_a_linear_regression_takes_few_steps_with_one_huge_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 10))
    y = X @ rng.normal(size=10) + rng.normal(size=2000)
    X_unscaled = X * np.array([5e4] + 9 * [1])
    for estimator, max_iterations in ((LinearSVR(), 20), (SVR(kernel="linear"), 30 * len(y))):
        expected = estimator.fit(X, y).predict(X)
        np.testing.assert_allclose(estimator.fit(X_unscaled, y).predict(X_unscaled), expected, atol=0.05)
        assert estimator.n_iter_ < max_iterations


def test_crammer_and_singer_converge_on_unscaled_features():
    X, y = load_wine(return_X_y=True)
    svc = LinearSVC(loss="crammer_singer").fit(X, y)
    assert svc.kkt_gap_ <= svc.tol
    assert svc.n_iter_ < 100


def test_a_huge_c_on_overlapping_classes_stops_early_unless_max_iter_is_given(monkeypatch):
    monkeypatch.setattr(hinge_dual, "_KERNEL_COST_LIMIT", 0)
    X, y = make_blobs(300, 2, spread=4.0)
    with pytest.warns(ConvergenceWarning, match="lower C"):
        assert SVC(C=1e8).fit(X, y).n_iter_[0] <= 20 * len(y)
    assert SVC(C=1e8, max_iter=10**8).fit(X, y).kkt_gap_ <= 1e-3
    moderate = SVC(C=1e4).fit(X, y)
    assert moderate.n_iter_[0] > 20 * len(y)
    assert reference.compute_max_kkt_gap(moderate, X, y) <= 1e-3


def test_rows_with_tied_gradients_do_not_displace_the_worst_violator():
    X, y = make_blobs(900, 7, 4, density=0.15)  # A third of the rows are zero, so their gradients equal their targets.
    svr = NuSVR(kernel="poly", nu=0.1).fit(X, y)
    assert svr.kkt_gap_ <= svr.tol
