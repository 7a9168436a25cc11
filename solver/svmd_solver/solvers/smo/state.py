"""The requests of the SMO state machine, and the state that it keeps between them: per problem, group and row."""

import threading
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from svmd_solver.runtime import Array, inner
from svmd_solver.runtime.simd import MAX_LANES, allocate_aligned, count_lanes, item, pad_to_vectors, store
from svmd_solver.solvers.problems import DualProblems, Iterate, initialize_iterate

MAX_CAPACITY = 1024  # The maximum size of a working set, whose float32 kernel matrix then takes 4 MB.
# The length of each group's section of a mask. The extra vector maps the arrays to different CPU cache sets.
MASK_STRIDE = MAX_CAPACITY + MAX_LANES
BUCKETS_PER_ROW = 2  # The number of selection buckets per row of the working set's capacity.
_HISTORY_PER_ROW = 3  # Each shrinking level keeps at most 3/4 of the rows, and 3/4 + 9/16 + ... = 3.

_thread_local = threading.local()


class Request(IntEnum):
    """The operation that a problem is waiting for. The docstring of method.py gives their order."""

    START = 0  # No request yet. A zero-initialized state starts here.
    WORKING_SET_KERNEL = 1  # Compute K over the working set.
    UPDATE = 2  # Update the active rows' gradients for the changes in beta.
    CATCH_UP = 3  # Update the gradients of shrunk rows for all the changes since they were shrunk.
    VERIFY = 4  # Recompute in float64 the gradients of the rows that could determine the gap.
    REFRESH = 5  # Recompute in float64 the gradients of all rows near the gap, after verification has failed.
    NEWTON = 6  # Take Newton steps on the working set, because SMO is converging slowly.
    SWITCH_TO_FLOAT64 = 7  # Continue with the exact matrix as the working matrix.
    SIMILARITY = 8  # Compute the kernel values between the active rows and the center of the next working set.
    DONE = 9


class Pass(IntEnum):
    """A pass over a kernel matrix."""

    NONE = 0
    SQUARE = 1  # Write K over the working set.
    SUBTRACT = 2  # Subtract the changed rows' terms from the active gradients, using the working matrix.
    SUBTRACT_EXACT = 3  # The same, using the float64 matrix.
    SIMILARITY = 4  # The same as SUBTRACT, but from `ActiveSet.similarity` instead of the gradients.


@register_jitable
def get_required_pass(request: int) -> Pass:
    """Return the pass over the kernel matrix that fulfills a request."""
    if request == Request.WORKING_SET_KERNEL:
        return Pass.SQUARE
    if request == Request.UPDATE or request == Request.CATCH_UP:  # Numba does not support `in` for enums.
        return Pass.SUBTRACT
    if request == Request.VERIFY or request == Request.REFRESH:
        return Pass.SUBTRACT_EXACT
    return Pass.SIMILARITY if request == Request.SIMILARITY else Pass.NONE


SOLVER_STATE = np.dtype(
    [
        ("request", "i8"),  # A `Request`.
        ("start", "i8"),  # The problem's rows in the batch are range(start, stop).
        ("stop", "i8"),
        # Progress.
        ("gap", "f8"),  # The KKT gap: the maximum of g_max - g_min over the groups.
        ("target_gap", "f8"),  # The gap at which to stop.
        ("steps", "i8"),  # The number of pairs optimized.
        ("step_limit", "f8"),
        ("rounds", "i8"),  # The number of working sets optimized.
        ("gain", "f8"),  # The increase in the objective.
        # The last round that made progress.
        ("best_round", "i8"),
        ("best_gap", "f8"),
        ("best_gain", "f8"),
        # Rounding errors.
        ("mean_error", "f8"),  # The mean error of the rows' kernel values, in machine epsilons.
        ("squared_steps", "f8"),  # The sum of the squared changes in beta since the error bounds were last updated.
        ("term_count", "i8"),  # The maximum number of terms subtracted from a gradient since then.
        ("failed_checks", "i8"),  # The number of times that the float64 gap exceeded the tolerance.
        # The active set.
        ("active_count", "i8"),
        ("moved_count", "i8"),  # The number of entries in `ActiveSet.moved`.
        # The working set.
        ("capacity", "i8"),
        ("doublings", "i8"),  # The number of times that slow convergence has doubled the capacity.
        ("total_moves", "i8"),  # The number of changes to a row's beta since the last doubling.
        ("working_count", "i8"),
        ("kept_count", "i8"),  # The number of its rows that are kept for the next round.
        ("working_target_gap", "f8"),  # The gap to which it is optimized.
        # Shrinking.
        ("shrink_depth", "i8"),  # The number of nested shrinking levels.
        ("unshrunk_count", "i8"),  # The number of rows that the innermost level left active.
        ("history_count", "i8"),  # The number of values in `BatchRows.history`.
    ]
)
SolverState = Any  # The SOLVER_STATE record of one problem.

