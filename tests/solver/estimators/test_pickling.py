"""A pickle holds the parameters, the fitted attributes and the model file, and no internal name."""

import io
import pickle

import numpy as np
import pytest

import svmd_solver
from tests.stored import cases


class Recorder(pickle.Unpickler):
    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.names = set()

    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


@pytest.mark.parametrize("name", cases.ESTIMATORS)
def test_a_pickle_names_only_the_public_class(name):
    class_name, parameters, X, y, rows = cases.ESTIMATORS[name]
    estimator = getattr(svmd_solver, class_name)(**parameters).fit(X, y)
    recorder = Recorder(pickle.dumps(estimator))
    loaded = recorder.load()
    assert {class_path for class_path in recorder.names if "svmd" in class_path} == {f"svmd_solver.{class_name}"}
    assert cases.collect_estimator_results(loaded, rows) == cases.collect_estimator_results(estimator, rows)


@pytest.mark.parametrize("dtype", ["M8[D]", "S1", "u1", "f4"])
def test_labels_of_any_type_survive(dtype):
    y = cases.CLASSES.astype(dtype)
    labels = pickle.loads(pickle.dumps(svmd_solver.SVC().fit(cases.X, y))).predict(cases.X)
    assert labels.dtype == y.dtype
    assert np.mean(labels == y) > 0.5
