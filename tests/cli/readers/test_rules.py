"""Each inference rule is the first that applies to the kind of file that it was written for."""

import pytest

from svmd import InvalidInput
from svmd_cli.readers import dialect, header, labels
from svmd_cli.readers.dataset import ReadOptions
from svmd_cli.readers.sample import TextSample


def find_first_matching_rule(rules, context):
    return next(rule for rule in rules if rule(context) is not None)


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (dialect.match_repeated_tabs, "a\t\tb\nc\td\ne\tf\n"),
        (dialect.match_aligned_numbers, "1.5 2.5\ta\n3.5 4.5\tb\n"),
        (dialect.match_spaced_decimal_commas, "1,5 2,5\n3,5 4,5\n"),
        (dialect.match_delimiter, "5 200\t020 7946\n3 400\t020 7947\n"),
        (dialect.match_symbol_between_decimals, "1.5:2.5\n3.5:4.5\n"),
        (dialect.match_spaced_numbers, "1 2\n"),
        (dialect.match_equal_token_counts, "red big yes\nblue small no\n"),
    ],
)
def test_separator(rule, text):
    assert (
        find_first_matching_rule(dialect.SEPARATOR_RULES, dialect.SeparatorCandidates.from_sample(TextSample(text)))
        is rule
    )


@pytest.mark.parametrize(
    ("rule", "text", "fields"),
    [
        (header.match_no_header_flag, "a,b\n1,2\n", {"header_flag": False}),
        (header.match_row_with_expected_name, "# b,c\na,b\n1,2\n", {"expected_names": ["B"]}),
        (header.match_comment_with_expected_name, "# a,b\n# c,d\n1,2\n", {"expected_names": ["b"]}),
        (header.match_row_with_numeric_names, "400,410\n1,2\n", {"expected_names": ["400", "410"]}),
        (header.match_row_with_expected_number, "a,2020,2021\nb,1,2\n", {"expected_names": ["2021"]}),
        (header.match_short_row_with_expected_name, "a,b\n1,2,3,4\n5,6,7,8\n", {"expected_names": ["b"]}),
        (header.match_comment_with_all_names, "# a,b\nred,big\nblue,small\n", {}),
        (header.match_header_flag, "5,3\n1,2\n", {"header_flag": True}),
        (header.match_equally_spaced_numbers, "0,1,2\n0.5,3,1\n", {}),
        (header.match_first_row_as_data, "5,3\n1,2\n", {}),
    ],
)
def test_header(rule, text, fields):
    sample = TextSample(text)
    assert (
        find_first_matching_rule(
            header.HEADER_RULES, header.HeaderContext(sample.split_rows(","), sample.comments, ",", **fields)
        )
        is rule
    )


@pytest.mark.parametrize(
    ("rule", "fields", "label"),
    [
        (labels.match_label_flag, {"label_flag": "-3"}, "a"),
        (labels.match_one_class_label, {"options": ReadOptions(needs_labels=False)}, None),
        (labels.match_conventional_name, {}, "y"),
        (labels.match_last_column, {"names": ["a", "b"], "is_label_last": True}, "b"),
    ],
)
def test_label_column(rule, fields, label):
    context = labels.LabelColumnContext(**{"names": ["a", "y", "b"], "options": ReadOptions()} | fields)
    assert find_first_matching_rule(labels.LABEL_COLUMN_RULES, context) is rule
    assert labels.find_label_column(context) == label


def test_one_unambiguous_cell_determines_the_decimal_mark():
    assert dialect.infer_decimal_mark(TextSample("1.234;0,5\n").split_rows(";"), ";") == ","


@pytest.mark.parametrize(("text", "separator"), [("5\n1.234\n", ";"), ("987\n1.234\n", ";"), ("987\n1.234\n", "\t")])
def test_a_possible_thousands_point_is_rejected_unless_the_separator_is_a_comma(text, separator):
    rows = TextSample(text).split_rows(separator)
    assert dialect.infer_decimal_mark(rows, ",") is None
    with pytest.raises(InvalidInput, match="line 2"):
        dialect.infer_decimal_mark(rows, separator)
