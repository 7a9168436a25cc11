import pickle

import numpy as np
import pytest
from libsvm import svmutil
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import log_loss, recall_score

from svmd_solver import SVC, LinearSVC
from svmd_solver.inputs import create_training_set
from svmd_solver.models.probabilities import compute_class_probabilities
from svmd_solver.options import Options
from svmd_solver.training import ThreadExecutor, train, train_in_parts
from tests.calibration_data import make_many_classes
from tests.reference import KERNELS, make_blobs

SIX = [[1, 2], [2, 4], [4, 4], [2, 1], [3, 2], [4, 2]], [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("kernel", KERNELS)
def test_on_six_rows_the_higher_score_is_the_more_probable(kernel):
    svc, points = SVC(kernel=kernel, probability=True).fit(*SIX), [[2.5, 2.5], [2.5, 2.8]]
    scores, probabilities = svc.decision_function(points), svc.predict_proba(points)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert np.sign(probabilities[0, 1] - probabilities[1, 1]) == np.sign(scores[0] - scores[1]) != 0


@pytest.mark.parametrize("seed", range(5))
def test_a_class_of_one_row_gives_rising_probabilities(seed):
    X, _ = make_blobs(20, 2, seed=seed)
    svc = SVC(probability=True).fit(X, np.arange(20) == 0)
    X_test = np.random.default_rng(0).normal(size=(200, 2))
    probabilities = svc.predict_proba(X_test)[np.argsort(svc.decision_function(X_test)), 1]
    assert (np.diff(probabilities) >= 0).all()
    assert 0 < probabilities[0] <= probabilities[-1] < 1


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
@pytest.mark.parametrize("estimator", [SVC, LinearSVC])
def test_the_label_is_the_most_probable_class(estimator, multiclass):
    X, y = load_iris(return_X_y=True)
    model = estimator(probability=True, multiclass=multiclass).fit(X[::5], y[::5])
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict(X), probabilities.argmax(axis=1))
    assert model.score(X, y) > 0.8


def test_asking_a_model_without_them_names_the_option():
    with pytest.raises(AttributeError, match="probability=True"):
        SVC().fit(*SIX).predict_proba(SIX[0])


@pytest.mark.parametrize("classes", [2, 10])
def test_log_loss_is_as_good_as_libsvms(classes):
    X, y = load_digits(return_X_y=True)
    X, y = X / 16, y % classes
    model = svmutil.svm_train(y[::2], X[::2], "-c 2 -g 0.1 -b 1 -q")
    libsvm_result = np.array(svmutil.svm_predict(y[1::2], X[1::2], model, "-b 1 -q")[2])[
        :, np.argsort(model.get_labels())
    ]
    actual = SVC(C=2, gamma=0.1, probability=True).fit(X[::2], y[::2]).predict_proba(X[1::2])
    assert log_loss(y[1::2], actual) <= 1.05 * log_loss(y[1::2], libsvm_result)


@pytest.mark.parametrize("estimator_class", [SVC, LinearSVC])
def test_probabilities_are_frequencies_whatever_the_class_weights(estimator_class):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    y = rng.random(4000) < 1 / (1 + np.exp(3.4 - X[:, 0]))
    model = estimator_class(class_weight="balanced", probability=True).fit(X[:2000], y[:2000])
    assert model.predict_proba(X[2000:])[:, 1].mean() == pytest.approx(y.mean(), abs=0.015)
    assert model.predict(X[2000:])[y[2000:]].mean() > 0.5


def test_calibration_keeps_class_weights():
    X, y = make_blobs(4000, 3, 12, spread=1.5)
    y = y == 0
    uncalibrated, calibrated = (
        SVC(class_weight="balanced", probability=probability).fit(X, y).predict(X) for probability in (False, True)
    )
    assert recall_score(y, calibrated) >= recall_score(y, uncalibrated) - 0.05 > 0.6


def test_many_copies_of_few_rows_are_calibrated_as_many_rows():
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (100, 1)), np.tile([0, 1, 1, 0], 100)
    assert SVC(probability=True).fit(X, y).predict_proba(X)[np.arange(400), y].min() > 0.98


@pytest.mark.parametrize("classes", [3, 26])
def test_coupling_solves_the_linear_system(classes):
    margins = np.random.default_rng(0).normal(0, 3, (classes * (classes - 1) // 2, 5))
    actual = compute_class_probabilities(margins, np.tile([1.0, 0.0], (len(margins), 1)), classes, is_pairwise=True)
    for row, probabilities in zip(margins.T, actual, strict=True):
        wins = np.zeros((classes, classes))
        wins[np.triu_indices(classes, 1)] = 1 / (1 + np.exp(-row))
        wins += np.tril(1 - wins.T, -1)
        expected = np.linalg.solve(np.diag((wins**2).sum(axis=0)) - wins * wins.T + 1, np.ones(classes))
        np.testing.assert_allclose(probabilities, expected / expected.sum(), atol=1e-5)


@pytest.mark.parametrize("noise", [0.15, 0.75], ids=["separated", "overlapping"])
@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_confidence_matches_accuracy_with_many_small_classes(noise, multiclass):
    X, y, X_test, y_test = make_many_classes(class_count=80, rows_per_class=12, noise=noise)
    probabilities = SVC(probability=True, multiclass=multiclass).fit(X, y).predict_proba(X_test)
    assert probabilities.max(axis=1).mean() == pytest.approx(np.mean(probabilities.argmax(axis=1) == y_test), abs=0.03)


@pytest.mark.parametrize(("class_count", "is_corrected"), [(2, False), (3, False), (4, True)])
def test_only_more_than_three_classes_get_an_exponent(class_count, is_corrected):
    X, y, X_test, _ = make_many_classes(class_count, rows_per_class=12, noise=0.75)
    svc = SVC(probability=True).fit(X, y)
    assert (svc.model_.correction.exponent != 1) == is_corrected
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(svc)).predict_proba(X_test), svc.predict_proba(X_test))


def test_training_in_parts_fits_the_same_exponent():
    X, y, _, _ = make_many_classes(class_count=6, rows_per_class=20, noise=0.75)
    options = Options(probability=True)
    data = create_training_set(X, y, None, options)
    in_parts = train_in_parts(ThreadExecutor(1), 4, data, options, lambda progress: None)
    assert in_parts.model.correction.exponent == train(data, options).model.correction.exponent != 1
