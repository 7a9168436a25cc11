"""Categorical columns: matching cells to the training categories, and one-hot encoding."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, Protocol
from uuid import UUID

import numpy as np
from pydantic import Field

from svmd_solver.preprocessing.base import (
    Column,
    ColumnDescription,
    EncodedBatch,
    EncodeFunction,
    FittedColumn,
    InputOffsets,
    ParserVersion,
    PreprocessingMode,
    factorize_cells,
)
from svmd_solver.preprocessing.date_parsing import DateParseError
from svmd_solver.preprocessing.numeric import BOOLEAN_STRINGS
from svmd_table import (
    Array,
    add_nanoseconds,
    format_number,
    normalize_category,
    normalize_code,
    normalize_number,
    parse_float,
)
from svmd_table.errors import InvalidInput

UNSEEN = -1  # The index of a value that is not a category of the model.

# These values were tuned on the benchmark tables. In a table of at least `_MIN_ROWS_TO_GROUP` rows, an automatic
# model groups the categories that have fewer than `_MIN_CATEGORY_FREQUENCY` rows.
_MIN_ROWS_TO_GROUP = 100
_MIN_CATEGORY_FREQUENCY = 3
_MAX_CATEGORIES = 1000
# The fraction of rows whose category occurs once estimates the rate of unseen categories (Good-Turing). Above this
# fraction, a one-class model groups those categories, so that a new one is not an outlier.
_MAX_SINGLETON_FRACTION = 0.01

_SCIENTIFIC_NOTATION = re.compile(r"\s*[-+]?[0-9.]{1,40}e[-+]?[0-9]+\s*", re.IGNORECASE)
_EXPONENT_CODE = re.compile(r"[0-9]+e[0-9]+")  # A code such as "12e3". Programs format numbers with a point or a sign.
_NANOSECONDS = re.compile(r":[0-9]{2}\.[0-9]{6}([0-9]{1,3})")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def is_float_overflow(text: str) -> bool:
    """Return whether `text` is a code such as "9E2911", which would parse as an infinite number."""
    return bool(_SCIENTIFIC_NOTATION.fullmatch(text)) and math.isinf(parse_float(text) or 0)


def restore_nanoseconds(normalized: str, cell: str | float) -> str:
    """If `cell` is a timestamp, append to its `normalized` form the nanoseconds that `datetime` dropped."""
    match = _NANOSECONDS.search(cell) if isinstance(cell, str) else None
    return add_nanoseconds(normalized, int(match[1].ljust(3, "0"))) if match else normalized


def _normalize_exactly(cell: str | float) -> str:
    """Return a cell's category under parser version 2."""
    return restore_nanoseconds(normalize_code(cell), cell)


def convert_to_utc(text: str) -> str:
    """Convert a zone-aware ISO timestamp to a naive one in UTC. Return any other text unchanged."""
    with suppress(ValueError, OverflowError):
        if (time := datetime.fromisoformat(text)).tzinfo:
            return time.astimezone(UTC).replace(tzinfo=None).isoformat()
    return text


def _match_raw_uuid(text: str, indices: dict[str, int]) -> str:
    """Return a UUID's bytes decoded as text if that is a category. Before format 3, Arrow UUIDs were stored so."""
    if text in indices or not _UUID.fullmatch(text):
        return text
    raw_text = normalize_code(UUID(text).bytes.decode(errors="backslashreplace"))
    return raw_text if raw_text in indices else text


def _round_to_float32(numeral: str) -> str | None:
    """Round a fractional number to float32. Return None for an integer, which rounding must not merge with others."""
    if "." not in numeral:
        return None
    with np.errstate(over="ignore"):
        return format_number(float(np.float32(numeral)))


