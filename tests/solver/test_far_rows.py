"""Narrow kernels, for which pairs of distant rows are skipped. `make test-targets` adds bounds checks."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from svmd_solver import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from svmd_solver.data import choose_layout, order_by_kd_tree
from svmd_solver.kernels import KERNELS, ComputingSource, Kernel, source
from svmd_solver.runtime import ThreadPool
from tests import reference

GAMMAS = {"rbf": 900.0, "laplacian": 150.0}


def make_points(rows, seed, category_count=0, class_count=2):
    """Return points in the unit square, with an optional one-hot category, and classes that form noisy stripes."""
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 2))
    y = (9 * X[:, 0] + rng.normal(0, 0.5, rows)).astype(int) % class_count
    return np.hstack([X, np.eye(category_count + 1)[rng.integers(0, category_count + 1, rows), 1:]]), y


@pytest.fixture(autouse=True, scope="module")
def require_locality():
    """Assert that every fit in this module skips distant rows, since it would otherwise test nothing."""
    find_locality = source.find_locality

    def find_or_fail(*arguments):
        locality = find_locality(*arguments)
        assert locality is not None
        return locality

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "find_locality", find_or_fail)
        yield


shapes = st.tuples(st.sampled_from([2048, 2113, 2700]), st.integers(0, 99), st.sampled_from([0, 2, 20]))
kernels = st.sampled_from(list(GAMMAS))


@settings(max_examples=20)
@given(shapes, kernels, st.sampled_from([1e-3, 1e-8, 1.0]), st.sampled_from([1, 70, 1500]))
def test_each_omitted_term_is_below_the_documented_bound(shape, kernel, tol, moved_count):
    X, _ = make_points(*shape)
    samples = choose_layout(X).to_samples(X, float)
    kernel_source = ComputingSource(Kernel(KERNELS[kernel].kind, GAMMAS[kernel]), samples, ThreadPool(2))
    order = kernel_source.skip_far_rows(tol)
    matrices = kernel_source.make_batch_kernel(order)
    rng = np.random.default_rng(moved_count)
    for size in (len(X), 1025, 1024, 3):  # Each pass replaces the regions that the previous one packed.
        targets = np.sort(rng.permutation(len(X))[:size])
        rows = rng.permutation(len(X))[:moved_count]
        weights = 10 ** rng.uniform(-6, 1, moved_count)  # All positive, so that no errors cancel.
        K = reference.compute_kernel_matrix(SVC(kernel=kernel), GAMMAS[kernel], X[order[targets]], X[order[rows]])
        for matrix, rtol in ((matrices.working, 1e-4), (matrices.exact, 1e-11)):
            actual = np.zeros(size)
            matrix.subtract(targets, rows, weights, actual)
            bound = moved_count * matrix.cost.negligible_term + 2.0**-50 * weights.sum()
            np.testing.assert_allclose(-actual, K @ weights, atol=bound, rtol=rtol)


@settings(max_examples=15)
@given(shapes, kernels, st.sampled_from([0.1, 30.0]), st.sampled_from([1e-3, 1e-7]), st.sampled_from([1, 1e6]))
def test_a_classifier_is_within_tol_in_float64(shape, kernel, C, tol, offset):
    X, y = make_points(*shape)
    X[:, 0] += offset
    weights = np.random.default_rng(0).choice([0.5, 1.0, 3.0], len(y))
    svc = SVC(kernel=kernel, gamma=GAMMAS[kernel], C=C, tol=tol).fit(X, y, weights)
    gap = reference.compute_max_kkt_gap(svc, X, y, weights)
    assert gap <= tol * 1.01
    assert svc.kkt_gap_ == pytest.approx(gap, abs=0.02 * tol)


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_a_multiclass_fit_is_within_tol_and_has_accurate_margins(multiclass):
    X, y = make_points(4500, 0, class_count=3)
    shape = {"decision_function_shape": multiclass, "multiclass": multiclass}
    svc = SVC(gamma=2000.0, probability=True, **shape).fit(X, y)
    assert reference.compute_max_kkt_gap(svc, X, y) <= 1.01e-3
    np.testing.assert_allclose(svc.decision_function(X[:300]), reference.compute_margins(svc, X, y, X[:300]), atol=1e-3)


@pytest.mark.parametrize("kernel", GAMMAS)
@pytest.mark.parametrize(
    "estimator", [NuSVC(), SVR(), NuSVR(), OneClassSVM()], ids=lambda estimator: type(estimator).__name__
)
def test_every_formulation_matches_the_precomputed_kernel(estimator, kernel):
    X, y = make_points(2200, 1)
    K = reference.compute_kernel_matrix(SVC(kernel=kernel), GAMMAS[kernel], X, X)
    method = "predict" if isinstance(estimator, SVR | NuSVR) else "decision_function"
    expected = getattr(estimator.set_params(kernel="precomputed", tol=1e-5).fit(K, y), method)(K)
    estimator.set_params(kernel=kernel, gamma=GAMMAS[kernel]).fit(X, y)
    assert estimator.kkt_gap_ <= 1e-5
    np.testing.assert_allclose(getattr(estimator, method)(X), expected, atol=2e-3)


def test_results_are_identical_across_thread_counts_and_containers():
    X, y = make_points(12_000, 2, category_count=20)
    fits = [SVC(gamma=900.0, n_jobs=n_jobs).fit(rows, y) for n_jobs, rows in ((1, X), (2, sparse.csr_array(X)))]
    assert len({(reference.to_dense(fit.dual_coef_).tobytes(), fit.intercept_.tobytes()) for fit in fits}) == 1


@settings(max_examples=12)
@given(st.integers(0, 99), st.sampled_from([0, 20]), kernels, st.sampled_from([1e-6, 1.0, 1e4]))
def test_margins_match_float64_alone_batched_or_sparse(seed, category_count, kernel, target_scale):
    X, y = make_points(2600, seed, category_count)
    svr = SVR(kernel=kernel, gamma=GAMMAS[kernel], C=target_scale, epsilon=0, tol=target_scale / 100).fit(
        X, y * target_scale
    )
    X_test = np.vstack([make_points(1100, seed + 1, category_count)[0], X[:5], X[:5] * 1e3, X[:2] * 1e100])
    K = reference.compute_kernel_matrix(svr, svr.gamma, X_test, svr.support_vectors_)
    batch = svr.predict(X_test)
    assert svr._scorer._margins.skips_far_vectors
    np.testing.assert_allclose(
        batch, K @ reference.to_dense(svr.dual_coef_)[0] + svr.intercept_, atol=1e-3 * min(target_scale, 1)
    )
    np.testing.assert_array_equal(svr.predict(sparse.csr_array(X_test[::-1])), batch[::-1])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(svr._scorer)).predict(X_test[7:8]).y_pred, batch[7:8])


def test_only_rows_at_their_bound_are_outliers():
    X, _ = make_points(6000, 3)
    model = OneClassSVM(gamma=2000.0, nu=0.4).fit(X)
    at_bound = model.support_[reference.to_dense(model.dual_coef_)[0] == 1]
    assert set(np.flatnonzero(model.predict(X) < 0)) <= set(at_bound)
    assert model._scorer._margins.skips_far_vectors


@given(st.sampled_from([1, 17, 3000]), st.sampled_from([0.0, 1.0, 30.0]))
def test_kd_tree_order_is_a_permutation_even_of_equal_or_skewed_rows(rows, skew):
    points = np.exp(skew * np.random.default_rng(0).random((rows, 2)))
    assert sorted(order_by_kd_tree(points)) == list(range(rows))


def test_consecutive_rows_in_kd_tree_order_are_close():
    X, _ = make_points(4000, 0)
    steps = np.linalg.norm(np.diff(X[order_by_kd_tree(X)], axis=0), axis=1)
    assert steps.mean() < cdist(X[:200], X[200:400]).mean() / 8
