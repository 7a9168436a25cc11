"""Training on a server: the conversion of specs and results, `like`, and jobs that fail or are limited by memory."""

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.datasets import load_iris

from svmd import DeadlineExceeded, InvalidInput, LimitExceeded, NotConverged, NotFound
from svmd.v1.job_pb2 import ColumnChoices, JobSpec
from svmd.v1.model_pb2 import Feature, Version
from svmd_server.converters import inherit_from_version
from svmd_solver import SVC
from tests.local_training import cross_validate, train
from tests.reference import make_blobs
from tests.servers import Server
from tests.tables import make_loans

LOANS = make_loans()
MANY_CLASSES = make_blobs(400, 2000, 200)
NOISE = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=["kept", "empty", "absent", "leak"])
NOISE_LABELS = np.arange(60) % 2
SIZES = {"size": np.linspace(1, 30, 75)}
PRICES = (SIZES["size"] * 997).round()
FORMATTED_PRICES = [f"${price:,.0f}" for price in PRICES]


def test_budgeted_version_matches_the_estimator(client, name):
    X, y = make_blobs(40_000, class_count=3, spread=1.5)
    X = X.astype(np.float32)
    version = client.train(name, X, y, max_support_vectors=30)
    assert version.budgeted
    assert version.support_vectors <= 30
    assert version.kkt_gap <= 1e-3
    assert np.array_equal(client.predict(name, X[:2000]), SVC(max_support_vectors=30).fit(X, y).predict(X[:2000]))
    assert client.train(name, X, y, like=name).options["max_support_vectors"] == 30


def test_cross_validation_matches_the_library(client):
    X, y = make_blobs(300, 4, 3, spread=1.5)
    search = {"metric": "f1", "positive": 2, "folds": 3, "grid": {"C": [1, 10], "scale": ["standard", None]}}
    assert client.cross_validate(X, y, tol=1e-6, **search) == cross_validate(X, y, search, tol=1e-6)


def test_default_search_is_reported_with_the_version(client, name):
    X, y = make_blobs(200, 4, spread=1.5)
    version = client.tune(name, X, y, probability=True)
    assert version.search == client.describe(name).search == train(X, y, probability=True, search={}).info.search


def test_table_model_file_matches_the_library(client, name, tmp_path):
    keywords = {"positive": "bad", "threshold": 0.1, "tags": {"file.label": "status", "owner": "risk"}}
    version = client.train(name, LOANS, "status", **keywords)
    path = client.export_model(name, tmp_path / "model.svmd")
    assert path.read_bytes() == train(LOANS, "status", **keywords).model_file
    imported = client.import_model(name, path)
    assert (imported.threshold, imported.positive, imported.chosen) == (0.1, "bad", version.chosen)
    assert imported.tags == {"file.label": "status"}


@pytest.mark.parametrize(("kernels", "point_count"), [([], 2), (np.array(["rbf", "linear"]), 4)])
def test_kernels_may_be_an_array_or_empty(client, kernels, point_count):
    report = client.cross_validate(*make_blobs(60), kernels=kernels, grid={"C": (2**power for power in range(2))})
    assert len(report.points) == point_count


@pytest.mark.parametrize("method", ["train", "tune"])
@pytest.mark.parametrize("metric", [None, "balanced_accuracy", "f1"])
def test_threshold_is_tuned_for_the_positive_class(client, name, method, metric):
    version = getattr(client, method)(name, LOANS, "status", positive="good", min_recall=0.9, metric=metric, C=1)
    assert version.positive == "good"
    assert version.search.recall == pytest.approx(0.9, abs=0.03)
    assert version.metric == version.search.metric == (metric or "roc_auc")
    prediction = client.infer(name, LOANS, probabilities=True)
    assert ((prediction.probabilities[:, 1] >= version.threshold) == (prediction.labels == "good")).all()
    assert client.evaluate(name, LOANS, "status").positive == "good"


def test_cross_validation_takes_a_goal(client):
    assert client.cross_validate(LOANS, "status", min_precision=0.8).precision == pytest.approx(0.8, abs=0.05)


def test_version_reports_the_selected_options_and_the_features(client, name):
    frame = LOANS.assign(day=pd.date_range("2024-01-01", periods=len(LOANS)).strftime("%Y-%m-%d"))
    version = client.train(name, frame, "status", time="day", times=["day"])
    debt, age, day = version.features
    assert day.kind == "time"
    assert debt.importance > age.importance
    assert debt.fill == pytest.approx(LOANS["debt"].median(), abs=0.01)
    assert {"kernel", "C"} <= set(version.chosen)
    assert version.threshold is None
    (listed,) = client.versions(name)
    assert (listed.score, listed.baseline) == (version.search.score, 0.5)


def test_table_trained_without_probabilities_rejects_predict_proba(client, name):
    client.train(name, LOANS, "status", C=1, probability=False)
    with pytest.raises(InvalidInput, match="no probabilities"):
        client.predict_proba(name, LOANS)


