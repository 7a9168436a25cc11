"""nu-SVC, both regressions and one-class, against LIBSVM through scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm

import svmd_solver
from svmd_solver import SVR, NuSVC, NuSVR, OneClassSVM
from svmd_table.errors import InvalidInput
from tests import reference
from tests.reference import KERNELS, make_blobs, to_dense
from tests.solver.test_properties import draw_dataset


@pytest.mark.parametrize("rows", [150, 1500])
@pytest.mark.parametrize(
    ("kernel", "container"), [("rbf", np.asarray), ("linear", sparse.csr_matrix), ("poly", np.asarray)]
)
@pytest.mark.parametrize("name", ["NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_matches_libsvm(name, kernel, container, rows):
    X, y = make_blobs(rows, 4, 3)
    y = np.sin(X[:, 0]) + y if "SVR" in name else y
    X, weights = container(X + 1), np.linspace(0.5, 2, rows)
    options = {"kernel": kernel, "tol": 1e-6} | ({"nu": 0.8} if name == "NuSVC" else {})
    actual, libsvm_model = (getattr(library, name)(**options).fit(X, y, weights) for library in (svmd_solver, svm))
    if name == "NuSVC":
        actual.decision_function_shape = libsvm_model.decision_function_shape = "ovo"
    method = "predict" if "SVR" in name else "decision_function"
    expected = getattr(libsvm_model, method)(X)
    np.testing.assert_allclose(getattr(actual, method)(X), expected, atol=2e-3 * max(1, np.abs(expected).max()))
    assert actual.dual_coef_.shape[0] == libsvm_model.dual_coef_.shape[0]
    assert (actual.intercept_.shape, actual.n_support_.shape) == (
        libsvm_model.intercept_.shape,
        libsvm_model.n_support_.shape,
    )


def _compute_gap(gradient, beta, lo, hi):
    return gradient[beta < hi].max(initial=-np.inf) - gradient[beta > lo].min(initial=np.inf)


def _compute_nu_svr_gap(residuals, beta, weights, nu):
    """nu caps sum(|beta|). Below the cap, its multiplier, the tube's width, is zero: the problem is a plain SVR's."""
    slack = nu * weights.sum() - np.abs(beta).sum()
    assert slack >= -1e-8
    if slack > 1e-8:
        return _compute_gap(residuals, beta, -weights, weights)
    top = _compute_gap(residuals, np.maximum(beta, 0), 0, weights)
    bottom = _compute_gap(residuals, np.minimum(beta, 0), -weights, 0)
    return max(top, bottom)


@pytest.mark.parametrize("rows", [30, 200, 900])
@pytest.mark.parametrize("nu", [0.6, 0.9, 1.0])
def test_nu_svr_is_within_tol_when_its_tube_has_no_width(rows, nu):
    for seed in range(10):
        X, _ = make_blobs(rows, 7, seed=seed)
        y = np.sin(X[:, 0])
        model = NuSVR(nu=nu, C=30, gamma=0.5).fit(X, y)
        beta = np.zeros(rows)
        beta[model.support_] = model.dual_coef_[0]
        residuals = y - reference.compute_kernel_matrix(model, model.gamma, X, X) @ beta
        assert np.abs(beta).sum() < nu * model.C * rows / 2
        assert _compute_nu_svr_gap(residuals, beta, np.full(rows, model.C), nu) <= model.tol


@given(
    draw_dataset(), st.sampled_from(KERNELS), st.sampled_from([SVR, NuSVR, OneClassSVM]), st.sampled_from([0.1, 0.9])
)
def test_a_fit_is_feasible_and_within_tol(data, kernel, estimator, level):
    X, y, weights = data
    model = estimator(kernel=kernel, **{"epsilon" if estimator is SVR else "nu": level}).fit(X, y, weights)
    beta = np.zeros(len(y))
    beta[model.support_] = to_dense(model.dual_coef_)[0]
    fitted = reference.compute_kernel_matrix(model, reference.resolve_gamma(model, X[weights > 0]), X, X) @ beta
    assert (np.abs(beta) <= weights).all()
    assert beta.sum() == pytest.approx(level * weights.sum() * (estimator is OneClassSVM), abs=1e-8)
    top, bottom = (y - fitted, np.maximum(beta, 0), 0, weights), (y - fitted, np.minimum(beta, 0), -weights, 0)
    if estimator is OneClassSVM:
        assert _compute_gap(-fitted, beta, 0, weights) <= 1.01e-3
    elif estimator is NuSVR:
        assert _compute_nu_svr_gap(y - fitted, beta, weights, level) <= 1.01e-3
    else:
        both = [np.concatenate(np.broadcast_arrays(a, b, y)[:2]) for a, b in zip(top, bottom, strict=True)]
        assert _compute_gap(both[0] + level * np.repeat([-1, 1], len(y)), *both[1:]) <= 1.01e-3


def test_an_infeasible_nu_names_the_largest_feasible():
    X, y = make_blobs(100, 3, 10, spread=0.1)
    with pytest.raises(InvalidInput, match=r"largest feasible nu is 0\.2$"):
        NuSVC(nu=0.5).fit(X, y == 0)
    assert NuSVC(nu=0.2, probability=True).fit(X, y == 0).score(X, y == 0) > 0.95


def test_a_nu_that_leaves_no_margin_is_an_error():
    with pytest.raises(InvalidInput, match="raise nu"):
        NuSVC(nu=0.05, kernel="linear").fit(*make_blobs(300, 2, spread=5.0))


def test_a_tube_around_all_the_data_leaves_a_constant():
    X, y = make_blobs()
    np.testing.assert_allclose(SVR(epsilon=5).fit(X, y).predict(X), 0.5)
