"""No write into a fitted attribute is silently lost."""

import pickle

import numpy as np
import pytest
from scipy import sparse

from svmd_solver import SVC, SVR, LinearSVC, NuSVC, NuSVR, OneClassSVM
from tests.reference import make_blobs, to_dense

ROWS, LABELS = make_blobs(60, 12, 3, spread=0.3, density=0.6)
DERIVED = ["coef_", "dual_coef_", "support_", "support_vectors_", "n_support_", "offset_"]


@pytest.fixture(params=[np.asarray, sparse.csr_array])
def X(request):
    rows = ROWS.copy()
    rows[:, 0] = 0
    return request.param(rows)


@pytest.fixture(params=[SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC])
def fitted(request, X):
    options = {} if request.param is LinearSVC else {"kernel": "linear"}
    estimator = request.param(**options).fit(X, LABELS)
    estimator.predict(X)
    return estimator


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_a_write_into_a_derived_attribute_is_refused(fitted):
    for estimator in (fitted, pickle.loads(pickle.dumps(fitted))):
        for name in filter(lambda name: hasattr(fitted, name), DERIVED):
            values = getattr(estimator, name)
            for index in (0, -1):  # Of a sparse matrix, the first is not stored.
                with pytest.raises(ValueError, match=r"read-only|not writeable|WRITEBACKIFCOPY"):
                    values[(index,) * values.ndim] = 5
            with pytest.raises(ValueError, match="read-only"):
                values *= 2
            if not isinstance(estimator, LinearSVC):
                with pytest.raises(AttributeError):
                    setattr(estimator, name, values)
            writable_copy = values.copy()
            writable_copy *= 2
            np.testing.assert_array_equal(to_dense(writable_copy), 2 * to_dense(getattr(estimator, name)))


def test_a_write_into_the_intercept_moves_the_scores(fitted, X):
    score = getattr(fitted, "decision_function", fitted.predict)
    before = score(X)
    fitted.intercept_[0] += 1
    assert not np.allclose(score(X), before)
    if not isinstance(fitted, LinearSVC):
        with pytest.raises(AttributeError):
            fitted.intercept_ = 0


def test_a_write_into_the_classes_renames_them():
    X, y = make_blobs()
    svc = SVC().fit(X, y)
    svc.classes_[1] = 7
    assert set(svc.predict(X)) == {0, 7}
    with pytest.raises(AttributeError):
        svc.classes_ = np.array([0, 1])
