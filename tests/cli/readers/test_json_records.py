"""JSON records, on lines or in an array."""

import gzip
import json

import numpy as np
import pytest

from svmd import InvalidInput

LINES = """{"note": "one\u2028two", "mass": 1.5, "vector": [1, 2], "spam": true}

{"spam": false, "vector": null, "note": "007"}
{"note": null, "mass": 3, "vector": [0.5, 4], "spam": true}
"""


@pytest.mark.parametrize("content", [LINES, "\ufeff" + LINES.replace("\n", "\r\n"), gzip.compress(LINES.encode())])
def test_values_and_line_numbers(read_content, content):
    dataset = read_content(content, label="spam")
    assert dataset.rows.columns["note"].tolist() == ["one\u2028two", "007", ""]
    np.testing.assert_array_equal(dataset.rows.columns["mass"], [1.5, np.nan, 3])
    np.testing.assert_array_equal(dataset.rows.columns["vector"], [[1, 2], [np.nan, np.nan], [0.5, 4]])
    assert dataset.labels.dtype == bool
    assert dataset.labels.tolist() == [True, False, True]
    assert dataset.line_numbers.tolist() == [1, 3, 4]


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        (LINES + '{"mass": 1,}\n', "spam", "line 5 is not JSON, at character 1[12]"),
        (LINES + "[1]\n", "spam", "line 5 is JSON, but not an object"),
        ('{\n  "mass": 1\n}\n', "mass", "line 1 is not JSON.*one complete object per line"),
        (LINES, "vector", "'vector' contains lists"),
    ],
)
def test_an_error_names_the_line(read_content, content, label, message):
    with pytest.raises(InvalidInput, match=message):
        read_content(content, label=label)


RECORDS = [{"mass": 1.5, "label": "a"}, {"mass": None, "label": "b"}]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
CSV = "mass,label\n1.5,a\n,b\n"


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        f"```json\n{json.dumps(RECORDS, indent=2)}\n```\n",
        f"```jsonl\n{JSON_LINES}```",
        f"```\n{CSV}```\n",
        f"Here is the data, as CSV:\n\n```csv\n{CSV}```\n\nIt has two rows, one of each class.\n",
    ],
)
def test_arrays_and_markdown_code_blocks_are_read(read_content, content):
    dataset = read_content(content)
    assert list(dataset.rows.columns) == ["mass"]
    np.testing.assert_array_equal(dataset.rows.columns["mass"], [1.5, np.nan])
    assert dataset.labels.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"mass": 1},\n{"mass": }\n]', "line 3 is not JSON"),
        (f"// Exported in May\n{JSON_LINES}", "line 1 is not JSON"),
        (json.dumps({"data": RECORDS}), "single JSON object.*nested under 'data'"),
        (f"\n```\n{JSON_LINES}[1]\n```", "line 5 is JSON, but not an object"),
        (f"```csv\n{CSV}", "line 1 is a Markdown code fence with no matching fence"),
        (f"```csv\n{CSV}```\n```csv\n{CSV}```\n", "line 6 starts a second Markdown code block"),
    ],
)
def test_an_invalid_wrapper_is_rejected(read_content, content, message):
    with pytest.raises(InvalidInput, match=message):
        read_content(content)


def test_a_code_block_inside_a_quoted_cell_is_preserved(read_content):
    dataset = read_content('text,label\n"try\n```sh\nls\n```\nnow",a\nthanks,b\n')
    assert dataset.rows.columns["text"].tolist() == ["try\n```sh\nls\n```\nnow", "thanks"]
