"""A trained model, and the decomposition of its classes into binary problems."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from svmd_solver.kernels import Kernel
from svmd_solver.models.probabilities import NO_CORRECTION, Correction, Decision
from svmd_solver.options import Options
from svmd_solver.runtime import Array, Matrix, nogil
from svmd_solver.runtime.simd import item, store

REST = -1  # The negative class of a one-vs-rest problem: all the other classes.
ClassPair = tuple[int, int]  # A problem's positive class, and its negative class or REST.


@dataclass(frozen=True)
class Model:
    """The margins of a row x are coefs @ k(vectors, x) + intercepts, or vectors @ x + intercepts without coefs."""

    options: Options
    kernel: Kernel
    classes: Array  # Sorted. Empty for regression; for one-class, -1 and 1.
    vectors: Matrix  # Support vectors by features; without coefs, problems by features.
    coefs: Matrix | None  # CSR, problems by support vectors.
    intercepts: Array  # (problems,)
    sigmoids: Array | None  # (problems, 2): slope and shift.
    kkt_gap: float  # For a budgeted model, the RMS change in the margins at its last step.
    decision: Decision = field(default_factory=Decision)  # Used only if the model has sigmoids.
    correction: Correction = NO_CORRECTION  # Applied after the sigmoids.
    sigmoids_by_class: bool = False  # Whether a one-vs-one model has a sigmoid for each class's score.
    budgeted: bool = False  # Its vectors were chosen to meet `max_support_vectors`, and are not the exact model's.
    open_width: bool = False  # LIBSVM files omit the width, so rows may have more columns than the vectors.
    libsvm_lines: tuple[str, ...] = ()  # LIBSVM's noise or density estimate: unused here, but kept for export.

    def decode_labels(self, y_pred: Array) -> Array:
        """Convert a `Prediction`'s class indices to labels. Regression values are returned unchanged."""
        return self.classes[y_pred] if len(self.classes) else y_pred

    @property
    def width(self) -> int:
        return int(self.vectors.shape[1])


def list_class_pairs(class_count: int, scheme: str) -> list[ClassPair]:
    """List the binary problems, with scikit-learn's order and signs. Regression and one-class have one problem."""
    if class_count <= 2:
        return [(1, REST)]
    if scheme == "ovr":
        return [(class_index, REST) for class_index in range(class_count)]
    return list(combinations(range(class_count), 2))


def count_problems(class_count: int, scheme: str) -> int:
    """Return the length of `list_class_pairs`."""
    if class_count <= 2:
        return 1
    return class_count if scheme == "ovr" else class_count * (class_count - 1) // 2


@nogil
def _count_votes(margins: Array, votes: Array, sums: Array) -> None:
    class_count, row_count = votes.shape
    offset = 0
    for a in range(class_count):
        for b in range(a + 1, class_count):
            for t in range(row_count):
                margin = item(margins, offset + t)
                store(votes, a * row_count + t, item(votes, a * row_count + t) + (margin >= 0))
                store(votes, b * row_count + t, item(votes, b * row_count + t) + (margin < 0))
                store(sums, a * row_count + t, item(sums, a * row_count + t) + margin)
                store(sums, b * row_count + t, item(sums, b * row_count + t) - margin)
            offset += row_count
    for t in range(class_count * row_count):  # As in scikit-learn: the sum is mapped into (-1/3, 1/3).
        store(votes, t, item(votes, t) + item(sums, t) / (3 * (abs(item(sums, t)) + 1)))


def compute_ovo_scores(margins: Array, class_count: int) -> Array:
    """Convert margins of shape (pairs, rows) to votes of shape (classes, rows). Summed margins break ties."""
    votes, sums = np.zeros((2, class_count, margins.shape[1]))
    _count_votes(margins, votes, sums)
    return votes