# A group is the set of rows in one equality constraint. A problem has an array of one or two groups.
GROUP = np.dtype(
    [
        ("total", "f8"),  # The required sum of beta.
        ("g_max", "f8"),  # The maximum gradient among the rows whose beta can increase.
        ("g_min", "f8"),  # The minimum gradient among the rows whose beta can decrease.
        ("multiplier", "f8"),  # The constraint's Lagrange multiplier, which is the gradient of the free rows.
    ]
)


@inner
def get_group(lo: float, groups: Array) -> int:
    """Return the group index of a row with the lower bound `lo`."""
    return int(len(groups) > 1 and lo < 0)


class BatchRows(NamedTuple):
    """Arrays with one value per row of the batch. An active row's beta and gradient are stale until `write_back`."""

    targets: Array
    lo: Array
    hi: Array
    errors: Array  # The rounding error of the row's kernel values, in machine epsilons.
    beta: Array
    gradient: Array
    error_bound: Array  # A bound on the gradient's rounding error.
    shrink_level: Array  # The shrinking level that deactivated the row, counting from 1, or 0 if none did.
    history: Array  # A stack that holds, for each shrinking level, the beta of the rows that it left active.


class ActiveSet(NamedTuple):
    """The rows whose gradients are kept up to date, stored contiguously, and the changes still to be applied to them.

    The first six arrays are indexed by position in the set, and padded to whole vectors with rows whose beta is fixed.
    """

    rows: Array
    gradient: Array
    beta: Array
    lo: Array
    hi: Array
    similarity: Array  # Kernel values with a working set's center while its neighbors are selected, and otherwise zero.
    moved: Array  # The rows whose beta has changed.
    changes: Array  # The change in beta of each row in `moved`.
    scratch: Array  # Temporary integers.


def allocate_rows(problems: DualProblems, errors: Array, start: Iterate | None) -> tuple[BatchRows, ActiveSet]:
    """Allocate the arrays for a batch. Its problems are solved one after another, and share one active set."""
    capacity = pad_to_vectors(int(problems.batch.sizes.max()) + 1)
    iterate = initialize_iterate(problems, start)
    batch = BatchRows(
        targets=problems.targets,
        lo=problems.lo,
        hi=problems.hi,
        errors=errors,
        beta=iterate.beta,
        gradient=iterate.gradient,
        error_bound=iterate.error_bound,
        shrink_level=np.zeros(len(problems.targets), np.int8),
        history=np.empty(_HISTORY_PER_ROW * capacity),
    )
    rows, moved, scratch = np.empty((3, capacity), np.int64)
    changes, gradient, beta, lo, hi = allocate_aligned(5 * capacity, np.float64).reshape(5, capacity)
    active = ActiveSet(
        rows=rows,
        gradient=gradient,
        beta=beta,
        lo=lo,
        hi=hi,
        similarity=allocate_aligned(capacity, np.float64, np.zeros),
        moved=moved,
        changes=changes,
        scratch=scratch,
    )
    return batch, active


