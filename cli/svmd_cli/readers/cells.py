"""Converts columns of text cells to numbers.

`parse_float` defines the value of a plain number. Files also use decimal commas and thousands separators, which
this module normalizes first. Numbers with a unit or a currency stay text, and the server parses them.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svmd import InvalidInput
from svmd_table import (
    EXACT_INTEGER_LIMIT,
    FULL_WIDTH_TO_ASCII,
    MISSING_VALUE_STRINGS,
    Array,
    estimate_number,
    factorize,
    parse_float,
    to_text_column,
)

type Cells = pa.LargeStringArray  # A column's raw text. Missing values are text too, so there are no nulls.


# The next four conversions use raw buffers. `pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas if it is
# installed, which takes longer than the rest of a small command.
def to_arrow_strings(strings: Sequence[str]) -> Cells:
    encoded = [string.encode() for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.LargeStringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def to_arrow_indices(indices: Array) -> pa.Int64Array:
    buffer = pa.py_buffer(np.ascontiguousarray(indices, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(indices), [None, buffer])


def as_numpy(values: pa.Array) -> Array:
    """Return a view of an Arrow array of floats or signed integers that has no nulls."""
    kind = "f" if pa.types.is_floating(values.type) else "i"
    dtype = np.dtype(f"{kind}{values.type.byte_width}")
    return np.frombuffer(values.buffers()[1] or b"", dtype, count=len(values), offset=values.offset * dtype.itemsize)


def to_numpy_mask(mask: pa.BooleanArray) -> Array:
    """Convert an Arrow boolean array that has no nulls."""
    return as_numpy(mask.cast(pa.int8())).astype(bool)


_PROBED_CELL_COUNT = 16  # Arrow is slow to fail on a non-numeric column, so this many cells are cast first.
_MISSING_MARKERS = to_arrow_strings(
    [variant for marker in MISSING_VALUE_STRINGS for variant in (marker, marker.upper())]
)
_AMBIGUOUS_NUMERAL = re.compile(r"(?<![\d.,])[1-9]\d?\d?[.,]\d{3}(?![\d.,])")
_NAN = to_arrow_strings(["nan"])[0]
_SWAP_POINT_AND_COMMA = bytes.maketrans(b",.", b".,")
_SIGNS = "-+\N{MINUS SIGN}"
_GROUP_SEPARATORS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def _compile_numeral(decimal: str, thousands: str) -> re.Pattern[str]:
    # `svmd_table.number_formats` has a different grammar: it accepts "1,23,456", and rejects "1,5e3" and a sign.
    grouped = rf"[1-9]\d?\d?(?:[{thousands}{_GROUP_SEPARATORS}]\d{{3}})+"
    return re.compile(rf"[{_SIGNS}]?(?=[{decimal}]?\d)(?:\d*|{grouped})(?:[{decimal}]\d+)?(?:[eE][-+]?\d+)?")


_NUMERALS = {".": _compile_numeral(decimal=".", thousands=","), ",": _compile_numeral(decimal=",", thousands=".")}


def normalize_width(text: str) -> str:
    """Replace full-width digits, letters and signs with their ASCII forms."""
    return text if text.isascii() else text.translate(FULL_WIDTH_TO_ASCII)


def find_valid_decimal_marks(cell: str) -> list[str]:
    """Return the decimal marks under which `cell` is a valid number."""
    text = normalize_width(cell.strip())
    return [mark for mark, numeral in _NUMERALS.items() if numeral.fullmatch(text)]


def normalize_cell(cell: str, decimal_mark: str | None) -> str:
    """Rewrite a number with a decimal point and no thousands separators. Any other cell is only stripped."""
    marks = [mark for mark in find_valid_decimal_marks(cell) if decimal_mark in (mark, None)]
    if not marks:
        return cell.strip()
    text = normalize_width(cell.strip())
    if len(marks) > 1 and "," in text:
        raise InvalidInput(f"{text!r} could have a decimal comma or a thousands comma; pass --decimal , or --decimal .")
    return re.sub(rf"[^{_SIGNS}\deE{marks[0]}]", "", text).replace(",", ".")


def infer_number(cell: str) -> float | None:
    """Parse a cell before the decimal mark is known. Return NaN for a missing value and None for non-numeric text."""
    marks = find_valid_decimal_marks(cell)
    return parse_float(normalize_cell(cell, marks[0]) if marks else cell)


def _swap_point_and_comma(cells: Cells) -> Cells:
    validity, offsets, characters = cells.buffers()
    swapped = pa.py_buffer(characters.to_pybytes().translate(_SWAP_POINT_AND_COMMA))
    return pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, swapped], offset=cells.offset)


def _has_only_numeric_characters(cells: Cells) -> bool:
    """Return whether all bytes are in the ASCII range from "+" to "9", which excludes spaces and letters."""
    characters = np.frombuffer(cells.buffers()[2], np.uint8)
    return not len(characters) or bool(ord("+") <= characters.min() and characters.max() <= ord("9"))


def _cast_to_float(cells: Cells, decimal_mark: str | None) -> Array:
    if _has_only_numeric_characters(cells):  # Skips the trim and the lookup, which cost as much as the cast.
        is_missing = pc.invert(pc.binary_length(cells).cast(pa.bool_()))
    else:
        cells = pc.ascii_trim_whitespace(cells)
        is_missing = pc.is_in(cells, _MISSING_MARKERS)
    if is_missing.true_count:
        cells = pc.if_else(is_missing, _NAN, cells)
    if decimal_mark == ",":
        cells = _swap_point_and_comma(cells)
    return as_numpy(cells.cast(pa.float64()))


def try_cast_to_float(cells: Cells, decimal_mark: str | None) -> Array | None:
    """Return the values if every cell is missing or an ASCII number without thousands separators, or else None."""
    try:
        # `concat_arrays` copies the slice, which would otherwise share the buffer of the whole column.
        _cast_to_float(pa.concat_arrays([cells[:_PROBED_CELL_COUNT]]), decimal_mark)
        return _cast_to_float(cells, decimal_mark)
    except pa.ArrowInvalid:
        return None


def to_normalized_text(cells: Cells, decimal_mark: str | None, line_numbers: Array) -> Array:
    """Return the cells as Python strings, after `normalize_cell`. `line_numbers` locates errors."""
    encoded = cells.dictionary_encode()
    codes = as_numpy(encoded.indices)
    normalized = []
    for code, cell in enumerate(encoded.dictionary.to_pylist()):
        try:
            normalized.append(normalize_cell(cell, decimal_mark))
        except InvalidInput as error:
            raise InvalidInput(f"line {line_numbers[np.argmax(codes == code)]}: {error}") from None
    return to_text_column(normalized)[codes]


def to_table_column(cells: Cells, decimal_mark: str | None, line_numbers: Array) -> Array:
    """Return floats if float64 can represent every cell. Otherwise return text, whose type the server infers."""
    values = try_cast_to_float(cells, decimal_mark)
    if values is None or (np.abs(values) >= EXACT_INTEGER_LIMIT).any():
        return to_normalized_text(cells, decimal_mark, line_numbers)
    return values


def to_numeric_column(column: Array, name: str) -> Array:
    """Convert a table's column for a model that takes a matrix. Raise `InvalidInput` for a non-numeric cell."""
    if column.ndim != 1:
        raise InvalidInput(f"the model takes a number in each column, but {name!r:.80} contains lists")
    if column.dtype != object:
        return column
    cells, codes = factorize(column)
    values = [parse_float(cell) for cell in cells]
    if None in values:
        code = values.index(None)
        problem = f"the model takes numbers, but {name!r:.80} has {cells[code]!r:.80}"
        raise InvalidInput.from_row(int(np.argmax(codes == code)), problem)
    return np.array(values, np.float64)[codes]


def disambiguate_number(cell: str, decimal_mark: str | None) -> str:
    """Rewrite a cell of `to_normalized_text` so that the server parses the same value under either decimal mark.

    With a decimal comma, `1,234 kg` becomes `1,2340 kg`, and `1.234 kg` becomes `1234,0 kg`. If `decimal_mark` is None,
    only plain numbers are rewritten, which `to_normalized_text` has already given a decimal point.
    """
    cell_mark = "." if parse_float(cell) is not None else decimal_mark
    if cell_mark is None or estimate_number(cell) is None:
        return cell
    return _AMBIGUOUS_NUMERAL.sub(lambda numeral: _disambiguate_numeral(numeral[0], cell_mark), cell)


def _disambiguate_numeral(numeral: str, decimal_mark: str) -> str:
    return f"{numeral}0" if decimal_mark in numeral else re.sub("[.,]", "", numeral) + f"{decimal_mark}0"
