"""The Tanimoto kernel on inputs that the property tests rarely draw: fingerprints, zero rows and extreme norms."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from svmd_solver import SVC
from svmd_table.errors import InvalidInput
from tests import reference
from tests.reference import make_blobs


def assert_matches_the_reference(X, y, queries, container=np.asarray):
    svc = SVC(kernel="tanimoto").fit(container(X), y)
    assert reference.compute_max_kkt_gap(svc, X, y) <= svc.tol
    expected = reference.compute_margins(svc, X, y, queries)[:, 0]
    margins = svc.decision_function(container(queries))
    np.testing.assert_allclose(margins, expected, atol=1e-3)
    np.testing.assert_array_equal(svc.decision_function(container(queries[:3])), margins[:3])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(svc)).decision_function(container(queries)), margins)


def test_the_reference_equals_jaccard_similarity_on_binary_rows():
    bits = np.random.default_rng(0).random((30, 5)) < 0.3
    bits[:2] = False
    K = reference.compute_kernel_matrix(SVC(kernel="tanimoto"), None, bits, bits)
    np.testing.assert_allclose(K, 1 - cdist(bits, bits, "jaccard"))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("density", [0.01, 0.2, 0.6])
@pytest.mark.parametrize("max_count", [1, 5])
def test_fingerprints_with_rows_of_zeros(container, density, max_count):
    rng = np.random.default_rng(0)
    X = (rng.random((150, 512)) < density) * rng.integers(1, max_count + 1, (150, 512))
    X[:3] = 0
    assert_matches_the_reference(X, np.arange(150) % 2, np.vstack([X, 2 * X]), container)


@pytest.mark.parametrize("scale", [1e-100, 1e-25, 1e25, 1e100])
@pytest.mark.parametrize("scaled_rows", [slice(0), slice(20), slice(None)])
def test_rows_outside_the_float32_range_are_distinguished(scale, scaled_rows):
    X, y = make_blobs(100, 6)
    X[0] = 0
    queries = np.vstack([X, X * scale])
    X[scaled_rows] *= scale
    assert_matches_the_reference(X, y, queries)


def test_rows_whose_norms_overflow_are_rejected():
    X, y = make_blobs(20, 3)
    with pytest.raises(InvalidInput, match="overflow"):
        SVC(kernel="tanimoto").fit(X * 1e160, y)
