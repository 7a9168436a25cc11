"""Trains a model on a validated training set. Start reading at fit.py."""

from svmd_solver.training.backend import MergedDual, Support
from svmd_solver.training.budget_backend import MAX_CENTERS
from svmd_solver.training.calibration import (
    MAX_UNCORRECTED_CLASSES,
    HeldOutMargins,
    assign_stratified_folds,
    fit_exponent,
    fit_sigmoid,
    fit_sigmoids,
)
from svmd_solver.training.duplicates import group_duplicates, group_matrix_duplicates
from svmd_solver.training.executor import Executor, Task, ThreadExecutor, train_in_parts
from svmd_solver.training.fit import Fit, Progress, ProgressCallback, train, train_path
from svmd_solver.training.kernel_backend import MAX_SPARSE_WEIGHTS_RATIO, resolve_kernel
from svmd_solver.training.warmup import start_background_compilation, warm_prediction, warm_training

__all__ = [
    "MAX_CENTERS",
    "MAX_SPARSE_WEIGHTS_RATIO",
    "MAX_UNCORRECTED_CLASSES",
    "Executor",
    "Fit",
    "HeldOutMargins",
    "MergedDual",
    "Progress",
    "ProgressCallback",
    "Support",
    "Task",
    "ThreadExecutor",
    "assign_stratified_folds",
    "fit_exponent",
    "fit_sigmoid",
    "fit_sigmoids",
    "group_duplicates",
    "group_matrix_duplicates",
    "resolve_kernel",
    "start_background_compilation",
    "train",
    "train_in_parts",
    "train_path",
    "warm_prediction",
    "warm_training",
]
