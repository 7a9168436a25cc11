"""Importing and exporting model files, and scoring an exported file with `load_model`."""

import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from libsvm import svmutil
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV

from svmd import InvalidInput
from svmd_server import load_model
from svmd_server.serving import LoadedModel, export_model_file, import_model_file
from svmd_solver import SVC
from svmd_solver.formats.svmd_file import _compute_checksum
from svmd_solver.pipeline import Pipeline, serialize_pipeline
from svmd_solver.preprocessing import Preprocessor
from svmd_table import Csr, as_rows
from tests.local_training import train
from tests.reference import make_blobs
from tests.solver.pipeline.helpers import EXPORT_CASES, get_header_size, train_export_case
from tests.solver.pipeline.test_onnx_export import assert_onnx_matches_pipeline
from tests.tables import make_birds, make_support_requests

X, Y = make_blobs(80, 5)


@pytest.mark.parametrize("case", EXPORT_CASES)
def test_load_model_matches_the_server(client, name, tmp_path, case):
    model, rows = train_export_case(case)
    path = tmp_path / "model.svmd"
    path.write_bytes(model.model_file)
    client.import_model(name, path)
    local_model = load_model(path)
    assert local_model.columns == list(getattr(rows, "columns", []))
    np.testing.assert_array_equal(local_model.predict(rows), client.predict(name, rows))
    np.testing.assert_array_equal(local_model.decision_function(rows), client.decision_function(name, rows))


def test_text_model_works_with_load_model_but_not_with_onnx(client, name, tmp_path):
    table = make_support_requests()
    client.train(name, table, "team", text="body")
    with pytest.raises(InvalidInput, match=r"the column '\w+' is (text|categorical)"):
        client.export_model(name, tmp_path / "model.onnx", format="onnx")
    local_model = pickle.loads(pickle.dumps(load_model(client.export_model(name, tmp_path / "model.svmd"))))
    for rows in (table, table[:1].to_dict("records")):
        np.testing.assert_array_equal(local_model.predict_proba(rows), client.predict_proba(name, rows))
    with pytest.raises(InvalidInput, match="takes a table"):
        local_model.predict(X)


def test_load_model_rejects_another_file_format(tmp_path):
    (tmp_path / "model.svmd").write_text("svm_type c_svc")
    with pytest.raises(InvalidInput, match="not a complete svmd model file"):
        load_model(tmp_path / "model.svmd")


def test_imported_calibrated_classifier_is_exported_to_onnx(client, name, tmp_path):
    X, y = make_blobs(1500, 5, 4, 1.5)
    X = X.astype(np.float32)
    client.import_model(name, CalibratedClassifierCV(svm.SVC(), ensemble=False).fit(X[:500], y[:500]))
    onnx_file = client.export_model(name, tmp_path / "model.onnx", format="onnx").read_bytes()
    pipeline = Pipeline.from_bytes(client.export_model(name, tmp_path / "model.svmd").read_bytes())
    assert_onnx_matches_pipeline(onnx_file, pipeline, X[500:])


def test_wide_scaling_is_stored_outside_the_header(client, name, tmp_path):
    X = sparse.random_array((40, 400_000), density=0.02, rng=np.random.default_rng(0), format="csr")
    version = client.train(name, X, np.arange(40) % 2, scale="standard", kernel="linear")
    path = client.export_model(name, tmp_path / "model.svmd")
    assert version.format == 3
    assert get_header_size(path.read_bytes()) < 10_000
    assert client.predict(client.import_model(name, path).ref, X).tolist() == [0, 1] * 20


def compute_libsvm_margins(model, X):
    _, _, margins = svmutil.svm_predict([0] * len(X), X, model, "-q")
    return np.ravel(margins) * (1 if model.get_labels()[0] == 1 else -1)


