"""Weka's ARFF files."""

import numpy as np
import pytest

from svmd import InvalidInput
from tests.cli.readers.options import build_read_options

HEADER = """% Trees, by plot
@RELATION 'old trees'

@attribute\theight\tINTEGER % In metres.
@attribute 'soil type'{1,2,3}
@attribute seen date "yyyy-MM-dd"
@attribute health {poor, 'very good'}
@data
"""
DENSE = HEADER + "5.5,2,2024-03-25,poor\n% A missing value.\n?, 1, 2024-03-26, 'very good'\n0,3,?,poor\n"
SPARSE = HEADER + "{0 5.5, 1 2, 2 2024-03-25}\n\n{0 ?, 2 2024-03-26, 3 'very good'}\n{1 3, 2 ?}\n"


@pytest.mark.parametrize("content", [DENSE, SPARSE, DENSE.replace("\n", "\r\n")], ids=["dense", "sparse", "crlf"])
def test_values_and_line_numbers(read_content, content):
    dataset = read_content(content)
    np.testing.assert_array_equal(dataset.rows.columns["height"], [5.5, np.nan, 0])
    assert dataset.rows.columns["soil type"].tolist() == ["2", "1", "3"]
    assert dataset.rows.columns["seen"].tolist() == ["2024-03-25", "2024-03-26", ""]
    assert dataset.labels.tolist() == ["poor", "very good", "poor"]
    assert dataset.line_numbers.tolist() == [9, 11, 12]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DENSE + "1,4,?,poor\n", "line 13: the attribute 'soil type' does not declare the value '4'"),
        (DENSE + "1%,2\n", "line 13: the row has 2 values, but 4"),
        (DENSE + "1,2,?,very good\n", "line 13: invalid ARFF"),
        (DENSE + "1,2,?,poor,{0.5}\n", "line 13: .*row weights are not supported"),
        (DENSE + "{0 1, 4 2}\n", "line 13: the row has the index 4, but 4"),
        (DENSE + "1,2,25/03/2024,poor\n", "line 13: '25/03/2024' is not a date in the format 'yyyy-MM-dd'"),
        (DENSE.replace("-MM-", "-mm-"), "line 6: .*MM is the month"),
        (DENSE.replace("-MM-dd", "-ww"), "line 6: .*unsupported field 'ww'"),
        (DENSE.replace("seen", "height"), "line 6: the attribute 'height' is declared twice"),
        (DENSE.replace("INTEGER", "relational"), "line 4: the attribute type must be"),
        (HEADER, "no rows"),
    ],
)
def test_an_error_names_the_line(read_content, content, message):
    with pytest.raises(InvalidInput, match=message):
        read_content(content)


def test_nominal_attributes_are_categories(svmd, client, name):
    svmd("train", name, "-", stdin=DENSE)
    assert {feature.name: feature.kind for feature in client.describe(name).features}["soil type"] == "categorical"
    assert svmd("predict", name, "-", "--scores", stdin=SPARSE) == svmd("predict", name, "-", "--scores", stdin=DENSE)


def test_a_row_may_end_in_a_comment(read_content):
    header = "@relation r\n@attribute share string\n@attribute kind {a,b}\n@data\n"
    dataset = read_content(header + "'5 % off',a % It's the first.\n7%,b\n")
    assert dataset.rows.columns["share"].tolist() == ["5 % off", "7%"]
    assert dataset.labels.tolist() == ["a", "b"]


def test_quoted_values_are_unescaped(read_content):
    header = "@relation r\n@attribute 'it\\'s' string\n@attribute kind {'a,b',\"{c}\"}\n@data\n"
    dataset = read_content(header + r"""'say \'hi\'\n\u00e9\\\101', 'a,b'""" + '\n"50\\%","{c}"\n{}\n')
    assert dataset.rows.columns["it's"].tolist() == ["say 'hi'\né\\A", "50%", "0"]
    assert dataset.labels.tolist() == ["a,b", "{c}", "a,b"]


def build_dated_file(pattern, cell):
    return f'@relation r\n@attribute seen DATE "{pattern}"\n@attribute kind {{a,b}}\n@data\n"{cell}",a\n?,b\n'


@pytest.mark.parametrize(
    ("pattern", "cell", "expected"),
    [
        ("dd/MM/yyyy", "03/04/2024", "2024-04-03"),
        ("MM/dd/yy", "03/04/24", "2024-03-04"),
        ("yyyyMMdd", "20240403", "2024-04-03"),
        ("yyyy-MM-dd'T'HH:mm:ss.SSSZ", "2024-04-03T09:05:01.250+0530", "2024-04-03 09:05:01.250000+05:30"),
        ("d MMMM yyyy, h 'o''clock' a", "3 April 2024, 9 o'clock PM", "2024-04-03 21:00:00"),
        ("EEE MMM dd HH:mm:ss zzz yyyy", "Wed Apr 03 09:05:01 EDT 2024", "2024-04-03 09:05:01 EDT"),
        ("dd-MMM-yyyy HH:mm Z", "03-OCT-2024 09:05 UTC", "2024-10-03 09:05:00 UTC"),
        ("HH.mm", "09.05", "09:05:00"),
    ],
)
def test_dates_follow_their_declared_format(read_content, pattern, cell, expected):
    assert read_content(build_dated_file(pattern, cell)).rows.columns["seen"].tolist() == [expected, ""]


def test_a_model_of_format_2_receives_unconverted_dates(read_content):
    dataset = read_content(
        build_dated_file("dd/MM/yyyy", "03/04/2024"), build_read_options(["seen"], "kind", model_format=2)
    )
    assert dataset.rows.columns["seen"].tolist() == ["03/04/2024", ""]
