"""The conversion of cells to numbers, categories and labels. Formatted numbers are sent to the server as text."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svmd import InvalidInput
from svmd_cli.readers.cells import to_arrow_strings, try_cast_to_float
from svmd_table import NumberFormat, infer_number_format, parse_float, parse_number
from tests.cli.readers.options import build_read_options

CODES = ["250.1", "250.10", "007", "7", "9007199254740992", "9007199254740993"]
COMPOSED = "caf\N{LATIN SMALL LETTER E WITH ACUTE}"
DECOMPOSED = "cafe\N{COMBINING ACUTE ACCENT}"


def to_full_width(text):
    return "".join(chr(ord(character) + 0xFEE0) for character in text)


@given(st.lists(st.sampled_from([*"0159.eE+- _xd", "inf", "NA", "?", "e-3"]), max_size=6).map("".join))
def test_arrow_and_the_server_parse_a_cell_identically(cell):
    if (values := try_cast_to_float(to_arrow_strings([cell]), ".")) is not None:
        np.testing.assert_equal(values[0], parse_float(cell))


def test_labels_that_differ_only_in_normalization_are_equal(read_content):
    dataset = read_content(f"a,label\n1,{DECOMPOSED}\n2,{COMPOSED}\n3,{to_full_width('tea')}\n4,tea\n")
    assert dataset.labels.tolist() == [COMPOSED, COMPOSED, "tea", "tea"]


def test_full_width_digits_are_numbers(read_content):
    dataset = read_content(f"a,label\n{to_full_width('12.5')},{to_full_width('1')}\n3,1\n4,2\n")
    assert dataset.rows.columns["a"].tolist() == ["12.5", "3", "4"]
    assert dataset.labels.tolist() == [1, 1, 2]


@pytest.mark.parametrize("count", [4, 6], ids=["short codes", "with long integers"])
def test_numerically_equal_categories_stay_distinct(svmd, name, count):
    table = "code,label\n" + "".join(f"{code},class{index}\n" for index, code in enumerate(CODES[:count])) * 3
    svmd("train", name, "-", "--categorical", "code", stdin=table)
    svmd("train", name, "-", "--like", name, stdin=table)
    with_commas = table.replace(",", ";").replace(".", ",")
    for ref, rows in ((f"{name}:1", table), (f"{name}:2", with_commas)):
        assert json.loads(svmd("evaluate", ref, "-", "--json", stdin=rows))["metrics"]["accuracy"] == 1


def test_numerically_equal_groups_stay_distinct(svmd):
    rows = "".join(f"{CODES[index // 4]},{index}.5,{index % 2}\n" for index in range(16))
    flags = ["--groups", "site", "--folds", "4", "--json"]
    assert json.loads(svmd("cross-validate", "-", *flags, stdin="site,x,label\n" + rows))["folds"] == 4


RATES = [10.5 + 2 * index for index in range(40)]
PRICES = [int(1000 + 100 * rate) for rate in RATES]


def build_table(prices):
    return "rate,price\n" + "".join(f'{rate}%,"{price}"\n' for rate, price in zip(RATES, prices, strict=True))


def test_formatted_features_and_targets_are_a_regression(svmd, name, tmp_path):
    prices = [f"${price:,}" for price in PRICES]
    prices[5:10] = ["NA"] * 5
    (tmp_path / "prices.csv").write_text(build_table(prices))
    svmd("train", name, "prices.csv", "--label", "price", "--kernel", "linear")
    assert float(svmd("predict", name, "-", stdin="rate\n50%\n").split()[1]) == pytest.approx(6000, rel=0.05)
    assert json.loads(svmd("evaluate", name, "prices.csv", "--json"))["metrics"]["r2"] > 0.99
    svmd("plot", name, "prices.csv", "--out", "plot.svg")
    assert "perfect prediction" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize("template", ["{}", "${:,}"])
@pytest.mark.parametrize("marker", ["..", "#NULL!"])
def test_a_missing_value_marker_in_a_target_is_reported(read_content, template, marker):
    content = build_table([marker] * 4 + [template.format(price) for price in PRICES[4:]])
    with pytest.raises(InvalidInput, match=f"'{marker}' at line 2.*--missing-label '{marker}'"):
        read_content(content, label="price")
    assert len(read_content(content, label="price", missing_labels=(marker,)).labels) == 36


@pytest.mark.parametrize("decimal", [",", None])
def test_the_decimal_mark_of_the_file_applies_to_formatted_numbers(read_content, decimal):
    rows = "".join(f"0,5;1,{index}5 kg;{index}.123 €\n" for index in range(10, 40))
    dataset = read_content("size;mass;label\n" + rows, decimal=decimal)
    for cells, expected in ((dataset.rows.columns["mass"].tolist(), 1.105), (dataset.labels.tolist(), 10123)):
        number_format = infer_number_format(cells)
        assert (number_format.decimal, parse_number(cells[0], number_format)) == (",", expected)


@pytest.mark.parametrize(("cell", "decimal"), [("1,234 kg", ","), ("1.234 kg", "."), ("1,234", None)])
@pytest.mark.parametrize("stored_mark", ".,")
def test_a_number_to_predict_has_one_value_under_either_stored_mark(read_content, cell, decimal, stored_mark):
    dataset = read_content(
        f"mass;label\n{cell};a\n1.000,5;b\n", build_read_options(["mass"], "label", kind="numeric"), decimal=decimal
    )
    assert parse_number(dataset.rows.columns["mass"][0], NumberFormat("kg", stored_mark)) == 1.234


def test_decimal_does_not_rewrite_categories_or_classes(read_content):
    dataset = read_content("dose;label\n1,000 mg;1,000 mg\nplacebo;2,000 mg\n", decimal=",")
    assert dataset.rows.columns["dose"].tolist() == ["1,000 mg", "placebo"]
    assert dataset.labels.tolist() == ["1,000 mg", "2,000 mg"]


@pytest.mark.parametrize("classes", [["10mg", "20mg"], [f"{row}{seat}" for row in range(15) for seat in "AB"]])
def test_a_rare_text_label_among_classes_that_start_with_digits_is_a_class(read_content, classes):
    labels = [*classes * 50, "placebo"]
    assert read_content("size,label\n" + "".join(f"1,{label}\n" for label in labels)).labels.tolist() == labels


def test_a_first_row_of_formatted_numbers_is_not_a_header(read_content):
    assert read_content("28.5%,$5,ann,small\n31.9%,$7,bob,large\n7%,$9,cy,small\n").line_numbers.tolist() == [1, 2, 3]
