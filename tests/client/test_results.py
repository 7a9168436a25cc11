"""The result dataclasses: their text and HTML reports, and the training summary of an import."""

from dataclasses import replace
from datetime import UTC, datetime
from xml.etree import ElementTree

import numpy as np
import pytest

from svmd.v1 import model_pb2
from svmd.wire.arrays import write_array
from svmd.wire.results import merge_training_summary, read_version, write_training_summary
from svmd_results import DriftReport, Evaluation, Feature, ModelInfo, SearchPoint, SearchReport, Version
from svmd_table.errors import InvalidInput

POINTS = [SearchPoint({"C": 1.0}, None, [0.5], "eliminated"), SearchPoint({"C": 10.0}, 0.9, [0.85, 0.95], "")]
SEARCH = SearchReport(
    metric="roc_auc",
    score=0.875,
    baseline=0.5,
    folds=4,
    best=POINTS[1],
    cut_short=False,
    points=POINTS,
    points_metric="roc_auc",
    rows=3500,
    precision=0.75,
    recall=0.9,
)
INFO = ModelInfo(
    classes=["no", "yes"],
    kkt_gap=1e-3,
    options={"algorithm": "svc", "kernel": "rbf", "C": 10.0, "degree": 3},
    gamma=0.1,
    width=0,
    features=[
        Feature("contract", "categorical", "3 categories", importance=0.33),
        Feature("tenure", "numeric", "standardized", importance=0.67),
        Feature("shop", "ignored", "dropped: constant value"),
        Feature("country", "ignored", "left out: constant value"),
    ],
    support_vectors=1200,
    rows=3500,
    train_seconds=2.5,
    hints=["collect more rows"],
    search=SEARCH,
    chosen=["C"],
    positive="yes",
    threshold=0.25,
    metric="roc_auc",
    score=0.875,
    baseline=0.5,
)
VERSION = Version(
    **vars(INFO),
    name="churn",
    version=3,
    data_hash="",
    create_time=datetime(2026, 1, 2, tzinfo=UTC),
    submitter="ci",
    svmd_version="0.3.0",
    tags={},
    size_bytes=50_000,
    aliases=["prod"],
    job_id="",
    format=3,
)
EVALUATION = Evaluation(
    rows=10,
    metrics={"accuracy": 0.8, "f1": 0.75, "roc_auc": 0.9},
    classes=["no", "yes"],
    precision=[0.8, 0.8],
    recall=[0.8, 0.8],
    confusion=np.array([[4.0, 1.0], [1.0, 4.0]]),
    positive="yes",
)
DRIFT = DriftReport(rows=10, shift={"a": 0.1, "b": 0.6}, shifted=["b"], score_shift=0.2)


def test_a_table_model_prints_a_short_report():
    assert str(VERSION).splitlines() == [
        "churn:3: classifier, 2 classes (no, yes), trained on 3,500 rows in 2.5 s",
        "  score       roc_auc 0.875 (baseline 0.500: always predicting the most frequent class)",
        "  validation  4-fold cross-validation on 3,500 rows",
        "  threshold   predicts yes at probability >= 0.25: precision 0.75, recall 0.90",
        "  importance  tenure 67%, contract 33%",
        "  dropped     shop, country: constant value",
        "  hint        collect more rows",
    ]
    assert str(INFO) == str(VERSION).removeprefix("churn:3: ")


def test_a_regression_report_shows_a_positive_error_and_the_splitting():
    search = replace(SEARCH, metric="neg_mean_absolute_error", score=-1500.0, baseline=-2500.0, recall=None)
    tags = {"file.time": "date", "file.groups": "shop"}
    report = str(replace(VERSION, classes=[], search=search, threshold=None, rows=9000, tags=tags))
    assert report.startswith("churn:3: regressor, trained on 9,000 rows")
    assert "mean_absolute_error 1,500 (baseline 2,500: always predicting the mean)" in report
    assert "on a subsample of 3,500 rows, as a time series split on date, grouped by shop" in report


