"""Early exit gives the same labels as evaluating every pair."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from svmd_solver import SVC
from svmd_solver.models import scorer
from svmd_solver.models.early_exit import OvoEarlyExitPredictor
from svmd_table.errors import InvalidInput
from tests.reference import make_blobs


@pytest.fixture(scope="module", autouse=True)
def always_use_early_exit():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scorer, "_MIN_EARLY_EXIT_COST", 0)
        yield


@settings(max_examples=25)
@given(
    st.sampled_from([12, 30]),
    st.sampled_from(["rbf", "poly", "laplacian"]),
    st.sampled_from([np.asarray, sparse.csr_array]),
    st.sampled_from([1.0, 0.3]),
    st.integers(0, 99),
)
def test_labels_are_those_of_the_highest_score(classes, kernel, container, density, seed):
    X, y = make_blobs(40 * classes, 20, classes, spread=0.3 * density, seed=seed, density=density)
    svc = SVC(kernel=kernel, C=10).fit(container(X), y)
    rng = np.random.default_rng(seed)
    between = (X[rng.integers(0, len(X), 1500)] + X[rng.integers(0, len(X), 1500)]) / 2  # Many have tied votes.
    X_test = container(np.vstack([between, X, 300 * X[:40]]))
    np.testing.assert_array_equal(svc.predict(X_test), svc.decision_function(X_test).argmax(axis=1))


@pytest.fixture(scope="module")
def fitted():
    X, y = make_blobs(3000, 10, 20, spread=0.7)
    return SVC(kernel="poly", coef0=1, C=10).fit(X, y), X


def test_most_rows_skip_the_full_evaluation(fitted, monkeypatch):
    svc, X = fitted
    chunk_sizes = []
    score = svc._scorer._predict_chunk
    monkeypatch.setattr(
        svc._scorer, "_predict_chunk", lambda rows, *flags: chunk_sizes.append(len(rows)) or score(rows, *flags)
    )
    svc.predict(X)
    assert sum(chunk_sizes) < len(X) / 4


def test_wrong_guesses_change_no_label(fitted, monkeypatch):
    svc, X = fitted
    monkeypatch.setattr(OvoEarlyExitPredictor, "_guess_classes", lambda self, rows: np.arange(len(rows)) % 20)
    np.testing.assert_array_equal(svc.predict(X), svc.decision_function(X).argmax(axis=1))


def test_an_overflow_is_still_an_error(fitted):
    svc, X = fitted
    with pytest.raises(InvalidInput, match="overflow"):
        svc.predict(X * 1e120)


def test_labels_follow_a_write_into_the_intercepts():
    X, y = make_blobs(1200, 10, 12, spread=0.7)
    svc = SVC(C=10).fit(X, y)
    original_labels = svc.predict(X)
    svc.intercept_[:] += np.random.default_rng(0).normal(size=len(svc.intercept_))
    labels = svc.predict(X)
    assert (labels != original_labels).any()
    np.testing.assert_array_equal(labels, svc.decision_function(X).argmax(axis=1))
