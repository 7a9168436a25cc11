"""Real-world variants of a file are read like the reference file, or rejected with a specific message."""

import bz2
import gzip
import lzma
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svmd import InvalidInput
from svmd_cli.readers.dataset import FileFormat
from svmd_cli.readers.loader import read_dataset
from svmd_table import normalize_category, normalize_text

REFERENCE = 'mass,bill,island,species\n3750,39.1,"Dream, north",Adelie\n5200,,Biscoe,Gentoo\n3400,36.75,Dream,Adelie\n'
GZIPPED = gzip.compress(REFERENCE.encode(), mtime=0)  # It is in test ids, which parallel workers must agree on.
EXPECTED = {
    "mass": ["3750", "5200", "3400"],
    "bill": ["39.1", "", "36.75"],
    "island": ["dream, north", "biscoe", "dream"],
}
SEMICOLONS = "mass;bill;island;species\n3750;39,1;Dream, north;Adelie\n5200;;Biscoe;Gentoo\n3400;36,75;Dream;Adelie\n"


@pytest.mark.parametrize(
    "content",
    [
        REFERENCE,
        "\ufeff" + REFERENCE.replace("\n", "\r\n"),
        REFERENCE.replace("\n", "\r"),
        SEMICOLONS,
        SEMICOLONS.replace("3750", "3.750").replace("5200", "5 200"),
        SEMICOLONS.replace(";", "\t").replace("9,1", "9.1").replace("6,7", "6.7"),
        REFERENCE.replace("3750", '"3,750"'),
        re.sub(r",(?! )", ", ", REFERENCE),
        "Penguins, 2009\n\n" + REFERENCE.replace("\n5", "\n\n,,,\n  \n5") + "\n\n",
        "Penguins,,,\n" + REFERENCE.replace("\n", ",\n"),
        REFERENCE.replace("mass,bill,island,species", "MASS , Bill,Island,SPECIES"),
        REFERENCE.replace(",,", ",NA,"),
        REFERENCE.replace(",,", ",?,"),
        REFERENCE + "3000,33.3,Dream,\n3100,33.3,Dream,NA\n",
        REFERENCE.replace("\n3400", "\nmass,bill,island,species\n3400").replace("Gentoo", " Gentoo "),
        "\ufeff" + REFERENCE.replace("\n3400", "\n\ufeffmass,bill,island,species\n3400"),
        REFERENCE.replace("species\n", "species\n-,-,,\n"),
        GZIPPED,
        *(module.compress(REFERENCE.encode()) for module in (bz2, lzma)),
    ],
)
def test_file_variants_match_the_reference_file(read_content, content):
    dataset = read_content(content, label="species")
    assert {
        normalize_text(name): list(map(normalize_category, cells.tolist()))
        for name, cells in dataset.rows.columns.items()
    } == EXPECTED
    assert dataset.labels.tolist() == ["Adelie", "Gentoo", "Adelie"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (REFERENCE + "1,2\n", "line 5 has 2 cells, but the table has 4 columns"),
        (REFERENCE + "1,2,3,4,5\n", "line 5 has 5 cells"),
        (REFERENCE + '1,2,x,"Adelie\n1,2,x,Gentoo\n', "line 5 opens a quote"),
        (REFERENCE.replace("Gentoo", "ADELIE"), "'ADELIE' at line 3 differs from 'Adelie' only in case"),
        (REFERENCE.replace("species", "kind"), "no column 'species'; its columns are mass, bill, island, kind"),
        (REFERENCE.replace("bill", "mass"), "two columns named 'mass'"),
        ("a;species\n1,234;x\n5;y\n", "line 2: '1,234' could have a decimal comma"),
        ("a,species\n" + "1,1\n2,0\n" * 40 + "3,one\n", "labels are numbers, except 'one' at line 82"),
        ("a;species\n987;x\n1.949;y\n", "line 3: '1.949' could have a thousands point"),
        (REFERENCE.replace("Dream", "Dré").encode("cp1252"), "at line 2; specify its encoding"),
        ("a\tspecies\n987\tx\n1.949\ty\n", "line 3: '1.949' could have a thousands point"),
        ("1,2,3\n4,6,5\n", "line 1 could be a header or a row of data"),
        ("400,410,420,430,440,450\n4,6,5,1,1,1\n", "line 1 could be a header"),
        (REFERENCE.encode("utf-16-le"), "needs --encoding utf-16-le"),
        ('[[1, "x"]]', "array item 1 is JSON, but not an object"),
        (GZIPPED[:-9], "ended before"),
        ("mass,species\n", "no rows"),
        ("", "no rows"),
        ("1 1:2 2:3\n\n1 1:2 2:x\n", "line 3"),
        ("1 1:2 3:1 1:3\n0 1:1\n", "line 1 has the index 1 twice"),
    ],
)
def test_an_invalid_or_ambiguous_file_is_rejected(read_content, content, message):
    with pytest.raises(InvalidInput, match=message):
        read_content(content, label="species")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("1 -1", [1, -1]),
        ("1.0 +2", [1, 2]),
        ("0.5 2", [0.5, 2.0]),
        ("TRUE false", [True, False]),
        ("01 001", ["01", "001"]),
        ("1 x", ["1", "x"]),
        ("9007199254740993 1", [9007199254740993, 1]),
    ],
)
def test_label_types_are_inferred(read_content, cells, labels):
    result = read_content("a,label\n" + "".join(f"1,{cell}\n" for cell in cells.split())).labels.tolist()
    assert (result, list(map(type, result))) == (labels, list(map(type, labels)))


