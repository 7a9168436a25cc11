"""Datetime columns, encoded as a linear trend and periodic features that generalize to later dates."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field

from svmd_solver.options import Finite, Positive
from svmd_solver.preprocessing.base import (
    Column,
    ColumnDescription,
    EncodedBatch,
    EncodeFunction,
    FittedColumn,
    InputOffsets,
    NumericInput,
    ParserVersion,
)
from svmd_solver.preprocessing.date_parsing import (
    MAX_SAMPLED_CELLS,
    DateOrder,
    ParsedDatetimeColumn,
    extract_zone_name,
    has_date,
    is_date_like_code,
    is_time_of_day,
    parse_datetimes,
)
from svmd_solver.preprocessing.time_zones import SECONDS_PER_DAY, check_zone_name, compute_offsets, infer_zone_name
from svmd_table import Array, normalize_category

Cycle = Literal["weekday", "season", "hour"]
_PERIODS: dict[Cycle, float] = {"weekday": 7.0, "season": 365.2425, "hour": 1.0}  # In days.
# The training rows must span this fraction of a period. Otherwise later rows would fall in an unseen part of it.
_MIN_PERIOD_COVERAGE = 0.85
_SECOND_DECIMALS = 5  # A day count in float64 is exact to this many decimals of a second.


def _compute_phases(days: Array, cycle: Cycle) -> Array:
    """Return each row's position within the cycle, in days. The weekly and yearly cycles ignore the time of day."""
    return (days if cycle == "hour" else np.floor(days)) % _PERIODS[cycle]


class DatetimeColumn(Column):
    """A column that becomes a numeric input for the trend, and a cosine and a sine for each of its `cycles`."""

    cell_type = "texts"

    kind: Literal["time"] = "time"
    lenient: bool = False  # Whether a cell that cannot be parsed is a missing value instead of an error.
    dates: DateOrder | None = "open"  # None if the cells are times of day.
    zone: Finite | None = None  # The UTC offset, in days, of all training cells. Other offsets are converted to it.
    trend: bool = True
    start: Finite = 0.0  # The trend is (days since 1970 - start) / span, which is in [0, 1] on the training rows.
    span: Positive = 1.0
    cycles: list[Cycle] = Field(default=[])
    zone_name: Annotated[str, AfterValidator(check_zone_name)] | None = None  # An IANA zone, used instead of `zone`.
    parser_version: ParserVersion = 1  # Version 2 parses zone names, such as "EDT", and parses each cell alone.

    @classmethod
    def detect(cls, name: str, unique_cells: list[Any], accept_codes: bool = False) -> Self | None:
        """Create the column if most of `unique_cells` are dates or times of day, and otherwise return None.

        Cells that may equally be codes, such as 3.9.18, count as dates only with `accept_codes`.
        """
        texts = [
            text
            for cell in unique_cells[:MAX_SAMPLED_CELLS]
            if (text := normalize_category(extract_zone_name(cell).text))
        ]
        if 2 * sum(has_date(text) and (accept_codes or not is_date_like_code(text)) for text in texts) > len(texts):
            return cls(name=name, parser_version=2)
        if 2 * sum(map(is_time_of_day, texts)) > len(texts):
            return cls(name=name, dates=None, trend=False, parser_version=2)
        return None

    def parse_cells(self, cells: Array, lenient: bool, infer_order: bool = False) -> ParsedDatetimeColumn:
        return parse_datetimes(
            self.name,
            cells,
            self.dates or "open",
            requires_date=self.dates is not None,
            lenient=lenient,
            infer_order=infer_order or self.parser_version == 1,
            parse_zone_names=self.parser_version > 1,
        )

    def infer_format(self, cells: Array) -> Self:
        """Return a copy with the date order, zone and cycles of all training cells, which a fold may not determine."""
        parsed = self.parse_cells(cells, lenient=True, infer_order=True)
        is_valid = ~np.isnan(parsed.days)
        column = self.model_copy()
        column.lenient = any(map(normalize_category, set(cells[~is_valid].tolist())))
        column.dates = self.dates and parsed.order
        has_offset = ~np.isnan(parsed.utc_offsets)
        offsets = parsed.utc_offsets[has_offset]
        if len(offsets) and self.dates is not None:
            column.zone_name = infer_zone_name(parsed.days[has_offset] - offsets, offsets, parsed.zone_names)
        if column.zone_name is None and len(offsets) == is_valid.sum() and len(np.unique(offsets)) == 1:
            column.zone = float(offsets[0])
        days = parsed.days[is_valid]
        for cycle, period in _PERIODS.items():
            is_covered = cycle == "hour" or np.ptp(days) >= _MIN_PERIOD_COVERAGE * period
            if is_covered and np.ptp(_compute_phases(days, cycle)) > period / 100:
                column.cycles = [*column.cycles, cycle]
        return column

    def _to_local_days(self, cells: Array) -> Array:
        """Convert cells to days since 1970 in the column's time zone."""
        parsed = self.parse_cells(cells, self.lenient)
        offsets = compute_offsets(self.zone_name, parsed.days - parsed.utc_offsets) if self.zone_name else self.zone
        if offsets is None:
            return parsed.days
        days = parsed.days + np.nan_to_num(offsets - parsed.utc_offsets)
        if self.parser_version > 1:  # A rounding error must not move midnight to the previous day.
            days = np.round(days * SECONDS_PER_DAY, _SECOND_DECIMALS) / SECONDS_PER_DAY
        return days

    def _compute_inputs(self, days: Array) -> list[Array]:
        inputs = [(days - self.start) / self.span] if self.trend else []
        for cycle in self.cycles:
            angles = _compute_phases(days, cycle) * (2 * np.pi / _PERIODS[cycle])
            inputs += [np.cos(angles), np.sin(angles)]
        return inputs

    def fit(self, cells: Array) -> FittedColumn:
        days = self._to_local_days(cells)
        observed = days[~np.isnan(days)]
        fitted = self.model_copy()
        if len(observed):
            fitted.start = float(observed.min())
            fitted.span = float(np.ptp(observed)) or 1.0
        return FittedColumn(column=fitted, numbers=fitted._compute_inputs(days))

    def get_numeric_inputs(self) -> list[NumericInput]:
        trend = [NumericInput(fill=0.5)] if self.trend else []
        return trend + [NumericInput(fill=0.0, scale_group=cycle) for cycle in self.cycles for _ in ("cosine", "sine")]

    def create_encoder(self, offsets: InputOffsets) -> EncodeFunction:
        def encode(cells: Array, batch: EncodedBatch) -> None:
            for index, values in enumerate(self._compute_inputs(self._to_local_days(cells)), offsets.numeric):
                batch.numbers[:, index] = values

        return encode

    def describe(self, scaling: str) -> ColumnDescription:
        trend = ["trend"] if self.trend else []
        treatment = "datetime, encoded as " + ", ".join([*trend, *self.cycles])
        if self.zone_name:
            treatment += f", in {self.zone_name}"
        return ColumnDescription(name=self.name, kind=self.kind, treatment=treatment, lenient=self.lenient)
