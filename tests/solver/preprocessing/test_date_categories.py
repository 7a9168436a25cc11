"""Dates as categories: each date is one category in any format, and an ambiguous date is never guessed."""

import pandas as pd
import pytest

from svmd_solver.preprocessing import PreprocessingMode
from svmd_table.errors import InvalidInput
from tests.solver.preprocessing.fitting import assert_distinct_categories, encode_column, fit_column

DAYS = pd.Series(pd.to_datetime(["2024-03-04", "2024-04-03", "2024-03-25", "2024-05-05"] * 10))
FORMATS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y 00:00", "%Y/%m/%d", "%d-%b-%y", "%A, %B %d, %Y", "%d%b%Y"]


def format_days(date_format):
    return DAYS.dt.strftime(date_format).tolist()


@pytest.mark.parametrize("date_format", FORMATS)
def test_a_date_is_one_category_in_any_format(date_format):
    from_timestamps = fit_column(DAYS, categorical=["x"])
    expected, _ = encode_column(from_timestamps, DAYS)
    assert_distinct_categories(expected[:4])
    assert encode_column(from_timestamps, format_days("%Y%m%d")) == (expected, {})
    mixed = format_days(date_format)[:20] + format_days("%d %b %Y")[20:]
    from_mixed = fit_column(mixed, categorical=["x"])
    for cells in (format_days(date_format), DAYS, mixed):
        assert encode_column(from_mixed, cells) == (expected, {})
    assert encode_column(from_mixed, format_days(date_format)[:1]) == (expected[:1], {})


@pytest.mark.parametrize(
    ("trained", "requested", "message"),
    [
        (["2024-03-04", "2024-03-25"], "03/04/2024", "'03/04/2024' at row 1 .* could be 2024-04-03 or 2024-03-04"),
        (["04/03/2024", "25/03/2024"], "03/25/2024", "has the month first, where others have the day first"),
        (["01/02/2024", "01/03/2024"], "2024-02-01", "order of day and month was ambiguous"),
        (["2024-03-04", "2024-03-25"], "45355", "cannot be parsed as a date"),
        (["2024-03-04", "2024-03-25"], "4. März 2024", "cannot be parsed as a date"),
    ],
)
def test_an_ambiguous_or_invalid_date_is_rejected(trained, requested, message):
    preprocessor = fit_column(trained * 5, PreprocessingMode.AUTOMATIC, categorical=["x"])
    assert_distinct_categories(encode_column(preprocessor, trained)[0])
    assert encode_column(preprocessor, ["never", "07/08/2031", None])[1] == {"unseen_categories": 2, "gaps": 1}
    with pytest.raises(InvalidInput, match=message):
        encode_column(preprocessor, [trained[0], requested])


@pytest.mark.parametrize("cells", [["25/03/2024", "03/26/2024"], ["2024-03-04", "03/04/2024"]])
def test_training_rejects_dates_with_conflicting_orders(cells):
    with pytest.raises(InvalidInput, match=f"'{cells[1]}' at row 1"):
        fit_column(cells * 5, PreprocessingMode.AUTOMATIC)


@pytest.mark.parametrize(
    "cells",
    [
        ["15-02-03", "02-15-03", "01-02-03"],
        ["1.2.10", "1.02.10", "3.9.18"],
        ["1 hour 30", "1 mon 10", "1 sat 10"],
    ],
)
def test_codes_that_resemble_dates_stay_distinct(cells):
    features, drift = encode_column(fit_column(cells * 5, PreprocessingMode.AUTOMATIC), [*cells, "7.7"])
    assert_distinct_categories(features[:3])
    assert drift == {"unseen_categories": 1}


def test_a_two_digit_year_does_not_depend_on_the_current_date():
    dates = ["1969-03-25", "2068-03-25"]
    preprocessor = fit_column(dates * 5, PreprocessingMode.AUTOMATIC)
    expected, _ = encode_column(preprocessor, dates)
    assert expected[0] != expected[1]
    assert encode_column(preprocessor, ["25/03/69", "25-Mar-68"]) == (expected, {})
