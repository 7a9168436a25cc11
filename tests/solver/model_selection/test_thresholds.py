"""A decision threshold is tuned on out-of-fold predictions, is stored in the model, and holds on new rows."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, precision_score, recall_score

from svmd_table.errors import InvalidInput
from tests.calibration_data import make_threshold_table
from tests.local_training import train
from tests.reference import make_blobs
from tests.tables import make_birds, make_loans

TRAIN = make_loans(2000)
TEST = make_loans(6000, seed=1)


@pytest.fixture(scope="module")
def default_model():
    return train(TRAIN, "status")


@pytest.mark.parametrize(
    ("convert", "options"),
    [(lambda frame: frame[["debt", "age"]], {}), (lambda frame: frame[["debt"]].to_numpy(), {"kernel": "linear"})],
    ids=["table", "matrix"],
)
def test_goal_holds_on_new_rows(convert, options):
    is_bad = TEST.status == "bad"
    y_pred = train(convert(TRAIN), TRAIN.status, min_precision=0.9, **options).predict(convert(TEST))
    # Between training sets of this size, the precision has a standard deviation of 0.035.
    assert precision_score(is_bad, y_pred == "bad") == pytest.approx(0.9, abs=0.07)
    y_pred = train(convert(TRAIN), TRAIN.status, min_recall=0.95, **options).predict(convert(TEST))
    assert recall_score(is_bad, y_pred == "bad") > 0.92
    assert precision_score(is_bad, y_pred == "bad") > 0.35


def test_fixed_threshold_changes_only_the_labels(default_model):
    model = train(TRAIN, "status", positive="bad", threshold=0.1)
    assert (model.info.threshold, model.info.positive, model.info.chosen) == (0.1, "bad", default_model.info.chosen)
    probabilities = model.predict_proba(TEST)
    np.testing.assert_allclose(probabilities, default_model.predict_proba(TEST), atol=1e-9)
    assert ((model.predict(TEST) == "bad") == (probabilities[:, 0] >= 0.1)).all()


def test_metric_tunes_the_threshold(default_model):
    tuned_score = balanced_accuracy_score(TEST.status, train(TRAIN, "status", metric="balanced_accuracy").predict(TEST))
    assert tuned_score > balanced_accuracy_score(TEST.status, default_model.predict(TEST)) + 0.05


def test_threshold_applies_to_one_of_many_classes():
    frame = make_birds(2000, seed=1)
    y_pred = train(make_birds(600), "species", positive="Adelie", min_recall=0.99).predict(frame)
    assert np.mean(y_pred[frame.species == "Adelie"] == "Adelie") > 0.96
    assert len(set(y_pred)) == 3


def test_unattainable_goal_reports_the_best_precision():
    with pytest.raises(InvalidInput, match=r"best attainable precision is 0\.\d+"):
        train(*make_blobs(600, spread=8.0), min_precision=0.99, min_recall=0.9)


@pytest.mark.parametrize(
    ("target", "keywords", "message"),
    [
        ("species", {"threshold": 0.3}, "name it as positive"),
        ("species", {"threshold": 1, "positive": "Adelie"}, "between 0 and 1"),
        ("species", {"threshold": 0.3, "min_recall": 0.3}, "not both"),
        ("species", {"min_recall": 0.3, "probability": False}, "probability=False"),
        ("species", {"min_recall": 0.3, "positive": "Dodo"}, "the classes are"),
        ("Mass", {"min_recall": 0.3, "algorithm": "svr"}, "for a classifier"),
    ],
)
def test_invalid_goal_is_rejected(target, keywords, message):
    with pytest.raises(InvalidInput, match=message):
        train(make_birds(), target, **keywords)


@pytest.mark.parametrize("row_count", [6000, 9000])
def test_high_precision_holds_for_the_final_model_with_most_of_the_recall(row_count):
    frame, y = make_threshold_table(40_000, seed=99)
    attainable_recall = 0.29  # That of the best threshold on x0, at a precision of 0.85.
    precisions = []
    for seed in range(3):
        y_pred = train(*make_threshold_table(row_count, seed), min_precision=0.85).predict(frame)
        precisions.append(y[y_pred].mean())
        assert y_pred[y].mean() > 0.7 * attainable_recall
    assert np.mean(precisions) == pytest.approx(0.85, abs=0.025)


def test_precision_is_met_and_reported_without_bias():
    frame, y = make_threshold_table(20_000, seed=99, cutoff=1.2)
    models = [train(*make_threshold_table(1000, seed, cutoff=1.2), min_precision=0.8) for seed in range(10)]
    reported = [model.info.search.precision for model in models]
    actual = [y[model.predict(frame)].mean() for model in models]
    assert np.mean(actual) == pytest.approx(0.8, abs=0.02)
    assert np.mean(reported) == pytest.approx(np.mean(actual), abs=0.025)
    assert min(reported) < 0.8  # On the rows that selected the threshold, it would always meet the goal.


def test_tuned_threshold_leaves_the_probabilities_of_a_matrix_unchanged():
    frame, y = make_threshold_table(1000, seed=0)
    X = frame.to_numpy()
    expected = train(X, y, probability=True).predict_proba(X)
    np.testing.assert_array_equal(train(X, y, probability=True, min_recall=0.8).predict_proba(X), expected)
