"""The choice of a kernel cache policy, which must not affect the model."""

import pytest

from svmd_solver import SVC
from svmd_solver.kernels import WorkloadEstimate, source
from svmd_solver.kernels.cache import CachePolicy, choose_cache_policy
from tests.reference import make_blobs


@pytest.mark.parametrize(("class_count", "density"), [(2, 1.0), (4, 1.0), (4, 0.2)])
@pytest.mark.parametrize("cache_size", [14, 1000])
def test_every_policy_gives_an_identical_model(class_count, density, cache_size, monkeypatch):
    X, y = make_blobs(1500, 450, class_count, spread=9.0, density=density)
    models = set()
    for policy in CachePolicy:
        monkeypatch.setattr(source, "choose_cache_policy", lambda *_, policy=policy: policy)
        svc = SVC(cache_size=cache_size, probability=True).fit(X, y)
        models.add((svc.dual_coef_.tobytes(), svc.intercept_.tobytes(), svc.model_.sigmoids.tobytes()))
    assert len(models) == 1


@pytest.mark.parametrize(
    ("row_count", "support_count", "entry_flops", "can_store_all", "expected"),
    [
        (1000, 60, 40, True, CachePolicy.NONE),
        (1000, 900, 70, True, CachePolicy.FULL),
        (12_000, 1500, 800, True, CachePolicy.ROWS),
        (12_000, 12_000, 800, False, CachePolicy.ROWS),
    ],
    ids=["narrow", "short texts", "wide", "insufficient memory"],
)
def test_the_policy_chosen_for_ten_classes(row_count, support_count, entry_flops, can_store_all, expected):
    workload = WorkloadEstimate(
        problem_count=45,
        mean_row_count=row_count,
        fit_count=1,
        calibrated=False,
        estimate_support_count=lambda: support_count,
    )
    assert choose_cache_policy(workload, 5 * row_count, entry_flops, can_store_all) is expected