def test_categorical_dtype_makes_a_target_classes(client, name):
    assert len(client.train(name, SIZES, pd.Categorical(np.arange(75) // 3 * 10), C=1).classes) == 25


def test_formatted_target_is_parsed_in_training_and_evaluation(client, name):
    client.train(name, SIZES, PRICES, C=100)
    expected, expected_metrics = client.predict(name, SIZES), client.evaluate(name, SIZES, PRICES).metrics
    assert client.evaluate(name, SIZES, FORMATTED_PRICES).metrics == expected_metrics
    version = client.train(name, SIZES, FORMATTED_PRICES, C=100)
    np.testing.assert_allclose(client.predict(name, SIZES), expected)
    holdout = client.promote(version.ref, holdout=(SIZES, FORMATTED_PRICES)).holdout
    assert holdout.score == pytest.approx(expected_metrics["r2"])
    with pytest.raises(InvalidInput, match=r"'€' where the other values have '\$'"):
        client.evaluate(name, SIZES, [price.replace("$", "€") for price in FORMATTED_PRICES])
    with pytest.raises(InvalidInput, match="y is numeric, but has '#NULL!' at row 0"):
        client.train(name, SIZES, ["#NULL!", *FORMATTED_PRICES[1:]])


def get_column_kinds(version):
    return {feature.name: feature.kind for feature in version.features}


def test_like_inherits_only_the_users_column_choices(client, name):
    grades = np.random.default_rng(1).normal(size=60)
    frame = NOISE.assign(code=np.arange(60) % 3, grade=grades, store=pd.Categorical(np.arange(60) % 4))
    first_frame = frame.drop(columns=["absent", "store"]).assign(empty=np.nan, grade=["low", "high"] * 30)
    client.train(name, first_frame, NOISE_LABELS, C=1, ignore="leak", categorical="code")
    expected = dict.fromkeys(frame, "numeric") | {"leak": "ignored", "code": "categorical", "store": "categorical"}
    for _ in range(2):
        assert get_column_kinds(client.train(name, frame, NOISE_LABELS, like=name)) == expected


def test_like_keeps_ignoring_a_column_with_a_categorical_dtype(client, name):
    frame = NOISE.astype({"leak": "category"})
    client.train(name, frame, NOISE_LABELS, C=1, ignore="leak")
    assert get_column_kinds(client.train(name, frame, NOISE_LABELS, like=name))["leak"] == "ignored"


def test_like_a_version_before_format_3_inherits_its_kinds_but_not_its_empty_columns():
    features = [
        Feature(name="code", kind="categorical"),
        Feature(name="empty", kind="ignored", treatment="left out: it is empty"),
        Feature(name="leak", kind="ignored", treatment="left out: as asked"),
    ]
    spec = JobSpec()
    inherit_from_version(spec, Version(features=features), ["code", "empty", "leak", "new"])
    assert spec.columns == ColumnChoices(categorical=["code"], ignore=["leak"])


def test_like_searches_again_and_keeps_the_goal(client, name):
    first = client.train(name, LOANS, "status", min_recall=0.9, random_state=3)
    second = client.train(name, make_loans(seed=1), "status", like=first.ref)
    assert (second.chosen, second.options["random_state"], second.positive) == (first.chosen, 3, "bad")
    assert second.search.recall == pytest.approx(0.9, abs=0.03)
    assert second.threshold != first.threshold


def test_like_keeps_the_task(client, name):
    codes = np.arange(300) % 30 * 5
    x = codes + np.random.default_rng(0).normal(size=300)
    client.train(name, {"x": x % 50}, codes % 50)
    assert len(client.train(name, {"x": x}, codes, like=name).classes) == 30


def test_failed_job_publishes_nothing(client, name):
    X, y = load_iris(return_X_y=True)
    with pytest.raises(NotConverged, match=r'stalled with a KKT gap .*scale="standard"'):
        client.train(name, X, y, kernel="linear", C=np.inf)  # Two of the classes are not linearly separable.
    with pytest.raises(DeadlineExceeded, match="raise time_budget"):
        client.tune(name, X, y, time_budget=1e-6)
    with pytest.raises(NotFound):
        client.describe(name)
    assert client.train(name, X, y, kernel="linear").version == 1


@pytest.fixture(scope="module")
def low_memory_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("low-memory") / "data", max_job_mb=100, lease_seconds=30) as server:
        yield server


def read_peak_bytes(process):
    with open(f"/proc/{process.pid}/status") as status:
        (line,) = (line for line in status if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024


@pytest.mark.skipif(not psutil.LINUX, reason="reads the worker's peak memory from /proc")
def test_linear_model_with_many_classes_stays_within_the_memory_limit(low_memory_server, name):
    X, y = MANY_CLASSES
    with low_memory_server.connect() as client:
        client.train(name, X[y < 20], y[y < 20], kernel="linear")  # Compiling takes memory too.
        initial_peaks = {worker: read_peak_bytes(worker) for worker in low_memory_server.list_workers()}
        version = client.train(name, X, y, kernel="linear")
        assert max(read_peak_bytes(worker) - peak for worker, peak in initial_peaks.items()) < 100 * 2**20
        assert version.size_bytes < 2 * X.nbytes
        np.testing.assert_array_equal(client.predict(version.ref, X), y)


def test_linear_model_whose_weights_exceed_the_memory_limit_is_rejected(low_memory_server, name):
    with low_memory_server.connect() as client, pytest.raises(LimitExceeded, match="--max-job-mb"):
        client.train(name, *MANY_CLASSES, algorithm="linear_svc", multiclass="ovo")
