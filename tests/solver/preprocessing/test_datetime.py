"""Datetime columns: formats, time zones and ambiguous dates."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from svmd_solver.preprocessing import Encoder, PreprocessingMode
from svmd_solver.preprocessing.date_parsing import parse_datetimes
from svmd_solver.preprocessing.datetime import DatetimeColumn
from svmd_table import as_rows, to_text_column
from svmd_table.errors import InvalidInput
from tests.solver.preprocessing.fitting import encode_column, fit_column, fit_table

INSTANTS = pd.Series(pd.date_range("2023-01-01 08:00", periods=400, freq="23h", tz="UTC"))
LOCAL = INSTANTS.dt.tz_convert("America/Los_Angeles")
NAIVE = INSTANTS.dt.tz_localize(None)
FORMATS = ["%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d %B %Y, %H:%M:%S", "%Y/%m/%d %X"]


def fit_encoder(X):
    """Fit a preprocessor to a table of one datetime column, and return the function that encodes a table."""
    preprocessor = fit_table(X)
    assert [column.kind for column in preprocessor.columns] == ["time"]
    return lambda rows: Encoder(preprocessor, 0)(as_rows(rows))


@pytest.mark.parametrize("date_format", FORMATS)
def test_features_do_not_depend_on_the_format(date_format):
    times = NAIVE + pd.to_timedelta(np.arange(len(NAIVE)) * 7, "s")
    later_times = times + pd.Timedelta(days=730)
    encode_timestamps = fit_encoder({"at": times})
    encode_formatted = fit_encoder({"at": times.dt.strftime(date_format)})
    expected = encode_timestamps({"at": later_times})
    formatted = later_times.dt.strftime(date_format)
    for cells in (later_times, formatted):
        np.testing.assert_allclose(encode_formatted({"at": cells}), expected, atol=1e-6)
    is_unambiguous = later_times.dt.day > 12  # A column fitted to ISO dates has no order of day and month.
    np.testing.assert_allclose(
        encode_timestamps({"at": formatted[is_unambiguous]}), expected[is_unambiguous], atol=1e-6
    )


@given(st.datetimes(pd.Timestamp("1970-01-01"), pd.Timestamp("2060-01-01")), st.sampled_from(FORMATS))
def test_parsing_matches_pandas(time, date_format):
    order = "month first" if date_format.startswith("%m") else "day first"
    (days,) = parse_datetimes(
        "at", to_text_column([time.strftime(date_format)]), order, requires_date=True, lenient=False
    ).days
    assert days == pytest.approx(pd.Timestamp(time).floor("s").timestamp() / 86_400, abs=1e-8)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("03/04/2024", "could be 2024-03-04 or 2024-04-03"), ("45355", "cannot be parsed"), ("12:30", "cannot be parsed")],
)
def test_an_ambiguous_or_invalid_datetime_is_rejected(cell, message):
    preprocessor = fit_column(NAIVE, PreprocessingMode.AUTOMATIC)
    assert encode_column(preprocessor, ["2031-01-01", None])[1] == {"gaps": 1}
    with pytest.raises(InvalidInput, match=f"at row 1 .*{message}"):
        encode_column(preprocessor, ["2024-01-01", cell])


def test_dates_with_an_ambiguous_order_are_dropped_with_that_reason():
    months = [f"01/{month:02}/{year}" for year in range(2015, 2020) for month in range(1, 13)]
    table = {"month": months, "x": np.arange(60) % 2 + 0.5}
    assert "ambiguous order of day and month" in fit_table(table, PreprocessingMode.AUTOMATIC).describe()[0].treatment
    with pytest.raises(InvalidInput, match="could be 2015-01-02 or 2015-02-01"):
        fit_table(table, PreprocessingMode.AUTOMATIC, times=["month"])


def test_a_time_in_another_zone_is_converted_to_the_training_zone():
    tokyo_times = INSTANTS.dt.tz_convert("Asia/Tokyo")
    encode = fit_encoder({"at": tokyo_times})
    np.testing.assert_allclose(encode({"at": INSTANTS}), encode({"at": tokyo_times}), atol=1e-6)


@pytest.mark.parametrize(
    "training_times",
    [LOCAL, LOCAL.astype(str), LOCAL.dt.strftime("%Y-%m-%d %H:%M:%S %Z")],
    ids=["zone", "offsets", "abbreviations"],
)
def test_instants_in_utc_are_converted_with_daylight_saving_time(training_times):
    encode = fit_encoder({"at": training_times})
    expected = fit_encoder({"at": LOCAL.dt.tz_localize(None)})({"at": LOCAL.dt.tz_localize(None)})
    for times in (training_times, INSTANTS, INSTANTS.dt.strftime("%Y-%m-%dT%H:%M:%S.000Z"), LOCAL.dt.tz_localize(None)):
        np.testing.assert_allclose(encode({"at": times}), expected, atol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, lambda frame: frame.to_dict("records")])
def test_training_on_summer_alone_keeps_the_rules_for_winter(convert):
    encode = fit_encoder(convert(pd.DataFrame({"at": LOCAL[LOCAL.dt.month.isin([6, 7])]})))
    np.testing.assert_allclose(encode({"at": INSTANTS}), encode({"at": LOCAL.dt.tz_localize(None)}), atol=1e-6)


def test_times_from_several_zones_keep_their_local_times():
    zones = [ZoneInfo("Asia/Tokyo"), ZoneInfo("Europe/Paris")] * 200
    times = [time.astimezone(zone) for time, zone in zip(INSTANTS, zones, strict=True)]
    encode = fit_encoder({"at": times})
    np.testing.assert_allclose(encode({"at": times}), encode({"at": [time.replace(tzinfo=None) for time in times]}))


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S %Z",
        "%Y-%m-%d %H:%M:%S %z %Z",
        "%Y-%m-%d %H:%M:%S America/Los_Angeles",
        "%Y/%m/%d %I:%M:%S %p GMT%:z",
        "%a %b %d %Y %H:%M:%S GMT%z (Pacific Time)",
        "%a %b %d %Y %H:%M:%S GMT%z (heure du pacifique nord)",
        "%a %b %e %H:%M:%S %Z %Y",
        "%a, %d %b %Y %H:%M:%S %Z",
        "%d/%b/%Y:%H:%M:%S %z",
        "%m/%d/%Y %I:%M %p PT",
        "%Y-%m-%d %H:%M:%S Pacific Standard Time",
        "%B %d, %Y at %I:%M %p %Z",
        "%Y-%m-%d %H:%M (UTC%:z)",
        "%Y-%m-%d %H:%M:%S,000 %Z",
        "%Y%m%dT%H%M%S%z",
    ],
)
def test_zone_names_are_parsed(pattern):
    formatted = {"at": [time.to_pydatetime().strftime(pattern) for time in LOCAL]}
    expected = fit_encoder({"at": LOCAL})({"at": LOCAL})
    encode = fit_encoder(formatted)
    np.testing.assert_allclose(encode(formatted), expected, atol=1e-6)
    np.testing.assert_allclose(encode({"at": INSTANTS}), expected, atol=1e-6)


@pytest.mark.parametrize(
    "cell", ["2023/05/29 06:00:00 PM GMT+5:30", "Mon, 29 May 2023 12:30:00 GMT", "2023-05-29 7:30 UTC-5"]
)
def test_an_offset_from_gmt_has_its_iso_sign(cell):
    encode = fit_encoder({"at": INSTANTS})
    np.testing.assert_allclose(encode({"at": [cell]}), encode({"at": ["2023-05-29T12:30Z"]}), atol=1e-6)


@pytest.mark.parametrize(
    ("suffix", "zone_name"),
    [("SGT", "Asia/Singapore"), ("BRT", "America/Sao_Paulo"), ("China Standard Time", "Asia/Shanghai")],
)
def test_a_zone_alias_is_resolved(suffix, zone_name):
    cells = {"at": INSTANTS.dt.tz_convert(zone_name).dt.strftime(f"%Y-%m-%d %H:%M {suffix}")}
    encode = fit_encoder(cells)
    np.testing.assert_allclose(encode({"at": INSTANTS}), encode(cells), atol=1e-6)


def test_an_unknown_zone_is_an_error():
    with pytest.raises(InvalidInput, match="cannot be parsed"):
        fit_encoder({"at": LOCAL})({"at": ["2023-05-29 12:30 XYZ"]})
    with pytest.raises(ValueError, match="'Mars/Olympus' is unknown"):
        DatetimeColumn(name="at", zone_name="Mars/Olympus")


@given(
    st.sampled_from(["", "2024-03-10 02:30", "0001-01-01 00:00", "9999-12-31 23:59:59", "Sun Mar 10 2:30 pm", "7:00"]),
    st.sampled_from(["", "Z", "+14:00", "-01:00", " GMT+99", " UTC-5", " +0530", "-23:99"]),
    st.sampled_from(
        ["", " EDT", " Asia/Tokyo", "[Asia/Tokyo]", "[../x]", "[]", " ( )", " (x y)", " PST 2024", " 0000"]
    ),
)
@example("2024-01-01", "-01:00", "[nowhere]")
def test_any_zone_text_is_a_time_or_a_missing_value(time, offset, zone):
    column = DatetimeColumn(name="at", lenient=True, zone_name="Europe/Paris", parser_version=2)
    (trend,) = column.fit(to_text_column([time + offset + zone])).numbers
    assert trend[0] == 0 or np.isnan(trend[0])


def test_a_column_stored_before_format_3_keeps_its_parsing_rules():
    cells = to_text_column(["1970-01-02 12:00 EDT", "1970-01-02 12:00:00+01:00[Europe/Paris]"])
    np.testing.assert_array_equal(DatetimeColumn(name="at").parse_cells(cells, lenient=True).days, [np.nan, 1.5])
    assert DatetimeColumn(name="at").parse_cells(
        to_text_column(["02/01/1970", "25/01/1970"]), lenient=False
    ).days.tolist() == [
        1,
        24,
    ]


def test_an_ambiguous_date_is_not_resolved_by_its_batch():
    encode = fit_encoder({"at": INSTANTS.dt.strftime("%Y-%m-%d")})
    for batch in (["03/04/2024"], ["03/04/2024", "25/03/2024"], ["03/04/2024", "03/25/2024"]):
        with pytest.raises(InvalidInput, match="could be 2024-03-04 or 2024-04-03"):
            encode({"at": batch})
    np.testing.assert_array_equal(encode({"at": ["25/03/2024", "03/25/2024"]}), encode({"at": ["2024-03-25"] * 2}))
