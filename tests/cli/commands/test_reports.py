"""The reports and plots that the commands produce, and the workflow from training to promotion."""

import csv
import json

import numpy as np

from tests.tables import make_birds, make_loans, make_support_requests


def test_train_prints_a_summary_and_describe_prints_the_details(svmd, name, tmp_path):
    make_loans().assign(shop="one").to_csv(tmp_path / "loans.csv", index=False)
    report = svmd("train", name, "loans.csv", "--label", "status", "--positive", "BAD", "--min-recall", "0.9")
    headings = [line[2:].split("  ")[0] for line in report.splitlines()[1:]]
    assert headings[:5] == ["score", "validation", "threshold", "importance", "dropped"]
    for part in (
        "roc_auc 0.9",
        "baseline 0.500",
        "on 600 rows",
        "predicts bad at",
        "recall 0.9",
        "shop: constant value",
    ):
        assert part in report
    assert "KKT" not in report

    description = svmd("describe", name)
    assert all(part in description for part in ("selected", "KKT gap", "importance", "threshold"))
    assert "degree" not in description
    assert "roc_auc 0.9" in svmd("models", name)
    assert "for class bad" in svmd("evaluate", name, "loans.csv")

    svmd("plot", name, "loans.csv", "--kind", "precision-recall", "--out", "curve.svg")
    assert "at its threshold" in (tmp_path / "curve.svg").read_text()
    svmd("plot", name, "--out", "search.svg")
    assert "rounds of learning" in (tmp_path / "search.svg").read_text()


def test_a_metric_starts_a_search_for_a_matrix_only(svmd, name, tmp_path):
    frame = make_loans(200)
    frame.to_csv(tmp_path / "loans.csv", index=False)
    lines = [f"{int(row.status == 'bad')} 1:{row.debt}" for row in frame.itertuples()]
    (tmp_path / "loans.txt").write_text("\n".join(lines))
    flags = ("--metric", "f1", "--kernel", "linear", "--json")
    assert len(json.loads(svmd("train", name, "loans.txt", *flags))["search"]["points"]) > 1
    table = json.loads(svmd("train", name, "loans.csv", "--label", "status", *flags))
    assert len(table["search"]["points"]) == 1
    assert table["threshold"]


def test_a_linear_model_report_omits_kernel_fields_and_ends_with_hints(svmd, name, tmp_path):
    noise = np.random.default_rng(0).normal(size=200)
    (tmp_path / "noise.txt").write_text("\n".join(f"{int(row % 10 == 0)} 1:{x}" for row, x in enumerate(noise)))
    output = svmd("train", name, "noise.txt", "--kernel", "linear")
    assert not any(part in output for part in ("support vectors", "gamma", "coef0"))
    assert output.splitlines()[-1].split()[0] == "hint"


def test_evaluating_a_one_class_model_requires_the_outlier_label(svmd, name, tmp_path):
    inliers = make_loans().assign(status="ok")
    inliers.to_csv(tmp_path / "inliers.csv", index=False)
    inliers.loc[:19, ["debt", "status"]] = [99, "fire"]
    inliers.to_csv(tmp_path / "mixed.csv", index=False)
    assert "outliers" in svmd("train", name, "inliers.csv", "--algorithm", "one_class", "--label", "status")
    assert "--positive" in svmd("evaluate", name, "mixed.csv", exit_code=2)
    result = json.loads(svmd("evaluate", name, "mixed.csv", "--positive", "fire", "--json"))
    assert result["metrics"]["roc_auc"] > 0.99
    svmd("plot", name, "mixed.csv", "--kind", "precision-recall", "--positive", "fire")
    assert "none -> 1" in svmd("promote", name, "--holdout", "mixed.csv", "--positive", "fire")


def test_a_text_model_trains_from_json_lines_and_lists_its_top_terms(svmd, name, tmp_path):
    make_support_requests().to_json(tmp_path / "tickets.jsonl", orient="records", lines=True)
    assert "sender: most values" in svmd("train", name, "tickets.jsonl", "--label", "team")
    (billing,) = [line for line in svmd("describe", name).splitlines() if line.startswith("billing")]
    assert "refund" in billing
    assert svmd("predict", name, "-", stdin="body,size\nmy parcel never arrived,0.5\n007,1\n").split()[1] == "delivery"


def test_a_regression_is_plotted_as_predicted_against_true(svmd, name, tmp_path):
    (tmp_path / "line.csv").write_text("x,y\n" + "".join(f"{x / 4},{x / 2 + 0.25}\n" for x in range(40)))
    svmd("train", name, "line.csv", "--kernel", "linear")
    svmd("plot", name, "line.csv", "--out", "plot.svg")
    assert "perfect prediction" in (tmp_path / "plot.svg").read_text()
    assert "--kind prediction-error" in svmd("plot", name, "line.csv", "--kind", "confusion", exit_code=2)


def test_from_a_file_to_a_promoted_model(svmd, client, name, tmp_path):
    output = svmd("train", name, "train.csv", "--label", "SPECIES", "--tune", "--probability", "--tag", "a=b")
    assert all(part in output for part in (f"{name}:1", "most frequent class", "row number"))
    description = svmd("describe", name)
    assert all(part in description for part in ("baseline", "one-hot", "a=b"))
    header, *rows = csv.reader(
        svmd("predict", name, "-", "--probabilities", stdin=(tmp_path / "test.csv").read_text()).splitlines()
    )
    assert header == ["label", "p_=Gentoo", "p_Adelie", "p_Chinstrap"]
    assert [row[0] for row in rows] == [label.replace("=", "'=") for label in client.predict(name, make_birds(seed=1))]
    assert json.loads(svmd("evaluate", name, "test.csv", "--json"))["metrics"]["accuracy"] > 0.7
    assert "none -> 1" in svmd("promote", name, "--holdout", "test.csv")

    job = svmd(
        "train", name, "train.csv", "--like", name, "--class-weight", "adelie=900", "-C", "0.001", "--no-wait"
    ).strip()
    assert json.loads(svmd("jobs", "--wait", job, "--json"))["options"]["class_weight"]["Adelie"] == 900
    assert "worse" in svmd("promote", f"{name}:2", "--holdout", "test.csv", exit_code=5)
    assert "1 -> 2" in svmd("alias", name, "prod", "2")
    assert "2 -> 1" in svmd("rollback", name)
    assert "rollback" in svmd("alias", name)
    svmd("export", name, "model.svmd")
    assert f"{name}:3" in svmd("import", name, "model.svmd")
    assert json.loads(svmd("delete", f"{name}:3", "--json")) == [3]
    assert f"{name}:2" in svmd("models", name)
    assert job in svmd("jobs", name)
