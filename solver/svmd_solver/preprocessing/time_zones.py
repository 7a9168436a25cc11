"""Parsing of the time zone in a cell, and inference of the IANA zone that matches a column's UTC offsets."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from svmd_table import Array

SECONDS_PER_DAY = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MIN_DAYS, _MAX_DAYS = -719_000, 2_932_000  # Since 1970. In datetime's range for any offset.
_MAX_CELL_LENGTH = 120  # In characters. It bounds the time spent matching a cell.
_SAMPLE_SIZE = 20  # A candidate zone is checked against this many rows before the rest.
# Where several zones share an abbreviation, or match a column's offsets, the first is used. Stored models parse
# abbreviations by this list, so entries may only be appended.
_PREFERRED_ZONES = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage"),
    *("America/Halifax", "America/St_Johns", "Pacific/Honolulu", "Europe/London", "Europe/Berlin", "Europe/Athens"),
    *("Europe/Lisbon", "Europe/Moscow", "Asia/Kolkata", "Asia/Tokyo", "Asia/Seoul", "Asia/Hong_Kong", "Asia/Karachi"),
    *("Asia/Jakarta", "Asia/Makassar", "Asia/Jayapura", "Australia/Sydney", "Australia/Adelaide", "Australia/Perth"),
    *("Pacific/Auckland", "Africa/Johannesburg", "Africa/Lagos", "Africa/Nairobi", "Africa/Maputo"),
    *("Asia/Jerusalem", "Africa/Cairo", "America/Santiago", "America/Sao_Paulo", "America/Mexico_City"),
)
# Names that the IANA database lacks as abbreviations. Each maps to a zone, whose rules give the offset.
_ZONE_ALIASES = {
    alias: zone_name
    for zone_name, aliases in {
        "America/New_York": "ET,EASTERN",
        "America/Chicago": "CT,CENTRAL",
        "America/Denver": "MT,MOUNTAIN",
        "America/Los_Angeles": "PT,PACIFIC",
        "America/Sao_Paulo": "BRT,BRST,BRASILIA",
        "America/Argentina/Buenos_Aires": "ART,ARGENTINA",
        "America/Bogota": "COT,COLOMBIA",
        "America/Lima": "PET,PERU",
        "America/Santiago": "CLT,CLST,CHILE",
        "Europe/London": "BRITISH",
        "Europe/Berlin": "MEZ,MESZ,CENTRAL EUROPEAN,CENTRAL EUROPE,W. EUROPE",
        "Europe/Athens": "EASTERN EUROPEAN",
        "Europe/Istanbul": "TRT,TURKEY",
        "Asia/Dubai": "GST,GULF",
        "Asia/Kolkata": "INDIA",
        "Asia/Kathmandu": "NPT,NEPAL",
        "Asia/Bangkok": "ICT,INDOCHINA",
        "Asia/Kuala_Lumpur": "MYT,MALAYSIA",
        "Asia/Singapore": "SGT,SINGAPORE",
        "Asia/Manila": "PHT,PHILIPPINE",
        "Asia/Shanghai": "CHINA",
        "Asia/Seoul": "KOREA",
        "Asia/Tokyo": "JAPAN,TOKYO",
        "Australia/Sydney": "AET,AUSTRALIAN EASTERN,AUS EASTERN",
        "UTC": "COORDINATED UNIVERSAL,GREENWICH MEAN",
    }.items()
    for alias in aliases.split(",")
}
_FULL_NAME_ENDING = re.compile(r"(?: STANDARD| DAYLIGHT| SUMMER)? TIME$")
_ZONED_TIME = re.compile(
    r"(?P<date>.*?)(?:,? at |[ T:])?(?<![0-9])"
    r"(?P<time>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?i: ?[ap]m(?=z|\b))?) ?"
    r"(?:\(?(?:GMT|UTC)? ?(?P<sign>[-+])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})?\)?|(?P<utc>Z|GMT|UTC?))? ?"
    r"(?:\((?P<description>[^()]+)\)|\[?(?P<name>[A-Za-z][-+\w/]*|[A-Z][A-Za-z. ]+ Time)\]?)?(?: (?P<year>[0-9]{4}))?"
)
_ISO_BASIC_TIME = re.compile(r"[0-9]{8}T[0-9]{6}(?:\.[0-9]+)?(?:Z|[-+][0-9]{4})?")  # As in "20240529T181152Z".


class NormalizedTime(NamedTuple):
    """A cell's text with at most a numeric UTC offset, and the IANA zone that the cell names or implies."""

    text: str
    zone_name: str = ""


@cache
def _get_zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime"})


