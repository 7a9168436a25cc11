"""Working set selection: the free rows kept from the previous round, plus the worst KKT violators.

A row's upward score is its gradient, if its beta can increase. Its downward score is minus its gradient, if its beta
can decrease. The rows are not sorted. One vectorized pass distributes them over buckets and keeps each bucket's highest
score, so the maximal violator is always retained. Bisection then finds the threshold that enough buckets reach.

With a narrow kernel, the worst violators are far apart and barely interact, and updating one undoes earlier updates to
its neighbors. Optimizing a neighborhood together takes far fewer updates, so the working set is then filled with the
rows that have the highest kernel values with one violator. Part of the set still goes to the worst violators overall,
because they transfer beta between neighborhoods under the equality constraint.
"""

import numpy as np

from svmd_solver.runtime import Array, as_variable, inner
from svmd_solver.runtime.simd import (
    MAX_LANES,
    count_lanes,
    iota,
    item,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
    where_greater,
)
from svmd_solver.solvers.smo.state import (
    BUCKETS_PER_ROW,
    MASK_STRIDE,
    ActiveSet,
    SolverState,
    WorkingSet,
    get_epsilon,
    get_group,
    set_masks,
)

_FULL_SET_REDUCTION = 1e-4  # The gap reduction for a working set of all the active rows: about the limit of float32.
_TARGET_GAP_FRACTION = 0.9  # This keeps the last working set from stopping just above the problem's target gap.
_BISECTIONS = 14  # Enough to divide the range of scores into more intervals than there are buckets.


@inner
def _fill_buckets(
    active: ActiveSet, working: WorkingSet, count: int, bucket_count: int, group: int, groups: Array
) -> tuple[float, float]:
    """Distribute a group's active rows over the buckets, and return their g_max and g_min."""
    scores = working.bucket_scores
    positions = working.bucket_positions
    lane_count = count_lanes(scores)
    for offset in range(0, 2 * bucket_count, lane_count):
        store(scores, offset, splat(scores, -np.inf))
    best_upward = best_downward = splat(scores, -np.inf)
    bucket = 0
    for offset in range(0, count, lane_count):
        gradient = load(active.gradient, offset)
        beta = load(active.beta, offset)
        position = iota(scores) + offset
        if len(groups) > 1:  # NaN excludes the other group's rows from every comparison.
            lo = load(active.lo, offset)
            gradient = where_greater(0, lo, gradient, np.nan) if group else where_greater(0, lo, np.nan, gradient)
        upward = where_greater(load(active.hi, offset), beta, gradient, -np.inf)
        downward = where_greater(beta, load(active.lo, offset), 0 - gradient, -np.inf)
        best_upward = maximum(upward, best_upward)
        best_downward = maximum(downward, best_downward)
        for index, score in ((bucket, upward), (bucket_count + bucket, downward)):
            best = load(scores, index)
            store(positions, index, where_greater(score, best, position, load(positions, index)))
            store(scores, index, maximum(score, best))
        bucket = 0 if bucket + lane_count == bucket_count else bucket + lane_count
    return reduce_max(best_upward), -reduce_max(best_downward)


@inner
def _add_row(active: ActiveSet, working: WorkingSet, position: int, size: int) -> int:
    """Add a row to the working set, and return the new size. A NaN gradient marks the row as selected."""
    if np.isnan(item(active.gradient, position)):
        return size
    store(working.positions, size, position)
    store(working.saved_gradient, size, item(active.gradient, position))
    store(active.gradient, position, np.nan)
    return size + 1


@inner
def _select_top_scores(
    active: ActiveSet, working: WorkingSet, span: tuple[int, int], high: float, low: float, size: int, max_size: int
) -> int:
    """Add the rows with the highest scores above `low` in a span of buckets, up to `max_size`. Return the new size."""
    scores = working.bucket_scores
    start, stop = span
    low = max(low, -1e308)  # An empty bucket has the score -inf, and must never be selected.
    high = max(low, high)
    for _ in range(_BISECTIONS):
        # Scores equal to `middle` are counted, or such ties could fill the working set before the higher scores.
        middle = (high + low) / 2
        counts = splat(scores, 0)
        for offset in range(start, stop, count_lanes(scores)):
            counts = where_greater(middle, load(scores, offset), counts, counts + 1)
        if reduce_sum(counts) > max_size - size:
            low = middle
        else:
            high = middle
    for threshold in (high, low):  # First the rows clearly above the threshold, then those tied at it.
        for offset in range(start, stop):
            if item(scores, offset) >= threshold and size < max_size:
                size = _add_row(active, working, int(item(working.bucket_positions, offset)), size)
    return size


