"""Compiles, or loads from Numba's cache, the code that most fits and predictions use."""

import subprocess
import sys
import threading
from contextlib import suppress

import numpy as np
from scipy import sparse

from svmd_solver.data import choose_layout
from svmd_solver.inputs import create_training_set
from svmd_solver.kernels import RBF, ComputingSource, Kernel
from svmd_solver.models import Model, Scorer
from svmd_solver.options import Options
from svmd_solver.runtime import ThreadPool, count_available_threads
from svmd_solver.training.fit import train

_X = np.random.default_rng(0).normal(size=(30, 4))
_Y = np.arange(30) % 3


def warm_training() -> None:
    """Compile the solver, by fitting a small model."""
    train(create_training_set(_X.astype(np.float32), _Y, None, Options()), Options(n_jobs=1))


def warm_prediction() -> None:
    """Compile prediction on a synthetic model, so that a process that only predicts compiles no solver."""
    options = Options()
    model = Model(
        options=options,
        kernel=options.create_kernel(width=4, variance=1.0),
        classes=np.arange(3),
        vectors=_X,
        coefs=sparse.csr_array(_X.T[:3]),
        intercepts=_X[0, :3],
        sigmoids=None,
        kkt_gap=0.0,
    )
    Scorer(model).warm()


def _warm_passes() -> None:
    """Compile the kernel passes, which a first fit reaches last, and then prediction."""
    samples = choose_layout(_X).to_samples(_X, np.float64)
    kernel = ComputingSource(Kernel(RBF), samples, ThreadPool(1)).make_batch_kernel(np.arange(len(_X)))
    kernel.working.compile_ops(with_squares=True)
    kernel.exact.compile_ops(with_squares=False)
    warm_prediction()


def start_background_compilation() -> None:
    """Start a process that compiles the kernel passes into the cache, while this one compiles SMO.

    Numba compiles on one thread. Nothing waits for that process: whatever it has not stored in time is compiled here.
    """
    if count_available_threads() < 2 or getattr(sys, "frozen", False):  # A frozen program's executable is not Python.
        return

    def run() -> None:
        command = [sys.executable, "-P", "-c", f"from {__name__} import _warm_passes; _warm_passes()"]
        with suppress(OSError):
            subprocess.run(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False
            )

    threading.Thread(target=run, name="svmd-compile", daemon=True).start()
