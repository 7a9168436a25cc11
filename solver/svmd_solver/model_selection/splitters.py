"""Splits rows into cross-validation folds, and subsamples large data sets.

scikit-learn's splitters would assign other folds, and so change every selected model. They also reject a class with
fewer rows than folds, cannot combine groups with a time order, and take a second to import in every worker.
"""

import itertools
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from svmd_solver.runtime import Array
from svmd_solver.training import assign_stratified_folds
from svmd_table import factorize, normalize_category
from svmd_table.errors import InvalidInput

_QUANTILE_COUNT = 10  # Regression folds are stratified by the target's deciles.
_RARE_CLASS_DIVISOR = 4  # A rare class is oversampled to as much as 1 / (this * class count) of a subsample.
_MIN_MERGED_GROUPS = 5  # A merged group may hold at most 1 / this of the rows, which is one fold.


class Split(NamedTuple):
    """The training and test row indices of one fold."""

    train: Array
    test: Array


def compute_quantile_bins(targets: Array) -> Array:
    """Return the quantile bin of each regression target, for stratification."""
    ranks = np.argsort(np.argsort(targets))
    return ranks * _QUANTILE_COUNT // len(targets)


def assign_folds(strata: Array, groups: Array | None, fold_count: int, seed: int) -> Array:
    """Return each row's fold index. The folds are stratified, and the rows of a group share a fold."""
    groups = np.arange(len(strata)) if groups is None else groups
    _, first_rows, group_indices, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    if len(first_rows) < fold_count:
        raise InvalidInput(f"{fold_count} folds need as many rows or groups, but the data has {len(first_rows)}")
    # Within each stratum the largest groups are assigned first, which balances the fold sizes.
    return assign_stratified_folds(strata[first_rows] * (len(strata) + 1) - sizes, fold_count, seed)[group_indices]


def split_stratified(strata: Array, groups: Array | None, fold_count: int, seed: int) -> list[Split]:
    """Create stratified group k-fold splits, in which each row is a test row once."""
    row_folds = assign_folds(strata, groups, fold_count, seed)
    return [Split(np.flatnonzero(row_folds != fold), np.flatnonzero(row_folds == fold)) for fold in range(fold_count)]


def split_by_time(times: Array, groups: Array | None, fold_count: int) -> list[Split]:
    """Create time series splits: the later half of the rows forms consecutive test sets, each trained on earlier rows.

    Rows with equal times stay together. A test row's group is excluded from that fold's training rows.
    """
    sorted_times = np.sort(times)
    starts = np.unique(sorted_times[(len(times) * np.linspace(0.5, 1, fold_count, endpoint=False)).astype(int)])
    starts = starts[starts > sorted_times[0]]
    if not len(starts) and sorted_times[-1] > sorted_times[0]:
        starts = sorted_times[sorted_times > sorted_times[0]][:1]
    splits = []
    for start, stop in itertools.pairwise([*starts, np.inf]):
        is_test = (times >= start) & (times < stop)
        is_train = times < start
        if groups is not None:
            is_train &= ~np.isin(groups, groups[is_test])
        if is_train.any():
            splits.append(Split(np.flatnonzero(is_train), np.flatnonzero(is_test)))
    if not splits:
        raise InvalidInput("splitting by time needs training rows that are earlier than the test rows, in other groups")
    return splits


def subsample_rows(strata: Array, max_rows: int, seed: int) -> tuple[Array, Array]:
    """Draw a stratified subsample of about `max_rows` rows, in which rare classes are oversampled.

    Return the row indices, and weights with a mean of 1 that undo the oversampling.
    """
    if len(strata) <= max_rows:
        return np.arange(len(strata)), np.ones(len(strata))
    sizes = np.bincount(strata)
    proportional_sizes = np.ceil(sizes * max_rows / len(strata))
    quotas = np.minimum(sizes, np.maximum(proportional_sizes, max_rows // (_RARE_CLASS_DIVISOR * len(sizes))))
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    ranks = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    rows = np.sort(by_stratum[ranks < quotas[strata[by_stratum]]])
    weights = sizes[strata[rows]] / quotas[strata[rows]]
    return rows, weights / weights.mean()


def _encode_groups(groups: Array) -> Array:
    """Encode group labels as integers. Each row with a missing label forms a separate group."""
    labels, codes = factorize(groups)
    is_missing = [not normalize_category(label) if isinstance(label, str) else np.isnan(label) for label in labels]
    return np.where(np.array(is_missing)[codes], len(labels) + np.arange(len(codes)), codes)


def merge_groups(user_groups: Array | None, duplicate_groups: Array | None) -> Array | None:
    """Number the groups of rows that must share a fold, or return None if all rows are independent.

    User groups that contain duplicates of the same row are merged, unless a merged group would exceed one fold.
    """
    if user_groups is None:
        return duplicate_groups
    groups = _encode_groups(user_groups)
    if duplicate_groups is None:
        return groups
    node_count = groups.max() + duplicate_groups.max() + 2
    edges = groups, groups.max() + 1 + duplicate_groups
    graph = sparse.coo_array((np.ones(len(groups)), edges), (node_count, node_count))
    merged = cast(Array, connected_components(graph, directed=False)[1][groups])
    max_group_size = max(int(np.bincount(groups).max()), len(groups) // _MIN_MERGED_GROUPS)
    return merged if np.bincount(merged).max() <= max_group_size else groups
