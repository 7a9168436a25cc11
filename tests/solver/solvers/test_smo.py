"""The SMO state machine, with NumPy fulfilling its requests instead of the driver and the compiled passes."""

import re

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from svmd_solver.solvers import Batch, DualProblems
from svmd_solver.solvers.smo.method import SolverConfig, Workspace, resume
from svmd_solver.solvers.smo.state import (
    GROUP,
    SOLVER_STATE,
    Pass,
    Request,
    allocate_rows,
    get_required_pass,
    get_thread_working_set,
)
from svmd_solver.solvers.smo.subproblem import new_newton_factor, optimize_with_newton
from tests.reference import compute_kkt_gap, make_blobs

TOL = 1e-3
# The straight loop in method.py's docstring.
ROUNDS = "((SIMILARITY )?WORKING_SET_KERNEL (NEWTON )?UPDATE |CATCH_UP )*"
LOOP = re.compile(f"UPDATE {ROUNDS}(VERIFY )+(REFRESH (UPDATE |SWITCH_TO_FLOAT64 ){ROUNDS}(VERIFY )+)*DONE")


def solve_with_numpy(row_count, C=1.0, gamma=0.2, noise=0.0, max_steps=np.inf, local=False):
    """Return one problem's requests, final state and true KKT gap. `noise` perturbs the working matrix."""
    X, y = make_blobs(row_count, 3, spread=2.0)
    signs = 2.0 * y - 1
    exact = np.exp(-gamma * cdist(X, X, "sqeuclidean"))
    errors = np.random.default_rng(0).normal(0, noise, row_count)
    K = exact * np.outer(1 + errors, 1 + errors)
    batch, active = allocate_rows(
        DualProblems.from_signed_bounds(Batch.from_sizes([row_count]), signs, C * signs), np.ones(row_count), None
    )
    config = SolverConfig(
        tol=TOL,
        max_steps=float(max_steps),
        approximate=False,
        exact=False,
        costly_kernel=False,
        local=local,
        negligible_term=0.0,
    )
    workspace = Workspace(batch=batch, active=active, working=get_thread_working_set(np.float32), config=config)
    (state,) = np.zeros(1, SOLVER_STATE)
    state["stop"] = row_count
    groups = np.zeros(1, GROUP)
    requests = []
    while state["request"] != Request.DONE:
        resume(workspace, state, groups)
        request = Request(state["request"])
        requests.append(request.name)
        working = workspace.working
        if get_required_pass(request) is Pass.SQUARE:
            working_rows = working.rows[: state["working_count"]]
            for offset, row in zip(working.offsets, working_rows, strict=False):
                working.kernel[offset : offset + len(working_rows)] = K[row, working_rows]
        elif get_required_pass(request) is not Pass.NONE:
            matrix = exact if get_required_pass(request) is Pass.SUBTRACT_EXACT else K
            out = active.similarity if request is Request.SIMILARITY else active.gradient
            targets, moved = active.rows[: state["active_count"]], active.moved[: state["moved_count"]]
            out[: len(targets)] -= matrix[np.ix_(targets, moved)] @ active.changes[: len(moved)]
        elif request is Request.NEWTON:
            optimize_with_newton(working, state, groups, new_newton_factor(state["capacity"]))
        elif request is Request.SWITCH_TO_FLOAT64:
            K = exact
            workspace = workspace._replace(
                working=get_thread_working_set(np.float64), config=config._replace(exact=True)
            )
    return requests, state, compute_kkt_gap(exact, signs, batch.beta, C)


@pytest.mark.parametrize(
    ("problem", "expected", "absent"),
    [
        ({"row_count": 100}, "VERIFY", {"CATCH_UP", "NEWTON", "REFRESH"}),
        ({"row_count": 1400}, "CATCH_UP", {"SWITCH_TO_FLOAT64"}),
        ({"row_count": 1400, "gamma": 5.0, "local": True}, "SIMILARITY", {"SWITCH_TO_FLOAT64"}),
        ({"row_count": 300, "C": 1e5, "gamma": 0.02}, "NEWTON", set()),
        ({"row_count": 100, "noise": 2e-3}, "REFRESH", {"SWITCH_TO_FLOAT64"}),
        ({"row_count": 100, "noise": 0.2}, "SWITCH_TO_FLOAT64", set()),
    ],
    ids=["small", "shrinking", "neighbors", "ill-conditioned", "near miss", "far miss"],
)
def test_the_requests_follow_the_loop_to_the_optimum(problem, expected, absent):
    requests, state, gap = solve_with_numpy(**problem)
    assert LOOP.fullmatch(" ".join(requests))
    assert expected in requests
    assert not absent & set(requests)
    assert gap <= TOL
    assert state["gap"] == pytest.approx(gap, abs=1e-7)
    assert state["shrink_depth"] == state["history_count"] == 0


def test_the_step_limit_ends_the_loop_with_the_true_gap():
    requests, state, gap = solve_with_numpy(row_count=100, max_steps=5)
    assert (requests[-1], state["steps"]) == ("DONE", 5)
    assert state["gap"] == pytest.approx(gap)
    assert gap > TOL
