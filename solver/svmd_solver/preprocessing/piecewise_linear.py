"""The piecewise-linear encoding of numeric inputs, which automatic table models use instead of linear scaling.

Each value is mapped to a weighted sum of its rank and its softly clipped distance from the median, which is
insensitive to units, skew and outliers such as -9999. This curve is one feature, and each segment of it between two
quantiles is another. The segments have separate feature weights, so that the kernel can learn a threshold (Gorishniy,
Rubachev and Babenko, "On embeddings for numerical features in tabular deep learning", NeurIPS 2022).

Inputs that have a common unit, such as pixels or the coordinates of a vector, are only centered and scaled by one
factor. Every feature is stored as a "ramp": a piecewise-linear function of one input.

The constants were tuned on the benchmark tables.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, model_validator

from svmd_solver.preprocessing.base import FloatArray, IntegerArray, NumericInput
from svmd_solver.runtime import nogil
from svmd_table import Array

_TARGET_VARIANCE = 0.5  # The total over one input's features. It equals that of two balanced one-hot categories.
_BINARY_STEP = 2**0.5  # The distance between a binary input's two values, as between two one-hot categories.
_QUANTILE_COUNT = 32  # The curve has a knot at each of these quantiles.
_TAIL_KNOTS = np.array([0.5, 1, 1.5, 2, 3, 5, 8, 16, 64])  # In interquartile ranges, on both sides of the median.
_SOFT_CLIP = 3.0  # The asymptote of the clipped distance, in interquartile ranges.
_RANK_WEIGHT = 2.5  # Relative to the distance. For normally distributed data, both terms then have similar variance.
_MAX_SEGMENTS_PER_INPUT = 16
_MAX_TOTAL_SEGMENTS = 120  # Training time grows with the total. It is exceeded only if each input has one segment.
# The fraction of the variance that the whole curve gets. With segments alone, a margin stops increasing beyond 1.
_WHOLE_CURVE_FRACTION = 0.6
_MIN_MAGNITUDE = 1e-100  # Smaller values are set to zero, or the slope between two of them would overflow.
_MAX_SAMPLED_ROWS = 20_000
_MIN_COMMON_UNIT_COUNT = 16  # Fewer columns may have similar ranges by chance.
_MIN_COMMON_UNIT_FRACTION = 0.6  # Of all numeric columns.
_LINEAR_RANGE = 100  # Inputs with a common unit are clipped at this many of their common standard deviations.


class _Ramp(NamedTuple):
    """One feature. It interpolates `heights` linearly between `knots`, and is constant beyond the first and last."""

    source: int  # The index of the numeric input.
    knots: Array  # Increasing.
    heights: Array
    missing_height: float = 0.0


@nogil
def _evaluate_ramps(
    numbers: Array,
    sources: Array,
    starts: Array,
    knots: Array,
    heights: Array,
    missing_heights: Array,
    weights: Array,
    X: Array,
) -> None:
    for row in range(len(numbers)):
        for ramp in range(len(sources)):
            x = numbers[row, sources[ramp]]
            low = starts[ramp]
            high = starts[ramp + 1] - 1
            if np.isnan(x):
                height = missing_heights[ramp]
            elif x <= knots[low]:
                height = heights[low]
            elif x >= knots[high]:
                height = heights[high]
            else:
                while knots[low + 1] <= x:  # A linear search, since a ramp typically has about a dozen knots.
                    low += 1
                fraction = (x - knots[low]) / (knots[low + 1] - knots[low])
                height = heights[low] + fraction * (heights[low + 1] - heights[low])
            X[row, ramp] = height * weights[ramp]


class PiecewiseLinearEncoder(BaseModel):
    """A model's ramps, concatenated. Ramp j maps input `sources[j]` by the knots at `starts[j] : starts[j + 1]`."""

    sources: IntegerArray
    starts: IntegerArray
    knots: FloatArray
    heights: FloatArray
    at_gaps: FloatArray  # Each ramp's output for a missing value.

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        """Check the array lengths, since compiled code does no bounds checking."""
        has_starts = len(self.starts) == len(self.sources) + 1 and self.starts[0] == 0
        has_all_knots = has_starts and self.starts[-1] == len(self.knots) == len(self.heights)
        if not has_all_knots or len(self.at_gaps) != len(self.sources) or (np.diff(self.starts) < 1).any():
            raise ValueError("the arrays in ramps have inconsistent lengths")
        return self

    def transform_into(self, numbers: Array, weights: Array, X: Array) -> None:
        """Write each ramp's output for `numbers` (n_rows, n_inputs), times its weight, into the first columns of X."""
        _evaluate_ramps(numbers, self.sources, self.starts, self.knots, self.heights, self.at_gaps, weights, X)


