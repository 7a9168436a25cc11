"""Rows that are very wide, far from the origin, or identical."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from svmd_solver import SVC, LinearSVC
from tests import reference
from tests.reference import KERNELS, make_blobs


@pytest.mark.parametrize("density", [1.0, 0.1])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian"])
def test_a_large_offset_does_not_change_the_margins(kernel, density):
    X, y = make_blobs(400, 20, spread=2.0, density=density)
    X[:, 0] = np.arange(400) % 7 + y + 1
    shifted = X + np.eye(20)[0] * 1.7e9
    svc = SVC(kernel=kernel, gamma=0.1, tol=1e-5)
    expected = svc.fit(X, y).decision_function(X)
    np.testing.assert_allclose(svc.fit(shifted, y).decision_function(shifted), expected, atol=1e-3)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("X", [np.ones((6, 3)), np.zeros((6, 3)), np.repeat([[0.0, 5], [1, 5], [9, 5]], 2, axis=0)])
def test_equal_rows_and_constant_columns_give_a_finite_model(kernel, X):
    y = np.arange(6) % 2
    svc = SVC(kernel=kernel, probability=True).fit(X, y)
    assert reference.compute_max_kkt_gap(svc, X, y) <= 1e-3
    np.testing.assert_allclose(svc.predict_proba(X), 0.5, atol=0.2)


@pytest.mark.parametrize("estimator", [SVC(gamma=0.1), SVC(kernel="linear"), LinearSVC(), LinearSVC(loss="hinge")])
def test_memory_is_proportional_to_the_entries_of_a_very_wide_matrix(estimator):
    X, y = make_blobs(120, 40, 3, density=0.2)
    X[:100, -5:] = 0  # These columns are nonzero only at prediction time.
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array((narrow.data, narrow.indices.astype(np.int64) << 34, narrow.indptr), (120, 1 << 40))
    expected = estimator.set_params(tol=1e-6).fit(narrow[:100], y[:100]).decision_function(narrow)
    estimator.fit(wide[:100], y[:100]).predict(wide)
    tracemalloc.start()
    actual = estimator.fit(wide[:100], y[:100]).decision_function(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert peak < 20e6


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_memory_is_proportional_to_the_entries_of_hashed_features(kernel):
    X, y = make_blobs(120, 40, 3, density=0.2)
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array((narrow.data, narrow.indices << 14, narrow.indptr), (120, 1 << 20))
    svc = SVC(kernel=kernel, gamma=0.1, tol=1e-6)
    expected = svc.fit(narrow, y).decision_function(narrow)
    svc.fit(wide, y).predict(wide)
    tracemalloc.start()
    actual = svc.fit(wide, y).decision_function(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert peak < 8 * wide.shape[1]
