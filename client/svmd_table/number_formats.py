"""Parsing of formatted numbers: currency, percent, units, thousands separators and accounting negatives.

Training infers one `NumberFormat` for a feature column or a target, and the model stores it. A client therefore
sends formatted cells and labels as text. A value is the number as written: "28.5%" is 28.5.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from svmd_table.cells import FULL_WIDTH_TO_ASCII, parse_float
from svmd_table.columns import Array
from svmd_table.errors import InvalidInput

DecimalMark = Literal[".", ","]

_MAX_CELL_LENGTH = 60  # In characters. It bounds the time spent matching a cell.
_MAX_SAMPLED_CELLS = 1000
_MAX_CATEGORY_COUNT = 10  # Up to this many distinct cells may be the levels of a rating scale.
_MIN_NUMBER_FRACTION = 0.9  # Of the distinct cells. The rest may be typos or missing value markers.
_MAX_UNIT_PRICE = 3  # Lower prices may have three decimals, as "1.459 €" for a litre of fuel does.
_MAX_UNKNOWN_UNIT_COUNT = 3  # More distinct suffixes than this are parts of codes or addresses.

_CURRENCY_SYMBOL = r"[$¢£¤¥֏؋৳฿៛\u20a0-\u20c0]"
_CURRENCY_CODE = (
    "AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KES|KRW|LKR|MXN|MYR|"
    "NGN|NOK|NZD|PEN|PHP|PKR|PLN|QAR|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR|Rs|Rp|kr|Kč|zł|Ft|円|元|원|"
    "BHD|BOB|CRC|DOP|DZD|ETB|GEL|GHS|GTQ|IQD|IRR|JOD|KWD|KZT|MAD|NPR|OMR|RSD|TND|TZS|UGX|UYU|XAF|XOF|"
    "usd|eur|gbp|Bs|Dhs|S?Fr|K[Ss]h|Kr|RM|S/|TL|Tk|lei"
)
_CURRENCY = re.compile(rf"[A-Z]{{0,3}}{_CURRENCY_SYMBOL}|\$(?:US|CA|AU)|(?:{_CURRENCY_CODE})\.?")
# The rand, the quetzal and the naira. Without cents or a thousands separator, "R12" is a code.
_LETTER_CURRENCY = r"[RQN](?= ?-?[0-9]+(?:[.,][0-9]{2}|[ ,][0-9]{3}))"
_DECIMAL_POINT_CURRENCY = re.compile(r"(?:US)?\$|£|USD|GBP|BHD|JOD|KWD|OMR|TND")  # "$3.459" is a price of fuel.
_LETTER_CODE = re.compile(r"[A-Za-z]{0,3}[0-9]{1,2}[A-Z]?")  # A seat, grade or size, such as "12B" or "32L".
_DASH_FOR_CENTS = re.compile(r"(?<=[0-9][.,])--?")  # As in "199,- kr".
_COMMON_UNIT = re.compile(
    rf".*(?:{_CURRENCY_SYMBOL}|[%‰°℃℉]).*|[KMB]|(?i:[kmµ]?g|lb|oz|t|[kcmµn]?m[²³23]?|mi|mile|ft|in|inch|yd"
    r"|sq\.? ?(?:ft|m)"
    r"|[mc]?l|cc|gal|[mµn]?s|sec|second|min|minute|h|hr|hour|day|week|month|yr|year|mph|kph|km/h|m/s|mpg|kmpl|rpm|b?hp"
    r"|[kmg]?(?:wh?|hz)|[kmgt]i?b|[kmg]bps|k?cal|k?pa|psi|bar|ppm|k)s?\.?"
)
_CASELESS_UNIT = re.compile(r"(?i)(?:kg|km|cm|lb|oz|hp|mph|usd|eur|gbp)s?")  # Unlike "MB" and "Mb".
_SIGN = "[-+]"
_SUFFIX_WORD = (
    rf"(?:[^\W\d_]|{_CURRENCY_SYMBOL}|[%‰°℃℉/])(?:[^\W\d_]|{_CURRENCY_SYMBOL}|/100|[/.])*(?:(?<=m)[23]|(?<=/s)2)?"
)
_FORMATTED_NUMBER = re.compile(
    rf"(?P<before>(?:{_SIGN}|\()? ?)(?P<prefix>{_CURRENCY.pattern}|{_LETTER_CURRENCY}|%)? ?"
    rf"(?P<opening>(?:{_SIGN}|\()? ?)"
    r"(?P<numeral>[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][-+][0-9]{1,2})?)"
    rf"(?P<closing> ?[-)]?) ?(?P<suffix>{_SUFFIX_WORD}(?: {_SUFFIX_WORD})?|[\"'])?(?P<after> ?[-)]?)"
)
_ACCOUNTING_ZERO = re.compile(rf"(?P<prefix>{_CURRENCY.pattern}) ?-|- ?(?P<suffix>{_CURRENCY.pattern})")  # "$ -"
_SIGN_FACTORS = {"": 1, "+": 1, "-": -1, "()": -1}
_TO_ASCII = (
    FULL_WIDTH_TO_ASCII
    | str.maketrans("\N{RIGHT SINGLE QUOTATION MARK}￥￡", "'¥£")
    | dict.fromkeys(map(ord, "\N{MINUS SIGN}\N{EN DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}"), ord("-"))
)


def _compile_numeral(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d?\d?(?:[{thousands}' ]\d{{3}})+|[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"
    return re.compile(rf"(?:\d*|{grouped})(?:[{decimal}]\d+)?(?:[eE][-+]\d+)?")


_NUMERALS: dict[DecimalMark, re.Pattern[str]] = {".": _compile_numeral(".", ","), ",": _compile_numeral(",", ".")}
_TO_FLOAT_SYNTAX = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}


@dataclass(frozen=True)
class NumberFormat:
    """The format of a column's numbers. Model files store these fields."""

    unit: str = ""  # A currency, a percent sign or a unit of measure; empty if the numbers have none.
    decimal: DecimalMark | None = "."  # Disambiguates cells such as "1,234". None if the column uses both marks.


