"""Weights, labels, and data that cannot be used."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

from svmd_solver import SVC, LinearSVC
from svmd_table.errors import InvalidInput
from tests.reference import make_blobs

IRIS = load_iris(return_X_y=True)


@pytest.mark.parametrize(
    ("scale", "options"),
    [(1e200, {}), (1e200, {"kernel": "linear"}), (1e6, {"kernel": "poly", "degree": 30, "gamma": 1})],
)
def test_overflow_is_an_error(scale, options):
    with pytest.raises(InvalidInput, match="overflow"):
        SVC(**options).fit(IRIS[0] * scale, IRIS[1])


@pytest.mark.parametrize("estimator", [SVC(probability=True), LinearSVC(class_weight="balanced")])
def test_rows_of_weight_zero_are_ignored(estimator):
    X, y = make_blobs(200, 3, 3)
    keep = np.arange(200) % 4 > 0
    X[~keep] *= 100
    expected = estimator.fit(X[keep], y[keep]).decision_function(X)
    support = getattr(estimator, "support_", None)
    np.testing.assert_array_equal(estimator.fit(X, y, 1.0 * keep).decision_function(X), expected)
    if support is not None:
        np.testing.assert_array_equal(estimator.support_, np.flatnonzero(keep)[support])


@pytest.mark.parametrize("labels", [["pear", "Apple", "é"], [100, -5, 7], [3.0, -1.0, 2.0], [True, False, True]])
def test_labels_come_back_as_given(labels):
    X, codes = make_blobs(60, 4, 3, spread=0.05)
    y = np.array(labels)[codes]
    svc = SVC().fit(X, y)
    assert svc.classes_.tolist() == sorted(set(labels))
    assert svc.predict(X).dtype == y.dtype
    np.testing.assert_array_equal(svc.predict(X), y)


def _make_matrix_with(value):
    X = np.ones((4, 3))
    X[2, 1] = value
    return X


@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        (np.ones((4, 3)), [7] * 4, None, "one class, 7"),
        (np.ones((47_000, 1)), np.arange(47_000), None, "47,000 distinct labels"),
        (np.ones((4, 3)), [0.5, 1, 2, 3], None, "continuous"),
        (np.ones((4, 3)), [0, 1, np.nan, 1], None, "NaN or infinity at row 2"),
        (np.ones((4, 3)), [0, 1, 0], None, "one label for each row"),
        (_make_matrix_with(np.nan), [0, 1, 0, 1], None, "NaN at row 2 .*, column 1"),
        (sparse.csr_array(_make_matrix_with(-np.inf)), [0, 1, 0, 1], None, "infinity at row 2 .*, column 1"),
        (sparse.csr_array(([1.0], [9], [0, 1, 1]), (2, 3)), [0, 1], None, "not a valid sparse matrix"),
        (np.ones((4, 3)), [0, 1, 0, 1], [1, -1, 1, 1], "-1.0 at row 1"),
    ],
)
def test_bad_data_is_named(X, y, weights, message):
    with pytest.raises(InvalidInput, match=message):
        SVC().fit(X, y, weights)


def test_a_class_weight_of_zero_is_named():
    with pytest.raises(InvalidInput, match="class 2 has weight zero"):
        SVC(class_weight={2: 0}).fit(np.ones((4, 3)), [0, 1, 2, 1])


def test_dual_coef_keeps_a_coefficient_that_is_just_inside_its_bound():
    X, y = np.array([[1.0], [-1.0]]), [1, 0]  # The optimum is 1/2.
    svc = SVC(kernel="linear", C=0.5 + 1e-12, tol=1e-14).fit(X, y)
    np.testing.assert_allclose(np.abs(svc.dual_coef_), 0.5, rtol=1e-13)


@pytest.mark.parametrize("masked", ["X", "y", "sample_weight"])
def test_a_masked_value_is_an_error(masked):
    data = {"X": np.eye(4), "y": np.arange(4) % 2, "sample_weight": np.ones(4)}
    data[masked] = np.ma.array(data[masked])
    data[masked][2] = np.ma.masked
    with pytest.raises(InvalidInput, match=f"{masked} has a masked value at row 2"):
        SVC().fit(**data)
