"""LIBSVM's model files, against LIBSVM itself."""

import numpy as np
import pytest
from hypothesis import strategies as st
from libsvm import svmutil
from scipy import sparse

from svmd_solver import SVC, SVR, LinearSVC, ModelFileError, NuSVC, NuSVR, OneClassSVM
from svmd_solver.formats import read_libsvm_file, read_model_file, write_libsvm_file, write_model_file
from svmd_solver.models import Scorer
from svmd_table.errors import InvalidInput
from tests.reference import make_blobs
from tests.solver.formats.fuzzing import assert_rejected_or_scorable

X, Y = make_blobs(120, 6, 4, density=0.7)

LABELS = np.array([30, -5, 7, 2])[Y]


@pytest.fixture(scope="module")
def saved():
    return SVC(probability=True).fit(sparse.csr_array(X), Y % 3).to_bytes()


def _predict_with_libsvm(path, probability):
    model = svmutil.svm_load_model(str(path))
    labels, _, values = svmutil.svm_predict(np.zeros(len(X)), X, model, f"-q -b {int(probability)}")
    return np.array(labels), np.array(values)[:, np.argsort(model.get_labels())] if probability else None


def _assert_same(model, path):
    actual = Scorer(model).predict(X, scores=True)
    labels, probabilities = _predict_with_libsvm(path, model.options.probability)
    is_decisive = slice(None)
    if probabilities is not None:
        np.testing.assert_allclose(actual.probabilities, probabilities, atol=5e-3)
        is_decisive = np.diff(np.sort(probabilities))[:, -1] > 0.01
    elif len(model.classes) > 2:
        is_decisive = np.diff(np.sort(actual.scores.round()))[:, -1] > 0
    elif len(model.classes):
        is_decisive = np.abs(actual.scores) > 1e-3
    np.testing.assert_allclose(model.decode_labels(actual.y_pred)[is_decisive], labels[is_decisive], atol=1e-3)


@pytest.mark.parametrize("kernel", range(4))
@pytest.mark.parametrize(
    ("flags", "y"),
    [
        ("-s 0", LABELS),
        ("-s 0 -b 1", LABELS),
        ("-s 0 -b 1", 1 + (Y[0] == Y)),
        ("-s 1 -b 1", 2 - (Y[0] % 2 == Y % 2)),
        ("-s 2 -b 1", Y),
        ("-s 3 -b 1", X[:, 0]),
        ("-s 4", X[:, 0]),
    ],
)
def test_libsvm_files_import_and_export_again(flags, y, kernel, tmp_path):
    svmutil.svm_save_model(str(tmp_path / "m"), svmutil.svm_train(y * 1.0, X[:, :5], f"{flags} -t {kernel} -r 0.5 -q"))
    model, _ = read_model_file(write_model_file(read_libsvm_file((tmp_path / "m").read_bytes()).model))
    _assert_same(model, tmp_path / "m")
    (tmp_path / "again").write_bytes(write_libsvm_file(model))
    _assert_same(model, tmp_path / "again")
    assert ("prob" in (tmp_path / "again").read_text()) == ("-b 1" in flags)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (SVC(), LABELS),
        (SVC(kernel="linear", probability=True), np.maximum(LABELS, 2)),
        (NuSVC(kernel="poly", probability=True), Y % 2),
        (LinearSVC(), Y % 2),
        (SVR(), X[:, 0]),
        (NuSVR(kernel="linear"), X[:, 0]),
        (OneClassSVM(kernel="sigmoid"), None),
    ],
)
def test_exported_models_predict_in_libsvm(estimator, y, tmp_path):
    (tmp_path / "m").write_bytes(write_libsvm_file(estimator.fit(X, y).model_))
    _assert_same(estimator.model_, tmp_path / "m")


def test_a_precomputed_model_survives_libsvms_format():
    svc = SVC(kernel="precomputed").fit(X @ X.T, LABELS)
    model = read_libsvm_file(write_libsvm_file(svc.model_)).model
    np.testing.assert_allclose(Scorer(model).predict(X @ X.T, scores=True).scores, svc.decision_function(X @ X.T))


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (SVC(kernel="laplacian"), Y, "no laplacian kernel"),
        (SVC(), Y.astype(str), "32-bit integers"),
        (SVC(multiclass="ovr"), Y, "one-vs-rest"),
        (SVC(probability=True), Y, "correction of this model's probabilities"),
    ],
)
def test_what_libsvm_cannot_store_is_rejected(estimator, y, message):
    with pytest.raises(InvalidInput, match=message):
        write_libsvm_file(estimator.fit(X, y).model_)


def test_a_mutated_libsvm_file_is_refused_or_safe_to_score(saved):
    def read_mutated_model(data):
        words = write_libsvm_file(read_model_file(saved)[0]).replace(b"\n", b" \n ").split(b" ")
        invalid_words = [
            b"",
            b"\n",
            b"-1",
            b"0",
            b"nan",
            b"1e400",
            b"9" * 30,
            b"0:1",
            b"3:",
            b":",
            b"SV",
            b"\xff",
            b"2147483647:1",
        ]
        for _ in range(data.draw(st.integers(1, 3))):
            words[data.draw(st.integers(0, 80))] = data.draw(
                st.sampled_from([*invalid_words, b"linear", b"precomputed", b"nu_svr"])
            )
        return read_model_file(write_model_file(read_libsvm_file(b" ".join(words).rstrip(b" ")).model))[0]

    assert_rejected_or_scorable(read_mutated_model, X, example_count=400)


def test_a_truncated_libsvm_file_is_refused(saved):
    content = write_libsvm_file(read_model_file(saved)[0])
    for offset in [*range(0, content.rindex(b"\n", 0, -1), 101), content.rindex(b":") + 1]:
        with pytest.raises(ModelFileError):
            read_libsvm_file(content[:offset])


def test_a_last_line_may_lack_its_newline_but_not_its_last_pair():
    content = write_libsvm_file(SVC().fit(X + 5, LABELS).model_)
    assert write_libsvm_file(read_libsvm_file(content.rstrip()).model) == write_libsvm_file(
        read_libsvm_file(content).model
    )
    with pytest.raises(ModelFileError, match="truncated"):
        read_libsvm_file(content[: content.rindex(b" ")])
