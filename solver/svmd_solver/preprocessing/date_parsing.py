"""Parsing of dates and times of day in any common format. An ambiguous date is an error, and is never guessed."""

import math
import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from dateutil import parser

from svmd_solver.preprocessing.base import factorize_cells
from svmd_solver.preprocessing.time_zones import (
    SECONDS_PER_DAY,
    NormalizedTime,
    compute_local_offset,
    normalize_time_zone,
)
from svmd_table import Array, normalize_category, split_zone_suffix
from svmd_table.errors import InvalidInput

# How 03/04/2024 is parsed. "open" means that the column's cells do not determine it. Model files store these values.
DateOrder = Literal["day first", "month first", "open"]

MAX_SAMPLED_CELLS = 200  # Parsing is slow, so only this many distinct cells decide whether a column contains dates.

# dateutil finds a date in almost any text, so it is given only texts that match `_DATE`: a day, a month and a year.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_SEPARATOR = r"[-/., ]{1,2}"
_TIME = r"\d\d?:\d\d[:.\d]{0,13}(?: ?[ap]m)?(?: ?(?:z|utc|[-+]\d\d:?\d\d))?"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{{0,6}},? )?(?:(\d\d?)[-/.] ?(\d\d?)[-/.] ?(?:\d\d|\d{{4}})|\d{{8}}"
    rf"|\d{{4}}{_SEPARATOR}(?:\d\d?|{_MONTH}){_SEPARATOR}\d\d?"
    rf"|(?:{_DAY}(?:{_SEPARATOR})?{_MONTH}(?:{_SEPARATOR})?|{_MONTH}{_SEPARATOR}{_DAY}{_SEPARATOR})(?:\d\d){{1,2}})"
    rf"(?:(?:,? |t){_TIME})?"
)
_DATE_AND_TIME = re.compile(rf"(?P<date>.{{0,40}}?)(?:(?:^|,? |t)(?P<time>{_TIME}))?")
_DATE_LIKE_CODE = re.compile(r"\d+|\d[-.]\d\d?[-.]\d\d|\d\d[-.]\d[-.]\d\d")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ISO_MONTH = re.compile(r"\d{4}-(?:0[1-9]|1[0-2])")
_EPOCH = datetime(1970, 1, 1)
_PIVOT_YEAR = 69  # POSIX reads 69 to 99 as 1969 to 1999, and 00 to 68 as 2000 to 2068.


class DateParseError(ValueError):
    """A date that is invalid or ambiguous. `reason` continues a sentence whose subject is the cell."""

    def __init__(self, cell: str, reason: str = "cannot be parsed as a date") -> None:
        super().__init__(cell, reason)
        self.cell = cell
        self.reason = reason

    def to_invalid_input(self, name: str, texts: list[str], inverse: Array) -> InvalidInput:
        """Create the error for the first row with this cell. Row i of the column `name` is `texts[inverse[i]]`."""
        return InvalidInput.from_row(
            int((inverse == texts.index(self.cell)).argmax()),
            f"column {name!r:.80} contains dates, but {self.cell!r:.80}",
            f" {self.reason}; write dates as YYYY-MM-DD, both for training and for prediction",
            column=name,
        )


class _PosixParserInfo(parser.parserinfo):
    """dateutil's parser settings, with a fixed pivot for two-digit years."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Apply the POSIX rule. dateutil's rule depends on the current date, and a model's predictions must not."""
        if century_specified or year >= 100:
            return year
        return year + (1900 if year >= _PIVOT_YEAR else 2000)


_PARSER = parser.parser(_PosixParserInfo())


@lru_cache(1 << 14)
def _parse_matched_date(text: str, first: str | None, second: str | None) -> dict[DateOrder, str]:
    """Parse a match of `_DATE`. `first` and `second` are the leading numbers of a date such as 03/04/2024."""
    with suppress(ValueError, OverflowError):
        if not (first and second):
            return dict.fromkeys(("day first", "month first"), _PARSER.parse(text).isoformat())
        months: dict[DateOrder, int] = {"day first": int(second), "month first": int(first)}
        dates = {order: _PARSER.parse(text, dayfirst=order == "day first") for order in months}
        return {order: date.isoformat() for order, date in dates.items() if date.month == months[order]}
    return {}


def parse_date_candidates(text: str) -> dict[DateOrder, str]:
    """Return `text` in ISO format under each order of day and month for which it is a valid date."""
    match = _DATE.fullmatch(text.lower())
    return _parse_matched_date(text.upper(), *match.groups()) if match else {}


def resolve_date_order(texts: list[str], order: DateOrder) -> DateOrder:
    """Return the order that dates such as 25/03/2024 imply. They must agree with each other and with `order`."""
    for text in texts:
        if len(candidates := parse_date_candidates(text)) == 1:
            if order != "open" and order not in candidates:
                raise DateParseError(text, f"has the {next(iter(candidates))}, where others have the {order}")
            (order,) = candidates
    return order


def is_date_like_code(text: str) -> bool:
    """Return whether `text`, such as 3.9.18, is as likely to be a code as a date."""
    return bool(_DATE_LIKE_CODE.fullmatch(text))


def is_unsupported_date(text: str) -> bool:
    """Return whether `text` may be a date in an unsupported format, as opposed to a word such as "never"."""
    return any(map(str.isdigit, text)) and not _DATE.fullmatch(text.lower())


class ParsedDatetime(NamedTuple):
    """A local date and time, and its UTC offset."""

    days: float  # Days since 1970-01-01 in local time. NaN for a missing value.
    utc_offset: float = math.nan  # In days. NaN if the cell has no zone.


