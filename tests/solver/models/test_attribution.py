"""Feature contributions, against a NumPy kernel and exact Shapley values."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from svmd_solver import SVC
from svmd_solver.models import Attribution
from tests.reference import KERNELS, compute_margins, make_blobs


def compute_contributions(svc, background, row):
    actual = Attribution(svc.model_, np.ones(1), sparse.csr_array(background)).compute_contributions(row)
    return np.bincount(actual.features, actual.values, row.shape[1]), actual.base


@settings(max_examples=60)
@given(
    kernel=st.sampled_from(KERNELS),
    form=st.sampled_from(["dense", "sparse", "bits", "far from zero"]),
    seed=st.integers(0, 99),
)
def test_contributions_sum_to_the_margin_minus_the_background_mean(kernel, form, seed):
    X, y = make_blobs(80, 30 if form == "sparse" else 4, spread=2.0, seed=seed, density=0.08 if form == "sparse" else 1)
    X = (X > 0) * 1.0 if form == "bits" else X + 1e6 * (form == "far from zero" and kernel in ("rbf", "laplacian"))
    rows = sparse.csr_array(X) if form == "sparse" else X
    svc = SVC(kernel=kernel, gamma=0.2, coef0=0.5).fit(rows[:60], y[:60])
    expected = compute_margins(svc, X[:60], y[:60], X)[:, 0]
    for row in (0, 70):  # The first is in the background, and may be a support vector too.
        contributions, base = compute_contributions(svc, X[:10], rows[row : row + 1])
        assert base == pytest.approx(expected[:10].mean(), abs=1e-5)
        assert base + contributions.sum() == pytest.approx(expected[row], abs=1e-5)


@pytest.mark.parametrize(
    ("kernel", "tolerance"), [("linear", 1e-9), ("rbf", 0.25), ("laplacian", 0.25), ("poly", 0.25)]
)
def test_contributions_approximate_shapley_values(kernel, tolerance):
    X, y = make_blobs(200, 4, spread=1.5)
    svc = SVC(kernel=kernel, coef0=1).fit(X, y)
    exact = np.zeros((10, 4))
    for order in permutations(range(4)):
        for index, row in enumerate(X[-10:]):
            mixed = X[:20].copy()
            for feature in order:
                before = compute_margins(svc, X, y, mixed).mean()
                mixed[:, feature] = row[feature]
                exact[index, feature] += (compute_margins(svc, X, y, mixed).mean() - before) / 24
    actual = np.array([compute_contributions(svc, X[:20], row[None])[0] for row in X[-10:]])
    assert np.linalg.norm(actual - exact) <= tolerance * np.linalg.norm(exact)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("separation", [1e4, 1e6, 1e9])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_contributions_add_up_to_the_score_on_clusters_that_are_far_apart(kernel, separation, is_sparse):
    X, y = make_blobs(120, 100 if is_sparse else 4, spread=2.0, density=0.03 if is_sparse else 1)
    X[::2, 0] += separation
    rows = sparse.csr_array(X) if is_sparse else X
    svc = SVC(kernel=kernel, gamma=0.2).fit(rows[:100], y[:100])
    expected = compute_margins(svc, X[:100], y[:100], X)[:, 0]
    for row in (0, 1, 110, 111):
        contributions, base = compute_contributions(svc, X[:10], rows[row : row + 1])
        assert base + contributions.sum() == pytest.approx(expected[row], abs=1e-4)
