"""The driver, which runs the SMO state machine on a batch of problems and fulfills its requests.

Compiled code fulfills most requests, while worker threads spin and join its passes. It returns to Python every few
milliseconds, for progress reports, cancellation and Ctrl-C. It also returns for the requests that need Python: passes
through a cache, very long passes, Newton steps, and the switch to float64.
"""

from threading import get_ident
from typing import NamedTuple

import numpy as np

from svmd_solver.kernels import MAX_QUERIES, MIN_THREAD_FLOPS, BatchKernel, CompiledKernelOps, estimate_subtract_flops
from svmd_solver.runtime import (
    Array,
    as_variable,
    call_by_address,
    close_pass,
    get_function_address,
    inner,
    leave_pass,
    nogil,
    open_pass,
    stop_workers,
    wait_for_pass,
)
from svmd_solver.solvers.problems import DualProblems, DualSolution, Iterate, StoppingRule
from svmd_solver.solvers.smo.method import SolverConfig, Workspace, resume
from svmd_solver.solvers.smo.state import (
    GROUP,
    SOLVER_STATE,
    ActiveSet,
    BatchRows,
    Pass,
    Request,
    SolverState,
    allocate_rows,
    get_required_pass,
    get_thread_working_set,
)
from svmd_solver.solvers.smo.subproblem import NewtonFactor, new_newton_factor, optimize_with_newton

_FLOPS_PER_CALL = 200_000_000  # Per thread, before compiled code returns to Python: a few milliseconds.
_SMO_FLOPS_PER_ENTRY = 100  # The cost of the SMO steps, per entry of the working set's kernel matrix.
_COSTLY_ENTRY_FLOPS = 200  # If a kernel value costs more than this, working sets are kept small.
_TYPICAL_MOVED_ROWS = 128  # The assumed number of rows in an update, for choosing the thread count.


class _Run(NamedTuple):
    """The state of a batch, as passed to compiled code."""

    resume: int  # The address of the `resume` function.
    workspace: Workspace
    states: Array  # (problems,)
    groups: Array  # (problems, groups)
    current: Array  # (1,) The index of the current problem.
    flop_budget: float  # The cost after which compiled code returns to Python.


@inner
def _run_pass(run: _Run, working_ops: CompiledKernelOps, exact_ops: CompiledKernelOps, work_counters: Array) -> None:
    """Take part in the pass that the current problem is waiting for."""
    state = run.states[run.current[0]]
    active = run.workspace.active
    working = run.workspace.working
    required_pass = get_required_pass(state.request)
    if required_pass == Pass.SQUARE:
        rows = working.rows[: state.working_count]
        arguments = rows, rows[:0], working.offsets, working.kernel, work_counters
        call_by_address(working_ops.write_rows, (working_ops.operands, *arguments))
        return
    targets = active.rows[: state.active_count]
    out = active.similarity if required_pass == Pass.SIMILARITY else active.gradient
    update = targets, active.moved[: state.moved_count], active.changes, out, work_counters
    if required_pass != Pass.SUBTRACT_EXACT:
        call_by_address(working_ops.subtract, (working_ops.operands, *update))
    else:
        call_by_address(exact_ops.subtract, (exact_ops.operands, *update))


@nogil
def _run_compiled(
    run: _Run, working_ops: CompiledKernelOps, exact_ops: CompiledKernelOps, work_counters: Array, is_leader: bool
) -> None:
    """As the leader, solve the problems in order until a request needs Python. As a worker, join the leader's passes.

    Both roles share one function, so that `_run_pass` is compiled only once.
    """
    generation = as_variable(0)
    while not is_leader:
        generation = wait_for_pass(work_counters, generation)
        if not generation:
            return
        _run_pass(run, working_ops, exact_ops, work_counters)
        leave_pass(work_counters)

    flop_count = 0.0
    while run.current[0] < len(run.states):
        state = run.states[run.current[0]]
        call_by_address(run.resume, (run.workspace, state, run.groups[run.current[0]]))
        if state.request == Request.DONE:
            run.current[0] += 1
            continue
        required_pass = get_required_pass(state.request)
        cost = exact_ops.cost if required_pass == Pass.SUBTRACT_EXACT else working_ops.cost
        if required_pass == Pass.NONE or cost.cached:
            break
        if required_pass == Pass.SQUARE:
            flop_count += (cost.entry_flops + _SMO_FLOPS_PER_ENTRY) * state.working_count**2
        elif cost.skips_far_rows and state.moved_count > MAX_QUERIES:
            break
        elif state.active_count and state.moved_count:
            flop_count += estimate_subtract_flops(cost, state.active_count, state.moved_count)
        else:
            continue
        if flop_count > run.flop_budget:
            break
        open_pass(work_counters)
        _run_pass(run, working_ops, exact_ops, work_counters)
        close_pass(work_counters)
    stop_workers(work_counters)


