"""TableClassifier and TableRegressor: equality with the server, the scikit-learn API, pickling and reports."""

import doctest
import inspect
import io
import pickle
import pickletools
import re
from dataclasses import fields

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from svmd.options import TrainOptions
from svmd_results import ModelInfo
from svmd_server import load_model
from svmd_solver import InvalidInput, TableClassifier, TableRegressor
from tests.local_training import train
from tests.tables import make_birds, make_loans, make_support_requests

ESTIMATOR_TYPES = [TableClassifier, TableRegressor]
LOANS = make_loans(200)
X_LOANS, Y_LOANS = LOANS[["debt", "age"]], LOANS.status
FRAME_CONVERTERS = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.table}


def make_orders(row_count=150):
    """Return a table with every column type, and with the dtypes and labels that an upload converts."""
    rng = np.random.default_rng(0)
    price = rng.lognormal(3, 1, row_count)
    total = price + rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "price": price.astype(np.float32),
            "discount": rng.random(row_count).astype(np.float16),
            "quantity": rng.integers(0, 200, row_count).astype(np.uint8),
            "is_gift": rng.random(row_count) < 0.5,
            "store": pd.Categorical(rng.integers(0, 4, row_count)),
            "region": rng.choice(["north", "south", None], row_count),
            "created": pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(np.arange(row_count) * 7, "h"),
            "embedding": list(rng.normal(size=(row_count, 6))),
            "customer": rng.integers(0, 40, row_count).astype(np.int16),
            "weight": rng.integers(0, 4, row_count).astype(np.int8),
            "total": total,
            "formatted_total": [f"${100 * value:,.2f}" for value in np.abs(total)],
            "size": np.where(total > 20, "grand", rng.choice(["caf\u00e9", "cafe\u0301"], row_count)),
            "tier": (total > 20).astype(np.uint8),
        }
    )


def select_orders(target):
    return make_orders().drop(columns=list({"total", "formatted_total", "size", "tier"} - {target}))


# Each case has the estimator, X, and the arguments of `fit`.
SERVER_CASES = {
    "multiclass": (TableClassifier(class_weight={"Adelie": 2}, ignore="bill"), make_birds(), {"y": "species"}),
    "threshold": (TableClassifier(min_recall=0.9, random_state=3), X_LOANS, {"y": Y_LOANS}),
    "text": (TableClassifier(), make_support_requests(150), {"y": "team"}),
    "manual": (TableClassifier(C=3, kernel="poly", degree=2, scale="minmax"), LOANS, {"y": "status"}),
    "grid": (TableClassifier(metric="f1", search={"grid": {"C": [1, 10]}, "folds": 3}), LOANS, {"y": "status"}),
    "unicode labels": (TableClassifier(), select_orders("size"), {"y": "size", "sample_weight": "weight"}),
    "uint8 labels": (TableClassifier(probability=False), select_orders("tier"), {"y": "tier", "groups": "customer"}),
    "regression": (TableRegressor(time="created"), select_orders("total"), {"y": "total"}),
    "formatted target": (TableRegressor(kernel="rbf"), select_orders("formatted_total"), {"y": "formatted_total"}),
    "text regression": (TableRegressor(text=["body"]), make_support_requests(150), {"y": "size"}),
    "polars": (TableRegressor(), pl.from_pandas(select_orders("total").drop(columns="discount")), {"y": "total"}),
    "arrow": (TableClassifier(), pa.table(select_orders("size")), {"y": "size"}),
    "records": (TableClassifier(), make_birds().to_dict("records"), {"y": "species"}),
}


@pytest.fixture(scope="module")
def classifier():
    return TableClassifier(min_recall=0.8).fit(LOANS, "status")


@pytest.mark.parametrize("case", SERVER_CASES)
def test_model_file_and_report_match_the_server(client, name, tmp_path, case):
    estimator, X, arguments = SERVER_CASES[case]
    estimator = clone(estimator).fit(X, **arguments)
    options = {key: value for key, value in estimator.get_params().items() if value is not None and key != "verbose"}
    version = client.train(name, X, **arguments, **options)
    assert estimator.to_bytes() == client.export_model(name, tmp_path / "model.svmd").read_bytes()
    for field in {field.name for field in fields(ModelInfo)} - {"train_seconds"}:
        assert getattr(estimator.info_, field) == getattr(version, field), field
    np.testing.assert_array_equal(estimator.predict(X), client.predict(name, X))


