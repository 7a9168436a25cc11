"""A text table that could be misread is rejected, and the flag that the error names reads it correctly."""

import pytest

from svmd import InvalidInput
from tests.cli.readers.options import build_read_options

ROW_COUNT = 30
LABELS = ["bad", "good"] * (ROW_COUNT // 2)
SIZES = [index + 0.5 for index in range(ROW_COUNT)]


def join_rows(header, *columns, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header, *zip(*columns, strict=True)])


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_two_stray_quotes_do_not_merge_rows(read_content, separator):
    reviews = [f"visit {index}" for index in range(ROW_COUNT)]
    reviews[3] = '"best in town'
    reviews[20] = 'only 9"'
    content = join_rows(["label", "review"], LABELS, reviews, separator=separator)
    with pytest.raises(InvalidInput, match=r"line 5 opens a quote that closes only at line 22.*--quoting none"):
        read_content(content)
    assert read_content(content, quoting="none").rows.columns["review"].tolist() == reviews
    assert len(read_content(content, quoting="double").labels) == ROW_COUNT - 17


def test_prose_with_a_comma_on_each_line_is_one_cell(read_content):
    dataset = read_content('label,text\ngood,"Dear Jo\nthanks, and goodbye"\nbad,no\n')
    assert dataset.rows.columns["text"].tolist() == ["Dear Jo\nthanks, and goodbye", "no"]


@pytest.mark.parametrize("review", ['they said "never, ever" twice', 'a 9", thin pizza', 'only 9"', '"yes" to C:\\'])
def test_backslash_escapes_shift_no_columns(read_content, review):
    escaped = review.replace("\\", "\\\\").replace('"', '\\"')
    content = join_rows(["id", "review", "label"], range(ROW_COUNT), [f'"{escaped}"'] * ROW_COUNT, LABELS)
    with pytest.raises(InvalidInput, match=r"line 2 .*--quoting backslash"):
        read_content(content)
    assert read_content(content, quoting="backslash").rows.columns["review"].tolist() == [review] * ROW_COUNT


def test_a_backslash_may_end_a_quoted_cell(read_content):
    assert read_content('path,label\n"C:\\",a\n"say \\""hi",b\n').rows.columns["path"].tolist() == ["C:\\", 'say \\"hi']


@pytest.mark.parametrize("cell", ["Name{}, Jo", "{},5", "Name{}, Jo, Jr"])
def test_an_unquoted_separator_in_every_row_shifts_no_columns(read_content, cell):
    content = join_rows(["name", "size", "label"], map(cell.format, range(ROW_COUNT)), SIZES, LABELS)
    with pytest.raises(InvalidInput, match=r"line 2 has [45] cells.*contains the separator"):
        read_content(content)


def test_unquoted_row_names_need_tabs_a_flag_or_a_model_that_has_them(read_content):
    content = "size,label\ngene1,5,a\ngene2,6,b\n"
    with pytest.raises(InvalidInput, match="--row-names"):
        read_content(content)
    names = ["Unnamed: 0", "size"]
    options = build_read_options(names, "label")
    for dataset in (
        read_content(content, row_names=True),
        read_content(content.replace(",", "\t")),
        read_content(content, options),
    ):
        assert list(dataset.rows.columns) == names


@pytest.mark.parametrize(
    ("first_column", "extra_rows"),
    [
        (["town", "village", "city"] * 10, ["Where do you live?,Was it good?", '"{""Id"":""Q1""}","{""Id"":""Q2""}"']),
        (SIZES, ["cm,verdict"]),
        (SIZES, ["continuous,discrete", ",class"]),
        ([f"comment {size}" for size in SIZES], ['"Any comments?\nBe brief.",Was it good?']),
    ],
    ids=["survey", "units", "types", "free text"],
)
def test_extra_header_rows_are_not_data(read_content, first_column, extra_rows):
    content = join_rows(["first", "label"], first_column, LABELS).replace("\n", "\n".join(["", *extra_rows, ""]), 1)
    with pytest.raises(
        InvalidInput, match=f"line 2 is unlike the rows below it; pass --header-rows {len(extra_rows) + 1} "
    ):
        read_content(content, label="2")
    assert read_content(content, header_rows=len(extra_rows) + 1).labels.tolist() == LABELS
    assert len(read_content(content, header_rows=1).labels) == ROW_COUNT + len(extra_rows)


@pytest.mark.parametrize("row", ["7.5,rare", "unknown,good", ",good", "cm,"])
def test_an_unusual_first_or_last_row_is_accepted(read_content, row):
    header, body = join_rows(["size", "label"], SIZES, LABELS).split("\n", 1)
    for content in (f"{header}\n{row}\n{body}", f"{header}\n{body}{row}\n"):
        assert len(read_content(content).labels) == ROW_COUNT + (not row.endswith(","))


@pytest.mark.parametrize(
    "footer", ["\nOpen deals\nConfidential\n\n", "Source: a survey,,\nConfidential,,\n", "Made by Jo, 2024\na, b, c\n"]
)
def test_a_footer_is_reported(read_content, footer):
    content = join_rows(["label", "size", "depth"], LABELS, SIZES, SIZES) + footer
    with pytest.raises(InvalidInput, match=r"line 3[23] .*--footer-lines 2\b"):
        read_content(content)
    assert read_content(content, footer_lines=2).labels.tolist() == LABELS


