"""`svmd train` and `svmd cross-validate`: file flags, and the selection of feature and label columns."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.tables import make_birds


def test_cross_validate_matches_the_sdk_and_stores_no_model(svmd, client):
    before = client.models()
    flags = ["train.csv", "--label", "species", "--grid", "C=0.01,10", "--folds", "3"]
    report = json.loads(svmd("cross-validate", *flags, "--json"))
    expected = client.cross_validate(make_birds(), "species", grid={"C": [0.01, 10]}, folds=3)
    assert report["score"] == pytest.approx(expected.score)
    assert report["best"]["options"] == expected.best.options
    assert f"accuracy {expected.score:.4f} in 3-fold cross-validation" in svmd("cross-validate", *flags)
    assert client.models() == before


@pytest.mark.parametrize(("mark", "median"), [(",", "2.345"), (".", "2345")])
def test_decimal_flag_resolves_an_ambiguous_number(svmd, name, mark, median):
    table = "size;label\n1,234;a\n2,345;b\n3,456;b\n"
    assert "--decimal" in svmd("train", name, "-", stdin=table, exit_code=2)
    svmd("train", name, "-", "--decimal", mark, stdin=table)
    assert f"missing values filled with {median}," in svmd("describe", name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_encoding_flag_reads_other_encodings(svmd, name, tmp_path, encoding):
    (tmp_path / "drinks.csv").write_text("größe,label\n0.5,café\n9.5,thé\n", encoding)
    assert "--encoding" in svmd("train", name, "drinks.csv", exit_code=2)
    svmd("train", name, "drinks.csv", "--encoding", encoding)
    assert svmd("predict", name, "-", stdin="größe\n0.5\n9.5\n") == "label\ncafé\nthé\n"


def test_separator(svmd, name):
    svmd("train", name, "-", "--separator", "~", stdin="a~label\n0.5~x,y\n9.5~z\n")
    assert svmd("predict", name, "-", stdin="a\n0.5\n") == 'label\n"x,y"\n'


def build_headerless_csv(*columns):
    return "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


CLASSES = [0, 1] * 4
SIZES = [4.5, 8.25, 5.5, 7.75, 4.25, 8.5, 5.25, 7.5]
COLORS = ["red", "red", "blue", "blue"] * 2


@pytest.mark.parametrize(
    ("columns", "label", "incomplete_columns"),
    [
        ((SIZES[::-1], SIZES, CLASSES), "3", (SIZES, CLASSES)),
        ((CLASSES, SIZES, SIZES[::-1]), "1", (CLASSES, SIZES)),
        ((SIZES, COLORS, CLASSES), "3", (SIZES, CLASSES)),
    ],
    ids=["label last", "label first", "category"],
)
def test_a_labeled_headerless_file_that_lacks_a_feature_is_rejected(svmd, name, columns, label, incomplete_columns):
    svmd("train", name, "-", "--label", label, stdin=build_headerless_csv(*columns))
    assert "contains only the model's classes" in svmd(
        "predict", name, "-", stdin=build_headerless_csv(*incomplete_columns), exit_code=2
    )


def test_a_binary_last_feature_is_not_mistaken_for_the_label(svmd, name):
    indicators = [0, 0, 1, 1] * 2
    svmd("train", name, "-", stdin=build_headerless_csv(SIZES, indicators, CLASSES))
    assert svmd("predict", name, "-", stdin=build_headerless_csv(SIZES, indicators)).split()[1:] == list(
        map(str, CLASSES)
    )


def test_parquet_trains_the_same_model_as_its_data_frame(svmd, client, name, tmp_path):
    steps = np.arange(30)
    frame = pd.DataFrame(
        {
            "wait": pd.to_timedelta(steps % 2 * 90 + steps % 7, unit="s"),
            "seen": pd.to_datetime(steps % 3, unit="h").tz_localize("UTC").tz_convert("Europe/Paris"),
            "month": pd.PeriodIndex(["2024-01", "2024-02", "2024-03"] * 10, freq="M"),
            "shop": pd.Categorical(steps % 5),
            "label": steps % 2,
        }
    )
    frame.to_parquet(tmp_path / "times.parquet")
    svmd("train", name, "times.parquet")
    expected = client.train(name, frame, "label")
    assert client.describe(f"{name}:1").features == expected.features
    result = json.loads(svmd("predict", f"{name}:1", "times.parquet", "--scores", "--json"))
    np.testing.assert_allclose(result["scores"], client.decision_function(expected.ref, frame), atol=1e-6)


@pytest.mark.parametrize("file", ["codes.parquet", "codes.arff"])
def test_labels_declared_as_categories_are_classes(svmd, client, name, tmp_path, file):
    codes = list(range(100, 350, 10))
    frame = pd.DataFrame({"x": np.arange(50) // 2, "shop": [1, 2, 3, 4, 5] * 10, "label": np.repeat(codes, 2)})
    frame.astype({"shop": "category", "label": "category"}).to_parquet(tmp_path / "codes.parquet")
    attributes = f"@attribute x real\n@attribute shop {{1,2,3,4,5}}\n@attribute label {set(codes)}\n"
    (tmp_path / "codes.arff").write_text(f"@relation r\n{attributes}@data\n{frame.to_csv(index=False, header=False)}")
    svmd("train", name, file, "--kernel", "linear")
    version = client.describe(name)
    assert version.classes == codes
    assert [feature.kind for feature in version.features] == ["numeric", "categorical"]


def test_libsvm_rows_are_padded_to_the_model_width(svmd, name):
    svmd("train", name, "-", stdin="1 1:1 9:1\n-1 1:-1\n")
    assert svmd("predict", name, "-", stdin="1.0 1:2\n0 1:-2\n") == "label\n1\n-1\n"


def test_an_exported_model_keeps_its_first_index(svmd, name):
    svmd("train", name, "-", stdin="1 0:1 1:1\n-1 0:1 2:1\n")
    svmd("export", name, "model.svmd")
    svmd("import", name, "model.svmd")
    assert svmd("predict", f"{name}:2", "-", stdin="0 1:1\n0 2:1\n") == "label\n1\n-1\n"
    assert svmd("predict", name, "-", "--first-index", "1", stdin="0 2:1\n0 3:1\n") == "label\n1\n-1\n"


def test_a_saved_index_is_dropped_and_like_inherits_the_weights(svmd, client, name, tmp_path):
    frame = make_birds(400).sample(60, random_state=0, replace=True).drop(columns="Row").assign(w=[1, 9] * 30)
    frame.to_csv(tmp_path / "sample.csv")
    svmd("train", name, "sample.csv", "--label", "species", "--weights", "w")
    svmd("train", name, "sample.csv", "--like", name)
    expected = client.decision_function(client.train(name, frame, "species", sample_weight="w").ref, frame)
    for number in (1, 2):
        assert client.decision_function(f"{name}:{number}", frame).tolist() == expected.tolist()
    assert "inherited from --like" in svmd("train", name, "train.csv", "--like", f"{name}:1", exit_code=2)
    assert "file.weights" not in svmd("train", name, "train.csv", "--like", f"{name}:1", "--weights", "")


@pytest.mark.parametrize(("header", "names"), [("x,y\n", ["x", "y"]), ("", ["column1", "column2"])])
def test_one_class_training_uses_all_columns_as_features(svmd, client, name, tmp_path, header, names):
    (tmp_path / "plain.csv").write_text(header + "0.5,1.5\n0.7,1.1\n0.2,1.2\n")
    svmd("train", name, "plain.csv", "--algorithm", "one_class")
    assert [feature.name for feature in client.describe(name).features] == names
    assert (tmp_path / svmd("plot", name, "plain.csv").strip()).read_bytes().startswith(b"\x89PNG")


def test_headerless_files_match_the_model_with_or_without_labels(svmd, name):
    svmd("train", name, "-", "--label", "1", stdin="01,0.5,9.5,7\n02,9.5,0.5,7\n")
    for rows in ("0.5,9.5,7\n9.5,0.5,7\n", "x,0.5,9.5,7\nx,9.5,0.5,7\n", "x,0.5,9.5,\nx,9.5,0.5,\n"):
        assert svmd("predict", name, "-", stdin=rows) == "label\n01\n02\n"
    result = svmd("evaluate", name, "-", "--json", stdin="1,0.5,9.5,7\n2,9.5,0.5,7\n")
    assert json.loads(result)["metrics"]["accuracy"] == 1
    assert "no label in y is one of" in svmd("promote", name, "--holdout", "-", stdin="z,0.5,9.5,7\n", exit_code=2)