def test_a_matrix_model_prints_the_detailed_report():
    assert str(replace(VERSION, features=[], width=4, search=None, threshold=None)).splitlines() == [
        "churn:3 @prod",
        "  classes   no, yes",
        "  selected  C=10",
        "  options   algorithm=svc kernel=rbf",
        "  trained   on 3,500 rows in 2.50 s, KKT gap 0.001",
        "  size      1,200 support vectors, 50,000 bytes",
        "  created   2026-01-02 00:00:00 UTC by ci",
        "  columns   4",
        "",
        "  hint  collect more rows",
    ]


def test_an_evaluation_prints_its_metrics_and_confusion_matrix():
    assert str(EVALUATION).splitlines() == [
        "model on 10 rows",
        "  accuracy  0.8000",
        "  f1        0.7500  macro average",
        "  roc_auc   0.9000  for class yes",
        "",
        "true class  precision  recall  as no  as yes",
        "no          0.8        0.8     4      1",
        "yes         0.8        0.8     1      4",
    ]


def test_repr_is_one_short_line():
    assert repr(VERSION) == "<Version churn:3: classifier, 2 classes, roc_auc 0.875>"
    assert repr(INFO) == "<ModelInfo classifier, 2 classes, roc_auc 0.875>"
    assert repr(EVALUATION) == "<Evaluation model on 10 rows: accuracy 0.8, f1 0.75, roc_auc 0.9>"


@pytest.mark.parametrize("result", [INFO, VERSION, replace(VERSION, features=[]), SEARCH, EVALUATION, DRIFT])
def test_html_has_the_same_content_as_the_text(result):
    assert " ".join(ElementTree.fromstring(result._repr_html_()).itertext()).split() == str(result).split()


def test_user_text_is_escaped():
    text = "<script>&\x1b[2J\n"
    features = [Feature(text, "text", text, importance=1.0, strongest_words={text: [text]})]
    version = replace(VERSION, classes=[text, "b"], positive=text, features=features, hints=[text], tags={text: text})
    evaluation = replace(EVALUATION, classes=[text, "b"], positive=text)
    drift = replace(DRIFT, shift={text: 1.0})
    for report in (
        *(result.build_report() for result in (version, evaluation, drift)),
        version.build_detailed_report(),
    ):
        assert r"<script>&\x1b[2J\n" in report.render_text()
        assert all(line.isprintable() for line in report.render_text().split("\n"))
        assert "<script" not in report.render_html()
        assert r"&lt;script&gt;&amp;\x1b[2J\n" in report.render_html()


def test_long_fields_wrap_to_the_terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    report = replace(INFO, hints=["word " * 40]).build_report()
    assert max(map(len, report.render_text(wrap=True).splitlines()[1:])) <= 60
    assert report.render_text(wrap=True).split() == report.render_text().split()


def import_summary(edit=lambda summary: None):
    summary = model_pb2.Version(name="ignored")
    write_training_summary(summary, INFO)
    edit(summary)
    version = model_pb2.Version()
    write_array(version.classes, np.array(INFO.classes), raw=False)
    merge_training_summary(version, summary)
    return read_version(version)


def test_a_training_summary_survives_an_import():
    version = import_summary()
    for name in ("rows", "train_seconds", "hints", "search", "metric", "score", "baseline", "positive"):
        assert getattr(version, name) == getattr(INFO, name), name
    assert version.name == ""


@pytest.mark.parametrize(
    "edit",
    [
        lambda summary: setattr(summary.search, "best", 2),
        lambda summary: summary.search.points[0].options.update({"C": float("nan")}),
        lambda summary: summary.positive.texts.insert(0, "maybe"),
    ],
)
def test_an_invalid_training_summary_is_rejected(edit):
    with pytest.raises(InvalidInput, match="training_summary"):
        import_summary(edit)