class NumberFormatError(ValueError):
    """A cell that contradicts its column's format. `reason` continues a sentence that ends with the cell."""

    def __init__(self, cell: str, reason: str) -> None:
        super().__init__(cell, reason)
        self.cell = cell
        self.reason = reason

    def to_invalid_input(self, subject: str, cells: Array, column: str = "") -> InvalidInput:
        """Create the error for the first row of `cells` equal to this cell. `subject` is "y" or "column 'price'"."""
        row = int(np.argmax(cells == self.cell))
        reason = f"{self.reason}, or train with the column listed in categorical" if column else self.reason
        return InvalidInput.from_row(row, f"{subject} is numeric, but has {self.cell!r:.80}", reason, column=column)


class _SplitNumber(NamedTuple):
    """A cell split into its unit and numeral, before the decimal mark is known."""

    unit: str
    numeral: str
    values: dict[DecimalMark, float]  # The value under each decimal mark for which the numeral is valid.

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1


def _split_number(cell: str) -> _SplitNumber | None:
    """Return the parts of a formatted number, or None for a missing value or non-numeric text."""
    if len(cell) > _MAX_CELL_LENGTH:
        return None
    text = _DASH_FOR_CENTS.sub("00", " ".join(cell.translate(_TO_ASCII).split()))
    match = _FORMATTED_NUMBER.fullmatch(text)
    if match is None:
        zero = _ACCOUNTING_ZERO.fullmatch(text)
        return _SplitNumber(zero["prefix"] or zero["suffix"], "0", {".": 0.0, ",": 0.0}) if zero else None
    sign = _SIGN_FACTORS.get("".join(match.group("before", "opening", "closing", "after")).replace(" ", ""))
    numeral = match["numeral"]
    values = {
        mark: (sign or 0) * float(numeral.translate(_TO_FLOAT_SYNTAX[mark]))
        for mark, pattern in _NUMERALS.items()
        if pattern.fullmatch(numeral)
    }
    if sign is None or not values:
        return None
    return _SplitNumber(" ".join(filter(None, match.group("prefix", "suffix"))), numeral, values)


def _split_numbers(cells: Iterable[str]) -> dict[str, _SplitNumber]:
    return {cell: split for cell in cells if (split := _split_number(cell))}


def _normalize_unit(unit: str) -> str:
    """Return a key that is equal for "day" and "days", but not for "m" and "ms"."""
    unit = unit.removesuffix(".").replace("inches", "inch")
    if _CASELESS_UNIT.fullmatch(unit):
        unit = unit.lower()
    return unit.removesuffix("s") if len(unit) > 2 else unit


def is_common_unit(unit: str) -> bool:
    """Return whether `unit` is a currency, a percent sign or a common unit of measure."""
    return bool(_COMMON_UNIT.fullmatch(unit) or _CURRENCY.fullmatch(unit.partition(" ")[0]))


def estimate_number(cell: str) -> float | None:
    """Parse a cell in any unit, without its column's format. Return NaN if it is missing, and None if non-numeric."""
    value = parse_float(cell)
    if value is None and (split := _split_number(cell)):
        return next(iter(split.values.values()))
    return value