def test_a_file_without_a_header_has_its_labels_last(read_content):
    dataset = read_content("5.1,3.5,setosa\n7.0,3.2,versicolor\n")
    assert (list(dataset.rows.columns), dataset.labels.tolist()) == (["column1", "column2"], ["setosa", "versicolor"])


@pytest.mark.parametrize(
    ("content", "label", "names"),
    [
        ("red,L,a\nred,S,b\nblue,L,a\nred,L,a\n", "3", ["column1", "column2"]),
        ("1,5,a\n2,6,b\n3,7,a\n4,8,b\n", "3", ["column1", "column2"]),
        ("bad,own,1169\ngood,rent,5\ngood,own,6\ngood,own,7\n", "2", ["column1", "column3"]),
        ("7,,,a\n1,5,3,b\n2,6,3,a\n3,7,3,b\n", "4", ["column1", "column2", "column3"]),
        (",a,b\n5,1,y\n2,2,n\n9,3,y\n0,4,n\n", "b", ["Unnamed: 0", "a"]),
        ("0,1,2\n.5,1,0\n2,2,1\n9,3,1\n0,4,0\n", "3", ["0", "1"]),
        ("male,smoker,z\n" + "male,never,sick\nfemale,smoker,well\n" * 2, "3", ["male", "smoker"]),
        ("Report, 2024\n0,1,2\n.5,1,0\n2,2,1\n9,3,1\n0,4,0\n", "3", ["0", "1"]),
        ("400,410,kind\n1,2,y\n2,3,n\n3,4,y\n4,5,n\n", "kind", ["400", "410"]),
    ],
)
def test_no_row_is_mistaken_for_a_header(read_content, content, label, names):
    dataset = read_content(content, label=label)
    assert (list(dataset.rows.columns), len(dataset.labels)) == (names, 4)


@pytest.mark.parametrize(("header", "labels"), [(True, [5]), (False, [3, 5])])
def test_header_flag_resolves_an_ambiguous_first_row(read_content, header, labels):
    assert read_content("1,2,3\n4,6,5\n", label="-1", header=header).labels.tolist() == labels


def test_no_header_flag_overrides_an_expected_name(read_content):
    assert read_content("ann,aldi\nbob,spar\ncy,target\ndi,spar\n", header=False).line_numbers.tolist() == [1, 2, 3, 4]


