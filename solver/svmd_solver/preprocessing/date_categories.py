"""Categorical columns whose categories are dates. Each date is one category, whatever its format."""

import re
from copy import copy
from typing import Literal, Self

from pydantic import Field

from svmd_solver.preprocessing.base import (
    Column,
    ColumnDescription,
    EncodedBatch,
    EncodeFunction,
    FittedColumn,
    InputOffsets,
    ParserVersion,
    factorize_cells,
)
from svmd_solver.preprocessing.categorical import (
    UNSEEN,
    RoundedMatcher,
    convert_to_utc,
    encode_one_hot,
    restore_nanoseconds,
)
from svmd_solver.preprocessing.date_parsing import (
    MAX_SAMPLED_CELLS,
    DateOrder,
    DateParseError,
    is_date_like_code,
    is_unsupported_date,
    parse_date_candidates,
    resolve_date_order,
)
from svmd_table import Array, factorize, normalize_category

_AMBIGUOUS_CATEGORY = re.compile(r"\S+T\S+ or \S+")  # As `_format_date` writes an ambiguous date.


def _format_date(text: str, order: DateOrder) -> str:
    """Return a date in ISO format, an ambiguous date as "<first> or <second>", and any other text unchanged."""
    candidates = parse_date_candidates(text)
    return candidates.get(order) or " or ".join(dict.fromkeys(candidates.values())) or text


def _reject_ambiguous_match(text: str, order: DateOrder, categories: set[str]) -> None:
    """Raise DateParseError if `text` is an ambiguous date, and one of its interpretations is in `categories`."""
    formatted = _format_date(text, order)
    dates = set(parse_date_candidates(text).values())
    if formatted not in dates and dates & categories:
        raise DateParseError(text, f"could be {formatted.replace('T00:00:00', '')}")


def _infer_date_order(texts: list[str]) -> DateOrder | None:
    """Infer the order of day and month from a column's distinct cells. Return None unless most of them are dates."""
    sample = [text for text in texts[:MAX_SAMPLED_CELLS] if text]
    if 2 * sum(not is_date_like_code(text) and bool(parse_date_candidates(text)) for text in sample) <= len(sample):
        return None
    try:
        order = resolve_date_order(texts, "open")
    except DateParseError as error:
        if re.search(r"\d{4}", error.cell):
            raise
        return None  # Without a four-digit year, conflicting cells such as 02-15-03 and 15-02-03 are codes.
    if order == "open":
        categories = {_format_date(text, order) for text in texts}
        for text in texts:
            _reject_ambiguous_match(text, order, categories)
    return order


def _normalize_timestamp(cell: str | float) -> str:
    return restore_nanoseconds(normalize_category(cell), cell)


def _normalize_instant(text: str) -> str:
    """Return a key that is equal for one instant in different zones. A naive timestamp is its own key."""
    utc_text = convert_to_utc(text)
    return text if utc_text == text else f"{restore_nanoseconds(utc_text, text)}Z"


class DateCategoriesColumn(Column):
    """A one-hot encoded column with a feature for each date in the training data. Users see it as categorical."""

    cell_type = "texts"

    kind: Literal["categorical"] = "categorical"
    lenient: bool = False  # Whether a date in an unsupported format is a category instead of an error.
    categories: list[str] = Field(default=[])
    dates: DateOrder
    exact: bool = False  # Whether timestamps keep their zones. Since format 2.
    parser_version: ParserVersion = 1  # Version 2 keeps nanoseconds, matches instants, and parses each cell alone.

    @classmethod
    def detect(cls, name: str, cells: Array) -> Self | None:
        """Create the column if most of the training cells are dates, and otherwise return None."""
        if cells.dtype != object:
            return None
        unique_cells, inverse = factorize(cells)
        texts = list(map(normalize_category, unique_cells))
        try:
            order = _infer_date_order(texts)
        except DateParseError as error:
            raise error.to_invalid_input(name, texts, inverse) from None
        if order is None:
            return None
        return cls(name=name, dates=order, lenient=any(map(is_unsupported_date, texts)))

    def fit(self, cells: Array) -> FittedColumn:
        texts = set(map(_normalize_timestamp, factorize_cells(self.name, cells)[0]))
        categories = sorted({restore_nanoseconds(_format_date(text, self.dates), text) for text in texts})
        fitted = self.model_copy(update={"categories": categories, "exact": True, "parser_version": 2})
        return FittedColumn(column=fitted, numbers=[])

    def count_sparse_features(self) -> int:
        return len(self.categories)

    def create_encoder(self, offsets: InputOffsets) -> EncodeFunction:
        matcher = _DateMatcher(self)

        def encode(cells: Array, batch: EncodedBatch) -> None:
            batch_matcher = matcher.bind_batch(cells) if self.parser_version == 1 else matcher
            encode_one_hot(self.name, cells, batch, batch_matcher, offsets.sparse)

        return encode

    def describe(self, scaling: str) -> ColumnDescription:
        treatment = f"one-hot encoded, {len(self.categories)} dates"
        return ColumnDescription(name=self.name, kind=self.kind, treatment=treatment)


class _DateMatcher:
    """The `CategoryMatcher` of a `DateCategoriesColumn`."""

    def __init__(self, column: DateCategoriesColumn) -> None:
        self._column = column
        self._is_legacy = column.parser_version == 1
        self._batch_order = column.dates
        self._categories = set(column.categories)
        self._ambiguous_dates = {
            date for text in column.categories if _AMBIGUOUS_CATEGORY.fullmatch(text) for date in text.split(" or ")
        }
        self._rounded_matcher = RoundedMatcher(column.categories, match_naive_utc=not column.exact)
        self._index_by_instant = {_normalize_instant(text): index for index, text in enumerate(column.categories)}

    def bind_batch(self, cells: Array) -> Self:
        """Return a copy that uses the order of day and month that `cells` imply. Only parser version 1 does this."""
        unique_cells, inverse = factorize_cells(self._column.name, cells)
        texts = list(map(self.normalize, unique_cells))
        unseen_texts = [text for text in texts if text not in self._categories]
        bound = copy(self)
        try:
            bound._batch_order = resolve_date_order(unseen_texts, self._column.dates)
        except DateParseError as error:
            raise error.to_invalid_input(self._column.name, texts, inverse) from None
        return bound

    def normalize(self, cell: str | float) -> str:
        return self._rounded_matcher.normalize(cell) if self._is_legacy else _normalize_timestamp(cell)

    def _to_category_format(self, text: str) -> str:
        """Reformat a date as the categories are formatted. Raise DateParseError if its category is ambiguous."""
        if text in self._categories:
            return text
        resolve_date_order([text], self._batch_order)  # Raises an error for a date in the opposite order.
        formatted = _format_date(text, self._column.dates)
        if not self._is_legacy:
            formatted = restore_nanoseconds(formatted, text)
        if formatted in self._categories:
            return formatted
        if self._batch_order != self._column.dates:
            formatted = _format_date(text, self._batch_order)
        if formatted in self._ambiguous_dates:
            raise DateParseError(text, "may match a training date whose order of day and month was ambiguous")
        _reject_ambiguous_match(text, self._batch_order, self._categories)
        if is_unsupported_date(text) and not self._column.lenient:
            raise DateParseError(text)
        return formatted

    def find_index(self, text: str) -> int:
        text = self._to_category_format(text)
        index = self._rounded_matcher.find_index(text)
        if index == UNSEEN and not self._is_legacy:
            return self._index_by_instant.get(_normalize_instant(text), UNSEEN)
        return index
