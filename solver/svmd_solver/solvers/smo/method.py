"""Two-level SMO: optimize a working set of the worst violators on its own kernel, then update the gradient once.

Written as one straight loop, with each request in capitals and the step numbers on the right, the method is:

    make beta feasible, and UPDATE the gradient                                 1
    loop:
        while the active rows' gap is above the target, and progress is made:
            select the worst violators                                          2
            with a narrow kernel, select only a few, and add one's neighbors by SIMILARITY
            compute the WORKING_SET_KERNEL
            take SMO steps on it, and NEWTON steps if SMO converges slowly      3
            UPDATE the active rows' gradients
            shrink the rows that are far from violating                         4
        if any rows are shrunk:
            unshrink them, CATCH_UP their gradients, and continue               5
        VERIFY in float64 the rows that could determine the gap                 6
        if the gap is at most tol, or no more progress is possible:
            return
        REFRESH in float64 the rows near the gap                                7
        unless this is the first failure and the gap is close to tol, SWITCH_TO_FLOAT64

The code is a state machine that never accesses the full kernel matrix. It returns at each request, and `resume`
continues once the driver has fulfilled the request. The same code can therefore solve a thousand small problems without
returning to Python, or one large problem on many threads.

References:
    Platt, "Fast training of support vector machines using sequential minimal optimization", 1999: SMO.
    Joachims, "Making large-scale SVM learning practical", 1999: working sets, and shrinking.
    Fan, Chen and Lin, JMLR 6, 2005: second-order pair selection.
    Wen, Shi, Li, He and Chen, "ThunderSVM", JMLR 19, 2018: SMO inside a large working set.
"""

from typing import NamedTuple

import numpy as np

from svmd_solver.runtime import Array, as_variable, inner, nogil
from svmd_solver.runtime.simd import item
from svmd_solver.solvers.smo.active_set import make_feasible, shrink, shrink_to_sample, unshrink_last
from svmd_solver.solvers.smo.selection import (
    choose_center,
    commit_working_set,
    load_working_set,
    select_neighbors,
    select_violators,
)
from svmd_solver.solvers.smo.state import (
    MAX_CAPACITY,
    ActiveSet,
    BatchRows,
    Request,
    SolverState,
    WorkingSet,
    activate_all,
    get_epsilon,
    write_back,
)
from svmd_solver.solvers.smo.subproblem import optimize_pairs
from svmd_solver.solvers.smo.verification import (
    AS_COMPUTED,
    LOWER_BOUND,
    UPPER_BOUND,
    activate_uncertain_rows,
    compute_multipliers,
    measure_gap,
    restore_totals,
    store_exact_gradients,
    update_error_bounds,
)

_TOL_FRACTION = 0.9  # The target gap as a fraction of `tol`, which leaves a margin for rounding errors.
_MAX_CHECKS = 6  # After this many failed float64 checks, rounding errors are assumed to make `tol` unreachable.
_NEAR_MISS_RATIO = 30  # After a first failed check, a gap below this multiple of `tol` is still reduced in float32.

# Stalls are detected by counting rounds, so that no result depends on time.
_GAP_PROGRESS_RATIO = 0.9  # A round makes progress if the gap falls below this fraction of the best gap so far.
_GAIN_PROGRESS_RATIO = 1.001  # It also makes progress if the objective's gain exceeds this multiple of the best.
_MAX_STALLED_ROUNDS = 400  # Enough for the working set to grow to its maximum capacity.
_MAX_ROUNDS = 5000  # In addition to one round per row.

# These values were tuned on the benchmark datasets.
_REDUCTION = 0.25  # A working set is optimized until its gap is this fraction of the active rows' gap.
_LOCAL_REDUCTION = 0.03  # The same for a neighborhood, which later rounds barely affect.
_GLOBAL_FRACTION = 1 / 16  # The fraction of a neighborhood's working set that goes to the worst violators overall.
_LOCAL_ROUNDS_PER_SHRINK = 8  # Scanning every active row costs as much as one neighborhood's gradient update.
_MAX_MOVES_PER_ROW = 3  # After this many changes per active row, the working set's capacity is doubled.
_MIN_SAMPLED_ROWS = 10_000  # A problem of this size starts with an approximate fit to a sample, which saves rounds.
_SAMPLE_STRIDE = 8
_SAMPLE_GAP = 0.3  # The sample's target gap, as a fraction of the targets' standard deviation.


