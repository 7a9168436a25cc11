"""LIBSVM's text format, compared with LIBSVM itself."""

import json

import numpy as np
import pytest
from libsvm import svmutil

from svmd import InvalidInput
from svmd_cli.readers.dataset import to_dense

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
QUERIES = RNG.normal(size=(15, 3))
Y = (X[:, 0] - X[:, 1]).round(3)


def to_sparse_rows(matrix, serials=None):
    rows = [dict(enumerate(row.tolist(), 1)) for row in matrix]
    return rows if serials is None else [{0: int(serial)} | row for serial, row in zip(serials, rows, strict=True)]


def format_libsvm(labels, rows):
    lines = (" ".join(f"{index}:{value}" for index, value in row.items()) for row in rows)
    return "".join(f"{label} {line}\n" for label, line in zip(labels, lines, strict=True))


def predict_with_libsvm(model, rows):
    return svmutil.svm_predict([], rows, model, "-q")[0]


def predict_with_svmd(svmd, name, text, *flags):
    return json.loads(svmd("predict", name, "-", "--json", *flags, stdin=text))["labels"]


def test_comments_blank_lines_and_indices_out_of_order(read_content):
    dataset = read_content("# note\n-1.0\r\n+1 3:0.5 1:2 # why\r\n\r\n-1\t20:1e-1")
    assert dataset.labels.tolist() == [-1, 1, -1]
    assert dataset.line_numbers.tolist() == [2, 3, 5]
    np.testing.assert_array_equal(to_dense(dataset.rows)[:, [0, 2, 19]], [[0, 0, 0], [2, 0.5, 0], [0, 0, 0.1]])


def test_query_ids_are_skipped(read_content):
    dataset = read_content("# a search\n0 qid:1 1:5.5 2:4 # first\n1 qid:2 1:8 2:7.5\n")
    assert dataset.rows.tolist() == [[5.5, 4], [8, 7.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0 1:5,5 2:4,3\n1 1:8,2 2:7,5\n", "line 1: '5,5' has a comma"),
        ("0 1:5,5\n1 1:8,2\n", "line 1: '5,5' has a comma"),
        ("0 1:5 2:4\n1 1:8,2 2:7\n", "line 2: '8,2' has a comma"),
        ("0 1:5.5, 2:4.3\n", "line 1: '5.5,' has a comma"),
        ("0 1:5.5\n0,2 1:8.2\n", "line 2 has several labels, '0,2'"),
        ("0,1,2 1:5.5 2:1\n1 1:8.2\n", "line 1 has several labels"),
        ("sport,news 1:5.5 2:1\nnews 1:8.2\n", "line 1 has several labels"),
        ("0 1:5\n1 1:2 7\n", "line 2: '7' is not written as index:value"),
        ("0 1:5\n1 1.5:2\n", "line 2: an index must be a non-negative integer"),
    ],
)
def test_an_error_names_the_line_and_the_cause(read_content, content, message):
    with pytest.raises(InvalidInput, match=message):
        read_content(content)


def test_decimal_and_exact_labels_flags_allow_commas(read_content):
    dataset = read_content("0,5 1:5,5\n1 1:8\n", decimal=",")
    assert dataset.rows.tolist() == [[5.5], [8]]
    assert dataset.labels.tolist() == [0.5, 1]
    assert read_content("0,2 1:5\n1 1:8\n", exact_labels=True).labels.tolist() == ["0,2", "1"]


@pytest.mark.parametrize("row", ["10:30,5,a", "2024-01-01 10:30,5", "a,2024-01-01 10:30", "Mon 10:30,Tue 11:45,a"])
def test_a_time_of_day_is_not_a_pair(read_content, row):
    assert "column1" in read_content(f"{row}\n{row}\n", header=False).rows.columns


@pytest.mark.parametrize("source", ["trained", "imported"])
def test_an_index_beyond_the_model_width_matches_libsvm(svmd, name, tmp_path, source):
    model = svmutil.svm_train(Y, to_sparse_rows(X), "-s 3 -g 0.5 -e 1e-6 -q")
    if source == "trained":
        svmd(
            "train",
            name,
            "-",
            "--algorithm",
            "svr",
            "--gamma",
            "0.5",
            "--tol",
            "1e-6",
            stdin=format_libsvm(Y, to_sparse_rows(X)),
        )
    else:
        svmutil.svm_save_model(str(tmp_path / "model"), model)
        svmd("import", name, "model", "--format", "libsvm")
    rows = [row | {4 + index % 3: 0.75} for index, row in enumerate(to_sparse_rows(QUERIES))]
    result = predict_with_svmd(svmd, name, format_libsvm([0] * len(rows), rows))
    np.testing.assert_allclose(result, predict_with_libsvm(model, rows), atol=1e-3)


