"""Changes to the active set outside the SMO rounds: finding a feasible starting point, and shrinking.

Shrinking removes the rows that are not in any violating pair from the active set. Their gradients are not updated until
the remaining rows converge. Shrinking levels nest, and are undone in reverse order. Each level records the beta of the
rows that it leaves active, so that the shrunk rows' gradients need updating only for the changes since then.
"""

from svmd_solver.runtime import Array, as_variable, inner
from svmd_solver.runtime.simd import item, store
from svmd_solver.solvers.smo.state import ActiveSet, BatchRows, SolverState, WorkingSet, get_group, set_active_count

_FEASIBILITY_TOLERANCE = 1e-13  # Relative to the sum of |beta|: a few hundred rounding errors.
_MAX_KEPT_FRACTION = 0.75  # Shrinking takes place only if at most this fraction of the rows would stay active.
_SHRINK_MARGIN = 0.05  # Rows within this fraction of the gap of violating stay active, as they often become violators.


@inner
def _get_slack(active: ActiveSet, t: int, excess: float) -> float:
    """Return how far row t's beta can move in the direction that reduces `excess`."""
    if excess > 0:
        return item(active.beta, t) - item(active.lo, t)
    return item(active.hi, t) - item(active.beta, t)


@inner
def _remove_excess(active: ActiveSet, count: int, excess: float, tolerance: float) -> None:
    """Subtract a total of `excess` from the beta of the first `count` positions in `active.scratch`.

    The rows that reduce the objective least are changed first. They are found by quickselect: each iteration finalizes
    the rows on one side of a pivot, and keeps those on the other side as candidates.
    """
    candidates = active.scratch
    sign = 1.0 if excess > 0 else -1.0
    excess = abs(excess)
    while count and excess > tolerance:
        pivot = sign * item(active.gradient, item(candidates, count // 2))
        slack_below = 0.0
        for index in range(count):
            t = item(candidates, index)
            slack_below += _get_slack(active, t, sign) if sign * item(active.gradient, t) < pivot else 0.0
        remainder = excess - slack_below  # This goes to the rows tied with the pivot, and then to those above it.
        enough_below = remainder < 0
        next_count = 0
        for index in range(count):
            t = item(candidates, index)
            loss = sign * item(active.gradient, t)
            store(candidates, next_count, t)
            next_count += loss < pivot if enough_below else loss > pivot
            if not (enough_below or loss > pivot):
                slack = _get_slack(active, t, sign)
                if loss < pivot or remainder + tolerance >= slack:
                    store(active.beta, t, item(active.lo, t) if sign > 0 else item(active.hi, t))
                    remainder -= 0.0 if loss < pivot else slack
                elif remainder > tolerance:
                    store(active.beta, t, item(active.beta, t) - sign * remainder)
                    remainder = 0.0
        count = next_count
        if not enough_below:
            excess = remainder


@inner
def make_feasible(batch: BatchRows, active: ActiveSet, state: SolverState, groups: Array) -> None:
    """Clip beta to its bounds, make each group sum to its total, and list the changed rows.

    The starting point is zero, or the solution for other bounds or totals. Every row must be active.
    """
    for t in range(state.active_count):
        store(active.beta, t, min(max(item(active.beta, t), item(active.lo, t)), item(active.hi, t)))
    for group in range(len(groups)):
        excess = -groups[group].total
        magnitude = abs(excess)
        for t in range(state.active_count):
            beta = item(active.beta, t) if get_group(item(active.lo, t), groups) == group else 0.0
            excess += beta
            magnitude += abs(beta)
        if abs(excess) > _FEASIBILITY_TOLERANCE * magnitude:
            count = as_variable(0)
            for t in range(state.active_count):
                store(active.scratch, count, t)
                count += (get_group(item(active.lo, t), groups) == group) & (_get_slack(active, t, excess) > 0)
            _remove_excess(active, count, excess, _FEASIBILITY_TOLERANCE * magnitude)
    for t in range(state.active_count):
        change = item(active.beta, t) - item(batch.beta, state.start + t)
        if change != 0:
            store(active.moved, state.moved_count, state.start + t)
            store(active.changes, state.moved_count, change)
            state.moved_count += 1
            state.squared_steps += change * change


@inner
def _shrink_unmarked(batch: BatchRows, active: ActiveSet, working: WorkingSet, state: SolverState) -> None:
    """Add a shrinking level that keeps only the rows with a 1 in `active.scratch` active."""
    state.shrink_depth += 1
    count = 0
    t = 0
    while t < state.active_count:  # Branchless compaction: every row is written, but only some advance the count.
        row = item(active.rows, t)
        is_kept = item(active.scratch, t)
        beta = item(active.beta, t)
        store(batch.gradient, row, item(active.gradient, t))
        store(batch.beta, row, beta)
        store(batch.shrink_level, row, (1 - is_kept) * state.shrink_depth)
        store(batch.history, state.history_count + count, beta)
        store(active.rows, count, row)
        store(active.beta, count, beta)
        store(active.gradient, count, item(active.gradient, t))
        store(active.lo, count, item(active.lo, t))
        store(active.hi, count, item(active.hi, t))
        store(active.scratch, t, count)  # The row's new position.
        count += is_kept
        t += 1
    for t in range(state.kept_count):
        store(working.positions, t, item(active.scratch, item(working.positions, t)))
    set_active_count(active, state, count)
    state.unshrunk_count = count
    state.history_count += count


@inner
def shrink(batch: BatchRows, active: ActiveSet, working: WorkingSet, state: SolverState, groups: Array) -> None:
    """Shrink the rows that are at a bound and far from violating, if there are enough of them."""
    margin = _SHRINK_MARGIN * state.gap
    first_group = groups[0]
    last_group = groups[len(groups) - 1]
    floors = first_group.g_min - margin, last_group.g_min - margin
    ceilings = first_group.g_max + margin, last_group.g_max + margin
    count = 0
    for t in range(state.active_count):
        gradient = item(active.gradient, t)
        beta = item(active.beta, t)
        lo = item(active.lo, t)
        can_increase = beta < item(active.hi, t)
        can_decrease = beta > lo
        floor = floors[1] if lo < 0 else floors[0]
        ceiling = ceilings[1] if lo < 0 else ceilings[0]
        is_kept = (can_increase & (can_decrease | (gradient > floor))) | (can_decrease & (gradient < ceiling))
        store(active.scratch, t, is_kept)
        count += is_kept
    if count <= _MAX_KEPT_FRACTION * state.active_count:
        _shrink_unmarked(batch, active, working, state)


@inner
def shrink_to_sample(batch: BatchRows, active: ActiveSet, working: WorkingSet, state: SolverState, stride: int) -> None:
    """Shrink all the rows except every `stride`-th one."""
    for t in range(state.active_count):
        store(active.scratch, t, t % stride == 0)
    _shrink_unmarked(batch, active, working, state)


@inner
def unshrink_last(batch: BatchRows, active: ActiveSet, state: SolverState) -> None:
    """Make the innermost level's shrunk rows the only active ones, and list the changes since they were shrunk."""
    state.history_count -= state.unshrunk_count
    restored_count = 0
    moved_count = 0
    history_index = state.history_count
    for row in range(state.start, state.stop):
        shrink_level = item(batch.shrink_level, row)
        if shrink_level == 0:
            change = item(batch.beta, row) - item(batch.history, history_index)
            store(active.moved, moved_count, row)
            store(active.changes, moved_count, change)
            moved_count += change != 0
            history_index += 1
        elif shrink_level == state.shrink_depth:
            store(active.rows, restored_count, row)
            store(active.gradient, restored_count, item(batch.gradient, row))
            store(active.beta, restored_count, item(batch.beta, row))
            store(batch.shrink_level, row, 0)
            restored_count += 1
    state.active_count = restored_count
    state.moved_count = moved_count
    state.unshrunk_count += restored_count
    state.shrink_depth -= 1
