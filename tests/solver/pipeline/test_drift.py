"""Drift checks."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from tests.local_training import train
from tests.reference import make_blobs
from tests.solver.pipeline.helpers import check_drift, evaluate, make_customers


@pytest.fixture(scope="module")
def pipeline():
    return train(make_customers(1500, 0), "churned", text=["note"], categorical=["town"]).pipeline


@pytest.mark.parametrize(
    ("column", "shift_values"),
    [
        ("minutes", lambda values: values * 1.5),
        ("minutes", lambda values: values.where(values.index % 2 == 0)),
        ("calls", lambda values: values - 1),
        ("plan", lambda values: values.replace("basic", "starter")),
        ("town", lambda values: "town 2"),
        ("note", lambda values: values.str[:12]),
        ("location", lambda values: [vector * [1, 1, 0] for vector in values]),
    ],
)
def test_only_the_shifted_column_is_flagged(pipeline, column, shift_values):
    table = make_customers(200, 1)
    table[column] = shift_values(table[column])
    report = check_drift(pipeline, table)
    assert (report.rows, report.shifted) == (200, [column])
    assert evaluate(pipeline, table, "churned").drift == report


def test_unshifted_batches_with_later_dates_are_not_flagged(pipeline):
    for seed, row_count in enumerate([1, 20, 200, 2000] * 10 + [20_000], start=1):
        table = make_customers(row_count, seed)
        report = check_drift(pipeline, table.assign(since=table.since + pd.Timedelta(days=900)))
        assert not report.shifted
    assert report.score_shift < 0.1


@pytest.mark.parametrize("convert", [np.float32, sparse.csr_array])
def test_shift_is_the_kolmogorov_smirnov_distance(convert):
    X, y = make_blobs(2000, 3)
    X[:, 2] = X[:, 2].round() / 10
    X_shifted = X + np.array([0.5, 0, 0])
    report = check_drift(train(X, y).pipeline, convert(X_shifted))
    expected = {"0": stats.ks_2samp(X[:, 0], X_shifted[:, 0]).statistic, "1": 0, "2": 0}
    assert report.shift == pytest.approx(expected, abs=0.02)


def test_clustered_scores_of_the_training_rows_are_not_shifted():
    table = make_customers(900, 0)[["plan", "churned"]]
    table = table.assign(churned=table.churned | (table.plan == "gold"))
    assert check_drift(train(table, "churned").pipeline, table).score_shift < 0.05
