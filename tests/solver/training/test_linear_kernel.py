"""The linear kernel's gap with large features, and the two forms of its model."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm

from svmd_solver import SVC
from svmd_solver.formats import read_model_file
from svmd_solver.models import Scorer
from tests import reference
from tests.reference import make_blobs, to_dense


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("width", "classes", "density"), [(1, 2, 0.15), (1, 2, 1.0), (2, 4, 0.6), (7, 4, 0.15)])
def test_the_gap_holds_from_any_origin_with_features_near_100(width, classes, density, seed):
    X, y = make_blobs(1500, width, classes, spread=4.0, seed=seed, density=density)
    X = 30 * X + 100 * (X != 0)
    weights = np.random.default_rng(seed).choice([0.01, 1.0, 7.0], len(y))
    svc = SVC(kernel="linear", C=100, tol=1e-5).fit(X, y, weights)
    assert reference.compute_max_kkt_gap(svc, X, y, weights) <= svc.tol

    for (signs, beta), coef in zip(reference.extract_problems(svc, y), svc.coef_, strict=True):
        gradient = signs - X @ coef
        can_rise = beta < np.where(signs > 0, svc.C * weights, 0)
        can_fall = beta > np.where(signs < 0, -svc.C * weights, 0)
        assert gradient[can_rise].max() - gradient[can_fall].min() <= svc.tol


@pytest.mark.parametrize(("offset", "density"), [(0, 1.0), (1e6, 1.0), (1.7e9, 1.0), (1.7e9, 0.2)])
def test_many_classes_keep_their_support_vectors_and_their_margins(offset, density):
    X, y = make_blobs(200, 300, 100, density=density)
    X[:, 0] = np.arange(200) % 7 + 1
    shifted = X + offset * (np.arange(300) == 0 if density < 1 else 1)
    options = {"kernel": "linear", "tol": 1e-6, "decision_function_shape": "ovo"}
    expected = svm.SVC(**options).fit(X, y)

    svc = SVC(**options).fit(shifted, y)
    file = svc.to_bytes()
    assert len(file) < 2 * X.nbytes
    np.testing.assert_allclose(svc.coef_, expected.coef_, atol=1e-5)
    stored = Scorer(read_model_file(file)[0])
    for rows in (shifted, sparse.csr_array(shifted)):
        margins = stored.predict(rows, scores=True, pair_margins=True).scores
        np.testing.assert_allclose(margins, expected.decision_function(X), atol=1e-3)


def test_an_offset_too_large_for_support_vectors_keeps_the_weights():
    X, y = make_blobs(60, 50, 30)
    X = X.round(1)
    shifted = X + 1e12
    svc = SVC(kernel="linear", tol=1e-6, decision_function_shape="ovo").fit(shifted, y)
    expected = svm.SVC(kernel="linear", tol=1e-6, decision_function_shape="ovo").fit(shifted - 1e12, y)
    np.testing.assert_allclose(svc.decision_function(shifted), expected.decision_function(shifted - 1e12), atol=2e-3)


def test_few_classes_keep_their_weights():
    X, y = make_blobs(600, 50, 4, spread=8.0)
    svc = SVC(kernel="linear").fit(X, y)
    assert len(svc.to_bytes()) < 2 * to_dense(svc.coef_).nbytes


def test_many_classes_are_fitted_and_scored_in_little_memory():
    X, y = make_blobs(400, 2000, 200)
    SVC(kernel="linear").fit(X[y < 20], y[y < 20]).predict(X)  # Compiling takes memory too.
    tracemalloc.start()
    svc = SVC(kernel="linear").fit(X, y)
    svc.to_bytes()
    accuracy = svc.score(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert accuracy == 1
    assert peak < 100e6  # The weights alone would take 318 MB.
