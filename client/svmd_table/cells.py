"""Parsing and normalization of single cells and column names, shared by preprocessing and the file readers."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from svmd_table.errors import InvalidInput

MISSING_VALUE_STRINGS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?"})
NESTED_PLACEHOLDER = "\N{OBJECT REPLACEMENT CHARACTER}"  # Replaces a cell that contained a list or a mapping.
EXACT_INTEGER_LIMIT = 2**53  # float64 represents every integer of smaller magnitude exactly.

FULL_WIDTH_TO_ASCII = {0xFF01 + offset: 0x21 + offset for offset in range(94)}  # Unicode's full-width forms of ASCII.
_INVISIBLE_CHARACTERS = dict.fromkeys([0, 0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])
_NUMERIC_KEYWORDS = dict.fromkeys([*MISSING_VALUE_STRINGS, "none", "-", "."], math.nan) | {"true": 1.0, "false": 0.0}
_INTEGER = re.compile(r"[-+]?[0-9]{1,1000}")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|[-+]?inf(?:inity)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ISO_SECONDS = re.compile(r"([T ]\d\d:\d\d:\d\d)(\.\d{6})?(?![.\d])")
_UTC_OFFSET = re.compile(r"(?:[-+]\d\d:\d\d|[zZ])$")


def normalize_text(text: str) -> str:
    """Fold case, whitespace and character width, and remove invisible characters and a trailing period."""
    visible_text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE_CHARACTERS)
    return " ".join(visible_text.split()).casefold().removesuffix(".")


def normalize_column_name(name: str) -> str:
    """Return the key by which column names are matched. "bill_length" and "Bill Length" have the same key."""
    return normalize_text(name.replace("_", " "))


class ColumnLookup:
    """A set of column names that can be searched regardless of case, whitespace and underscores."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = dict.fromkeys(names)
        self._names_by_key: dict[str, list[str]] = {}

    def find(self, name: str) -> str | None:
        """Return the exact match for `name`, or else the only name that normalizes to the same text, or else None."""
        if name in self._names:
            return name
        if not self._names_by_key:
            for candidate in self._names:
                self._names_by_key.setdefault(normalize_column_name(candidate), []).append(candidate)
        matches = self._names_by_key.get(normalize_column_name(name), [])
        if len(matches) > 1:
            raise InvalidInput(f"both {matches[0]!r:.80} and {matches[1]!r:.80} match the column name {name!r:.80}")
        return matches[0] if matches else None


def find_column(name: str, names: Iterable[str]) -> str | None:
    """Look up one column name in `names`. For repeated lookups, use `ColumnLookup`."""
    return ColumnLookup(names).find(name)


def _parse_ascii_float(text: str) -> float | None:
    text = text.strip().casefold().replace("\N{MINUS SIGN}", "-")
    return float(text) if _FLOAT.fullmatch(text) else _NUMERIC_KEYWORDS.get(text)


def parse_float(text: str) -> float | None:
    """Parse an unformatted number. Return NaN for a missing value, and None for non-numeric text."""
    return _parse_ascii_float(text if text.isascii() else text.translate(FULL_WIDTH_TO_ASCII))


def is_in_int64_range(value: int) -> bool:
    return -(2**63) <= value < 2**63


def format_number(value: Any) -> str:
    """Format an integer with all its digits, any other number with the 15 that float64 preserves, and NaN as ""."""
    if value != value:  # NaN. `math.isnan` overflows on a huge integer.
        return ""
    return str(int(value)) if abs(value) != math.inf and value % 1 == 0 else f"{float(value):.15g}"


def normalize_number(text: str) -> str | None:
    """Return a number's canonical form, such as "7" for "007" and "7.0", or None if `text` is not a number."""
    if _INTEGER.fullmatch(text):
        return str(int(text))
    value = parse_float(text)
    return None if value is None else format_number(value) or None


def split_zone_suffix(text: str) -> tuple[str, str]:
    """Split "2024-03-04 01:00:00+01:00[Europe/Paris]" (RFC 9557) into the timestamp and the zone name, or ""."""
    if not text.endswith("]"):
        return text, ""
    timestamp, _, zone_name = text[:-1].partition("[")
    return (timestamp, zone_name) if _UTC_OFFSET.search(timestamp) else (text, "")


def add_nanoseconds(iso_time: str, nanoseconds: int) -> str:
    """Append the last three of nine fractional digits to a time that `datetime.isoformat` wrote, unless they are 0."""
    if not nanoseconds:
        return iso_time
    return _ISO_SECONDS.sub(lambda match: f"{match[1]}{match[2] or '.000000'}{nanoseconds:03}", iso_time)


def _normalize_iso_time(text: str) -> str | None:
    if _ISO_DATE.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(split_zone_suffix(text)[0].upper()).isoformat()
    return None


def normalize_code(cell: str | float) -> str:
    """Return a cell's category, keeping codes such as "007" and "7" distinct. A missing value becomes "".

    Model files store the results, so this function must never change.
    """
    if not isinstance(cell, str):
        return format_number(cell)
    text = normalize_text(cell)
    return "" if text in MISSING_VALUE_STRINGS else _normalize_iso_time(text) or text


def normalize_category(cell: str | float) -> str:
    """Return a cell's category like `normalize_code`, but merge numbers that are equal to seven digits.

    Model files store the results, so this function must never change.
    """
    if isinstance(cell, str):
        value = _parse_ascii_float(cell)
        if value is None or math.isnan(value) or abs(value) >= EXACT_INTEGER_LIMIT:
            return normalize_code(cell)
        cell = value
    if math.isnan(cell):
        return ""
    return str(int(cell)) if cell % 1 == 0 else f"{cell:.7g}"
