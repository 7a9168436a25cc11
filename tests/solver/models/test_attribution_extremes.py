"""Feature contributions for extreme kernel parameters."""

import numpy as np
import pytest
from scipy import sparse

from svmd_solver import SVC
from svmd_solver.models import Attribution
from tests.reference import make_blobs


@pytest.mark.parametrize("gamma", [1e-200, 0.0])
def test_a_laplacian_kernel_of_infinite_width_has_zero_contributions(gamma):
    X, y = make_blobs(20, 3)
    svc = SVC(kernel="laplacian", gamma=gamma).fit(X, y)
    contributions = Attribution(svc.model_, np.ones(1), sparse.csr_array(X[1:])).compute_contributions(X[:1])
    np.testing.assert_allclose(contributions.values, 0, atol=1e-9)
    assert contributions.base == pytest.approx(svc.decision_function(X[:1])[0], abs=1e-3)
