"""Importing a CalibratedClassifierCV, a LinearSVR, and a LinearSVC with an L1 penalty."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmd import InvalidInput
from svmd_solver import SVC
from tests.reference import make_blobs


def make_calibrated(estimator, **options):
    return CalibratedClassifierCV(estimator, **{"ensemble": False, **options})


ESTIMATOR_FACTORIES = {
    "SVC": lambda X, y: make_calibrated(svm.SVC()),
    "LinearSVC": lambda X, y: make_calibrated(svm.LinearSVC()),
    "svmd's": lambda X, y: make_calibrated(SVC(class_weight={0: 5})),
    "scaler inside": lambda X, y: make_calibrated(make_pipeline(StandardScaler(), svm.SVC())),
    "scaler outside": lambda X, y: make_pipeline(StandardScaler(), make_calibrated(svm.SVC())),
    "frozen": lambda X, y: CalibratedClassifierCV(FrozenEstimator(svm.SVC().fit(X, y))),
}


@pytest.mark.parametrize("class_count", [2, 3, 5])
@pytest.mark.parametrize("kind", ESTIMATOR_FACTORIES)
def test_imported_probabilities_match_the_estimator(client, name, kind, class_count):
    X, y = make_blobs(400, class_count=class_count, spread=1.5)
    fitted = ESTIMATOR_FACTORIES[kind](X[:200], y[:200]).fit(X[:200], y[:200])
    client.import_model(name, fitted)
    np.testing.assert_allclose(client.predict_proba(name, X), fitted.predict_proba(X), atol=1e-3)
    np.testing.assert_array_equal(client.predict(name, X), fitted.predict(X))


@pytest.mark.parametrize("options", [{"ensemble": True}, {"method": "isotonic"}])
def test_other_calibrations_are_rejected(client, name, options):
    with pytest.raises(InvalidInput, match="ensemble=False"):
        client.import_model(name, make_calibrated(svm.SVC(), **options).fit(*make_blobs()))


def test_calibration_of_probabilities_is_rejected(client, name):
    with pytest.raises(InvalidInput, match="without probability=True"):
        client.import_model(name, make_calibrated(SVC(probability=True)).fit(*make_blobs()))


@pytest.mark.parametrize("estimator", [svm.LinearSVR(max_iter=100_000), svm.LinearSVC(penalty="l1")])
def test_imported_linear_model_matches_the_estimator(client, name, estimator):
    X, y = make_blobs(class_count=3)
    client.import_model(name, estimator.fit(X, y))
    np.testing.assert_allclose(client.predict(name, X), estimator.predict(X), atol=1e-9)