@inner
def set_active_count(active: ActiveSet, state: SolverState, count: int) -> None:
    """Set the number of active rows, and pad the arrays to a whole vector."""
    state.active_count = count
    for t in range(count, -(-count // count_lanes(active.beta)) * count_lanes(active.beta)):
        active.gradient[t] = active.beta[t] = active.lo[t] = active.hi[t] = 0


@inner
def activate_all(batch: BatchRows, active: ActiveSet, state: SolverState) -> None:
    """Make every row of the problem active."""
    for t in range(state.stop - state.start):
        row = state.start + t
        store(active.rows, t, row)
        store(active.gradient, t, item(batch.gradient, row))
        store(active.beta, t, item(batch.beta, row))
        store(active.lo, t, item(batch.lo, row))
        store(active.hi, t, item(batch.hi, row))
    set_active_count(active, state, state.stop - state.start)
    state.kept_count = 0
    state.moved_count = 0


@inner
def write_back(batch: BatchRows, active: ActiveSet, state: SolverState) -> None:
    """Copy the active rows' beta and gradient to the batch."""
    t = 0
    while t < state.active_count:  # LLVM would compile a `for` loop to slow scatter instructions.
        store(batch.gradient, item(active.rows, t), item(active.gradient, t))
        store(batch.beta, item(active.rows, t), item(active.beta, t))
        t += 1


class WorkingSet(NamedTuple):
    """One thread's buffers for the rows that are optimized together in a round, with their own kernel matrix.

    All arrays except the kernel and the buckets are indexed by position in the working set.
    """

    positions: Array  # Each row's position in the active set.
    rows: Array  # Each row's index in the batch.
    offsets: Array  # The index in `kernel` at which each row starts.
    # In the kernel's dtype:
    kernel: Array
    diagonal: Array
    gradient: Array  # Relative to the midpoint of the gap, which preserves precision in float32.
    up: Array  # 0 if beta can increase, and otherwise -inf. Adding it to the gradient avoids a branch.
    down: Array  # 0 if beta can decrease, and otherwise +inf.
    # In float64:
    beta: Array
    lo: Array
    hi: Array
    saved_gradient: Array  # A selected row's gradient, while the active set holds NaN for it during selection.
    bucket_scores: Array  # The maximum score in each bucket: first the upward buckets, then the downward ones.
    bucket_positions: Array  # The active position that has each of those scores.


def get_thread_working_set(dtype: type) -> WorkingSet:
    """Return the calling thread's buffers for a kernel matrix of `dtype`."""
    working_sets: dict[type, WorkingSet] = vars(_thread_local)  # type: ignore[assignment]
    if dtype not in working_sets:
        bucket_count = 2 * BUCKETS_PER_ROW * MAX_CAPACITY
        positions, rows, offsets = np.zeros((3, MAX_CAPACITY), np.int64)
        beta, lo, hi, saved_gradient = np.zeros((4, MASK_STRIDE))
        working_sets[dtype] = WorkingSet(
            positions=positions,
            rows=rows,
            offsets=offsets,
            kernel=allocate_aligned(MAX_CAPACITY * MASK_STRIDE, dtype, np.zeros),
            gradient=allocate_aligned(MASK_STRIDE, dtype, np.zeros),
            diagonal=allocate_aligned(MASK_STRIDE, dtype, np.zeros),
            up=allocate_aligned(2 * MASK_STRIDE, dtype, np.zeros),
            down=allocate_aligned(2 * MASK_STRIDE, dtype, np.zeros),
            beta=beta,
            lo=lo,
            hi=hi,
            saved_gradient=saved_gradient,
            bucket_scores=allocate_aligned(bucket_count, np.float64, np.zeros),
            bucket_positions=allocate_aligned(bucket_count, np.float64, np.zeros),
        )
    return working_sets[dtype]


@inner
def get_epsilon(array: Array) -> float:
    """Return the machine epsilon of an array's dtype."""
    return np.finfo(array.dtype).eps


@inner
def set_masks(working: WorkingSet, t: int, groups: Array) -> None:
    """Update the `up` and `down` masks of row t after its beta has changed."""
    offset = t + get_group(item(working.lo, t), groups) * MASK_STRIDE
    store(working.up, offset, 0.0 if item(working.beta, t) < item(working.hi, t) else -np.inf)
    store(working.down, offset, 0.0 if item(working.beta, t) > item(working.lo, t) else np.inf)
