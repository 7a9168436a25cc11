"""Publishing fitted estimators with `import_model`."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

import svmd_solver
from svmd import InvalidInput
from tests.reference import make_blobs
from tests.tables import make_loans

X, Y = make_blobs(150, 4, 4, density=0.8)
STRING_LABELS = np.array(list("dacb"))[Y]


@pytest.mark.parametrize(
    ("estimator", "rows", "y"),
    [
        (svm.SVC(break_ties=True), X, STRING_LABELS),
        (svm.SVC(kernel="poly", coef0=1), sparse.csr_matrix(X), Y == 0),
        (svm.SVC(kernel="precomputed", break_ties=True), X @ X.T, Y),
        (make_pipeline(StandardScaler(), svm.NuSVC(kernel="linear", nu=0.8, break_ties=True)), X * 50, Y),
        (make_pipeline(MinMaxScaler((-1, 1)), svm.SVR()), X, X[:, 0]),
        (make_pipeline(StandardScaler(with_mean=False), svm.NuSVR()), sparse.csr_matrix(X), X[:, 0]),
        (svm.SVC(decision_function_shape="ovo"), X[:, :3], Y % 3),
        (svm.SVC(class_weight={0: 1e-3, 1: 2}, break_ties=True), X, Y),
        (svm.LinearSVC(class_weight={0: 0}), X, Y),
        (svm.OneClassSVM(), X, None),
        (svm.LinearSVC(), X, STRING_LABELS),
        (svm.LinearSVC(fit_intercept=False), X, Y % 2),
        (make_pipeline(StandardScaler(), svmd_solver.SVC(kernel="laplacian", probability=True)), X, STRING_LABELS),
    ],
)
def test_an_imported_estimator_makes_the_same_predictions(client, name, estimator, rows, y):
    client.import_model(name, estimator.fit(rows, y))
    method = "decision_function" if hasattr(estimator, "decision_function") else "predict"
    np.testing.assert_allclose(getattr(client, method)(name, rows), getattr(estimator, method)(rows), atol=1e-3)
    if y is not None and method != "predict":
        np.testing.assert_array_equal(client.predict(name, rows), estimator.predict(rows))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("y", [Y, Y % 2])
def test_an_import_preserves_probabilities(client, name, y):
    estimator = svm.SVC(probability=True, random_state=0).fit(X, y)
    client.import_model(name, estimator)
    np.testing.assert_allclose(client.predict_proba(name, X), estimator.predict_proba(X), atol=5e-3)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (make_pipeline(PCA(), svm.SVC()).fit(X, Y), "not this PCA"),
        (svm.SVC(kernel=lambda a, b: a @ b.T).fit(X, Y), "Python function"),
        (make_pipeline(FunctionTransformer(), svm.SVC()), "the step 'functiontransformer'"),
        (make_pipeline(make_pipeline(StandardScaler(), PCA()), svm.SVC()).fit(X, Y), "the step 'pca'"),
        (make_pipeline(TfidfVectorizer(), svm.LinearSVC()).fit(["aa", "bb"], [0, 1]), "the step 'tfidfvectorizer'"),
        (make_pipeline(StandardScaler(), svm.SVC().fit(X, Y)), "'standardscaler'. has not been fitted"),
        (svm.SVC(), "not been fitted"),
        (svmd_solver.TableClassifier(), "TableClassifier has not been fitted"),
        (make_pipeline(StandardScaler(), svmd_solver.TableRegressor()), "TableRegressor only on its own"),
        (None, "but not NoneType"),
        (PCA().fit(X), "but not PCA"),
    ],
)
def test_an_unsupported_estimator_is_rejected(client, name, estimator, message):
    with pytest.raises(InvalidInput, match=message):
        client.import_model(name, estimator)


def test_like_inherits_class_weights_from_an_import(client, name):
    client.import_model(name, svm.SVC(class_weight="balanced").fit(X, Y), tags={"run": 1})
    assert client.train(name, X, Y, like=name).options["class_weight"] == "balanced"


def test_an_import_preserves_column_names(client, name):
    frame = pd.DataFrame(X, columns=list("wxyz"))
    estimator = svm.SVC(break_ties=True).fit(frame, Y)
    client.import_model(name, estimator)
    for rows in (frame[list("zyxw")], X):
        np.testing.assert_array_equal(client.predict(name, rows), estimator.predict(frame))


@pytest.mark.parametrize(
    ("estimator", "target"),
    [(svmd_solver.TableClassifier(min_recall=0.9), "status"), (svmd_solver.TableRegressor(kernel="linear"), "debt")],
)
def test_an_imported_table_estimator_keeps_its_predictions_and_report(client, name, estimator, target):
    frame = make_loans(200)
    version = client.import_model(name, estimator.fit(frame, target))
    rows = frame.drop(columns=target)
    np.testing.assert_array_equal(client.predict(name, rows), estimator.predict(rows))
    assert {key: getattr(version, key) for key in vars(estimator.info_)} == vars(estimator.info_)
    assert version.score is not None
    assert str(client.describe(name)) == f"{version.ref}: {estimator.info_}"