@inner
def _get_gap_midpoint(lo: float, groups: Array) -> float:
    """Return the midpoint of g_max and g_min in the group with lower bound `lo`, or 0 if either is infinite."""
    group = groups[get_group(lo, groups)]
    return (group.g_max + group.g_min) / 2 if group.g_max - group.g_min > -np.inf else 0.0


@inner
def load_working_set(active: ActiveSet, working: WorkingSet, state: SolverState, groups: Array) -> None:
    """Copy the selected rows into the working set, and restore their gradients in the active set."""
    size = state.working_count
    stride = (-(-size // MAX_LANES) + 1) * MAX_LANES  # One extra vector, for stores that overrun a row.
    for group in range(len(groups)):
        for t in range(group * MASK_STRIDE, group * MASK_STRIDE + size, count_lanes(working.up)):
            store(working.up, t, splat(working.up, -np.inf))
            store(working.down, t, splat(working.up, np.inf))
    for t in range(size):
        position = item(working.positions, t)
        gradient = item(working.saved_gradient, t)
        store(active.gradient, position, gradient)
        store(working.gradient, t, gradient - _get_gap_midpoint(item(active.lo, position), groups))
        store(working.rows, t, item(active.rows, position))
        store(working.offsets, t, t * stride)
        store(working.beta, t, item(active.beta, position))
        store(working.lo, t, item(active.lo, position))
        store(working.hi, t, item(active.hi, position))
        set_masks(working, t, groups)


@inner
def select_violators(
    active: ActiveSet, working: WorkingSet, state: SolverState, groups: Array, capacity: int, reduction: float
) -> bool:
    """Select up to `capacity` rows, and measure the gap. Return False if it is small enough, or at the step limit.

    The working set's target gap is set to `reduction` times the measured gap.
    """
    # 1. Select the rows kept from the previous round, or all the active rows if they fit.
    selects_all = state.active_count <= state.capacity
    size = as_variable(0)
    for t in range(state.active_count if selects_all else min(state.kept_count, capacity // 2)):
        size = _add_row(active, working, t if selects_all else item(working.positions, t), size)
    kept_count = size

    # 2. For each group, find g_max and g_min, and select equal numbers of upward and downward violators.
    bucket_count = BUCKETS_PER_ROW * state.capacity
    gap = -np.inf
    for group in range(len(groups)):
        bucket_max = -np.inf
        bucket_min = np.inf
        if not selects_all:
            bucket_max, bucket_min = _fill_buckets(active, working, state.active_count, bucket_count, group, groups)
        g_max = bucket_max
        g_min = bucket_min
        for t in range(kept_count):
            position = item(working.positions, t)
            beta = item(active.beta, position)
            lo = item(active.lo, position)
            gradient = item(working.saved_gradient, t)
            in_group = get_group(lo, groups) == group
            g_max = max(g_max, gradient if in_group & (beta < item(active.hi, position)) else -np.inf)
            g_min = min(g_min, gradient if in_group & (beta > lo) else np.inf)
        groups[group].g_max = g_max
        groups[group].g_min = g_min
        gap = max(gap, g_max - g_min)
        if g_max > g_min and not selects_all:  # Rows up to one gap's width from violating are also eligible.
            later_groups = len(groups) - 1 - group
            max_size = capacity - (capacity - size) // 2 * later_groups
            upward = as_variable(0), bucket_count
            downward = bucket_count, 2 * bucket_count
            half_size = (size + max_size) // 2
            size = _select_top_scores(active, working, upward, bucket_max, 2 * g_min - g_max, size, half_size)
            size = _select_top_scores(active, working, downward, -bucket_min, g_min - 2 * g_max, size, max_size)

    # 3. Keep the target gap above the gradients' rounding error.
    rounding_error = state.mean_error * get_epsilon(working.kernel) / 2 * np.sqrt(state.squared_steps)
    target_gap = max(state.target_gap, rounding_error)
    reduced_gap = gap * (_FULL_SET_REDUCTION if selects_all else reduction)
    state.working_target_gap = max(_TARGET_GAP_FRACTION * target_gap, reduced_gap)
    state.gap = gap
    state.working_count = size
    return bool(gap > target_gap and state.steps < state.step_limit)


@inner
def commit_working_set(active: ActiveSet, working: WorkingSet, state: SolverState, groups: Array) -> None:
    """Copy the working set's beta to the active set, list the changed rows, and choose the rows to keep."""
    moved_count = 0
    free_count = 0
    squared_steps = 0.0
    gain = 0.0
    for t in range(state.working_count):
        position = item(working.positions, t)
        beta = item(working.beta, t)
        lo = item(working.lo, t)
        change = beta - item(active.beta, position)
        gradient_before = item(active.gradient, position) - _get_gap_midpoint(lo, groups)
        squared_steps += change * change
        gain += change * (gradient_before + item(working.gradient, t)) / 2
        store(active.beta, position, beta)
        # Branchless compaction: every row is written, but only some advance the count.
        store(active.moved, moved_count, item(working.rows, t))
        store(active.changes, moved_count, change)
        moved_count += change != 0
        store(working.positions, free_count, position)
        free_count += (lo < beta) & (beta < item(working.hi, t))
    state.kept_count = min(free_count, state.capacity // 2)  # Keeping the most recent free rows prevents zigzagging.
    for t in range(state.kept_count):
        store(working.positions, t, item(working.positions, free_count - state.kept_count + t))
    state.moved_count = moved_count
    state.rounds += 1
    state.squared_steps += squared_steps
    state.gain += gain


@inner
def choose_center(active: ActiveSet, working: WorkingSet, state: SolverState, groups: Array) -> None:
    """Set up the SIMILARITY pass for the worst selected violator, alternating between upward and downward ones."""
    is_upward = state.rounds % 2 == 0
    max_violation = -np.inf
    for t in range(state.working_count):
        position = item(working.positions, t)
        beta = item(active.beta, position)
        lo = item(active.lo, position)
        gradient = item(working.saved_gradient, t)
        group = groups[get_group(lo, groups)]
        can_move = beta < item(active.hi, position) if is_upward else beta > lo
        violation = gradient - group.g_min if is_upward else group.g_max - gradient
        if t == 0 or (can_move and violation > max_violation):
            max_violation = violation if can_move else -np.inf
            active.moved[0] = item(active.rows, position)
    active.changes[0] = -1.0
    state.moved_count = 1


@inner
def select_neighbors(active: ActiveSet, working: WorkingSet, state: SolverState, groups: Array) -> None:
    """Fill the working set with the most similar rows that are in a violating pair, and reset `active.similarity`."""
    scores = working.bucket_scores
    positions = working.bucket_positions
    lane_count = count_lanes(scores)
    bucket_count = 2 * BUCKETS_PER_ROW * state.capacity
    for offset in range(0, bucket_count, lane_count):
        store(scores, offset, splat(scores, -np.inf))
    first_group = groups[0]
    last_group = groups[len(groups) - 1]
    for offset in range(0, state.active_count, lane_count):
        similarity = load(active.similarity, offset)
        if reduce_max(similarity) > 0:
            store(active.similarity, offset, splat(scores, 0))
            gradient = load(active.gradient, offset)
            beta = load(active.beta, offset)
            lo = load(active.lo, offset)
            upward = where_greater(gradient, where_greater(0, lo, last_group.g_min, first_group.g_min), similarity, 0)
            downward = where_greater(where_greater(0, lo, last_group.g_max, first_group.g_max), gradient, similarity, 0)
            hi = load(active.hi, offset)
            score = maximum(where_greater(hi, beta, upward, 0), where_greater(beta, lo, downward, 0))
            bucket = offset % bucket_count
            best = load(scores, bucket)
            store(positions, bucket, where_greater(score, best, iota(scores) + offset, load(positions, bucket)))
            store(scores, bucket, maximum(score, best))
    span = as_variable(0), bucket_count
    state.working_count = _select_top_scores(active, working, span, 1.0, 1e-300, state.working_count, state.capacity)
