"""Reads Weka's ARFF format, dense or sparse. SciPy's reader supports neither sparse rows nor string attributes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

import numpy as np

from svmd import InvalidInput
from svmd_cli.readers.cells import to_arrow_strings
from svmd_cli.readers.dataset import NO_ROWS_MESSAGE, Dataset, FileFormat, ReadOptions
from svmd_cli.readers.tables import TextTable, from_text_table

_QUOTED = r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'"""
_VALUE = rf"""{_QUOTED}|[^,\s"'{{}}]++"""
_DENSE_ITEM = re.compile(rf"\s*+({_VALUE}|)\s*+,")
_SPARSE_ITEM = re.compile(rf"\s*+([0-9]{{1,9}})\s++({_VALUE})\s*+,")
_NEEDS_TOKENIZING = re.compile(r"""["'{}\s]""")
_BEFORE_COMMENT = re.compile(rf"""(?:{_QUOTED}|[^"'%]|(?<=\S)%)*+(?=%)""")
_ATTRIBUTE = re.compile(
    rf"@attribute\s+(?P<name>{_QUOTED}|[^\s{{]++)\s*(?:\{{(?P<values>.*)\}}|(?P<type>\w+)\s*(?P<format>.*))",
    re.IGNORECASE,
)
_ESCAPE = re.compile(r"\\(?:(?P<octal>[0-7]{1,3})|u(?P<hex>[0-9a-fA-F]{4})|(?P<character>.))")
_CONTROL_CHARACTERS = {"t": "\t", "n": "\n", "r": "\r", "b": "\b", "f": "\f"}
_SCALAR_TYPES = ("numeric", "real", "integer", "string", "date")
_SYNTAX_ERROR = "invalid ARFF; a value with a space, a comma or a brace needs quotes, and row weights are not supported"

# An attribute declares its date format as a pattern of Java's `SimpleDateFormat`.
_DATE_TOKEN = re.compile(r"'(?P<literal>(?:[^']|'')+)'(?!')|''|(?P<letter>[A-Za-z])(?P=letter)*|.")
# A run of pattern letters maps to the `strptime` directive of its longest prefix in this table.
_DIRECTIVES = {
    "y": "%Y",
    "yy": "%y",
    "yyy": "%Y",
    "Y": "%Y",
    "YY": "%y",
    "YYY": "%Y",
    "M": "%m",
    "MMM": "%b",
    "MMMM": "%B",
    "d": "%d",
    "D": "%j",
    "E": "%a",
    "EEEE": "%A",
    "H": "%H",
    "h": "%I",
    "a": "%p",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "Z": "%z",
    "X": "%z",
    "z": "%z",
}
_DATE_DIRECTIVES = {"%Y", "%y", "%m", "%b", "%B", "%d", "%j"}
_TIME_DIRECTIVES = {"%H", "%I", "%M", "%S", "%f", "%z"}
_ZONE_NAME = re.compile(r"\b(?:GMT[-+][\d:]+|UTC|MSK|(?!OCT|SAT)[A-Z]{2,4}T)\b")
_DEFAULT_YEAR = "1972"  # A leap year, so that every day and month is valid.


def _convert_date_token(token: re.Match[str]) -> str:
    if not token["letter"]:
        return (token["literal"] or token[0]).replace("''", "'").replace("%", "%%")
    prefixes = [prefix for prefix in _DIRECTIVES if token[0].startswith(prefix)]
    if not prefixes:
        raise InvalidInput(f"the date format {token.string!r:.80} has the unsupported field {token[0]!r}")
    return _DIRECTIVES[max(prefixes, key=len)]


class _JavaDateFormat:
    """Converts dates in one format to ISO 8601."""

    def __init__(self, pattern: str) -> None:
        tokens = [_convert_date_token(token) for token in _DATE_TOKEN.finditer(pattern)]
        directives = [token for token in tokens if token in _DIRECTIVES.values()]
        fields = set(directives)
        if len(fields) < len(directives) or ("%d" in fields and fields.isdisjoint({"%m", "%b", "%B"})):
            raise InvalidInput(
                f"the date format {pattern!r:.80} repeats a field, or has a day but no month; "
                "MM is the month, and mm the minute"
            )
        self._strptime_format = "".join(tokens)
        self._has_date = not fields.isdisjoint(_DATE_DIRECTIVES)
        self._has_time = not fields.isdisjoint(_TIME_DIRECTIVES)
        self._has_year = not fields.isdisjoint({"%Y", "%y"})
        self._has_zone = "%z" in fields

    def to_iso(self, cell: str) -> str:
        """Convert `cell`, or raise ValueError. A time zone name is appended for the server to resolve."""
        strptime_format = self._strptime_format
        suffix = ""
        if self._has_zone and (zone_names := _ZONE_NAME.findall(cell)):
            strptime_format = strptime_format.replace("%z", zone_names[-1])
            suffix = f" {zone_names[-1]}"
        if not self._has_year:
            cell = f"{_DEFAULT_YEAR} {cell}"
            strptime_format = f"%Y {strptime_format}"
        parsed = datetime.strptime(cell, strptime_format)
        if not self._has_time:
            return parsed.date().isoformat()
        return (parsed.isoformat(" ") if self._has_date else parsed.timetz().isoformat()) + suffix


class _Attribute(NamedTuple):
    """A column's declaration."""

    name: str
    line_number: int
    nominal_values: list[str] | None = None
    date_pattern: str = ""  # Empty for other types, and for the default format, which is ISO 8601.


