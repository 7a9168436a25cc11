"""`train_pipeline` for one-class tables, support vector budgets, rare categories and empty rows, and its progress."""

import itertools
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons

from svmd_solver.pipeline import TrainingConfig, train_pipeline
from svmd_table import as_rows
from svmd_table.errors import InvalidInput, JobCancelled
from tests.calibration_data import make_threshold_table, to_frame
from tests.local_training import train
from tests.reference import make_blobs
from tests.tables import make_birds


def make_server_metrics(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(90 * seed + rng.random(row_count) * 60, "D"),
            "load": rng.normal(50, 10, row_count),
            "latency": rng.lognormal(3, 0.3, row_count),
            "country": rng.choice(["DE", "FR", "PL", "ES"], row_count),
            "errors": 0,
            "status": "OK",
        }
    )


@pytest.mark.parametrize("keywords", [{}, {"kernel": "rbf"}, {"gamma": 0.1, "scale": "standard"}])
def test_one_class_table_flags_unseen_values_and_5_percent_of_normal_rows(keywords):
    model = train(make_server_metrics(1500, 0), algorithm="one_class", **keywords)
    later_rows = make_server_metrics(2000, 1)
    assert 0.03 < np.mean(model.predict(later_rows) == -1) < 0.08
    for change in ({"errors": 9999}, {"errors": 1}, {"status": "FIRE"}, {"country": "ZZ"}, {"load": 300}):
        assert (model.predict(later_rows.assign(**change)) == -1).all(), change


def test_one_class_table_accepts_new_categories_in_a_long_tailed_column():
    def make_visits(seed):
        rng = np.random.default_rng(seed)
        return {"page": [f"p{page}" for page in rng.zipf(1.4, 2000)], "seconds": rng.normal(size=2000)}

    assert np.mean(train(make_visits(0), algorithm="one_class").predict(make_visits(1)) == -1) < 0.1


def test_grid_search_respects_max_support_vectors():
    X, y = make_moons(1500, noise=0.3, random_state=0)
    info = train(X, y, max_support_vectors=12, search={"grid": {"C": [1e-4, 10]}}).info
    assert info.support_vectors <= 12
    assert info.options["C"] == 10


def test_automatic_search_respects_max_support_vectors():
    X, y = make_moons(1500, noise=0.3, random_state=0)
    info = train(to_frame(X), y, max_support_vectors=25).info
    assert info.budgeted
    assert info.support_vectors <= 25
    assert info.score > 0.95


def test_algorithm_without_max_support_vectors_rejects_it():
    with pytest.raises(InvalidInput, match="max_support_vectors"):
        train(*make_blobs(), algorithm="nu_svc", max_support_vectors=5)


def test_rare_and_unseen_categories_share_a_feature():
    shops = np.append(np.random.default_rng(0).integers(0, 4, 300), np.arange(100, 160))
    model = train({"shop": [f"s{shop}" for shop in shops]}, np.arange(360) >= 300)
    assert "4 categories, and 60 rare categories grouped as one" in model.info.features[0].treatment
    table = {"shop": ["s1", "s100", "s999"]}
    assert model.predict(table).tolist() == [False, True, True]
    drift_counts = Counter()
    model.pipeline.parse_rows(as_rows(table), drift_counts)
    assert +drift_counts == {"unseen_categories": 2}


@pytest.mark.parametrize("record", [{"Mass": None, "bill": None, "island": ""}, {"weight": 3000, "beak": 40}])
def test_record_with_only_missing_values_is_rejected(record):
    model = train(make_birds(), "species")
    with pytest.raises(InvalidInput, match=r"all input columns are missing at row 0|needs the column 'Mass'"):
        model.predict([record])
    with pytest.raises(InvalidInput, match="all input columns are missing at row 1"):
        model.predict([{"Mass": 3000, "bill": 40, "island": "Dream"}, record])


def test_progress_reports_the_stages_in_order():
    frame, y = make_threshold_table(200, seed=0)
    stages = []
    train_pipeline(as_rows(frame), y, TrainingConfig(), on_progress=lambda stage, _: stages.append(stage))
    assert [stage for stage, _ in itertools.groupby(stages)] == ["searching", "training", "saving"]


@pytest.mark.parametrize("options", [{}, {"C": 1}], ids=["automatic", "manual"])
def test_progress_callback_cancels_a_search(options):
    def cancel_search(stage, _progress):
        if stage == "searching":
            raise JobCancelled

    frame, y = make_threshold_table(200, seed=0)
    with pytest.raises(JobCancelled):
        train_pipeline(as_rows(frame), y, TrainingConfig(options=options), on_progress=cancel_search)


def test_pipeline_package_imports_neither_the_service_nor_scikit_learn():
    script = "import sys, svmd_solver.pipeline; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"sklearn", "grpc", "google.protobuf", "svmd", "svmd_server"} & set(modules)
