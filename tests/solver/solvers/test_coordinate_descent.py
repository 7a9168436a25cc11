"""Joint coordinate descent for many classes on sparse rows, compared with LIBLINEAR."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.preprocessing import normalize

from svmd_solver import LinearSVC

CLASS_COUNT = 19  # More than the lanes of one vector.


@pytest.fixture(scope="module")
def documents():
    rng = np.random.default_rng(0)
    y = np.arange(380) % CLASS_COUNT
    noise = sparse.random_array((len(y), 3000), density=0.01, rng=rng)
    class_features = sparse.csr_array((rng.random(len(y)), (np.arange(len(y)), y)), noise.shape)
    X = sparse.csr_matrix(normalize(noise + 3 * class_features))
    return sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape), y


@pytest.mark.parametrize(
    "options", [{"C": 0.01}, {"C": 100, "tol": 1e-8}, {"class_weight": "balanced"}, {"fit_intercept": False}]
)
def test_the_margins_match_liblinear(documents, options):
    X, y = documents
    weights = np.random.default_rng(1).integers(0, 3, len(y))
    svc = LinearSVC(**options).fit(X, y, weights)
    liblinear_svc = svm.LinearSVC(**options | {"tol": 1e-9}, dual=False, max_iter=10**4).fit(X, y, weights)
    np.testing.assert_allclose(svc.decision_function(X), liblinear_svc.decision_function(X), atol=2e-3)


def test_results_are_identical_for_every_thread_count(documents):
    serial, parallel = (LinearSVC(n_jobs=n_jobs, probability=True).fit(*documents) for n_jobs in (1, 2))
    np.testing.assert_array_equal(serial.predict_proba(documents[0]), parallel.predict_proba(documents[0]))
    assert serial.score(*documents) > 0.95
