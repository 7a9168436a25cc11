"""Features of `sklearn.svm` that a drop-in replacement must have."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics.pairwise import rbf_kernel

import svmd_solver
from svmd_solver import SVC, LinearSVC, LinearSVR
from svmd_table.errors import InvalidInput
from tests.reference import make_blobs

SHAPES = st.sampled_from([(60, 4, 1.0), (1500, 8, 1.0), (300, 2500, 0.01)])
TIGHT_OPTIONS = {"tol": 1e-7, "max_iter": 20_000, "random_state": 0}


def make_weighted_data(shape, seed, classes=2):
    X, y = make_blobs(*shape[:2], classes, spread=2.0, seed=seed, density=shape[2])
    return sparse.csr_matrix(X) if shape[2] < 1 else X, y, np.random.default_rng(seed).uniform(0.2, 2, len(y))


@pytest.mark.filterwarnings("ignore:Liblinear")
@settings(max_examples=20)
@given(shape=SHAPES, seed=st.integers(0, 99), power=st.sampled_from([1, 2]), epsilon=st.sampled_from([0.0, 0.5]))
def test_linear_svr_reaches_liblinears_objective(shape, seed, power, epsilon):
    X, y, weights = make_weighted_data(shape, seed)
    y = X @ np.linspace(-1, 1, shape[1]) + 3.0 * y
    options = {"epsilon": epsilon, "loss": "squared_" * (power - 1) + "epsilon_insensitive", "C": 0.3}

    def compute_objective(model):
        losses = np.maximum(0, np.abs(y - model.predict(X)) - epsilon) ** power
        return (model.coef_ @ model.coef_ + model.intercept_[0] ** 2) / 2 + 0.3 * weights @ losses

    actual = LinearSVR(**options).fit(X, y, weights)
    assert compute_objective(actual) <= compute_objective(
        svm.LinearSVR(**options, **TIGHT_OPTIONS).fit(X, y, weights)
    ) * (1 + 1e-4)


@pytest.mark.filterwarnings("ignore:Liblinear")
@settings(max_examples=20)
@given(shape=SHAPES, seed=st.integers(0, 99), classes=st.sampled_from([2, 6]), C=st.sampled_from([0.01, 1.0]))
def test_the_l1_penalty_reaches_liblinears_objective_and_its_zeros(shape, seed, classes, C):
    X, y, weights = make_weighted_data(shape, seed, classes)
    signs = np.where(y[:, None] == np.arange(classes)[classes == 2 :], 1, -1)

    def compute_objective(model):
        losses = np.maximum(0, 1 - signs * model.decision_function(X).reshape(signs.shape)) ** 2
        return np.abs(model.coef_).sum() + np.abs(model.intercept_).sum() + C * (weights @ losses).sum()

    actual = LinearSVC(penalty="l1", C=C, tol=1e-6).fit(X, y, weights)
    expected = svm.LinearSVC(penalty="l1", C=C, **TIGHT_OPTIONS).fit(X, y, weights)
    assert compute_objective(actual) <= compute_objective(expected) * (1 + 1e-4)
    assert np.mean((actual.coef_ == 0) == (expected.coef_ == 0)) > 0.95


@pytest.mark.filterwarnings("ignore:Liblinear")
@settings(max_examples=10)
@given(shape=st.sampled_from([(60, 4, 1.0), (300, 2500, 0.01)]), seed=st.integers(0, 99), classes=st.integers(2, 5))
def test_crammer_singer_has_liblinears_weights(shape, seed, classes):
    X, y, _ = make_weighted_data(shape, seed, classes)
    options = {"multi_class": "crammer_singer", "C": 0.3, "class_weight": {0: 2}}
    actual = LinearSVC(**options, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(actual.coef_, svm.LinearSVC(**options, **TIGHT_OPTIONS).fit(X, y).coef_, atol=1e-3)


def test_a_linear_models_weights_may_be_assigned():
    X, y = make_blobs(class_count=3)
    model = LinearSVC().fit(X, y)
    model.coef_ = np.eye(3, 5)
    model.intercept_ = [1, 2, 3]
    for form in (model.sparsify, model.densify):
        np.testing.assert_allclose(form().decision_function(X), X[:, :3] + [1, 2, 3])
    with pytest.raises(InvalidInput, match=r"shape \(3, 5\)"):
        model.coef_ = np.eye(3)


def count_shared_letters(first, second):
    return [[len(set(a) & set(b)) for b in second] for a in first]


def test_a_kernel_may_be_a_function_of_any_rows():
    X, y = make_blobs(200, 4, 3)
    actual = pickle.loads(pickle.dumps(SVC(kernel=rbf_kernel).fit(X[:100], y[:100])))
    expected = svm.SVC(kernel=rbf_kernel).fit(X[:100], y[:100])
    np.testing.assert_allclose(actual.decision_function(X[100:]), expected.decision_function(X[100:]), atol=5e-3)
    words = SVC(kernel=count_shared_letters).fit(["aab", "abb", "xyz", "yzz"], [0, 0, 1, 1])
    assert words.predict(["ba", "zy"]).tolist() == [0, 1]
    with pytest.raises(InvalidInput, match="Python function"):
        actual.to_bytes()


@pytest.mark.parametrize("estimator", [SVC(), SVC(probability=True), LinearSVC()])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_bootstrap_may_miss_a_class(estimator, classes):
    X, y = make_blobs(60, 4, classes, spread=0.3)
    kept = (y > 0) | (np.arange(60) == np.argmin(y))
    bagged = BaggingClassifier(estimator, 12, random_state=0).fit(X[kept], y[kept])
    assert any(0 not in y[kept][rows] for rows in bagged.estimators_samples_)
    assert bagged.score(X[y > 0], y[y > 0]) == 1
    assert bagged.decision_function(X).shape == (60, 3)[: classes - 1]


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "LinearSVC", "SVR", "NuSVR", "LinearSVR", "OneClassSVM"])
def test_scikit_learns_own_parameters_give_the_default_model(name):
    X, y = make_blobs(2000, 4, spread=2.0)
    estimator_class = getattr(svmd_solver, name)
    actual = estimator_class(**getattr(svm, name)().get_params()).fit(X, y)
    assert not hasattr(actual, "predict_proba")
    np.testing.assert_allclose(actual.predict(X), estimator_class().fit(X, y).predict(X), atol=1e-6)