def test_parquet_and_numpy(tmp_path):
    pl.DataFrame({"a": [1, None], "b": [b"x", None], "c": [{"d": 1}, {"d": 2}], "label": [True, False]}).write_parquet(
        tmp_path / "t"
    )
    dataset = read_dataset(tmp_path / "t", FileFormat())
    assert [
        list(map(normalize_category, column.tolist())) for column in (*dataset.rows.columns.values(), dataset.labels)
    ] == [
        ["1", ""],
        ["x", ""],
        ["1", "0"],
    ]
    np.save(tmp_path / "m.npy", [[0.5, 1], [2.5, 0]])
    np.savez(tmp_path / "m.npz", X=[[0.5], [2.5]], y=[1, 0])
    for dataset in (read_dataset(tmp_path / "m.npy", FileFormat("-1")), read_dataset(tmp_path / "m.npz", FileFormat())):
        assert (dataset.rows.tolist(), dataset.labels.tolist()) == ([[0.5], [2.5]], [1, 0])


@given(st.lists(st.sampled_from([*',;\t \n\r"01.:#-\0', "label", "NA", "é", "1:2", "1e999"]), max_size=40))
def test_any_text_is_read_or_rejected(read_content, pieces):
    try:
        dataset = read_content("".join(pieces))
    except InvalidInput:
        return
    assert dataset.rows.shape[0] in (0, len(dataset.labels))


def test_a_long_file_keeps_line_numbers_missing_values_and_text(read_content):
    rows = [
        f'{index},5;"two\nlines";NA' if index == 7000 else f"{'' if index % 9 else f'{index},5'};x;NA"
        for index in range(9000)
    ]
    content = "\n".join(["a;b;region", *rows, "", "?;x;EU"])
    dataset = read_content(content, label="3", exact_labels=True)
    assert (dataset.line_numbers[[0, 7000, 7001, -1]].tolist(), set(dataset.labels)) == (
        [2, 7002, 7004, 9004],
        {"NA", "EU"},
    )
    cells = read_content(content, label="b").rows.columns["a"]
    np.testing.assert_array_equal(cells[[8, 9, 7000, 8991, -1]], [np.nan, 9.5, 7000.5, 8991.5, np.nan])


def test_late_text_does_not_reformat_earlier_numbers(read_content):
    dataset = read_content("a,b,grade\n" + "01,5,1\n02,6,2\n" * 5000 + "x,7,other\n", label="3", exact_labels=True)
    assert (set(dataset.labels), set(dataset.rows.columns["a"])) == ({"1", "2", "other"}, {"01", "02", "x"})


def test_an_all_missing_column_keeps_its_position(read_content):
    dataset = read_content("1,NA,0,7\n2,NA,1,8\n", label="3")
    assert (list(dataset.rows.columns), dataset.labels.tolist()) == (["column1", "column2", "column4"], [0, 1])


@pytest.mark.parametrize(
    "content",
    [
        REFERENCE.encode("utf-16"),
        ("\ufeff" + REFERENCE).encode("utf-16-be"),
        REFERENCE.encode("utf-32"),
        REFERENCE.encode() + b"\x1a",
    ],
    ids=["utf-16", "utf-16-be", "utf-32", "ctrl-z"],
)
def test_windows_encodings_and_eof_marker(read_content, content):
    dataset = read_content(content, label="species")
    assert list(dataset.rows.columns) == ["mass", "bill", "island"]
    assert dataset.labels.tolist() == ["Adelie", "Gentoo", "Adelie"]


@pytest.mark.parametrize("column", ["PAR1", "BZh1"])
def test_a_column_name_may_equal_a_magic_number(read_content, column):
    assert column in read_content(REFERENCE.replace("mass", column), label="species").rows.columns


@pytest.mark.parametrize("module", [bz2, gzip, lzma])
def test_a_corrupt_archive_is_rejected(read_content, module):
    compressed = module.compress(REFERENCE.encode())
    with pytest.raises(InvalidInput):
        read_content(compressed[:30] + bytes(8) + compressed[38:])


def test_a_first_row_of_dates_is_not_a_header(read_content):
    rows = "2024-01-05,2024-02-01 09:30,7,late\n2024-01-09,2024-02-03 10:00,4,early\n"
    assert read_content(rows, label="4").labels.tolist() == ["late", "early"]
