"""The estimators against scikit-learn's own, and inside its tools."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from svmd_solver import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from svmd_table.errors import InvalidInput
from tests import reference
from tests.reference import KERNELS, make_blobs, to_dense


def _get_expected_failures(estimator):
    reason = "the check requires 1e-7 from a solver that stops at tol"
    failures = {f"check_sample_weight_equivalence_on_{layout}_data": reason for layout in ("dense", "sparse")}
    if isinstance(estimator, NuSVC):
        failures["check_class_weight_classifiers"] = "such uneven weights make nu infeasible"
    return failures


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        SVC(),
        SVC(kernel="linear"),
        SVC(kernel="precomputed"),
        LinearSVC(),
        NuSVC(),
        SVR(),
        LinearSVR(),
        NuSVR(),
        OneClassSVM(),
    ],
    expected_failed_checks=_get_expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
@pytest.mark.parametrize("kernel", [kernel for kernel in KERNELS if kernel != "sigmoid"])
def test_objective_and_labels_match_libsvm(kernel, multiclass):
    X, y = load_digits(return_X_y=True)
    X, X_test, y = X[:900] / 16, X[900:] / 16, y[:900]
    actual = SVC(kernel=kernel, C=3, coef0=1, multiclass=multiclass).fit(X, y)
    K, K_test = (
        reference.compute_kernel_matrix(actual, reference.resolve_gamma(actual, X), rows, X) for rows in (X, X_test)
    )
    expected = svm.SVC(kernel="precomputed", C=3, break_ties=True)
    if multiclass == "ovo":
        best = reference.compute_objectives(expected.fit(K, y), K, y)
    else:
        expected = OneVsRestClassifier(expected).fit(K, y)
        best = np.concatenate(
            [
                reference.compute_objectives(binary_model, K, y == c)
                for c, binary_model in enumerate(expected.estimators_)
            ]
        )
    assert (reference.compute_objectives(actual, K, y) >= best * (1 - 1e-5)).all()
    assert np.mean(actual.predict(X_test) == expected.predict(K_test)) >= 0.998


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_attributes_have_scikit_learns_shapes_and_signs(kernel, classes, container):
    X, y = make_blobs(120, 6, classes)
    X, weights = container(X), np.linspace(0.5, 2, 120)
    options = {"kernel": kernel, "tol": 1e-8, "class_weight": {0: 3.0}, "decision_function_shape": "ovo"}
    actual, expected = SVC(**options).fit(X, y, weights), svm.SVC(**options).fit(X, y, weights)
    names = ["support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_", "class_weight_", "shape_fit_"]
    for name in names + ["coef_"] * (kernel == "linear"):
        assert sparse.issparse(getattr(actual, name)) == sparse.issparse(getattr(expected, name))
        np.testing.assert_allclose(
            to_dense(getattr(actual, name)), to_dense(getattr(expected, name)), atol=2e-3, err_msg=name
        )
    assert actual.n_iter_.shape == expected.n_iter_.shape
    np.testing.assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("density", [1.0, 0.1])
@pytest.mark.parametrize(("rows", "width", "classes"), [(300, 8, 2), (300, 8, 3), (100, 2500, 2)])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_linear_svc_matches_liblinear(loss, rows, width, classes, density):
    X, y = make_blobs(rows, width, classes, spread=2.0, density=density)
    options = {"loss": loss, "C": 0.3, "tol": 1e-8, "intercept_scaling": 2.0, "class_weight": "balanced"}
    weights = np.linspace(0.2, 2, rows) * (1 + y)
    actual, expected = (
        LinearSVC(**options).fit(X, y, weights),
        svm.LinearSVC(**options, max_iter=10**7).fit(X, y, weights),
    )
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-4)
    np.testing.assert_allclose(actual.intercept_, expected.intercept_, atol=1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "exponential", "laplacian"])
def test_sigma_determines_gamma(kernel):
    X, y = make_blobs()
    svc = SVC(kernel=kernel, sigma=3.0).fit(X, y)
    np.testing.assert_allclose(svc.decision_function(X), reference.compute_margins(svc, X, y, X)[:, 0], atol=1e-3)


def test_a_precomputed_kernel_gives_the_same_model():
    X, y = make_blobs(700, 5, 3)
    weights = 1.0 * (np.arange(700) % 9 > 0)
    direct = SVC(gamma=0.2, tol=1e-6, probability=True).fit(X, y, weights)
    K = reference.compute_kernel_matrix(direct, 0.2, X, X)
    precomputed = SVC(kernel="precomputed", tol=1e-6, probability=True).fit(K, y, weights)
    np.testing.assert_allclose(precomputed.predict_proba(K), direct.predict_proba(X), atol=1e-3)
    assert cross_val_score(SVC(kernel="precomputed"), K, y).mean() > 0.7


@pytest.mark.parametrize("estimator", [SVC(), LinearSVC()])
def test_works_inside_scikit_learns_tools(estimator):
    X, y = make_blobs(200, 4, 3, spread=0.3)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), estimator), {f"{type(estimator).__name__.lower()}__C": [1, 9]}
    )
    for tool in (search, OneVsOneClassifier(estimator), OneVsRestClassifier(estimator)):
        assert tool.fit(X, y).score(X, y) > 0.9
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(tool)).decision_function(X), tool.decision_function(X))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SVC(C=0), "C is 0, but must be greater than 0"),
        (SVC(kernel="cubic"), "kernel is 'cubic', but must be 'linear', 'poly'"),
        (SVC(gamma=-1), "gamma is -1, but must be 'scale' or 'auto', or greater than or equal to 0"),
        (SVC(gamma=1, sigma=1), "gamma or sigma, not both"),
        (SVC(kernel="poly", sigma=1), "not to poly"),
        (SVC(class_weight={"0": 2}), "class_weight names '0'"),
        (LinearSVC(penalty="l1", loss="hinge"), "needs loss="),
        (LinearSVR(loss="hinge"), "must be epsilon_insensitive"),
        (LinearSVC(decision_function_shape="ovo"), "needs the pairs"),
    ],
)
def test_bad_options_are_named(estimator, message):
    with pytest.raises(InvalidInput, match=message):
        estimator.fit(*make_blobs())