@pytest.mark.parametrize(
    "footer", ["Total,450,450\n", ",450,450\n", "All shops,450.0,15\n", "Average,15,15\n", "Sum,450,450\nMean,15,15\n"]
)
def test_a_summary_row_is_not_data(read_content, footer):
    content = join_rows(["shop", "size", "label"], [f"shop{size}" for size in SIZES], SIZES, SIZES)
    line_count = footer.count("\n")
    with pytest.raises(InvalidInput, match=f"line 32 .*--footer-lines {line_count} "):
        read_content(content + footer)
    assert read_content(content + footer, footer_lines=line_count).labels.tolist() == SIZES
    with pytest.raises(InvalidInput, match=f"line 2 .*--header-rows {line_count + 1} "):
        read_content(content.replace("\n", "\n" + footer, 1))


@pytest.mark.parametrize("last_row", ["Average,7,7\n", "Good,900,900\n"])
def test_a_repeated_category_or_a_large_value_is_not_a_summary(read_content, last_row):
    content = join_rows(["rating", "size", "label"], ["Average", "Good"] * 15, SIZES, SIZES)
    assert len(read_content(content + last_row).labels) == ROW_COUNT + 1


@pytest.mark.parametrize(
    ("header", "first_column"),
    [
        (["geo", "2020", "2021", "2022"], [f"land{index}" for index in range(ROW_COUNT)]),
        (["1990", "2000", "2015", "2022"], SIZES),
        (["sample", "400", "410", "420"], [f"s{index}" for index in range(ROW_COUNT)]),
        (["kind", "0.1", "0.25", "75"], LABELS),
    ],
)
def test_a_header_of_numbers_is_not_data(read_content, header, first_column):
    content = join_rows(header, first_column, SIZES, SIZES, SIZES, separator="\t")
    with pytest.raises(InvalidInput, match=r"line 1 could be a header.*--header or --no-header"):
        read_content(content, label="4")
    for dataset in (read_content(content, label=header[-1]), read_content(content, label="4", header=True)):
        assert (list(dataset.rows.columns), dataset.labels.tolist()) == (header[:-1], SIZES)


def test_a_column_of_years_is_not_a_header(read_content):
    assert len(read_content("".join(f"land{year},{year},{year + 1},5\n" for year in range(2000, 2030))).labels) == 30


@pytest.mark.parametrize(
    ("cells", "label"), [(["9:10", "14:11"], None), (["9:10", "9:11"], "1"), (["2:1", "0:3"], "1")]
)
def test_times_and_scores_are_not_libsvm_pairs(read_content, cells, label):
    content = f"0 {cells[0]}\n1 {cells[1]}\n"
    with pytest.raises(InvalidInput, match=r"--separator spaces .*--first-index"):
        read_content(content, label=label)
    assert read_content(content, label="1", separator="spaces").rows.columns["column2"].tolist() == cells
    assert read_content(content, build_read_options(["column2"], "column1")).rows.columns["column2"].tolist() == cells
    assert read_content(content, first_index=0).rows.shape[0] == 2


@pytest.mark.parametrize(
    ("labels", "marker"),
    [
        (["EMEA", "NA", "APAC"] * 10, "NA"),
        (["EU", "APAC", "EU"] * 9 + ["NA"] * 3, "NA"),
        (["Cl", "Na", "K"] * 10, "Na"),
    ],
)
def test_a_missing_value_marker_that_could_be_a_class_is_reported(read_content, labels, marker):
    content = join_rows(["size", "label"], SIZES, labels)
    with pytest.raises(InvalidInput, match=f"'{marker}' at line .*--exact-labels.*--missing-label {marker}"):
        read_content(content)
    assert read_content(content, exact_labels=True).labels.tolist() == labels
    assert read_content(content, missing_labels=(marker,)).labels.tolist() == [
        label for label in labels if label != marker
    ]


def test_na_is_missing_among_numbers_and_a_class_in_a_format_with_nulls(read_content):
    assert read_content(join_rows(["size", "label"], SIZES, ["1", "NA", "0"] * 10)).labels.tolist() == [1, 0] * 10
    assert read_content('{"x":1,"label":"NA"}\n{"x":2,"label":null}\n{"x":3,"label":"EU"}').labels.tolist() == [
        "NA",
        "EU",
    ]
    arff = "@relation r\n@attribute x real\n@attribute y {NA,EU}\n@data\n1,NA\n2,?\n3,EU"
    assert read_content(arff).labels.tolist() == ["NA", "EU"]


@pytest.mark.parametrize("labels", [[2**62 + 1, 2**62 + 2], [str(2**64 + 1), str(2**64 + 2)]], ids=["int64", "text"])
def test_long_integer_labels_are_exact(read_content, labels):
    assert read_content(join_rows(["size", "label"], [1, 2], labels)).labels.tolist() == labels