@contextmanager
def _report_line(line_number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidInput(f"line {line_number}: {error}") from None


def _iterate_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and the content of each non-blank line, without its comment."""
    for number, line in enumerate(text.split("\n"), 1):
        before_comment = _BEFORE_COMMENT.match(line) if "%" in line else None
        if content := (before_comment[0] if before_comment else line).strip():
            yield number, content


def _decode_escape(escape: re.Match[str]) -> str:
    if escape["character"]:
        return _CONTROL_CHARACTERS.get(escape["character"], escape["character"])
    return chr(int(escape["octal"], 8) if escape["octal"] else int(escape["hex"], 16))


def _unquote(token: str) -> str:
    """Return a token's value, or "" for a missing value."""
    if token.startswith(("'", '"')):
        return _ESCAPE.sub(_decode_escape, token[1:-1])
    return "" if token == "?" else token


def _match_items(item_pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield the comma-separated items of `text`, all of which must match `item_pattern`."""
    text += ","
    position = 0
    while position < len(text):
        if not (item := item_pattern.match(text, position)):
            raise InvalidInput(_SYNTAX_ERROR)
        yield item
        position = item.end()


def _split_values(text: str) -> list[str]:
    if _NEEDS_TOKENIZING.search(text):
        return [_unquote(item[1]) for item in _match_items(_DENSE_ITEM, text)]
    values = text.split(",")
    return list(map(_unquote, values)) if "?" in text else values


def _parse_attribute(content: str, line_number: int) -> _Attribute:
    if not (declaration := _ATTRIBUTE.fullmatch(content)):
        raise InvalidInput("invalid ARFF; expected @attribute with a name and a type, or @data")
    name = _unquote(declaration["name"])
    if declaration["values"] is not None:
        return _Attribute(name, line_number, nominal_values=_split_values(declaration["values"]))
    if declaration["type"].lower() not in _SCALAR_TYPES:
        raise InvalidInput("the attribute type must be numeric, string, date or a list of values in braces")
    is_date = declaration["type"].lower() == "date"
    return _Attribute(name, line_number, date_pattern=_unquote(declaration["format"]) if is_date else "")


def _parse_header(lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    """Consume `lines` from @relation to @data, and return the attributes."""
    next(lines)
    attributes: dict[str, _Attribute] = {}
    for line_number, content in lines:
        if content.lower() == "@data":
            break
        with _report_line(line_number):
            attribute = _parse_attribute(content, line_number)
            if attributes.setdefault(attribute.name, attribute) is not attribute:
                raise InvalidInput(f"the attribute {attribute.name!r:.80} is declared twice")
    return list(attributes.values())


def _parse_row(content: str, sparse_defaults: list[str]) -> list[str]:
    width = len(sparse_defaults)
    if not (content.startswith("{") and content.endswith("}")):
        values = _split_values(content)
        if len(values) != width:
            raise InvalidInput(f"the row has {len(values)} values, but {width} attributes are declared")
        return values
    values = sparse_defaults.copy()
    if items := content[1:-1].strip():
        for item in _match_items(_SPARSE_ITEM, items):
            if int(item[1]) >= width:
                raise InvalidInput(f"the row has the index {item[1]}, but {width} attributes are declared")
            values[int(item[1])] = _unquote(item[2])
    return values


def _check_nominal_values(cells: Sequence[str], attribute: _Attribute, line_numbers: list[int]) -> None:
    if undeclared := set(cells).difference(attribute.nominal_values or (), [""]):
        line_number, cell = next(
            (line_number, cell) for line_number, cell in zip(line_numbers, cells, strict=True) if cell in undeclared
        )
        raise InvalidInput(
            f"line {line_number}: the attribute {attribute.name!r:.80} does not declare the value {cell!r:.80}"
        )


def _convert_dates(cells: Sequence[str], attribute: _Attribute, line_numbers: list[int]) -> list[str]:
    with _report_line(attribute.line_number):
        date_format = _JavaDateFormat(attribute.date_pattern)
    iso_dates = {"": ""}
    for line_number, cell in zip(line_numbers, cells, strict=True):
        if cell not in iso_dates:
            try:
                iso_dates[cell] = date_format.to_iso(cell)
            except ValueError:
                raise InvalidInput(
                    f"line {line_number}: {cell!r:.80} is not a date in the format {attribute.date_pattern!r:.80}, "
                    f"which the attribute {attribute.name!r:.80} declares"
                ) from None
    return [iso_dates[cell] for cell in cells]


def read_arff(text: str, file_format: FileFormat, options: ReadOptions) -> Dataset:
    """Read a table whose nominal attributes are categorical. Sparse rows default to 0 or the first nominal value."""
    source = _iterate_lines(text)
    attributes = _parse_header(source)
    sparse_defaults = [(attribute.nominal_values or ["0"])[0] for attribute in attributes]
    rows = []
    line_numbers = []
    for line_number, content in source:
        with _report_line(line_number):
            rows.append(_parse_row(content, sparse_defaults))
        line_numbers.append(line_number)
    if not rows:
        raise InvalidInput(NO_ROWS_MESSAGE)

    columns = {}
    cells: Sequence[str]
    for attribute, cells in zip(attributes, zip(*rows, strict=True), strict=True):
        if attribute.nominal_values:
            _check_nominal_values(cells, attribute, line_numbers)
        elif attribute.date_pattern and not options.is_for_model_before(3):
            cells = _convert_dates(cells, attribute, line_numbers)
        columns[attribute.name] = to_arrow_strings(cells)
    table = TextTable(
        columns=columns,
        line_numbers=np.array(line_numbers),
        decimal_mark=".",
        is_label_last=True,
        has_nulls=True,
        categorical_columns=tuple(attribute.name for attribute in attributes if attribute.nominal_values),
    )
    return from_text_table(table, file_format, options)