class SolverConfig(NamedTuple):
    """The settings that are constant during a solve."""

    tol: float
    max_steps: float
    approximate: bool  # Whether an upper bound on the gap may replace its float64 value.
    exact: bool  # Whether the working matrix is the float64 matrix.
    costly_kernel: bool  # Whether the working set's kernel dominates a round's cost, which favors small working sets.
    local: bool  # Whether only nearby rows interact, in which case working sets are neighborhoods.
    negligible_term: float  # As in the working matrix's `PassCost`.


class Workspace(NamedTuple):
    """The arrays and settings that the problems of a batch share."""

    batch: BatchRows
    active: ActiveSet
    working: WorkingSet
    config: SolverConfig


@inner
def _record_progress(state: SolverState) -> None:
    """Record the current round as the best, if it made progress."""
    if state.gap < _GAP_PROGRESS_RATIO * state.best_gap or state.gain > _GAIN_PROGRESS_RATIO * state.best_gain:
        state.best_gap = min(state.gap, state.best_gap)
        state.best_gain = state.gain
        state.best_round = state.rounds


@inner
def _reset_progress(state: SolverState) -> None:
    state.best_gap = np.inf
    state.best_gain = 0.0
    state.best_round = state.rounds


@inner
def _has_stalled(state: SolverState) -> bool:
    """Return whether the round limit is exceeded. It grows with the row count and with the best round."""
    row_count = state.stop - state.start
    round_limit = min(2 * state.best_round + _MAX_STALLED_ROUNDS + row_count // 8, _MAX_ROUNDS + row_count)
    return bool(state.rounds > round_limit)


@inner
def _choose_capacity(state: SolverState, config: SolverConfig) -> int:
    """Return the size of the next working set. The sizes were tuned on the benchmark datasets."""
    row_count = state.stop - state.start
    if config.local:
        size = 512
    elif row_count <= 384:
        size = 384  # The working set is the whole problem.
    elif row_count <= 1500:
        size = 128
    elif row_count <= 4000 or config.costly_kernel:
        size = 256
    else:
        size = 512
    if state.total_moves > _MAX_MOVES_PER_ROW * state.active_count and size << state.doublings < MAX_CAPACITY:
        state.doublings += 1
        state.total_moves = 0
    return int(min(size << state.doublings, MAX_CAPACITY))


@inner
def _initialize(workspace: Workspace, state: SolverState, groups: Array) -> None:
    """Step 1: make beta feasible and initialize the state."""
    batch = workspace.batch
    activate_all(batch, workspace.active, state)
    make_feasible(batch, workspace.active, state, groups)
    _reset_progress(state)
    error_sum = 0.0
    target_sum = 0.0
    target_squares = 0.0
    is_warm_start = False
    for row in range(state.start, state.stop):
        target = item(batch.targets, row)
        is_warm_start |= item(batch.beta, row) != 0
        error_sum += item(batch.errors, row)
        target_sum += target
        target_squares += target * target
    count = state.active_count
    state.mean_error = error_sum / count
    state.target_gap = _TOL_FRACTION * workspace.config.tol
    state.step_limit = workspace.config.max_steps
    if count >= _MIN_SAMPLED_ROWS and not (is_warm_start or state.moved_count):
        deviation = np.sqrt(max(0.0, target_squares / count - (target_sum / count) ** 2))
        state.target_gap = max(_SAMPLE_GAP * deviation, workspace.config.tol)
        shrink_to_sample(batch, workspace.active, workspace.working, state, as_variable(_SAMPLE_STRIDE))


@inner
def _select_working_set(workspace: Workspace, state: SolverState, groups: Array) -> Request:
    """Step 2: select the next working set. A result of DONE means only that the active rows need no more rounds."""
    _, active, working, config = workspace
    state.capacity = violator_count = _choose_capacity(state, config)
    reduction = _REDUCTION
    needs_neighbors = config.local and state.active_count > state.capacity
    if needs_neighbors:
        state.kept_count = 0
        violator_count = int(_GLOBAL_FRACTION * state.capacity)
        reduction = _LOCAL_REDUCTION
    has_violators = select_violators(active, working, state, groups, violator_count, reduction)
    should_continue = has_violators and not _has_stalled(state)
    if should_continue and needs_neighbors:
        choose_center(active, working, state, groups)
        return Request.SIMILARITY
    load_working_set(active, working, state, groups)
    return Request.WORKING_SET_KERNEL if should_continue else Request.DONE


@inner
def _should_shrink(state: SolverState, config: SolverConfig) -> bool:
    """Return whether a round has just run on a working set that is small relative to the active set."""
    is_due = not config.local or state.rounds % _LOCAL_ROUNDS_PER_SHRINK == 0
    return bool(is_due and state.working_count > 0 and state.active_count > 2 * state.capacity)


@inner
def _finish_unshrinking(workspace: Workspace, state: SolverState) -> bool:
    """End of step 5: store the updated gradients. If no rows remain shrunk, activate all rows and return True."""
    write_back(workspace.batch, workspace.active, state)
    if not state.shrink_depth:
        activate_all(workspace.batch, workspace.active, state)
        state.best_gap = np.inf  # The gap now covers more rows, so earlier gaps are not comparable.
        if state.target_gap > _TOL_FRACTION * workspace.config.tol:  # The initial fit to a sample has just finished.
            state.target_gap = _TOL_FRACTION * workspace.config.tol
            _reset_progress(state)
    return not state.shrink_depth


@inner
def _should_give_up(state: SolverState, config: SolverConfig) -> bool:
    out_of_steps = state.steps >= config.max_steps
    return bool(out_of_steps or state.failed_checks + 1 == _MAX_CHECKS or (config.exact and _has_stalled(state)))


@inner
def _verify_gap(workspace: Workspace, state: SolverState, groups: Array) -> Request:
    """Step 6: request VERIFY until the gap is known, and then return DONE or REFRESH."""
    batch, active, working, config = workspace
    if state.request == Request.VERIFY:
        is_gap_known = store_exact_gradients(batch, active, state)
    else:
        restore_totals(batch, state, groups)
        update_error_bounds(batch, state, get_epsilon(working.kernel) / 2, config.negligible_term)
        is_gap_known = config.approximate and measure_gap(batch, state, groups, UPPER_BOUND) <= config.tol
    state.gap = measure_gap(batch, state, groups, AS_COMPUTED if is_gap_known else LOWER_BOUND)
    if is_gap_known and (state.gap <= config.tol or _should_give_up(state, config)):
        compute_multipliers(batch, state, groups)
        return Request.DONE
    activate_uncertain_rows(batch, active, state, groups, state.gap if is_gap_known else 0.0)
    return Request.REFRESH if is_gap_known else Request.VERIFY


@inner
def _restart(workspace: Workspace, state: SolverState) -> Request:
    """Step 7: continue after a failed check, in float64 unless it was a near miss.

    A near miss needs only a small correction, whose float32 rounding error is also small.
    """
    batch, active, _, config = workspace
    store_exact_gradients(batch, active, state)
    activate_all(batch, active, state)
    state.failed_checks += 1
    state.best_gap = np.inf
    is_near_miss = state.failed_checks == 1 and state.gap < _NEAR_MISS_RATIO * config.tol and not _has_stalled(state)
    if config.exact or is_near_miss:
        return Request.UPDATE
    state.rounds = 0
    _reset_progress(state)
    return Request.SWITCH_TO_FLOAT64


@inner
def _advance(workspace: Workspace, state: SolverState, groups: Array) -> Request:
    """Run from the request that has just been fulfilled to the next request, and return it."""
    batch, active, working, config = workspace
    fulfilled = state.request
    if fulfilled == Request.START:
        _initialize(workspace, state, groups)
        return Request.UPDATE
    if fulfilled == Request.WORKING_SET_KERNEL or fulfilled == Request.NEWTON:  # Step 3.
        if fulfilled == Request.WORKING_SET_KERNEL and not optimize_pairs(working, state, groups):
            return Request.NEWTON
        commit_working_set(active, working, state, groups)
        _record_progress(state)
        state.total_moves += state.moved_count
        return Request.UPDATE
    if fulfilled == Request.SIMILARITY:  # The rest of step 2.
        select_neighbors(active, working, state, groups)
        load_working_set(active, working, state, groups)
        return Request.WORKING_SET_KERNEL
    if fulfilled == Request.REFRESH:
        return _restart(workspace, state)
    if fulfilled == Request.UPDATE and _should_shrink(state, config):  # Step 4.
        shrink(batch, active, working, state, groups)

    can_select = _finish_unshrinking(workspace, state) if fulfilled == Request.CATCH_UP else fulfilled != Request.VERIFY
    if can_select:
        request = _select_working_set(workspace, state, groups)
        if request != Request.DONE:
            return request
        write_back(batch, active, state)
    if state.shrink_depth:  # Step 5.
        unshrink_last(batch, active, state)
        return Request.CATCH_UP
    return _verify_gap(workspace, state, groups)


@nogil
def resume(workspace: Workspace, state: SolverState, groups: Array) -> None:
    """Continue from the request that has just been fulfilled, and store the next one in `state.request`."""
    if state.request == Request.UPDATE or state.request == Request.CATCH_UP:
        state.term_count += state.moved_count
    state.request = _advance(workspace, state, groups).value