class ParsedDatetimeColumn(NamedTuple):
    """The fields of `ParsedDatetime` for each row, and what the cells imply about the whole column."""

    days: Array
    utc_offsets: Array
    order: DateOrder
    zone_names: list[str]  # The IANA zones that the cells name or imply.


def _convert_datetime(time: datetime) -> ParsedDatetime:
    days = (time.replace(tzinfo=None) - _EPOCH).total_seconds() / SECONDS_PER_DAY
    offset = time.utcoffset()
    return ParsedDatetime(days) if offset is None else ParsedDatetime(days, offset.total_seconds() / SECONDS_PER_DAY)


def _parse_iso_datetime(cell: str) -> ParsedDatetime | None:
    """Parse an ISO 8601 cell, or return None. This is the fast path for the most common format."""
    if _ISO_DATE.match(cell):
        with suppress(ValueError):
            return _convert_datetime(datetime.fromisoformat(cell))
    return None


@lru_cache(1 << 17)
def _parse_time_of_day(text: str) -> ParsedDatetime | None:
    with suppress(ValueError, OverflowError):
        return _convert_datetime(parser.parse(text.upper(), default=_EPOCH))
    return None


def _split_date_and_time(text: str) -> tuple[str, str]:
    """Split a timestamp. The parts are parsed and cached separately, since each has few distinct values."""
    if _ISO_MONTH.fullmatch(text):
        return f"{text}-01", ""
    match = _DATE_AND_TIME.fullmatch(text.lower())
    return (match["date"], match["time"] or "") if match else (text, "")


def _parse_datetime(text: str, order: DateOrder, requires_date: bool) -> ParsedDatetime | None:
    date_text, time_text = _split_date_and_time(text)
    time = _parse_time_of_day(time_text) if time_text else ParsedDatetime(0.0)
    if time is None or not date_text:
        return None if requires_date else time
    candidates = parse_date_candidates(date_text)
    dates = {candidates[order]} if order in candidates else set(candidates.values())
    if len(dates) > 1:
        raise DateParseError(text, "could be " + " or ".join(sorted(date.removesuffix("T00:00:00") for date in dates)))
    if not dates:
        return None
    return time._replace(days=time.days + _convert_datetime(datetime.fromisoformat(dates.pop())).days)


def has_date(text: str) -> bool:
    """Return whether a normalized cell contains a date."""
    return bool(parse_date_candidates(_split_date_and_time(text)[0]))


def is_time_of_day(text: str) -> bool:
    """Return whether a normalized cell contains a time and no date."""
    date_text, time_text = _split_date_and_time(text)
    return not date_text and _parse_time_of_day(time_text) is not None


def extract_zone_name(cell: str | float, parse_zone_names: bool = True) -> NormalizedTime:
    """Separate a cell's zone name from its text. Without `parse_zone_names`, only a bracketed suffix is recognized."""
    if not isinstance(cell, str):
        return NormalizedTime(normalize_category(cell))
    text, zone_name = split_zone_suffix(cell)
    if not parse_zone_names or (zone_name and _parse_iso_datetime(text)):
        return NormalizedTime(text, zone_name)
    return normalize_time_zone(cell)


def _apply_zone(parsed: ParsedDatetime | None, zone_name: str) -> ParsedDatetime:
    """Fill in the UTC offset of a cell that has a zone name but no numeric offset."""
    if parsed is None:
        return ParsedDatetime(math.nan)
    if zone_name and math.isnan(parsed.utc_offset):
        return parsed._replace(utc_offset=compute_local_offset(zone_name, parsed.days))
    return parsed


def parse_datetimes(
    name: str,
    cells: Array,
    order: DateOrder,
    requires_date: bool,
    lenient: bool,
    infer_order: bool = False,
    parse_zone_names: bool = True,
) -> ParsedDatetimeColumn:
    """Parse a column of dates or times. An ambiguous date always raises InvalidInput.

    Args:
        name: the column's name, for error messages.
        cells: the column's cells.
        order: the order of day and month, if it is known.
        requires_date: whether a time without a date is invalid.
        lenient: whether an invalid cell is a missing value instead of an error.
        infer_order: whether one cell may determine an open `order` for the others. If False, a row's result does not
            depend on the rest of its batch.
        parse_zone_names: whether to recognize names such as "EDT".
    """
    unique_cells, inverse = factorize_cells(name, cells)
    parsed = [_parse_iso_datetime(cell) if isinstance(cell, str) else None for cell in unique_cells]
    zone_names = [""] * len(unique_cells)
    if None in parsed:
        texts = [""] * len(unique_cells)  # The normalized cells that need the slow parser.
        for index, cell in enumerate(unique_cells):
            if parsed[index] is None:
                text, zone_names[index] = extract_zone_name(cell, parse_zone_names)
                parsed[index] = _parse_iso_datetime(text)
                texts[index] = "" if parsed[index] else normalize_category(text)
        if infer_order or order != "open":
            dates = [_split_date_and_time(text)[0] for text in texts]
            try:
                order = resolve_date_order(list(dict.fromkeys(dates)), order)
            except DateParseError as error:
                raise error.to_invalid_input(name, dates, inverse) from None
        try:
            for index, text in enumerate(texts):
                if text:
                    parsed[index] = _parse_datetime(text, order, requires_date)
                    if parsed[index] is None and not lenient:
                        raise DateParseError(text)
        except DateParseError as error:
            raise error.to_invalid_input(name, texts, inverse) from None
    days, utc_offsets = np.array(list(map(_apply_zone, parsed, zone_names, strict=True))).reshape(-1, 2)[inverse].T
    return ParsedDatetimeColumn(days, utc_offsets, order, sorted(set(zone_names) - {""}))
