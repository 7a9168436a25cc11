"""A poor model gets a hint, and a good model does not."""

import numpy as np
import pandas as pd
import pytest

from tests.calibration_data import to_frame
from tests.local_training import train
from tests.reference import make_blobs
from tests.tables import make_loans

BASELINE_HINT = "no better than a constant"


def has_hint(model, text):
    return any(text in hint for hint in model.info.hints)


@pytest.mark.parametrize(
    ("convert", "row_count", "options"),
    [(np.asarray, 200, {}), (np.asarray, 5200, {}), (to_frame, 200, {}), (to_frame, 5200, {"kernel": "rbf"})],
    ids=["matrix", "subsampled matrix", "automatic table", "subsampled table"],
)
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_only_a_model_of_noise_gets_the_baseline_hint(convert, row_count, options, task):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(row_count, 4))
    signal = X[:, 0] + rng.normal(0, 0.7, row_count)
    y = {"binary": signal > 0.5, "multiclass": np.digitize(signal, [-0.5, 0.5]), "regression": signal}[task]
    keywords = options | ({"algorithm": "svr"} if task == "regression" else {})
    assert not has_hint(train(convert(X), y, **keywords), BASELINE_HINT)
    assert has_hint(train(convert(X), rng.permutation(y), **keywords), BASELINE_HINT)


@pytest.mark.parametrize("options", [{"gamma": 1000}, {"C": 1e-6}, {"algorithm": "linear_svc", "C": 1e-9}])
def test_extreme_options_on_a_matrix_get_the_baseline_hint(options):
    X, y = make_blobs(400, 6, spread=1.0)
    is_kept = (y == 0) | (np.arange(400) % 3 == 0)
    assert has_hint(train(X[is_kept] + 5, y[is_kept], **options), BASELINE_HINT)


def test_duplicate_rows_get_a_hint_unless_the_user_groups_them():
    frame = pd.concat([make_loans(200).assign(applicant=np.arange(200))] * 2)
    assert has_hint(train(frame, "status", ignore="applicant"), "50% of the rows are duplicates")
    assert not has_hint(train(frame, "status", groups="applicant"), "duplicates")
    assert not has_hint(train(make_loans(), "status"), "duplicates")


@pytest.mark.parametrize("seed", range(8))
def test_good_score_on_few_rows_gets_a_confidence_interval(seed):
    rng = np.random.default_rng(seed)
    y = np.arange(60) % 2
    model = train({"signal": 1.6 * y + rng.normal(size=60), "noise": rng.normal(size=60)}, y)
    assert not has_hint(model, BASELINE_HINT)
    assert model.info.score > 0.92 or has_hint(model, f"roc_auc is {model.info.score:.3g} ± 0.")
