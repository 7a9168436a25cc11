"""A raw table gets a good model with no options. Most cases are tables on which scikit-learn's defaults fail."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import r2_score, roc_auc_score

from tests.local_training import cross_validate, train
from tests.tables import make_birds, make_loans


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def train_and_predict(frame, y, **keywords):
    """Train on the first three quarters of the rows. Return the model's info, and y_true and y_pred for the rest."""
    train_size = 3 * len(frame) // 4
    model = train(frame[:train_size], y[:train_size], **keywords)
    return model.info, np.asarray(y[train_size:]), model.predict(frame[train_size:])


def compute_test_accuracy(frame, y, **keywords):
    _, y_true, y_pred = train_and_predict(frame, y, **keywords)
    return np.mean(y_pred == y_true)


def make_noise(rng, row_count, column_count=3):
    return pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("noise")


def make_imbalanced_loans(row_count, seed):
    """Return a table in which 5% of the loans are bad, and no row is more likely bad than good."""
    rng = np.random.default_rng(seed)
    frame = make_noise(rng, row_count)
    return frame, np.where(rng.random(row_count) < 1 / (1 + np.exp(3.4 - frame.noise0)), "bad", "good")


@pytest.mark.parametrize("keywords", [{}, {"kernel": "rbf", "C": 10}])
def test_column_offsets_do_not_matter(rng, keywords):
    position = rng.random((800, 2))
    frame = pd.DataFrame({"latitude": 42 + position[:, 0] / 10, "longitude": -93.7 + position[:, 1] / 10})
    assert compute_test_accuracy(frame, (3 * position).astype(int) @ [3, 1], **keywords) > 0.88


@pytest.mark.parametrize("product_count", [3, 30])
def test_rows_that_are_equal_by_chance_are_split_across_folds(rng, product_count):
    products = rng.integers(0, product_count, 3000)
    info = train({"product": [f"p{product}" for product in products]}, products % 3, search={}).info
    assert (info.score, info.hints) == (1.0, [])


@pytest.mark.parametrize("keywords", [{}, {"kernel": "rbf"}, {"algorithm": "nu_svr"}])
def test_regression_does_not_depend_on_the_target_scale(rng, keywords):
    frame = make_noise(rng, 600)
    y = frame.noise0 + np.sin(2 * frame.noise1) + rng.normal(0, 0.1, 600)
    scores = []
    for target in (0.994 + y / 400, (180_000 + 40_000 * y).round().astype(int)):
        info, y_true, y_pred = train_and_predict(frame, target, **keywords)
        assert info.metric == "r2"
        scores.append(r2_score(y_true, y_pred))
    assert min(scores) > 0.9
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


def test_missingness_can_be_the_signal(rng):
    y = rng.random(600) < 0.3
    assert compute_test_accuracy(make_noise(rng, 600).assign(income=np.where(y, np.nan, rng.normal(size=600))), y) == 1


def test_sentinel_value_does_not_distort_the_scaling(rng):
    x = rng.normal(size=1600)
    frame = make_noise(rng, 1600).assign(x=np.where(rng.random(1600) < 0.005, -9999, x))
    assert compute_test_accuracy(frame, x > 0) >= 0.97


def test_unique_years_are_a_numeric_column(rng):
    years = rng.permutation(np.arange(1940, 2020))
    info, y_true, y_pred = train_and_predict(pd.DataFrame({"year": years}), years / 7 + rng.normal(0, 0.2, 80))
    assert info.features[0].kind == "numeric"
    assert r2_score(y_true, y_pred) > 0.95


def test_pixel_columns_are_scaled_together(rng):
    X, y = load_digits(return_X_y=True, as_frame=True)
    order = rng.permutation(len(y))
    assert compute_test_accuracy(X.iloc[order], y.to_numpy()[order]) > 0.98


def test_feature_weights_find_the_relevant_columns(rng):
    frame = make_noise(rng, 1000, 14)
    info, y_true, y_pred = train_and_predict(frame, frame.noise0 * frame.noise1 > 0)
    ranked = sorted(info.features, key=lambda feature: -feature.importance)
    assert {feature.name for feature in ranked[:2]} == {"noise0", "noise1"}
    assert sum(feature.importance for feature in ranked) == pytest.approx(1)
    assert np.mean(y_pred == y_true) > 0.9


def test_rare_class_is_ranked_well_and_its_low_recall_is_reported():
    model = train(*make_imbalanced_loans(3000, 0))
    frame, y = make_imbalanced_loans(5000, 1)
    assert roc_auc_score(y == "bad", model.predict_proba(frame)[:, 0]) > 0.71
    (hint,) = model.info.hints
    assert "rarely predicts 'bad'" in hint
    assert "min_recall" in hint


@pytest.mark.parametrize("keywords", [{}, {"C": 1}])
def test_class_weights_change_the_labels_but_not_the_probabilities(keywords):
    model = train(*make_imbalanced_loans(3000, 0), class_weight="balanced", **keywords)
    frame, y = make_imbalanced_loans(5000, 1)
    assert model.predict_proba(frame)[:, 0].mean() == pytest.approx(np.mean(y == "bad"), abs=0.012)
    assert np.mean(model.predict(frame)[y == "bad"] == "bad") > 0.55


def test_disabling_probabilities_changes_no_label():
    calibrated, uncalibrated = train(make_loans(), "status"), train(make_loans(), "status", probability=False)
    frame = make_loans(seed=1)
    y_pred = calibrated.predict(frame)
    assert (uncalibrated.predict(frame) == y_pred).all()
    assert ((calibrated.decision_function(frame) > 0) == (y_pred == "good")).all()
    assert "class_weight" not in uncalibrated.info.options
    assert uncalibrated.predict_proba(frame) is None


def test_user_options_are_kept(rng):
    frame = make_noise(rng, 200)
    automatic = train(frame, 50 * frame.noise0, epsilon=2.5, tol=0.01).info
    assert (automatic.options["epsilon"], automatic.options["tol"]) == (2.5, 0.01)
    assert set(automatic.chosen) == {"kernel", "gamma", "C"}
    manual = train(frame, 50 * frame.noise0, C=3).info
    assert (manual.options["C"], manual.options["kernel"], len(manual.search.points)) == (3, "rbf", 1)
    assert manual.options["epsilon"] == pytest.approx(np.std(5 * frame.noise0))


@pytest.mark.parametrize("target", ["status", "debt"])
@pytest.mark.parametrize("seed", range(2))
def test_extended_search_never_scores_worse_on_the_same_folds(target, seed):
    frame = make_loans(300, seed)
    default = train(frame, target).info.search
    extended = train(frame, target, search={}).info.search
    assert extended.best.score >= default.best.score
    assert len(extended.points) > len(default.points)
    assert cross_validate(frame, target).score == default.score


def test_selection_does_not_depend_on_the_thread_count():
    scores = [train(make_loans(), "status", n_jobs=n_jobs).decision_function(make_loans()) for n_jobs in (1, 2)]
    np.testing.assert_array_equal(*scores)


def test_large_table_is_searched_on_a_subsample():
    model = train(make_loans(12_000), "status")
    assert 5000 <= model.info.search.rows < 5500
    frame = make_loans(5000, seed=1)
    assert model.predict_proba(frame)[:, 0].mean() == pytest.approx(np.mean(frame.status == "bad"), abs=0.01)


def test_small_table_gets_default_options_and_a_hint():
    model = train(make_birds(20), "species")
    assert model.info.search is None
    assert "too few rows" in model.info.hints[0]
    frame = make_birds(seed=1)
    assert np.mean(model.predict(frame) == frame.species) > 0.6