def test_imported_estimator_keeps_its_predictions_and_report(client, name, classifier):
    version = client.import_model(name, classifier)
    for field in ("score", "baseline", "metric", "search", "features", "threshold", "positive", "rows", "hints"):
        assert getattr(version, field) == getattr(classifier.info_, field), field
    np.testing.assert_array_equal(client.predict_proba(name, LOANS), classifier.predict_proba(LOANS))
    np.testing.assert_allclose(
        client.explain(name, LOANS[:3]).contributions, classifier.explain(LOANS[:3]).contributions
    )


def test_parameters_cover_the_options_of_client_train():
    parameters = {name for estimator_type in ESTIMATOR_TYPES for name in estimator_type().get_params()}
    fit_arguments, server_options = {"sample_weight", "groups"}, {"like", "tags", "deadline", "request_id"}
    assert parameters - {"verbose"} == TrainOptions.__optional_keys__ - fit_arguments - server_options


def test_fitted_attributes():
    model = TableClassifier(C=1).fit(make_birds(), "species", groups="Row")
    assert model.classes_.tolist() == ["=Gentoo", "Adelie", "Chinstrap"]
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (4, ["ring", "Mass", "bill", "island"])
    assert model.columns == ["Mass", "bill", "island"]
    assert model.predict_proba(make_birds(5)).shape == model.decision_function(make_birds(5)).shape == (5, 3)
    assert model.score(make_birds(), "species") == np.mean(model.predict(make_birds()) == make_birds().species)
    assert not hasattr(TableClassifier(probability=False), "predict_proba")


def test_regressor_scores_a_formatted_target():
    table = select_orders("formatted_total")
    assert TableRegressor(C=1e5).fit(table, "formatted_total").score(table, "formatted_total") > 0.9


def test_estimator_type_fixes_the_task():
    codes = np.arange(120) % 30 * 5  # A server would infer regression for these, and classes for `codes % 3`.
    assert len(TableClassifier(C=1).fit({"x": codes}, codes).classes_) == 30
    assert TableRegressor(C=1).fit({"x": codes % 3}, codes % 3).info_.options["algorithm"] == "svr"
    assert is_classifier(TableClassifier())
    assert is_regressor(TableRegressor())


@pytest.mark.parametrize(
    ("estimator", "X", "y", "message"),
    [
        (TableClassifier(), LOANS, "debt", "y is continuous .* use TableRegressor"),
        (TableRegressor(), LOANS, "status", "needs numbers in y, but it has 'good'; use TableClassifier"),
        (TableClassifier(algorithm="one_class"), LOANS, "status", "needs a classifier"),
        (TableClassifier(metric="r2"), LOANS, "status", "needs a classifier"),
        (TableRegressor(algorithm="svc"), LOANS, "debt", "needs a regressor"),
        (TableClassifier(), LOANS, None, "requires y"),
        (TableClassifier(), LOANS, "target", "no column"),
        (TableClassifier(), LOANS[:0], "status", "empty"),
        (TableClassifier(), sparse.csr_array(X_LOANS), Y_LOANS, "takes a table"),
        (TableClassifier(C=-1), LOANS, "status", "greater than 0"),
        (TableClassifier(min_recall="high"), LOANS, "status", "min_recall is 'high'"),
        (TableClassifier(search=True), LOANS, "status", "search is True"),
        (TableClassifier(search={"folds": 2.5}), LOANS, "status", "folds is 2.5"),
    ],
)
def test_invalid_fit_is_rejected(estimator, X, y, message):
    with pytest.raises(InvalidInput, match=message):
        estimator.fit(X, y)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function", "explain"])
def test_unfitted_estimator_raises_not_fitted(method):
    with pytest.raises(NotFittedError):
        getattr(TableClassifier(), method)(LOANS)
    with pytest.raises(NotFittedError):
        TableClassifier().to_bytes()


