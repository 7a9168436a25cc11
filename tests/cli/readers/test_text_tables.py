"""Comments, row names, quotes and aligned columns in text tables."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest

from svmd import InvalidInput

MATRIX = np.array([[0, 7, 4.25], [1, 8, 7.5], [0, 9, 4.5], [1, 7, 8.5]])


def get_cells(dataset):
    return {name: column.tolist() for name, column in dataset.rows.columns.items()}


def format_savetxt(**keywords):
    np.savetxt(text := io.StringIO(), MATRIX, **keywords)
    return text.getvalue()


@pytest.mark.parametrize("delimiter", [" ", ",", ", ", "\t", ";", " | ", "   ", ":", " & "])
@pytest.mark.parametrize("footer", ["", "End", "the very end", "four rows, no gaps, done\n1,2,3"])
@pytest.mark.parametrize("header", ["kind{0}a{0}b", "kind a b", "kind,a,b", "Made in May\n\nkind{0}a{0}b\n-----"])
def test_savetxt_output_is_read(read_content, delimiter, header, footer):
    dataset = read_content(
        format_savetxt(delimiter=delimiter, header=header.format(delimiter), footer=footer), label="kind"
    )
    assert get_cells(dataset) == {"a": [7, 8, 9, 7], "b": [4.25, 7.5, 4.5, 8.5]}
    assert dataset.labels.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("comments", ["# ", "#", "% ", ""])
@pytest.mark.parametrize("delimiter", [" ", ","])
def test_savetxt_with_other_comment_marks(read_content, comments, delimiter):
    text = format_savetxt(
        delimiter=delimiter, header=delimiter.join(["kind", "a", "b"]), comments=comments, fmt="%6.2f"
    )
    assert list(get_cells(read_content(text, label="kind"))) == ["a", "b"]


@pytest.mark.parametrize(
    ("header", "names"), [("kind a b", ["a", "b"]), ("measured in the spring of 2024", ["column2", "column3"])]
)
def test_a_comment_names_the_columns_only_if_it_has_a_name_for_each(read_content, header, names):
    dataset = read_content(format_savetxt(header=header), label="1")
    assert list(get_cells(dataset)) == names
    assert dataset.line_numbers.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("#,a,label\n1,5,x\n2,6,y\n", {"#": [1, 2]}),
        ("#\ta\tlabel\n1\t5\tx\n2\t6\ty\n", {"#": [1, 2]}),
        ("# of rooms,label\n1,x\n2,y\n", {"# of rooms": [1, 2]}),
        ("colour,label\n#ff0000,x\n#00ff00,y\n", {"colour": ["#ff0000", "#00ff00"]}),
        ("text,label\nhello,x\n# Title,y\n", {"text": ["hello", "# Title"]}),
        ("# one, two\nsize,label\n1,x\n2,y\n", {"size": [1, 2]}),
    ],
)
def test_a_hash_in_a_name_or_a_value_starts_no_comment(read_content, content, expected):
    assert expected.items() <= get_cells(read_content(content)).items()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("shop,price,side\n0,5.5,buy,0\n1,8.2,sell,0\n0,5.1,buy,1\n", "'0' is repeated at line 4"),
        ("shop,price,side\n" + "".join(f"{index % 900},5,buy,0\n" for index in range(901)), "repeated at line 902"),
        ("size,price,side\n0.5,5.5,buy,0\n1.5,8.2,sell,0\n", "they have fractions"),
    ],
    ids=["repeat", "late repeat", "fractions"],
)
def test_an_extra_cell_is_not_mistaken_for_a_row_name(read_content, content, reason):
    with pytest.raises(InvalidInput, match=f"line 2 has 4 cells, but the header has 3 names.*{reason}"):
        read_content(content, label="side")


@pytest.mark.parametrize("separator", [",", " "])
def test_r_style_row_names_are_read(read_content, separator):
    dataset = read_content('"a","b","label"\n"1",5,6,"x"\n"2",7,8,"y"\n'.replace(",", separator))
    assert get_cells(dataset) == {"Unnamed: 0": [1, 2], "a": [5, 7], "b": [6, 8]}


@pytest.mark.parametrize(
    "content",
    [
        '5.5    4.25     1\t"old oak"\n8.5   17.5      2\t"elm"\n',
        '   5.5   4.25  1  "old oak"  \n   8.5  17.5   2  elm\n',
        '5.5\t\t4.25\t1\t"old oak"\n8.5\t17.5\t2\telm\n',
        '5,5  4,25  1  "old oak"\n8,5  17,5  2  elm\n',
        '5,5 4,25 1 "old oak"\n8,5 17,5 2 elm\n',
    ],
)
def test_whitespace_aligned_columns_are_read(read_content, content):
    dataset = read_content(content, label="3")
    assert get_cells(dataset) == {"column1": [5.5, 8.5], "column2": [4.25, 17.5], "column4": ["old oak", "elm"]}
    assert dataset.labels.tolist() == [1, 2]


def test_an_empty_cell_between_tabs_is_a_missing_value(read_content):
    dataset = read_content("a\tb\tlabel\nred\t\tx\n\tbig one\ty\n")
    assert get_cells(dataset) == {"a": ["red", ""], "b": ["", "big one"]}


@pytest.mark.parametrize(
    ("separator", "flag"), [("::", "::"), ("§", "§"), ("\t", "tab"), ("\t", "\\t"), (" \t ", "spaces"), ("  ", " ")]
)
def test_separator_flag_overrides_inference(read_content, separator, flag):
    dataset = read_content("a,b~label\nc,d~x\ne,f~y\n".replace("~", separator), separator=flag)
    assert get_cells(dataset) == {"a,b": ["c,d", "e,f"]}


def test_long_texts_with_line_breaks_are_read_whole(read_content):
    texts = ['One, two; "three"\n\n> four,\tfive | six\n', "word, " * 50_000, "short"] * 3
    buffer = io.StringIO()
    csv.writer(buffer).writerows([("text", "label"), *((text, "x") for text in texts)])
    dataset = read_content(buffer.getvalue())
    assert get_cells(dataset) == {"text": [text.strip() for text in texts]}
    assert dataset.line_numbers[:4].tolist() == [2, 6, 7, 8]


@pytest.mark.parametrize(
    "rows",
    ['1,"x,a\n2,y,b\n', '1,x,"a\n2,y,"b"\n', '1,"x,a\n2,y,b\n3,z",a\n', '1,x,"a'],
)
def test_a_stray_quote_does_not_merge_rows(read_content, rows):
    with pytest.raises(InvalidInput, match="line 3 opens a quote"):
        read_content("n,word,label\n0,w,a\n" + rows)


def test_rows_with_trailing_separators_keep_their_order(read_content):
    dataset = read_content('n,label\n1,a\n2,"b\nc",,\n \n3,a\n')
    assert get_cells(dataset) == {"n": [1, 2, 3]}
    assert dataset.line_numbers.tolist() == [2, 3, 6]


@pytest.mark.parametrize("content", ["a,b,label\n1,x,y\n,z,n\n", "1 1:2\n0 2:1\n"])
def test_a_text_file_is_read_without_slow_imports(tmp_path, content):
    (tmp_path / "data").write_text(content)
    program = (
        "import pathlib, sys; from svmd_cli.readers import dataset, loader;"
        "loader.read_dataset(pathlib.Path('data'), dataset.FileFormat()); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert not {"pandas", "scipy", "sklearn"}.intersection(imported)