def get_max_added_features(column_count: int) -> int:
    """Return an upper bound on the number of features that the encoding adds to `column_count` numeric columns."""
    return min(_MAX_TOTAL_SEGMENTS, _MAX_SEGMENTS_PER_INPUT * column_count)


def _fit_curve(values: Array, boundaries: Array) -> tuple[Array, Array]:
    """Return the knots and heights of the curve for the sorted `values`, with a knot at each segment boundary."""
    lower_quartile, median, upper_quartile = np.quantile(values, [0.25, 0.5, 0.75])
    spread = upper_quartile - lower_quartile or np.abs(values - median)[values != median].mean()
    quantiles = np.union1d(boundaries, np.quantile(values, np.linspace(0, 1, _QUANTILE_COUNT + 1), method="nearest"))
    ranks = (values.searchsorted(quantiles, "left") + values.searchsorted(quantiles, "right")) / (2 * len(values))
    knots = np.union1d(quantiles, median + spread * np.concatenate([-_TAIL_KNOTS, _TAIL_KNOTS]))
    distances = (knots - median) / spread
    return knots, _RANK_WEIGHT * np.interp(knots, quantiles, ranks) + distances / np.hypot(1, distances / _SOFT_CLIP)


def _create_segment_ramps(
    source: int, values: Array, knots: Array, heights: Array, segments: list[slice], variance: float
) -> list[_Ramp]:
    """Create a ramp for each segment, with `variance` in total. Each is 0 at the median and for a missing value."""
    median = values[len(values) // 2]
    curves = [(knots[segment], heights[segment]) for segment in segments]
    factor = np.sqrt(variance / sum(np.interp(values, x, y).var() for x, y in curves))
    return [_Ramp(source, x, factor * (y - np.interp(median, x, y))) for x, y in curves]


def _fit_input_ramps(source: int, values: Array, segment_count: int) -> list[_Ramp]:
    """Fit the ramps of one input: none if it is constant, one if it is binary, or else the curve and its segments."""
    values = np.sort(values)
    median = values[len(values) // 2]
    extremes = values[[0, -1]]
    if extremes[0] == extremes[1]:
        return []
    if np.isin(values, extremes).all():
        return [_Ramp(source, extremes, np.array([0, _BINARY_STEP] if median == extremes[0] else [_BINARY_STEP, 0]))]
    boundaries = np.quantile(values, np.arange(1, segment_count) / segment_count, method="nearest")
    knots, heights = _fit_curve(values, boundaries)
    indices = knots.searchsorted(np.unique(boundaries[(extremes[0] < boundaries) & (boundaries < extremes[1])]))
    segments = [slice(first, last + 1) for first, last in itertools.pairwise([0, *indices, len(knots) - 1])]
    if len(segments) == 1:
        return _create_segment_ramps(source, values, knots, heights, segments, _TARGET_VARIANCE)
    curve_variance = _TARGET_VARIANCE * _WHOLE_CURVE_FRACTION
    segment_variance = _TARGET_VARIANCE * (1 - _WHOLE_CURVE_FRACTION)
    whole_curve = _create_segment_ramps(source, values, knots, heights, [slice(None)], curve_variance)
    return whole_curve + _create_segment_ramps(source, values, knots, heights, segments, segment_variance)


def _fit_linear_ramps(values_by_input: dict[int, Array], variance: float) -> list[_Ramp]:
    """Fit linear ramps with one common slope, such that the variances of their outputs sum to `variance`."""
    total_variance = sum(values.var() for values in values_by_input.values())
    if not total_variance > 0:
        return []
    limits = _LINEAR_RANGE * np.sqrt(total_variance / len(values_by_input)) * np.array([-1.0, 1.0])
    heights = limits * np.sqrt(variance / total_variance)
    return [_Ramp(source, values.mean() + limits, heights) for source, values in values_by_input.items()]


def _find_common_unit_inputs(values_by_input: dict[int, Array]) -> list[int]:
    """Find inputs that appear to have a common unit, like pixels: most span the same range, and the rest lie in it."""
    if len(values_by_input) < _MIN_COMMON_UNIT_COUNT:
        return []
    lows = np.array([values.min() for values in values_by_input.values()])
    highs = np.array([values.max() for values in values_by_input.values()])
    low = np.median(lows)
    high = np.median(highs)
    is_within_range = (lows >= low - (high - low) / 2) & (highs <= high + (high - low) / 2)
    is_wide = is_within_range & (highs - lows >= (high - low) / 2)
    if is_wide.sum() < max(_MIN_COMMON_UNIT_COUNT, _MIN_COMMON_UNIT_FRACTION * len(values_by_input)):
        return []
    # A narrow column of fractions among integer counts has a different unit.
    is_integer = np.array([not (values % 1).any() for values in values_by_input.values()])
    is_compatible = is_integer if is_integer[is_wide].all() else highs - lows >= (high - low) / 20
    return np.array(list(values_by_input))[is_within_range & is_compatible].tolist()


def fit_ramps(
    numbers: Sequence[Array], inputs: Sequence[NumericInput], input_to_column: Sequence[int]
) -> PiecewiseLinearEncoder:
    """Fit the encoding to `numbers`, which has each input's training values, with NaN for missing values."""
    ramps = []
    scale_groups: dict[tuple[int, str], dict[int, Array]] = defaultdict(dict)
    ungrouped: dict[int, Array] = {}
    for source, values in enumerate(numbers):
        is_missing = np.isnan(values)
        if is_missing.any() and input_to_column[source] not in input_to_column[:source]:
            # One missing-value indicator for each column.
            ramps.append(_Ramp(source, knots=np.zeros(1), heights=np.zeros(1), missing_height=_BINARY_STEP))
        observed = values[~is_missing].astype(np.float64)
        observed[np.abs(observed) < _MIN_MAGNITUDE] = 0
        if len(observed) > _MAX_SAMPLED_ROWS:  # The extremes are kept, so that a rare flag does not appear constant.
            sample = np.random.default_rng(0).choice(observed, _MAX_SAMPLED_ROWS, replace=False)
            observed = np.append(sample, [observed.min(), observed.max()])
        if len(observed):
            group_name = inputs[source].scale_group
            (scale_groups[input_to_column[source], group_name] if group_name else ungrouped)[source] = observed
    for group in scale_groups.values():
        ramps += _fit_linear_ramps(group, _TARGET_VARIANCE * np.sqrt(len(group)))
    inferred_group = {source: ungrouped.pop(source) for source in _find_common_unit_inputs(ungrouped)}
    ramps += _fit_linear_ramps(inferred_group, _TARGET_VARIANCE * len(inferred_group))
    for source, observed in ungrouped.items():
        segment_count = max(1, min(_MAX_SEGMENTS_PER_INPUT, _MAX_TOTAL_SEGMENTS // len(ungrouped)))
        ramps += _fit_input_ramps(source, observed, segment_count)
    ramps.sort(key=lambda ramp: ramp.source)
    return PiecewiseLinearEncoder(
        sources=np.array([ramp.source for ramp in ramps], np.int64),
        starts=np.cumsum([0, *(len(ramp.knots) for ramp in ramps)]),
        knots=np.concatenate([[], *(ramp.knots for ramp in ramps)]),
        heights=np.concatenate([[], *(ramp.heights for ramp in ramps)]),
        at_gaps=np.array([ramp.missing_height for ramp in ramps], np.float64),
    )