@pytest.mark.parametrize("library", FRAME_CONVERTERS)
def test_cross_val_score_and_permutation_importance(library):
    frame = make_birds()
    X, y = FRAME_CONVERTERS[library](frame[["Mass", "island"]].assign(noise=frame.bill.isna())), frame.species
    model = TableClassifier(C=1)
    assert cross_val_score(model, X, y, cv=3, scoring="roc_auc_ovr", error_score="raise").min() > 0.85
    importances = permutation_importance(model.fit(X, y), X, y, n_repeats=2, random_state=0).importances_mean
    assert importances[:2].min() > importances[2] + 0.05


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame.drop(columns="age")), TableRegressor())
    search = GridSearchCV(pipeline, {"tableregressor__C": [1e-6, None]}, cv=2).fit(X_LOANS, 3 * X_LOANS.debt)
    assert search.best_params_ == {"tableregressor__C": None}
    assert search.best_score_ > 0.95


def test_array_columns_are_matched_by_position():
    pipeline = make_pipeline(StandardScaler(), TableClassifier(C=1)).fit(X_LOANS, Y_LOANS)
    assert pipeline[-1].feature_names_in_.tolist() == ["x0", "x1"]
    assert pipeline.score(X_LOANS, Y_LOANS) > 0.85
    with pytest.raises(InvalidInput, match="3 columns, but this model takes a table with the 2 columns x0, x1"):
        pipeline[-1].predict(np.zeros((1, 3)))


def test_pickle_holds_the_model_file_and_the_report_but_no_internal_class(classifier):
    data = pickle.dumps(classifier)
    restored = pickle.loads(data)
    assert (restored.to_bytes(), restored.info_) == (classifier.to_bytes(), classifier.info_)
    assert restored.get_params() == classifier.get_params()
    np.testing.assert_array_equal(restored.predict_proba(LOANS), classifier.predict_proba(LOANS))
    strings = {argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)}
    assert {text for text in strings if text.startswith("svmd")} == {"svmd_solver", "svmd_model_file", "svmd_report"}
    assert pickle.loads(pickle.dumps(TableRegressor(C=2))).C == 2
    assert not hasattr(clone(classifier), "info_")


@pytest.mark.parametrize(
    ("arguments", "type_name", "classes"),
    [
        ({"y": "status"}, "TableClassifier", ["bad", "good"]),
        ({"y": "debt"}, "TableRegressor", []),
        ({"algorithm": "one_class"}, "LocalModel", [-1, 1]),
    ],
)
def test_load_model_returns_the_type_for_the_task(tmp_path, arguments, type_name, classes):
    trained = train(LOANS, kernel="rbf", **arguments)
    (tmp_path / "model.svmd").write_bytes(trained.model_file)
    model = pickle.loads(pickle.dumps(load_model(tmp_path / "model.svmd")))
    assert (type(model).__name__, model.classes.tolist()) == (type_name, classes)
    assert model.columns == [column for column in LOANS if column != arguments.get("y")]
    np.testing.assert_array_equal(model.predict(LOANS), trained.predict(LOANS))
    np.testing.assert_array_equal(model.decision_function(LOANS), trained.decision_function(LOANS))


def test_fitted_estimator_prints_and_displays_its_report(classifier):
    assert str(classifier) == str(classifier.info_)
    assert "roc_auc" in str(classifier)
    assert classifier._repr_mimebundle_()["text/html"] == classifier._repr_html_() == classifier.info_._repr_html_()
    assert repr(classifier) == str(clone(classifier)) == "TableClassifier(min_recall=0.8)"
    assert "min_recall" in clone(classifier)._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(("is_terminal", "verbose"), [(True, True), (True, False), (False, True)])
def test_progress_is_shown_only_on_a_terminal(monkeypatch, is_terminal, verbose):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stderr)
    TableClassifier(C=1, verbose=verbose).fit(LOANS, "status")
    if is_terminal and verbose:
        assert re.search(r"searching, \d+ of \d+.*training.*\r +\r$", stderr.getvalue())
    else:
        assert "\r" not in stderr.getvalue()


@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
def test_docstring_covers_every_parameter_and_its_example_runs(estimator_type):
    docstring = inspect.getdoc(estimator_type)
    entries = re.findall(r"^([\w, ]+) : .*default=(\w+)$", docstring, re.MULTILINE)
    documented = {name: default for names, default in entries for name in names.split(", ")}
    assert documented == {name: repr(value) for name, value in estimator_type().get_params().items()}
    example = doctest.DocTestParser().get_doctest(docstring, {}, estimator_type.__name__, None, None)
    assert doctest.DocTestRunner().run(example) == (0, 4)
