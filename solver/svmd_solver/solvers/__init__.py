"""The optimizers. They work on dual problems and kernel matrices, and are independent of classes and options."""

from svmd_solver.solvers.linear.coordinate_descent import (
    compute_squared_hinge_gap,
    run_coordinate_descent,
    run_joint_descent,
    should_use_joint_descent,
)
from svmd_solver.solvers.linear.crammer_singer import solve_crammer_singer
from svmd_solver.solvers.linear.interior_point import (
    SimplexProblem,
    can_use_interior_point,
    get_dense_rows,
    solve_interior_point,
)
from svmd_solver.solvers.linear.primal import can_factorize_hessian, solve_l1, solve_squared_hinge
from svmd_solver.solvers.problems import (
    Batch,
    DualProblems,
    DualSolution,
    Iterate,
    LinearProblem,
    PrimalSolution,
    StoppingRule,
    initialize_iterate,
)
from svmd_solver.solvers.smo.driver import solve_dual

__all__ = [
    "Batch",
    "DualProblems",
    "DualSolution",
    "Iterate",
    "LinearProblem",
    "PrimalSolution",
    "SimplexProblem",
    "StoppingRule",
    "can_factorize_hessian",
    "can_use_interior_point",
    "compute_squared_hinge_gap",
    "get_dense_rows",
    "initialize_iterate",
    "run_coordinate_descent",
    "run_joint_descent",
    "should_use_joint_descent",
    "solve_crammer_singer",
    "solve_dual",
    "solve_interior_point",
    "solve_l1",
    "solve_squared_hinge",
]
