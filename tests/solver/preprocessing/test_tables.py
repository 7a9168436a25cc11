"""Preprocessing as part of a trained table model."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from svmd_solver import TableClassifier, TableRegressor
from tests.tables import make_birds


def sample_timestamps(start, day_count, row_count):
    seconds = np.random.default_rng(0).integers(0, day_count * 86_400, row_count)
    return pd.Series(pd.Timestamp(start) + pd.to_timedelta(seconds, "s"))


FRAME = make_birds()
TRAINING_TIMES = sample_timestamps("2023-01-01", 730, 1200)
LATER_TIMES = sample_timestamps("2025-01-01", 365, 600)
PERIODIC_TARGETS = {
    "weekend": lambda times: times.dt.day_of_week >= 5,
    "before five": lambda times: times.dt.hour < 5,
    "summer": lambda times: times.dt.month.isin([6, 7, 8]),
}


def test_preprocessing_matches_a_scikit_learn_pipeline():
    model = TableClassifier(kernel="rbf", tol=1e-6).fit(FRAME, "species")
    kinds = {"Row": "ignored", "ring": "ignored", "Mass": "numeric", "bill": "numeric", "island": "categorical"}
    assert {feature.name: feature.kind for feature in model.info_.features} == kinds
    assert model.info_.options["scale"] == "standard"
    numeric = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    transformer = make_column_transformer((numeric, ["Mass", "bill"]), (OneHotEncoder(), ["island"]))
    gamma = 1 / transformer.fit_transform(FRAME).var(axis=0).sum()
    reference = make_pipeline(transformer, svm.SVC(gamma=gamma, tol=1e-6)).fit(FRAME, FRAME.species)
    X_test = make_birds(seed=1)
    np.testing.assert_allclose(model.decision_function(X_test), reference.decision_function(X_test), atol=1e-3)


def test_every_container_gives_the_same_model():
    frame = FRAME[FRAME.species != "Chinstrap"]
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    tables = [
        frame,
        frame.convert_dtypes(),
        frame.astype({"island": "category", "Mass": int}),
        pl.DataFrame(records),
        records,
    ]
    scores = [TableClassifier().fit(table, "species").decision_function(table) for table in tables]
    for actual in scores[1:]:
        np.testing.assert_array_equal(actual, scores[0])


def test_pixels_are_not_scaled():
    X, y = load_digits(return_X_y=True, as_frame=True)
    assert TableClassifier(C=1).fit(X, y).info_.options["scale"] == "none"


def test_an_arrow_table_with_a_decimal_target_trains():
    table = pa.table({"size": np.linspace(0, 1, 40), "price": [Decimal(row) / 4 for row in range(40)]})
    assert TableRegressor(C=100).fit(table, "price").score(table, "price") > 0.99


@pytest.mark.parametrize("get_target", PERIODIC_TARGETS.values(), ids=PERIODIC_TARGETS)
def test_a_periodic_pattern_generalizes_to_later_dates(get_target):
    model = TableClassifier().fit({"at": TRAINING_TIMES}, get_target(TRAINING_TIMES))
    assert model.info_.features[0].treatment == "datetime, encoded as trend, weekday, season, hour"
    assert model.score({"at": LATER_TIMES}, get_target(LATER_TIMES)) >= 0.97


def test_a_time_of_day_without_a_date_is_encoded_as_its_hour():
    model = TableClassifier().fit({"at": TRAINING_TIMES.dt.strftime("%H:%M")}, TRAINING_TIMES.dt.hour < 5)
    assert model.info_.features[0].treatment == "datetime, encoded as hour"
    assert model.predict({"at": ["2:30 am", "14:00:05"]}).tolist() == [True, False]
