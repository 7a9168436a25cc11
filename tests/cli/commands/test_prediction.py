"""`svmd predict --keep`, `svmd explain` and `svmd drift`."""

import csv
import io
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from svmd_cli.output import show_prediction
from tests.tables import make_birds, make_support_requests

NEW_ROWS = "id,x,y,label\n007,0.50,-1,a\n=cmd(),9.0,8,b\n"


def test_keep_copies_cells_unchanged(svmd, name, tmp_path):
    svmd("train", name, "-", "--kernel", "linear", stdin="x,y,label\n0.5,1.5,a\n1.5,0.5,a\n9.5,7.5,b\n8.5,9.5,b\n")
    output = svmd("predict", name, "-", "--keep", "ID", "--keep", "x", "--keep", "y", "--keep", "label", stdin=NEW_ROWS)
    assert output.split() == ["id,x,y,label_kept,label", "007,0.50,-1,a,a", "'=cmd(),9.0,8,b,b"]
    result = json.loads(svmd("predict", name, "-", "--keep", "id", "--json", stdin=NEW_ROWS))
    assert (result["kept"], result["labels"]) == ({"id": ["007", "=cmd()"]}, ["a", "b"])
    assert "no column 'key' for --keep" in svmd("predict", name, "-", "--keep", "key", stdin=NEW_ROWS, exit_code=2)

    pd.DataFrame({"id": [7, 2**60 + 1], "x": [0.5, 9], "y": [1.5, 8]}).to_parquet(tmp_path / "new.parquet")
    assert svmd("predict", name, "new.parquet", "--keep", "id").split() == ["id,label", "7,a", f"{2**60 + 1},b"]


def test_a_matrix_model_skips_kept_columns_that_are_not_features(svmd, client, name):
    client.train(name, [[0, 1], [1, 0], [9, 8], [8, 9]], ["a", "a", "b", "b"])
    assert svmd("predict", name, "-", "--keep", "id", stdin=NEW_ROWS).split() == ["id,label", "007,a", "'=cmd(),b"]
    output = svmd("predict", name, "-", "--keep", "x", "--keep", "id", stdin=NEW_ROWS)
    assert output.split() == ["x,id,label", "0.50,007,a", "9.0,'=cmd(),b"]
    assert svmd("predict", name, "-", "--keep", "id", stdin="id,x,y\n01,9,8\n").split() == ["id,label", "01,b"]
    assert "unclear" in svmd("predict", name, "-", "--keep", "id", "--keep", "x", stdin="id,x,y\n01,9,8\n", exit_code=2)
    assert "contains a matrix" in svmd("predict", name, "-", "--keep", "id", stdin="0 1:1 2:2\n", exit_code=2)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("cell", ["a;=1+1;", "a\t@SUM(1)\t", "a\n=1+1;", 'a; "=1+1";', "a,+1,"])
def test_no_separator_exposes_a_formula(capsys, cell, separator):
    prediction = SimpleNamespace(labels=np.array([cell]), classes=[cell], scores=None, probabilities=np.ones((1, 1)))
    show_prediction(prediction, {"id": [cell], cell: [cell]}, pair_scores=False)
    output = capsys.readouterr().out
    parsed_cells = [value for row in csv.reader(io.StringIO(output), delimiter=separator) for value in row]
    assert not [value for value in parsed_cells if value.lstrip(' "').startswith(("=", "+", "-", "@"))]
    _, row = csv.reader(io.StringIO(output))
    assert [value.replace("'", "") for value in row] == [cell, cell, cell, "1.0"]


def test_explain_prints_contributions_as_csv_and_plots_them(svmd, client, name, tmp_path):
    svmd("train", name, "train.csv", "--label", "species")
    output = pd.read_csv(io.StringIO(svmd("explain", name, "test.csv", "--keep", "ring")))
    assert list(output) == ["ring", "label", "rival", "score", "base", "Mass", "bill", "island"]
    np.testing.assert_allclose(output.iloc[:, 5:], client.explain(name, make_birds(seed=1)).contributions)
    assert "'=Gentoo" in set(output.rival)
    svmd("plot", name, "test.csv", "--row", "2", "--out", "reasons.svg")
    assert "row 2 is predicted as" in (tmp_path / "reasons.svg").read_text()
    for file in ([], ["test.csv"]):
        svmd("plot", name, *file, "--kind", "importance", "--out", "importance.svg")
        assert "island" in (tmp_path / "importance.svg").read_text()
    assert "--row must be one of its rows" in svmd("plot", name, "test.csv", "--row", "121", exit_code=2)


def test_explain_prints_the_top_terms_of_a_text_column(svmd, client, name, tmp_path):
    client.train(name, make_support_requests()[["body", "team"]], "team", text="body")
    (tmp_path / "new.csv").write_text("body\nwhere is my parcel\n")
    assert pd.read_csv(io.StringIO(svmd("explain", name, "new.csv"))).body_words[0].startswith("parcel +")


def test_drift_is_reported_by_each_command(svmd, name, tmp_path):
    svmd("train", name, "train.csv", "--label", "species")
    assert "no significant drift" in svmd("drift", name, "test.csv")
    make_birds(seed=1).eval("Mass = Mass * 1.5").to_csv(tmp_path / "heavy.csv", index=False)
    assert svmd("drift", name, "heavy.csv").splitlines()[2].split()[::2] == ["Mass", "drifted"]
    for command in ("predict", "evaluate"):
        assert "drifted since training: Mass;" in svmd(command, name, "heavy.csv", stderr=True)
        assert "drifted" not in svmd(command, name, "test.csv", stderr=True)


def test_libsvm_columns_keep_their_file_indices(svmd, name, tmp_path):
    for file, offset in (("old.svm", 0), ("new.svm", 500)):
        (tmp_path / file).write_text("".join(f"{row % 2} 1:{row % 2 + 1} 2:{row + offset}\n" for row in range(100)))
    svmd("train", name, "old.svm")
    assert svmd("explain", name, "new.svm").startswith("label,score,base,1,2\n")
    assert "drifted since training: 2;" in svmd("predict", name, "new.svm", stderr=True)