@pytest.mark.parametrize("source", ["trained", "imported"])
def test_a_precomputed_kernel_matches_libsvm(svmd, name, tmp_path, source):
    order = np.random.default_rng(1).permutation(len(X))
    training = to_sparse_rows((X @ X.T)[order], serials=order + 1)
    model = svmutil.svm_train(Y[order], training, "-s 3 -t 4 -e 1e-6 -q")
    if source == "trained":
        flags = ["--algorithm", "svr", "--kernel", "precomputed", "--tol", "1e-6"]
        svmd("train", name, "-", *flags, stdin=format_libsvm(Y[order], training))
    else:
        svmutil.svm_save_model(str(tmp_path / "model"), model)
        svmd("import", name, "model", "--format", "libsvm")
    rows = to_sparse_rows(QUERIES @ X.T, serials=[0] * len(QUERIES))
    text = format_libsvm([0] * len(rows), rows)
    expected = predict_with_libsvm(model, rows)
    np.testing.assert_allclose(predict_with_svmd(svmd, name, text.replace(" 0:0 ", " 0:? ")), expected, atol=1e-3)
    np.testing.assert_allclose(predict_with_svmd(svmd, name, text, "--first-index", "0"), expected, atol=1e-3)


def test_a_kernel_without_serial_numbers_may_count_from_zero(svmd, name):
    kernel = "1 0:2 1:-1\n-1 0:-1 1:2\n"
    svmd("train", name, "-", "--kernel", "precomputed", stdin=kernel)
    assert predict_with_svmd(svmd, name, kernel) == [1, -1]


def test_a_duplicate_serial_number_is_rejected(svmd, name):
    kernel = "1 0:1 1:2 2:-1\n-1 0:1 1:-1 2:2\n"
    assert "line 2 has the serial number" in svmd(
        "train", name, "-", "--kernel", "precomputed", stdin=kernel, exit_code=2
    )


def test_index_zero_with_an_imported_model_matches_libsvm(svmd, name, tmp_path):
    model = svmutil.svm_train(Y, to_sparse_rows(X), "-s 3 -e 1e-6 -q")
    svmutil.svm_save_model(str(tmp_path / "model"), model)
    svmd("import", name, "model", "--format", "libsvm")
    rows = to_sparse_rows(QUERIES, serials=[1] * len(QUERIES))
    expected = predict_with_libsvm(model, rows)
    assert np.abs(np.subtract(expected, predict_with_libsvm(model, to_sparse_rows(QUERIES)))).max() > 0.01
    np.testing.assert_allclose(predict_with_svmd(svmd, name, format_libsvm([0] * len(rows), rows)), expected, atol=1e-3)


@pytest.mark.parametrize("first_row", ["1 1:nan 2:1", "1 1:-Inf 2:1", "1 qid:1"])
def test_an_unusual_first_row_is_still_detected_as_libsvm(read_content, first_row):
    dataset = read_content(f"{first_row}\n2 qid:1 1:3 2:1\n1 qid:2 1:2 2:5\n")
    assert dataset.rows[1:].tolist() == [[3, 1], [2, 5]]
    assert dataset.labels.tolist() == [1, 2, 1]


@pytest.mark.parametrize("row", ["1,1:0.5,2:1", "1;1:0.5;2:1", "1 1: 0.5 2: 1", "0, 2 1:3 2:1"])
def test_pairs_with_other_separators_are_rejected(read_content, row):
    with pytest.raises(InvalidInput, match="only spaces between its pairs"):
        read_content(f"{row}\n" * 3)


@pytest.mark.parametrize(
    "content", ["1,09:30,17:00\n2,8:15,16:45\n", "1,0:1,2:1\n2,3:0,1:1\n"], ids=["times", "scores"]
)
def test_a_table_may_contain_colons(read_content, content):
    assert read_content(content, label="1").rows.shape == (2, 2)
