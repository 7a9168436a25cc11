"""Evaluation metrics, compared with scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from svmd_solver.model_selection import Metric
from svmd_solver.pipeline import StreamingEvaluator
from svmd_solver.pipeline.evaluation import ScoreSketch
from svmd_table import as_data_set
from svmd_table.errors import InvalidInput
from tests.local_training import train
from tests.reference import make_blobs
from tests.solver.pipeline.helpers import evaluate

X, Y = make_blobs(300, 4, 3, 1.5)
WEIGHTS = np.linspace(0.5, 2, 300)


@pytest.fixture(scope="module")
def classifier():
    return train(X, Y, probability=True)


def test_classification_metrics_match_scikit_learn(classifier):
    y_pred = classifier.predict(X)
    result = evaluate(classifier.pipeline, X, Y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(result.confusion, metrics.confusion_matrix(Y, y_pred, sample_weight=WEIGHTS))
    precision, recall, _, _ = metrics.precision_recall_fscore_support(Y, y_pred, average=None, sample_weight=WEIGHTS)
    np.testing.assert_allclose([result.precision, result.recall], [precision, recall])
    probabilities = classifier.predict_proba(X)
    assert result.log_loss == pytest.approx(metrics.log_loss(Y, probabilities, sample_weight=WEIGHTS))


def test_unknown_labels_are_appended_to_the_classes(classifier):
    assert evaluate(classifier.pipeline, X, np.where(Y == 2, 7, Y)).classes == [0, 1, 2, 7]


def test_labels_of_another_type_are_rejected(classifier):
    with pytest.raises(InvalidInput, match="labels like '"):
        evaluate(classifier.pipeline, X, Y.astype(str))


def test_text_weights_are_rejected(classifier):
    with pytest.raises(InvalidInput, match="holds text"):
        evaluate(classifier.pipeline, X, Y, sample_weight=["heavy"] * 300)


def test_chunks_give_the_metrics_of_all_rows_and_errors_with_absolute_row_numbers(classifier):
    evaluator = StreamingEvaluator(classifier.pipeline, np.empty(0))
    for rows in np.split(np.arange(300), 3):
        evaluator.add_chunk(as_data_set(X[rows], Y[rows], None, None))
    result, expected = evaluator.compute_result(), evaluate(classifier.pipeline, X, Y)
    assert (result.metrics, result.drift) == (expected.metrics, expected.drift)
    with pytest.raises(InvalidInput, match="NaN at row 300"):
        evaluator.add_chunk(as_data_set(X[:1] * np.nan, Y[:1], None, None))


def test_regression_metrics_match_scikit_learn():
    y = X[:, 0]
    regressor = train(X, y, algorithm="svr")
    y_pred = regressor.predict(X)
    expected = {
        "r2": metrics.r2_score(y, y_pred),
        "mean_absolute_error": metrics.mean_absolute_error(y, y_pred),
        "root_mean_squared_error": metrics.root_mean_squared_error(y, y_pred),
    }
    assert evaluate(regressor.pipeline, X, y).metrics == pytest.approx(expected)


def test_roc_auc_handles_ties_and_weights():
    scores = X[:, :3].round()
    by_class = [metrics.roc_auc_score(label == Y, scores[:, label], sample_weight=WEIGHTS) for label in range(3)]
    assert Metric("roc_auc", 3).evaluate(Y, Y, scores, WEIGHTS).score == pytest.approx(np.mean(by_class))


@pytest.mark.parametrize("probability", [False, True])
def test_binary_ranking_metrics_use_the_requested_or_the_minority_class(probability):
    y = np.where(Y == 1, "bad", "good")
    weights = np.linspace(0, 2, 300)
    model = train(X, y, probability=probability)
    y_pred = model.predict(X)
    scores = model.decision_function(X)
    for requested, positive, sign in ((None, "bad", -1), ("good", "good", 1)):
        result = evaluate(model.pipeline, X, y, sample_weight=weights, positive=requested)
        arguments = {"y_true": y == positive, "y_score": sign * scores, "sample_weight": weights}
        assert result.positive == positive
        assert result.roc_auc == pytest.approx(metrics.roc_auc_score(**arguments))
        assert result.average_precision == pytest.approx(metrics.average_precision_score(**arguments))
        assert result.baselines["average_precision"] == pytest.approx(np.average(y == positive, weights=weights))
        averaging = {"pos_label": requested} if requested else {"average": "macro"}
        assert result.metrics["f1"] == pytest.approx(metrics.f1_score(y, y_pred, sample_weight=weights, **averaging))
    with pytest.raises(InvalidInput, match="positive is 'ugly', but must be a class"):
        evaluate(model.pipeline, X, y, positive="ugly")
    assert evaluate(model.pipeline, X[Y == 1], y[Y == 1]).roc_auc is None


def test_multiclass_ranking_metrics_are_one_vs_rest_macro_averages(classifier):
    probabilities = classifier.predict_proba(X)
    result = evaluate(classifier.pipeline, X, Y)
    assert result.roc_auc == pytest.approx(metrics.roc_auc_score(Y, probabilities, multi_class="ovr"))
    assert result.average_precision == pytest.approx(metrics.average_precision_score(np.eye(3)[Y], probabilities))
    assert result.curve is None
    assert result.baselines["balanced_accuracy"] == pytest.approx(1 / 3)


def test_precision_recall_curve_is_subsampled_and_each_point_is_exact():
    X, y = make_blobs(3000, 4, 3, 2)
    model = train(X[:300], y[:300], probability=True)
    curve = evaluate(model.pipeline, X, y, positive=2).curve
    assert 100 < len(curve.thresholds) <= 500
    assert curve.recall[-1] == 1
    is_flagged = model.predict_proba(X)[:, 2] >= curve.thresholds[:, None]
    np.testing.assert_allclose(curve.precision, (is_flagged & (y == 2)).sum(axis=1) / is_flagged.sum(axis=1))


def test_score_sketch_stays_within_its_capacity_and_approximates_the_metrics():
    rng = np.random.default_rng(0)
    is_positive = rng.random(200_000) < 0.01
    scores = rng.normal(2.0 * is_positive)
    sketch = ScoreSketch(capacity=2000)
    for rows in np.split(np.arange(len(scores)), 100):
        sketch.add(scores[rows], is_positive[rows], np.ones(len(rows)))
    assert sketch.compute_curve().row_counts[-1] <= 2000
    assert sketch.compute_metric("roc_auc") == pytest.approx(metrics.roc_auc_score(is_positive, scores), abs=1e-3)
    expected = metrics.average_precision_score(is_positive, scores)
    assert sketch.compute_metric("average_precision") == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize(("inlier", "outlier"), [(0, 1), (1, 0), ("ok", "fire"), (False, True)])
def test_one_class_evaluation_requires_the_outlier_label(inlier, outlier):
    model = train(X, algorithm="one_class", nu=0.05)
    X_test = np.vstack([X, X[:30] + 50])
    y = [inlier] * 300 + [outlier] * 30
    with pytest.raises(InvalidInput, match="name the label that marks an outlier"):
        evaluate(model.pipeline, X_test, y)
    with pytest.raises(InvalidInput, match="but y has only"):
        evaluate(model.pipeline, X_test, y, positive="other")
    result = evaluate(model.pipeline, X_test, y, positive=outlier)
    assert result.accuracy > 0.9
    assert result.recall[result.classes.index(-1)] == result.roc_auc == 1
    assert evaluate(model.pipeline, X_test, [1] * 300 + [-1] * 30).accuracy == result.accuracy
