"""The piecewise-linear encoding of numeric inputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from svmd_solver.preprocessing.base import NumericInput
from svmd_solver.preprocessing.piecewise_linear import PiecewiseLinearEncoder, fit_ramps

VALUES = st.one_of(st.floats(-1e100, 1e100), st.floats(-3, 3), st.integers(0, 2).map(float), st.just(np.nan))


def fit_transform(X_train, X_test):
    """Return the encoder fitted to `X_train`, and the features of `X_test`."""
    width = X_train.shape[1]
    ramps = fit_ramps(list(X_train.T), [NumericInput(fill=0.0)] * width, range(width))
    X = np.zeros((len(X_test), len(ramps.sources)), np.float32)
    ramps.transform_into(np.ascontiguousarray(X_test), np.ones(X.shape[1]), X)
    return ramps, X


@given(
    arrays(float, st.tuples(st.integers(1, 40), st.just(2)), elements=VALUES), arrays(float, (9, 2), elements=VALUES)
)
def test_features_are_bounded_and_match_np_interp(X_train, X_test):
    ramps, X = fit_transform(X_train, X_test)
    assert (np.abs(X) < 100).all()
    for ramp, source in enumerate(ramps.sources):
        span = slice(*ramps.starts[ramp : ramp + 2])
        expected = np.interp(X_test[:, source], ramps.knots[span], ramps.heights[span])
        expected = np.where(np.isnan(X_test[:, source]), ramps.at_gaps[ramp], expected)
        np.testing.assert_allclose(X[:, ramp], expected, atol=1e-5)


def test_features_are_invariant_to_scale_and_shift():
    values = np.random.default_rng(0).lognormal(size=(500, 3))
    _, X = fit_transform(values, values)
    np.testing.assert_allclose(fit_transform(values * 1e6 - 40, values * 1e6 - 40)[1], X, atol=1e-5)
    assert X.var(axis=0).sum() == pytest.approx(3 * 0.5)


def test_columns_with_a_common_unit_keep_their_relative_scale():
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (300, 20)).astype(float)
    pixels[:, 0] = rng.integers(0, 4, 300)
    _, X = fit_transform(pixels, pixels)
    np.testing.assert_allclose(X.std(axis=0) / pixels.std(axis=0), X[:, 1].std() / pixels[:, 1].std(), rtol=1e-4)


@pytest.mark.parametrize("change", [{"starts": [0, 3]}, {"starts": [0, 0, 2], "sources": [0, 0]}, {"heights": [0.0]}])
def test_inconsistent_array_lengths_are_rejected(change):
    valid_fields = {"sources": [0], "starts": [0, 2], "knots": [0, 1], "heights": [0, 1], "at_gaps": [0]}
    assert PiecewiseLinearEncoder(**valid_fields).knots.tolist() == [0, 1]
    with pytest.raises(ValueError, match="inconsistent lengths"):
        PiecewiseLinearEncoder(**valid_fields | change)


def test_subnormal_numbers_give_finite_features():
    values = np.array([[2e-311], [0.0], [5e-324], [0.5]])
    assert np.isfinite(fit_transform(values, values)[1]).all()