class _Driver:
    """Solves problems on the kernel's working matrix."""

    def __init__(self, batch: BatchRows, active: ActiveSet, kernel: BatchKernel, stop: StoppingRule) -> None:
        matrix = kernel.working
        config = SolverConfig(
            tol=float(stop.tol),
            max_steps=float(stop.max_steps),
            approximate=stop.approximate,
            exact=matrix is kernel.exact,
            costly_kernel=kernel.entry_flops > _COSTLY_ENTRY_FLOPS,
            local=matrix.cost.skips_far_rows,
            negligible_term=matrix.cost.negligible_term,
        )
        self._workspace = Workspace(batch, active, get_thread_working_set(matrix.dtype), config)
        self._kernel = kernel
        self._stop = stop
        self._ops_by_thread: dict[int, tuple[CompiledKernelOps, CompiledKernelOps]] = {}
        self._factor: NewtonFactor | None = None

    def _get_thread_ops(self) -> tuple[CompiledKernelOps, CompiledKernelOps]:
        thread = get_ident()
        if thread not in self._ops_by_thread:
            working_ops = self._kernel.working.compile_ops(with_squares=True)
            self._ops_by_thread[thread] = working_ops, self._kernel.exact.compile_ops(with_squares=False)
        return self._ops_by_thread[thread]

    def _run_pass(self, required_pass: Pass, state: SolverState) -> None:
        _, active, working, _ = self._workspace
        if required_pass is Pass.SQUARE:
            self._kernel.working.write_square(working.rows[: state["working_count"]], working.offsets, working.kernel)
            return
        matrix = self._kernel.exact if required_pass is Pass.SUBTRACT_EXACT else self._kernel.working
        out = active.similarity if required_pass is Pass.SIMILARITY else active.gradient
        targets = active.rows[: state["active_count"]]
        matrix.subtract(targets, active.moved[: state["moved_count"]], active.changes, out)

    def _take_newton_steps(self, state: SolverState, groups: Array) -> None:
        if self._factor is None or len(self._factor.free) != state["capacity"]:
            self._factor = new_newton_factor(state["capacity"])
        optimize_with_newton(self._workspace.working, state, groups, self._factor)

    def _finish_in_float64(self, states: Array, groups: Array) -> None:
        exact = self._kernel._replace(working=self._kernel.exact)
        _Driver(self._workspace.batch, self._workspace.active, exact, self._stop).solve(states, groups)

    def solve(self, states: Array, groups: Array) -> None:
        """Run each problem from its current state until it is DONE."""
        matrix = self._kernel.working
        update_flops = estimate_subtract_flops(matrix.cost, len(self._workspace.active.rows), _TYPICAL_MOVED_ROWS)
        thread_count = min(matrix.thread_pool.size, 1 + int(update_flops // MIN_THREAD_FLOPS))
        run = _Run(
            resume=get_function_address(resume, self._workspace, states[0], groups[0]),
            workspace=self._workspace,
            states=states,
            groups=groups,
            current=np.zeros(1, np.int64),
            flop_budget=float(_FLOPS_PER_CALL * thread_count),
        )

        def run_leader(work_counters: Array) -> None:
            _run_compiled(run, *self._get_thread_ops(), work_counters, True)

        def run_worker(work_counters: Array) -> None:
            _run_compiled(run, *self._get_thread_ops(), work_counters, False)

        while run.current[0] < len(states):
            matrix.thread_pool.run_pass(run_leader, thread_count, run_worker)
            problem = run.current[0]
            if problem == len(states):
                return
            state = states[problem]
            request = int(state["request"])
            if request == Request.NEWTON:
                self._take_newton_steps(state, groups[problem])
            elif request == Request.SWITCH_TO_FLOAT64:
                self._finish_in_float64(states[problem : problem + 1], groups[problem : problem + 1])
                run.current[0] += 1
            else:
                self._run_pass(get_required_pass(request), state)
            self._stop.report_gap(state["gap"])


def solve_dual(
    problems: DualProblems, kernel: BatchKernel, stop: StoppingRule, start: Iterate | None = None
) -> DualSolution:
    """Solve each problem by SMO, from `start` or from zero. The gaps are verified in float64."""
    batch, active = allocate_rows(problems, kernel.errors, start)
    states = np.zeros(len(problems.totals), SOLVER_STATE)
    states["start"] = problems.batch.starts
    states["stop"] = problems.batch.starts + problems.batch.sizes
    groups = np.zeros(problems.totals.shape, GROUP)
    groups["total"] = problems.totals
    _Driver(batch, active, kernel, stop).solve(states, groups)
    return DualSolution(
        iterate=Iterate(beta=batch.beta, gradient=batch.gradient, error_bound=batch.error_bound),
        multipliers=groups["multiplier"],
        gaps=states["gap"],
        steps=states["steps"],
    )
