"""Random small problems, checked against independent NumPy code. `make test-targets` repeats them for other CPUs."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from svmd_solver import SVC, LinearSVC
from tests import reference
from tests.reference import KERNELS, make_blobs


@st.composite
def draw_dataset(draw):
    class_count, seed = draw(st.sampled_from([2, 3, 4, 9])), draw(st.integers(0, 999))
    rows = draw(st.sampled_from([class_count, 11, 33, 64, 65, 200, 450, 900]))
    width, density = draw(st.sampled_from([1, 2, 7, 40, 200])), draw(st.sampled_from([1.0, 0.6, 0.15]))
    X, y = make_blobs(rows, width, class_count, draw(st.sampled_from([0.3, 1.0, 4.0])), seed, density)
    rng = np.random.default_rng(seed)
    X = X.round() if draw(st.booleans()) else X  # Rounding creates duplicate rows, some with different labels.
    X = X * draw(st.sampled_from([1.0, 1e-3, 30.0])) * 10 ** rng.uniform(-draw(st.integers(0, 2)), 0, width)
    weights = rng.choice([0.0, 0.01, 1.0, 7.0], rows) if draw(st.booleans()) else np.ones(rows)
    weights[np.unique(y, return_index=True)[1]] = 1.0
    return X.astype(draw(st.sampled_from([np.float32, np.float64]))), y, weights


@given(
    draw_dataset(),
    st.sampled_from([np.asarray, sparse.csr_array]),
    st.fixed_dictionaries(
        {
            "kernel": st.sampled_from(KERNELS),
            "C": st.sampled_from([1e-3, 1.0, 100.0]),
            "gamma": st.just("scale"),
            "coef0": st.sampled_from([0.0, 1.0]),
            "degree": st.integers(1, 3),
            "tol": st.sampled_from([1e-3, 1e-5]),
            "multiclass": st.sampled_from(["ovo", "ovr"]),
            "class_weight": st.sampled_from([None, "balanced"]),
            "cache_size": st.sampled_from([None, 0, 0.5]),
        }
    ),
)
def test_a_fit_is_feasible_and_within_tol_in_float64(data, container, options):
    X, y, weights = data
    svc = SVC(**options).fit(container(X), y, weights)
    gap = reference.compute_max_kkt_gap(svc, X, y, weights)
    assert gap <= svc.tol * 1.01
    assert gap - 0.02 * svc.tol <= svc.kkt_gap_ <= svc.tol
    assert weights[svc.support_].all()


@given(draw_dataset(), st.sampled_from(KERNELS), st.sampled_from([1.0, 1000.0]), st.sampled_from([1.0, 20.0]))
def test_margins_match_float64_alone_batched_or_sparse(data, kernel, C, extrapolation):
    X, y, _ = data
    svc = SVC(kernel=kernel, C=C, decision_function_shape="ovo", tol=0.1)
    svc.fit(X, y)
    X_test = np.vstack([X[:70], X[:30][::-1] * extrapolation + X[:30]])
    expected = reference.compute_margins(svc, X, y, X_test)
    batch = svc.decision_function(X_test)
    for actual in (batch, svc.decision_function(sparse.csr_array(X_test))):
        np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=1e-3, rtol=1e-7)
    np.testing.assert_array_equal(svc.decision_function(X_test[-1:]), batch[-1:])


@given(draw_dataset(), st.sampled_from(["hinge", "squared_hinge"]), st.sampled_from([0.01, 1.0, 30.0]), st.booleans())
def test_linear_svc_is_at_a_local_minimum(data, loss, C, fit_intercept):
    X, y, weights = data
    y = np.minimum(y, 1)
    model = LinearSVC(loss=loss, C=C, fit_intercept=fit_intercept, tol=1e-6).fit(X, y, weights)
    A = np.column_stack([X, np.full(len(y), float(fit_intercept))]) * (2 * y - 1)[:, None]

    def compute_objective(w):
        return w @ w / 2 + C * weights @ np.maximum(0, 1 - A @ w) ** (1 if loss == "hinge" else 2)

    best, rng = np.append(model.coef_, model.intercept_), np.random.default_rng(0)
    for size in (1e-1, 1e-3):
        nearby = best + size * np.abs(best).max() * rng.normal(size=(20, len(best)))
        assert compute_objective(best) <= min(map(compute_objective, nearby)) + 2e-6 * C * weights.sum()


@given(st.sampled_from([33, 990, 2100]), st.sampled_from(["rbf", "poly", "laplacian", "tanimoto"]), st.integers(0, 9))
def test_packed_binary_columns_do_not_overflow_the_bit_counters(width, kernel, seed):
    rng = np.random.default_rng(seed)
    X, y = (rng.random((40, width)) < 0.2) * 1.0, np.arange(40) % 2
    X[:, :2], X[0], X[1] = rng.normal(size=(40, 2)), 1, 0  # The two rows differ in every bit.
    svc = SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y)
    assert reference.compute_max_kkt_gap(svc, X, y) <= svc.tol
    np.testing.assert_allclose(svc.decision_function(X), reference.compute_margins(svc, X, y, X)[:, 0], atol=1e-3)
