"""svmd's model file."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import strategies as st
from scipy import sparse

from svmd_solver import SVC, SVR, LinearSVC, ModelFileError, NuSVC, OneClassSVM
from svmd_solver.formats import read_model_file, write_model_file
from svmd_solver.formats.svmd_file import _compute_checksum
from svmd_solver.models import Correction, LogOddsCurve, Scorer
from tests.reference import make_blobs
from tests.solver.formats.fuzzing import assert_rejected_or_scorable

X, Y = make_blobs(120, 6, 4, density=0.7)

LABELS = np.array([30, -5, 7, 2])[Y]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (SVC(probability=True, class_weight={"a": 2.0}), np.array(list("dacb"))[Y]),
        (SVC(kernel="linear", C=np.inf), X[:, 0] > 0),
        (NuSVC(kernel="laplacian", sigma=2.0, multiclass="ovr", nu=0.3), Y * 1.0),
        (LinearSVC(), LABELS),
        (SVR(kernel="poly"), X[:, 0]),
        (OneClassSVM(), None),
    ],
)
def test_a_model_survives_a_save_and_load(estimator, y, container):
    data = estimator.fit(container(X), y).to_bytes()
    model, _ = read_model_file(data)
    for before, after in zip(
        *(Scorer(item).predict(X, scores=True) for item in (estimator.model_, model)), strict=True
    ):
        np.testing.assert_array_equal(after, before)
    assert repr(model.classes.tolist()) == repr(estimator.model_.classes.tolist())
    assert write_model_file(model) == data


@pytest.fixture(scope="module")
def saved():
    return SVC(probability=True).fit(sparse.csr_array(X), LABELS).to_bytes()


def test_a_truncated_or_altered_file_is_refused(saved):
    for offset in range(0, len(saved), 37):
        for corrupted in (saved[:offset], saved[:offset] + bytes([saved[offset] ^ 4]) + saved[offset + 1 :]):
            with pytest.raises(ModelFileError):
                read_model_file(corrupted)


def test_a_forged_file_is_refused_or_safe_to_score(saved):
    def read_mutated_model(data):
        tensors = {name: tensor.copy() for name, tensor in safetensors.numpy.load(saved).items()}
        header = json.loads(json.loads(saved[8 : 8 + int.from_bytes(saved[:8], "little")])["__metadata__"]["svmd"][65:])
        name = data.draw(st.sampled_from(sorted([*tensors, *header, *header["options"]])))
        invalid_values = st.sampled_from(
            [None, -1, 0, 2, 10**30, 1e300, "linear", "ovr", "svr", [], [0, 0], [3, 2**40], [1, 2], {}]
        )
        if name not in tensors:
            (header if name in header else header["options"])[name] = data.draw(invalid_values)
        elif data.draw(st.booleans()):
            tensors[name] = tensors[name][: data.draw(st.integers(0, 9))]
        else:
            tensors[name].flat[data.draw(st.integers(0, tensors[name].size - 1))] = data.draw(
                st.integers(-9, 2**31 - 1)
            )
        text = json.dumps(header)
        return read_model_file(safetensors.numpy.save(tensors, {"svmd": f"{_compute_checksum(text, tensors)} {text}"}))[
            0
        ]

    assert_rejected_or_scorable(read_mutated_model, X, example_count=300)


def test_a_curve_is_stored_and_must_be_increasing():
    model = SVC(probability=True).fit(X, Y % 2).model_

    def save_and_load(offsets):
        curve = LogOddsCurve(knots=np.array([-1.0, 0.0, 1.0]), offsets=np.array(offsets))
        return read_model_file(write_model_file(replace(model, correction=Correction(curve=curve))))[0]

    before, after = (Scorer(item).predict(X).probabilities[:, 1] for item in (model, save_and_load([0.5, 0.5, 0.5])))
    np.testing.assert_allclose(np.log(after / (1 - after)), np.log(before / (1 - before)) + 0.5, atol=1e-9)
    with pytest.raises(ModelFileError, match="increasing"):
        save_and_load([0.0, -2.0, 0.0])
