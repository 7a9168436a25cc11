"""At most a fraction nu of the training rows are outliers, and far rows are always outliers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm

from svmd_solver import NuSVC, NuSVR, OneClassSVM
from tests import reference
from tests.reference import KERNELS, make_blobs, to_dense
from tests.solver.test_properties import draw_dataset

UNIFORM = np.random.default_rng(0).random((1000, 2))


def make_binary_rows(columns):
    return (np.random.default_rng(0).random((500, columns)) < 0.5) * 1.0


def assert_keeps_nu(model, X, weights):
    """Every outlier is at its bound, so the outliers' fraction of the weight is nu at most."""
    beta = np.zeros(len(weights))
    beta[model.support_] = to_dense(model.dual_coef_)[0]
    labels = model.predict(X)
    np.testing.assert_array_equal(labels == 1, model.decision_function(X) > 0)
    np.testing.assert_array_equal(labels[beta < weights], 1)
    assert weights[labels == -1].sum() <= model.nu * weights.sum() * (1 + 1e-9)


@pytest.mark.parametrize("tol", [0.1, 1e-3, 1e-7])
@pytest.mark.parametrize(
    ("X", "options"),
    [
        (UNIFORM, {"nu": 1e-5}),
        (UNIFORM, {"nu": 1e-12}),
        (UNIFORM, {"nu": 1e-3, "gamma": 1e5}),  # Nearly every row lies on the boundary.
        (make_binary_rows(3), {"nu": 0.05}),
        (make_binary_rows(6), {"nu": 0.05}),
        (make_binary_rows(40), {"nu": 0.05}),
    ],
)
def test_few_rows_are_outliers_and_far_rows_are(X, options, tol):
    model = OneClassSVM(tol=tol, **options).fit(X)
    assert_keeps_nu(model, X, np.ones(len(X)))
    np.testing.assert_array_equal(model.predict(X + 3), -1)

    exact = svm.OneClassSVM(tol=1e-6 * model.nu, **options).fit(X)
    np.testing.assert_allclose(model.decision_function(X), exact.decision_function(X), atol=2 * tol + 2e-4)
    np.testing.assert_allclose(model.offset_, exact.offset_, rtol=0.03)


@given(
    draw_dataset(),
    st.sampled_from([np.asarray, sparse.csr_array]),
    st.sampled_from(KERNELS),
    st.sampled_from([1e-30, 1e-6, 0.003, 0.05, 0.5, 1.0]),
    st.sampled_from([0.1, 1e-3, 1e-6]),
    st.sampled_from([1e-9, 1.0, 100.0]),
)
def test_only_rows_at_their_bound_are_outliers(data, container, kernel, nu, tol, weight_unit):
    X, _, weights = data
    weights = weights * weight_unit
    model = OneClassSVM(kernel=kernel, nu=nu, tol=tol).fit(container(X), sample_weight=weights)
    assert_keeps_nu(model, container(X), weights)
    if kernel in ("rbf", "exponential", "laplacian"):
        assert model.predict(np.full((1, X.shape[1]), 1e9)) == -1


def test_a_precomputed_kernel_keeps_nu():
    K = reference.compute_kernel_matrix(OneClassSVM(), 5.0, UNIFORM, UNIFORM)
    model = OneClassSVM(kernel="precomputed", nu=1e-5).fit(K)
    assert_keeps_nu(model, K, np.ones(len(K)))
    assert model.predict(np.zeros((1, len(K)))) == -1


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("nu", [1e-4, 1e-6, 1e-14])
def test_nu_svc_with_a_tiny_nu_finds_the_hard_margin(kernel, nu):
    X, y = make_blobs(400, 4, spread=0.2)
    expected = svm.SVC(kernel=kernel, C=1e6, tol=1e-9).fit(X, y).decision_function(X)
    model = NuSVC(kernel=kernel, nu=nu).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=0.02)
    np.testing.assert_allclose(reference.compute_margins(model, X, y, X)[:, 0], expected, atol=0.02)


@pytest.mark.parametrize("nu", [1e-4, 1e-14])
def test_nu_svr_with_a_tiny_nu_matches_libsvm(nu):
    X, _ = make_blobs(400, 4)
    y = np.sin(X[:, 0])
    expected = svm.NuSVR(nu=nu, tol=1e-9).fit(X, y).predict(X)
    np.testing.assert_allclose(NuSVR(nu=nu).fit(X, y).predict(X), expected, atol=1e-3)