def has_formatted_numbers(distinct_cells: Sequence[str]) -> bool:
    """Return whether a column's distinct cells are formatted numbers, possibly in mixed units, and not codes."""
    sample = distinct_cells[:: len(distinct_cells) // _MAX_SAMPLED_CELLS + 1]
    cells = [cell for cell in sample if (value := parse_float(cell)) is None or not np.isnan(value)]
    numbers = _split_numbers(cells)
    if all(parse_float(cell) is not None for cell in numbers):
        return False
    units = {_normalize_unit(split.unit): split.unit for split in numbers.values() if any(split.values.values())}
    has_few_values = len(numbers) <= _MAX_CATEGORY_COUNT
    if all(map(_LETTER_CODE.fullmatch, numbers)) and (len(units) > 1 or (has_few_values and "K" not in units)):
        return False
    has_common_units = all(is_common_unit(unit) for unit in units.values() if unit)
    if has_few_values:
        return len(numbers) == len(cells) > 1 and len(units) == 1 and "" not in units and has_common_units
    if len(numbers) < _MIN_NUMBER_FRACTION * len(cells):
        return False
    has_fractions = any(not split.numeral.isdigit() for split in numbers.values())
    return len(units) == 1 or has_common_units or (has_fractions and len(units) <= _MAX_UNKNOWN_UNIT_COUNT)


def _create_unit_error(cell: str, unit: str, expected_unit: str) -> NumberFormatError:
    actual = f"the unit {unit!r}" if unit else "no unit"
    expected = repr(expected_unit) if expected_unit else "none"
    return NumberFormatError(cell, f", with {actual} where the other values have {expected}; convert them to one unit")


def _infer_unit(numbers: dict[str, _SplitNumber]) -> str:
    """Return the most frequent unit. Only a currency may be omitted: "900" and "1.5K" have mixed units."""
    nonzero = {cell: split for cell, split in numbers.items() if split.unit or any(split.values.values())}
    counts = Counter(split.unit for split in nonzero.values())
    if any(_CURRENCY.fullmatch(unit) for unit in counts):
        del counts[""]
    unit = max(counts, key=counts.__getitem__, default="")
    if unit and "" in counts:
        raise _create_unit_error(next(cell for cell, split in nonzero.items() if not split.unit), "", unit)
    return unit


def find_unambiguous_marks(cells: Iterable[str]) -> set[DecimalMark]:
    """Return the decimal marks of the cells that are valid under only one mark, such as "28,5 kg"."""
    return {mark for split in _split_numbers(cells).values() if len(split.values) == 1 for mark in split.values}


def _infer_decimal_mark(numbers: dict[str, _SplitNumber], unit: str) -> DecimalMark | None:
    """Return the mark that unambiguous cells such as "28,5" use, or else the more likely mark, or else None."""
    if unambiguous_marks := find_unambiguous_marks(numbers):
        return unambiguous_marks.pop() if len(unambiguous_marks) == 1 else None
    ambiguous = [split for split in numbers.values() if split.is_ambiguous]
    with_point = [split for split in ambiguous if "." in split.numeral]
    if not with_point:
        return "."
    if len(with_point) < len(ambiguous):
        return None
    has_hundreds = any(split.unit and len(split.numeral) == 3 for split in numbers.values())  # "987 €", "1.234 €"
    if not _CURRENCY.fullmatch(unit):
        return None if has_hundreds else "."
    if has_hundreds or all(split.numeral.endswith("0") for split in with_point):
        return ","
    if _DECIMAL_POINT_CURRENCY.fullmatch(unit):
        return "."
    return None if all(abs(split.values["."]) < _MAX_UNIT_PRICE for split in with_point) else ","


def infer_number_format(distinct_cells: Sequence[str]) -> NumberFormat:
    """Infer the format of a training column. `parse_number` then rejects the cells that contradict it.

    Raises:
        NumberFormatError: some cells have a unit that may not be omitted, and others have none.
    """
    numbers = _split_numbers(distinct_cells)
    unit = _infer_unit(numbers)
    return NumberFormat(unit=unit, decimal=_infer_decimal_mark(numbers, unit))


def parse_number(cell: str, number_format: NumberFormat | None) -> float | None:
    """Parse a cell, which may omit the format's unit. Return NaN for a missing value, and None for non-numeric text.

    Args:
        cell: the text.
        number_format: the column's format, or None to accept only unformatted numbers.

    Raises:
        NumberFormatError: the cell has another unit, or its decimal mark is ambiguous.
    """
    split = _split_number(cell) if number_format else None
    if number_format is None or split is None:
        return parse_float(cell)
    if split.unit and _normalize_unit(split.unit) != _normalize_unit(number_format.unit):
        if not number_format.unit and not is_common_unit(split.unit):
            return None
        raise _create_unit_error(cell, split.unit, number_format.unit)
    if not split.is_ambiguous:
        return next(iter(split.values.values()))
    # Without the column's unit, "1.234" may be a number that a program wrote, whatever the column's locale.
    may_be_unformatted = number_format.decimal == "," and bool(number_format.unit) and parse_float(cell) is not None
    if number_format.decimal is None or may_be_unformatted:
        reason = (
            ", whose separator could mark decimals or thousands; "
            "omit a thousands separator, or append a 0 to three decimals"
        )
        raise NumberFormatError(cell, reason)
    return split.values[number_format.decimal]
