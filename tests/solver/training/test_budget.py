"""Models with a budget of support vectors, against NumPy's kernel and SciPy's minimizer."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse
from sklearn.datasets import make_friedman1, make_moons

from svmd_solver import SVC, SVR
from svmd_solver.inputs import create_training_set
from svmd_solver.options import Options
from svmd_solver.training import ThreadExecutor, fit, train, train_in_parts
from svmd_table.errors import InvalidInput
from tests.reference import compute_kernel_matrix, compute_margins, make_blobs, resolve_gamma, to_dense


def make_noisy_moons(rows, seed=0, noise=0.3):
    return make_moons(rows, noise=noise, random_state=seed)


def compute_smoothed_hinge(slacks):
    return np.where(slacks > 1, slacks - 0.5, np.maximum(slacks, 0) ** 2 / 2)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    kernel=st.sampled_from(["rbf", "laplacian", "poly", "tanimoto"]),
    C=st.sampled_from([0.1, 1.0, 30.0]),
    is_sparse=st.booleans(),
)
def test_the_coefs_are_the_best_for_their_vectors(seed, kernel, C, is_sparse):
    X, y = make_blobs(400, 30, spread=4.0, seed=seed, density=0.1 if is_sparse else 1.0)
    weights = np.random.default_rng(seed).uniform(0.2, 2, len(y))
    svc = SVC(kernel=kernel, C=C, coef0=1, max_support_vectors=12, tol=1e-5)
    svc.fit(sparse.csr_array(X) if is_sparse else X, y, weights)
    assert svc.model_.budgeted
    assert len(svc.support_) <= 12
    K = compute_kernel_matrix(svc, resolve_gamma(svc, X), X, X[svc.support_])

    def compute_objective(point):
        slacks = 1 - (2 * y - 1) * (K @ point[:-1] + point[-1])
        return point[:-1] @ K[svc.support_] @ point[:-1] / 2 + C * weights @ compute_smoothed_hinge(slacks)

    solution = np.append(to_dense(svc.dual_coef_)[0], svc.intercept_)
    assert compute_objective(solution) <= optimize.minimize(compute_objective, np.zeros(len(solution))).fun * (1 + 1e-5)


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_all_the_problems_share_the_budget(multiclass):
    X, y = make_blobs(3000, class_count=4, spread=1.5)
    shape = {"multiclass": multiclass, "decision_function_shape": multiclass}
    exact = SVC(**shape).fit(X[:2000], y[:2000])
    budgeted = SVC(**shape, max_support_vectors=40).fit(X[:2000], y[:2000])
    assert len(budgeted.support_) <= 40 < len(exact.support_) / 10
    assert budgeted.score(X[2000:], y[2000:]) > exact.score(X[2000:], y[2000:]) - 0.015
    expected = compute_margins(budgeted, X[:2000], y[:2000], X[2000:])
    assert budgeted.decision_function(X[2000:]) == pytest.approx(expected, abs=1e-3)


def test_regression_is_about_as_good_as_the_exact_one():
    X, y = make_friedman1(4000, 5, noise=1.0, random_state=0)
    exact = SVR(C=30).fit(X[:3000], y[:3000])
    budgeted = SVR(C=30, max_support_vectors=100).fit(X[:3000], y[:3000])
    assert len(budgeted.support_) <= 100
    assert budgeted.score(X[3000:], y[3000:]) > exact.score(X[3000:], y[3000:]) - 0.01


def test_an_exact_model_that_meets_the_budget_is_kept():
    X, y = make_noisy_moons(500, noise=0.1)
    kept = SVC(max_support_vectors=200).fit(X, y)
    assert not kept.model_.budgeted
    assert np.array_equal(kept.dual_coef_, SVC().fit(X, y).dual_coef_)


def test_many_rows_give_one_model_on_any_threads():
    X, y = make_noisy_moons(80_000)
    serial, parallel = (SVC(max_support_vectors=20, n_jobs=threads).fit(X, y) for threads in (1, 2))
    assert np.array_equal(serial.support_, parallel.support_)
    assert np.array_equal(serial.dual_coef_, parallel.dual_coef_)
    assert serial.score(*make_noisy_moons(5000, seed=1)) > 0.9
    restored = pickle.loads(pickle.dumps(serial))
    assert restored.model_.budgeted
    assert np.array_equal(restored.decision_function(X[:50]), serial.decision_function(X[:50]))


def test_problems_solved_separately_give_the_same_model(monkeypatch):
    monkeypatch.setattr(fit, "_MAX_EXACT_COST", 0)
    X, y = make_blobs(2000, class_count=3, spread=1.5)
    options = Options(max_support_vectors=30)
    data = create_training_set(X, y, None, options)
    distributed = train_in_parts(ThreadExecutor(2), 3, data, options, lambda _: None).model
    assert np.array_equal(to_dense(distributed.coefs), to_dense(train(data, options).model.coefs))


def test_probabilities_are_calibrated_and_the_label_follows_the_class_weights():
    X, y = make_noisy_moons(6000)
    X_test, y_test = make_noisy_moons(6000, seed=1)
    unweighted = SVC(max_support_vectors=20, probability=True).fit(X, y)
    weighted = SVC(max_support_vectors=20, probability=True, class_weight={1: 8}).fit(X, y)
    for model in (unweighted, weighted):
        probabilities = model.predict_proba(X_test)[:, 1]
        is_uncertain = (probabilities > 0.1) & (probabilities < 0.5)
        assert probabilities[is_uncertain].mean() == pytest.approx(y_test[is_uncertain].mean(), abs=0.06)
    assert weighted.predict(X_test).mean() > unweighted.predict(X_test).mean() + 0.05


@pytest.mark.parametrize("X", [np.ones((300, 3)), np.tile(np.eye(3), (100, 1))], ids=["constant", "repeated"])
def test_rows_that_span_less_than_the_budget(X, monkeypatch):
    monkeypatch.setattr(fit, "_MAX_EXACT_COST", 0)
    y = np.arange(300) % 3 == 0
    assert np.array_equal(SVC(max_support_vectors=10).fit(X, y).predict(X), SVC().fit(X, y).predict(X))


def test_a_report_can_stop_the_fit():
    def raise_interrupt(_):
        raise KeyboardInterrupt

    options = Options(max_support_vectors=20)
    with pytest.raises(KeyboardInterrupt):
        train(create_training_set(*make_noisy_moons(80_000), None, options), options, raise_interrupt)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"kernel": "linear"}, "linear_svc"), ({"C": np.inf}, "finite C"), ({}, "4 classes need one each")],
)
def test_a_budget_that_cannot_work_is_refused(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        SVC(max_support_vectors=3, **options).fit(*make_blobs(class_count=4))


def test_one_outlier_target_does_not_degrade_a_regression():
    X, y = make_friedman1(4000, 5, noise=0.5, random_state=0)
    y[0] = 1e9
    assert SVR(C=10, max_support_vectors=100).fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.96


def test_a_step_shortened_by_an_outlier_is_not_convergence():
    X, y = make_noisy_moons(3000)
    X[0, 0] = 100
    assert SVC(kernel="poly", gamma=1, coef0=1, max_support_vectors=50).fit(X, y).score(X, y) > 0.85