def check_zone_name(zone_name: str) -> str:
    """Return `zone_name`, or raise ValueError if this machine's time zone database lacks it."""
    if zone_name not in _get_zone_names():
        raise ValueError(f"the time zone {zone_name!r:.80} is unknown; install or upgrade tzdata")
    return zone_name


@cache
def _get_abbreviations() -> dict[str, NormalizedTime]:
    """Map each abbreviation to its offset and zone, as in "EDT": ("-0400", "America/New_York")."""
    abbreviations: dict[str, NormalizedTime] = {}
    for zone_name in _PREFERRED_ZONES:
        for month in (1, 7):
            time = datetime(2024, month, 15, tzinfo=ZoneInfo(zone_name))
            abbreviations.setdefault(f"{time:%Z}", NormalizedTime(f"{time:%z}", zone_name))
    return abbreviations


def normalize_time_zone(cell: str) -> NormalizedTime:
    """Rewrite "18:11 EDT", "18:11 GMT-4" and "18:11 GMT-0400 (Eastern Daylight Time)" as "18:11-0400".

    A year that follows the zone, as `date` prints it, moves to the date. Any other text is returned unchanged.
    """
    if _ISO_BASIC_TIME.fullmatch(cell):
        return NormalizedTime(f"{cell[:4]}-{cell[4:6]}-{cell[6:11]}:{cell[11:13]}:{cell[13:]}")
    match = _ZONED_TIME.fullmatch(" ".join(cell.split())) if len(cell) <= _MAX_CELL_LENGTH else None
    if match is None:
        return NormalizedTime(cell)
    offset = "+0000" if match["utc"] else ""
    if match["sign"]:
        offset = f"{match['sign']}{match['hours']:0>2}{match['minutes'] or '00'}"
    name = match["name"] or match["description"] or ""
    alias_zone_name = _ZONE_ALIASES.get(_FULL_NAME_ENDING.sub("", name.upper()))
    if match["description"] and " " in name:
        name = "".join(word[0] for word in name.split())
    zone_name = ""
    if alias_zone_name:
        zone_name = alias_zone_name
    elif name and (abbreviation := _get_abbreviations().get(name.upper())):
        offset = offset or abbreviation.text
        zone_name = abbreviation.zone_name
    elif name and name in _get_zone_names():
        zone_name = name
    elif name and not offset:
        return NormalizedTime(cell)
    parts = filter(None, (match["date"], match["year"], match["time"].replace(",", ".") + offset))
    return NormalizedTime(" ".join(parts), zone_name)


def compute_local_offset(zone_name: str, local_days: float) -> float:
    """Return the UTC offset, in days, at the local time `local_days` since 1970, or NaN for an unknown zone."""
    if zone_name not in _get_zone_names():
        return np.nan
    local_time = _EPOCH + timedelta(days=min(max(local_days, _MIN_DAYS), _MAX_DAYS))
    return (local_time.replace(tzinfo=ZoneInfo(zone_name)).utcoffset() or timedelta()) / timedelta(days=1)


def compute_offsets(zone_name: str, utc_days: Array) -> Array:
    """Return the zone's UTC offset, in days, at each instant. `utc_days` are days since 1970."""
    zone = ZoneInfo(zone_name)
    seconds = np.round(np.nan_to_num(utc_days).clip(_MIN_DAYS, _MAX_DAYS) * SECONDS_PER_DAY, 3)
    minutes, indices = np.unique(seconds // 60, return_inverse=True)
    offsets = [(_EPOCH + timedelta(minutes=minute)).astimezone(zone).utcoffset() for minute in minutes.tolist()]
    return np.array([(offset or timedelta()) / timedelta(days=1) for offset in offsets])[indices]


def _iterate_candidates(named_zones: Iterable[str], offsets: Array) -> Iterator[str]:
    yield from (zone_name for zone_name in named_zones if zone_name in _get_zone_names())
    if np.ptp(offsets) > 0:  # A single offset gives no information about daylight saving time.
        yield from _PREFERRED_ZONES
        yield from sorted(_get_zone_names())


def infer_zone_name(utc_days: Array, offsets: Array, named_zones: Iterable[str]) -> str | None:
    """Find a zone that has `offsets` at the instants `utc_days`, both in days. `named_zones` are tried first."""
    sample = slice(None, None, len(offsets) // _SAMPLE_SIZE + 1)
    for zone_name in _iterate_candidates(named_zones, offsets):
        if all(
            np.allclose(compute_offsets(zone_name, utc_days[rows]), offsets[rows], rtol=0, atol=60 / SECONDS_PER_DAY)
            for rows in (sample, slice(None))
        ):
            return zone_name
    return None
