"""Support vector machines in process: scikit-learn estimators for matrices and raw tables, over a Numba solver.

Each subpackage imports only earlier ones, through their `__init__`: runtime, data, kernels, solvers, options and
inputs, models, formats, training, preprocessing, model_selection, pipeline, estimators. See docs/architecture.md.
"""

from typing import TYPE_CHECKING, Any

from svmd_solver.errors import ModelFileError
from svmd_table.errors import InvalidInput

if TYPE_CHECKING:
    from svmd_solver.estimators import (
        SVC,
        SVR,
        LinearSVC,
        LinearSVR,
        NuSVC,
        NuSVR,
        OneClassSVM,
        TableClassifier,
        TableRegressor,
    )

__all__ = [
    "SVC",
    "SVR",
    "InvalidInput",
    "LinearSVC",
    "LinearSVR",
    "ModelFileError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "TableClassifier",
    "TableRegressor",
]


def __getattr__(name: str) -> Any:
    # The estimators import scikit-learn, which would add a second to a server's start-up.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from svmd_solver import estimators

    return getattr(estimators, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
