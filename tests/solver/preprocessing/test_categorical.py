"""Which category a cell matches, and what a client can learn about the training data from that."""

from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from svmd_solver.preprocessing import CategoricalColumn, PreprocessingMode, Preprocessor
from svmd_solver.preprocessing.date_categories import DateCategoriesColumn
from svmd_table import normalize_code
from svmd_table.errors import InvalidInput
from tests.solver.preprocessing.fitting import assert_distinct_categories, encode_column, encode_table, fit_column


@pytest.mark.parametrize(
    "codes",
    [
        ["100234.11", "100234.12", "100234.13"],
        ["250.1", "250.10", "250.100"],
        ["7", "007", "7.0"],
        ["1e3", "1000", "10E2"],
        [100234.11, 100234.12, 100234.13],
        [2**53, 2**53 + 1, 2**53 + 2],
        [2**64, 2**64 + 1, None],
    ],
)
def test_codes_that_differ_in_training_are_distinct_categories(codes):
    preprocessor = fit_column(codes * 5, PreprocessingMode.AUTOMATIC, categorical=["x"])
    expected, _ = encode_column(preprocessor, codes)
    assert_distinct_categories(expected)
    for table in ([{"x": code} for code in codes], {"x": [str(code or "") for code in codes]}):
        assert encode_table(preprocessor, table)[0] == expected


@pytest.mark.parametrize(
    ("trained", "requested"),
    [
        (["007", "08", "250.10"], [7, 8.0, 250.1]),
        ([7, 8, 9.5], ["007", "8.0", "9.50"]),
        ([0.1, 0.2, 100234.12], np.float32([0.1, 0.2, 100234.12])),
        (np.float32([0.1, 0.2, 100234.12]).tolist(), ["0.1", "0.2", "100234.12"]),
        (["true", "FALSE", "2"], [True, False, 2]),
    ],
)
def test_a_code_that_was_converted_to_a_number_still_matches(trained, requested):
    preprocessor = fit_column(trained * 5, PreprocessingMode.AUTOMATIC, categorical=["x"])
    expected, _ = encode_column(preprocessor, trained)
    assert_distinct_categories(expected)
    assert encode_column(preprocessor, requested) == (expected, {})
    assert encode_column(preprocessor, ["100234.13", 16777217])[1] == {"unseen_categories": 2}


@pytest.mark.parametrize("codes", [["9E2911", "AB1234"], ["9E2911", "8E4000"], ["1E5", "AB1234"], ["0E12", "AB1234"]])
def test_an_unseen_code_with_an_exponent_is_unseen(codes):
    preprocessor = fit_column(codes * 5)
    assert encode_column(preprocessor, ["9E3360", "10E4", "0E34", "inf"]) == ([[0, 0]] * 4, {"unseen_categories": 4})
    assert sorted(encode_column(preprocessor, codes)[0]) == [[0, 1], [1, 0]]


@pytest.mark.parametrize("first_id", [2**60, 2**64 - 10, 10**20])
def test_consecutive_long_ids_are_exact_categories(first_id):
    ids = [first_id + offset for offset in range(4)]
    preprocessor = fit_column(ids * 10)
    assert (
        encode_column(preprocessor, ids) == encode_column(preprocessor, list(map(str, ids))) == (np.eye(4).tolist(), {})
    )
    assert encode_column(preprocessor, [first_id + 4])[1] == {"unseen_categories": 1}


@pytest.mark.parametrize("trained", [["t", "f"], ["Yes", "No"], ["Y", "N", "unknown"], [True, False]])
@pytest.mark.parametrize("requested", [[True, False], ["true", "FALSE"], [1, 0], ["t", "f"]])
def test_booleans_match_in_any_representation(trained, requested):
    preprocessor = fit_column(trained * 5)
    assert encode_column(preprocessor, requested) == encode_column(preprocessor, trained[:2])


@pytest.mark.parametrize("trained", [["m", "f"], ["a", "b", "f", "t"]])
def test_other_letters_are_not_booleans(trained):
    assert encode_column(fit_column(trained * 5), [False])[1] == {"unseen_categories": 1}


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_timestamps_one_nanosecond_apart_are_different_categories(zone):
    times = pd.Series(pd.Timestamp("2024-03-25 01:00", tz=zone) + pd.to_timedelta([0, 1, 2] * 5, "ns"))
    preprocessor = fit_column(times, categorical=["x"])
    features, drift = encode_column(preprocessor, times[:3])
    assert (sorted(features, reverse=True), drift) == (np.eye(3).tolist(), {})
    assert encode_column(preprocessor, times[:3].astype(str)) == (features, {})
    if zone:
        assert encode_column(preprocessor, times[:3].dt.tz_convert("UTC")) == (features, {})


def test_an_ambiguous_date_category_is_not_resolved_by_its_batch():
    preprocessor = fit_column(["2024-03-04", "2024-03-25"] * 5, categorical=["x"])
    for batch in (["04/03/2024"], ["04/03/2024", "25/03/2024"]):
        with pytest.raises(InvalidInput, match="could be"):
            encode_column(preprocessor, batch)


def test_a_rare_category_is_indistinguishable_from_an_unseen_one():
    preprocessor = fit_column(
        ["a", "007"] * 60 + ["4111111111111111", "07", "0123", "00123"], PreprocessingMode.AUTOMATIC, categorical=["x"]
    )
    expected = encode_column(preprocessor, ["4111111111111112"])
    assert expected[1] == {"unseen_categories": 1}
    for cell in ("4111111111111111", 4111111111111111, "07", 7, 123):
        assert encode_column(preprocessor, [cell]) == expected


def test_a_number_that_equals_two_codes_is_an_error_that_names_neither():
    with pytest.raises(InvalidInput, match=r"'7' at row 1 .* equals more than one category") as caught:
        encode_column(fit_column(["07", "007", "x"] * 5), ["x", 7])
    assert "07" not in str(caught.value)


def test_a_column_stored_before_format_3_keeps_its_matching_rules():
    key = UUID(int=0xFEDCBA9876543210FEDCBA9876543210)
    categories = ["9e2911", "t", normalize_code(key.bytes.decode(errors="backslashreplace"))]
    preprocessor = Preprocessor(columns=[CategoricalColumn(name="x", categories=categories, exact=True)])
    assert encode_column(preprocessor, ["9E3360", "true", key])[0] == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]
    preprocessor = Preprocessor(
        columns=[DateCategoriesColumn(name="x", categories=["2024-03-04T00:00:00"], dates="open")]
    )
    assert encode_column(preprocessor, ["04/03/2024", "25/03/2024"])[0] == [[1], [0]]