def _group_by(texts: Iterable[str], get_key: Callable[[str], str | None]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        if (key := get_key(text)) is not None:
            groups[key].append(text)
    return dict(groups)


def _find_boolean_indices(categories: list[str]) -> dict[bool, int]:
    """Return the indices of true and false if the categories are boolean: "t" and "f", or "yes", "no" and "unknown"."""
    indices = {BOOLEAN_STRINGS[text]: index for index, text in enumerate(categories) if text in BOOLEAN_STRINGS}
    others = [text for index, text in enumerate(categories) if text and index not in indices.values()]
    has_third_state = len(indices) == 2 and len(others) == 1 and normalize_number(others[0]) is None
    return indices if not others or (has_third_state and others[0] not in BOOLEAN_STRINGS) else {}


class AmbiguousCategoryError(ValueError):
    """A cell equals more than one category as a number. The categories are training data, so they are not named."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.text = text


class CategoryMatcher(Protocol):
    """Maps the cells of a request to the indices of one column's categories."""

    def normalize(self, cell: str | float) -> str:
        """Return the cell in the form that the categories are stored in, or "" for a missing value."""

    def find_index(self, text: str) -> int:
        """Return the index of a normalized cell among the categories, or `UNSEEN`."""


class RoundedMatcher:
    """The matcher of format 1 and of date categories: numbers that are equal to seven digits are one category.

    `match_naive_utc` is for models whose training data may have had its zone-aware timestamps converted to naive UTC.
    """

    def __init__(self, categories: list[str], match_naive_utc: bool) -> None:
        self._indices = {text: index for index, text in enumerate(categories)}
        self._match_naive_utc = match_naive_utc

    def normalize(self, cell: str | float) -> str:
        text = normalize_category(cell)
        if self._match_naive_utc and text not in self._indices and (utc := convert_to_utc(text)) in self._indices:
            return utc
        return _match_raw_uuid(text, self._indices)

    def find_index(self, text: str) -> int:
        return self._indices.get(text, UNSEEN)


class ExactMatcher:
    """The matcher for which codes that differ in the training data, such as 250.1 and 250.10, are different categories.

    A spreadsheet or a data frame may have converted a code to a number since training. A cell without an exact match
    therefore matches the category that it equals as a number or, failing that, after either is rounded to float32.

    A `rare` category is `UNSEEN`, so that a client cannot find out whether it was in the training data.
    """

    def __init__(self, categories: list[str], rare: Sequence[str], parser_version: ParserVersion) -> None:
        self._indices = dict.fromkeys(rare, UNSEEN) | {text: index for index, text in enumerate(categories)}
        self._parser_version = parser_version
        candidates = [text for text in self._indices if parser_version == 1 or not is_float_overflow(text)]
        self._categories_by_numeral = _group_by(candidates, normalize_number)
        self._numerals_by_float32 = _group_by(self._categories_by_numeral, _round_to_float32)
        self._boolean_indices = _find_boolean_indices(categories) if parser_version > 1 else {}

    def normalize(self, cell: str | float) -> str:
        if self._parser_version > 1:
            return _normalize_exactly(cell)
        return _match_raw_uuid(normalize_code(cell), self._indices)

    def _find_equal_categories(self, numeral: str) -> list[str]:
        if numeral in self._categories_by_numeral:
            return self._categories_by_numeral[numeral]
        rounded = _round_to_float32(numeral)
        numerals = [other for other in self._numerals_by_float32.get(rounded or "", ()) if rounded in (numeral, other)]
        return [text for other in numerals for text in self._categories_by_numeral[other]]

    def find_index(self, text: str) -> int:
        if text in self._indices:
            return self._indices[text]
        if self._boolean_indices and text in BOOLEAN_STRINGS:
            return self._boolean_indices.get(BOOLEAN_STRINGS[text], UNSEEN)
        numeral = normalize_number(text)
        if numeral is None or (self._parser_version > 1 and _EXPONENT_CODE.fullmatch(text)):
            return UNSEEN
        indices = [self._indices[match] for match in self._find_equal_categories(numeral)]
        if not indices or UNSEEN in indices:  # An error would reveal the rare category.
            return UNSEEN
        if len(indices) > 1:
            raise AmbiguousCategoryError(text)
        return indices[0]


def encode_one_hot(
    name: str, cells: Array, batch: EncodedBatch, matcher: CategoryMatcher, offset: int, unseen_feature: int = UNSEEN
) -> None:
    """Append each row's active sparse feature to `batch`, and count missing values and unseen categories.

    Category i activates feature `offset + i`. Any other value activates `unseen_feature`, or by default none.
    """
    unique_cells, inverse = factorize_cells(name, cells)
    texts = list(map(matcher.normalize, unique_cells))
    try:
        indices = list(map(matcher.find_index, texts))
    except DateParseError as error:
        raise error.to_invalid_input(name, texts, inverse) from None
    except AmbiguousCategoryError as error:
        raise InvalidInput.from_row(
            int(np.argmax(inverse == texts.index(error.text))),
            f"column {name!r:.80} has {error.text!r:.80}",
            ", which equals more than one category as a number; send the codes as text, exactly as in training",
            column=name,
        ) from None
    for text, index, count in zip(texts, indices, np.bincount(inverse).tolist(), strict=True):
        if not text:
            batch.drift["gaps"] += count
        elif index == UNSEEN:
            batch.drift["unseen_categories"] += count
    features = [offset + index if index != UNSEEN else unseen_feature for index in indices]
    batch.category_indices.append(np.array(features, np.int64)[inverse])


class CategoricalColumn(Column):
    """A one-hot encoded column. A rare or unseen value activates the `others` feature if there is one, or else none."""

    cell_type = "texts"

    kind: Literal["categorical"] = "categorical"
    categories: list[str] = Field(default=[])
    exact: bool = False  # Whether `ExactMatcher` applies, and timestamps keep their zones. Since format 2.
    others: bool = False  # Whether one more feature represents all values that are not in `categories`.
    rare: list[str] = Field(default=[])  # The training values that are not in `categories`.
    parser_version: ParserVersion = 1  # Version 2 recognizes booleans, nanoseconds and codes such as 9E2911.
    # Used only by `fit`, whose result has the default, so it is never stored.
    mode: PreprocessingMode = PreprocessingMode.MANUAL

    def _select_frequent_categories(self, counts: Counter[str]) -> set[str]:
        """Return the categories that get their own feature. In an automatic model, the missing value always does."""
        row_count = counts.total()
        if self.mode is PreprocessingMode.AUTOMATIC and row_count >= _MIN_ROWS_TO_GROUP:
            frequent = {text for text, count in counts.most_common(_MAX_CATEGORIES) if count >= _MIN_CATEGORY_FREQUENCY}
            return frequent | counts.keys() & {""}
        repeated = {text for text, count in counts.items() if count > 1}
        has_long_tail = len(counts) - len(repeated) > max(1, _MAX_SINGLETON_FRACTION * row_count)
        return repeated if self.mode is PreprocessingMode.ONE_CLASS and has_long_tail else set(counts)

    def fit(self, cells: Array) -> FittedColumn:
        unique_cells, inverse = factorize_cells(self.name, cells)
        counts = Counter[str]()
        texts = map(_normalize_exactly, unique_cells)
        for text, count in sorted(zip(texts, np.bincount(inverse).tolist(), strict=True)):
            counts[text] += count
        frequent = self._select_frequent_categories(counts)
        fitted = CategoricalColumn(
            name=self.name,
            categories=sorted(frequent),
            exact=True,
            others=len(frequent) < len(counts) or self.mode is PreprocessingMode.ONE_CLASS,
            rare=sorted(counts.keys() - frequent),
            parser_version=2,
        )
        return FittedColumn(column=fitted, numbers=[])

    def count_sparse_features(self) -> int:
        return len(self.categories) + (1 if self.others else 0)

    def create_encoder(self, offsets: InputOffsets) -> EncodeFunction:
        matcher: CategoryMatcher
        if self.exact:
            matcher = ExactMatcher(self.categories, self.rare, self.parser_version)
        else:
            matcher = RoundedMatcher(self.categories, match_naive_utc=True)
        unseen_feature = offsets.sparse + len(self.categories) if self.others else UNSEEN
        return lambda cells, batch: encode_one_hot(self.name, cells, batch, matcher, offsets.sparse, unseen_feature)

    def describe(self, scaling: str) -> ColumnDescription:
        treatment = f"one-hot encoded, {len(self.categories)} categories"
        if self.rare:
            treatment += f", and {len(self.rare)} rare categories grouped as one"
        return ColumnDescription(name=self.name, kind=self.kind, treatment=treatment)
