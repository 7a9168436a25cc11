"""The kernel functions, and the kernel matrix as the solvers see it."""

from svmd_solver.kernels.functions import (
    FLOAT32_RANGE,
    KERNELS,
    LINEAR,
    PRECOMPUTED,
    RBF,
    Kernel,
    KernelFamily,
    KernelName,
    allowed_centring,
    fits_float32,
    guard_against_cancellation,
    least_float32_norm,
    of_distances,
    rounding_errors,
)
from svmd_solver.kernels.matrix import THREAD_WORK, Link, subtract_work
from svmd_solver.kernels.panels import TILE_ROWS, Scratch, fill_tile, new_scratch, pack_panel, unpack_panel
from svmd_solver.kernels.source import BatchKernel, ComputingSource, KernelSource, PrecomputedSource

__all__ = [
    "FLOAT32_RANGE",
    "KERNELS",
    "LINEAR",
    "PRECOMPUTED",
    "RBF",
    "THREAD_WORK",
    "TILE_ROWS",
    "BatchKernel",
    "ComputingSource",
    "Kernel",
    "KernelFamily",
    "KernelName",
    "KernelSource",
    "Link",
    "PrecomputedSource",
    "Scratch",
    "allowed_centring",
    "fill_tile",
    "fits_float32",
    "guard_against_cancellation",
    "least_float32_norm",
    "new_scratch",
    "of_distances",
    "pack_panel",
    "rounding_errors",
    "subtract_work",
    "unpack_panel",
]