@pytest.mark.parametrize(("kernel", "libsvm_kernel_type"), [("linear", 0), ("poly", 1), ("rbf", 2)])
def test_columns_beyond_the_model_width_are_scored_as_in_libsvm(client, name, kernel, libsvm_kernel_type):
    client.train(name, X[:, :3], Y, kernel=kernel, gamma=0.3, tol=1e-6)
    X_wide = sparse.csr_array(X)
    scores = client.decision_function(name, Csr(X_wide.data, X_wide.indices, X_wide.indptr, X.shape, open_width=True))
    libsvm_model = svmutil.svm_train(Y * 1.0, X[:, :3], f"-t {libsvm_kernel_type} -g 0.3 -e 1e-6 -q")
    np.testing.assert_allclose(scores, compute_libsvm_margins(libsvm_model, X), atol=1e-3)
    with pytest.raises(InvalidInput, match="has 5 columns"):
        client.predict(name, X_wide)


def test_libsvm_model_may_be_zero_based_and_lack_a_final_newline(client, name, tmp_path):
    path = tmp_path / "model"
    libsvm_model = svmutil.svm_train(Y * 1.0, X, "-q")
    svmutil.svm_save_model(str(path), libsvm_model)
    text = path.read_text().rstrip()
    for index in range(1, 6):
        text = text.replace(f" {index}:", f" {index - 1}:")
    path.write_text(text)
    assert client.import_model(name, path, "libsvm").tags["file.first_index"] == "0"
    np.testing.assert_allclose(client.decision_function(name, X), compute_libsvm_margins(libsvm_model, X), atol=1e-3)
    assert " 0:" in client.export_model(name, tmp_path / "exported", "libsvm").read_text()


@pytest.mark.parametrize("first_index", [0, 1])
def test_libsvm_export_uses_the_first_index_of_the_training_file(tmp_path, first_index):
    svc = SVC().fit(X, Y)
    model_file = serialize_pipeline(svc.model_, Preprocessor(tags={"file.first_index": str(first_index)}))
    (tmp_path / "model").write_bytes(export_model_file(model_file, "libsvm"))
    rows = [dict(enumerate(row, first_index)) for row in X.tolist()]
    _, _, scores = svmutil.svm_predict([], rows, svmutil.svm_load_model(str(tmp_path / "model")), "-q")
    np.testing.assert_allclose(np.ravel(scores), svc.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("format", ["svmd", "libsvm"])
def test_liblinear_model_is_recognized_and_rejected(client, name, tmp_path, format):
    (tmp_path / "model").write_text("solver_type L2R_L2LOSS_SVC_DUAL\nnr_class 2\nlabel 1 -1\nnr_feature 1\nw\n0.5\n")
    with pytest.raises(InvalidInput, match="LIBLINEAR"):
        client.import_model(name, tmp_path / "model", format)


def list_json_locations(value):
    """Return the (container, key) pair of every element nested in a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [location for key in keys for location in [(value, key), *list_json_locations(value[key])]]


def test_corrupt_preprocessor_with_a_valid_checksum_is_rejected_or_safe_to_serve():
    table = make_birds().assign(day=["2024-03-25", "2024-04-26"] * 60)
    rows = as_rows(table)
    model_file = train(table, "species").model_file
    metadata = json.loads(model_file[8 : 8 + get_header_size(model_file)])["__metadata__"]["svmd"]
    _, header_json = metadata.split(" ", 1)  # The checksum comes first.
    replacements = [None, True, -1, 1e308, "", "x", "numeric", "open", [], [0], ["a", "a"], {}]
    replacements.append({"$tensor": "intercepts"})
    outcomes = set()

    @settings(max_examples=400)
    @given(st.data())
    def import_corrupt_file(data):
        tensors = safetensors.numpy.load(model_file)
        header = json.loads(header_json)
        container, key = data.draw(st.sampled_from(list_json_locations(header["features"])))
        container[key] = data.draw(st.sampled_from(replacements))
        text = json.dumps(header)
        corrupt_file = safetensors.numpy.save(tensors, {"svmd": f"{_compute_checksum(text, tensors)} {text}"})
        try:
            model = LoadedModel.from_bytes(import_model_file(corrupt_file, "svmd")[0])
            assert len(model.pipeline.predict(rows).y_pred) == len(table)
            outcomes.add("served")
        except InvalidInput as error:
            assert "checksum" not in str(error)
            outcomes.add("rejected")

    import_corrupt_file()
    assert outcomes == {"served", "rejected"}
