"""Tokenization of texts into counts of hashed terms: words, word bigrams and character n-grams.

1. `normalize_texts` folds case, width and ligatures, decomposes accents, and assigns each character a class. It uses
   Unicode 3.2, of which every Python version includes a frozen copy, so the result is the same everywhere. A newer
   character is left unchanged, and its Unicode block determines its class.
2. `compute_term_keys` hashes each term: FNV-1a over the code points, mixed by SplitMix64's finalizer and truncated to
   `HASH_BITS`. The highest of those bits is set for a character n-gram, so words and bigrams sort first.
3. `count_terms` sorts and counts the hashes.

Model files store the hashes, so the normalization and the hash function must never change.
"""

import itertools
from functools import cache
from typing import Any, NamedTuple
from unicodedata import ucd_3_2_0

import numpy as np

from svmd_solver.runtime import Array, ThreadPool, as_variable, inner, nogil

# Character classes.
_SPACE = 0
_PUNCTUATION = 1  # Separates words, and appears only in character n-grams.
_LETTER = 2  # Includes digits.
_MARK = 3  # An accent or a vowel sign, which belongs to the preceding character.
_SYMBOL = 4  # A one-character word: an ideograph, an emoji or a currency symbol.

_CLASS_BITS = 3  # A table entry is a code point, followed by this many bits for its class.
_MAX_EXPANSION = 4  # Characters per normalized character. The few ligatures of whole phrases are left unchanged.
_TABLE_SIZE = 0x20000  # Higher code points are ideographs, tags or private use, and all are symbols.

_CLASS_BY_CATEGORY = {
    "L": _LETTER,
    "N": _LETTER,
    "M": _MARK,
    "Z": _SPACE,
    "P": _PUNCTUATION,
    "S": _PUNCTUATION,
    "C": _SPACE,
    "Cc": _SPACE,
    "Sc": _SYMBOL,
    "So": _SYMBOL,
    "Pc": _LETTER,
    "Cn": _LETTER,
    "Co": _SYMBOL,
    "Cs": _SYMBOL,
}
_SYMBOL_BLOCKS = (  # In these blocks, letters and characters newer than Unicode 3.2 are symbols.
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan and Myanmar, which have no spaces between words.
    (0x1780, 0x17FF),  # Khmer, likewise.
    (0x20A0, 0x2BFF),  # Currencies, arrows and other symbols.
    (0x2E80, 0x9FFF),  # Kana and ideographs.
    (0xF900, 0xFAFF),  # More ideographs.
    (0x1F000, 0x1FFFF),  # Emoji.
)
_INVISIBLE = "\N{SOFT HYPHEN}\N{ZERO WIDTH JOINER}\N{WORD JOINER}\N{VARIATION SELECTOR-16}\N{ZERO WIDTH NO-BREAK SPACE}"

HASH_BITS = 52  # Among a million terms, the probability of any collision is 1 in 4,500.
MIN_CHAR_NGRAM_HASH = 1 << (HASH_BITS - 1)
_FNV_BASIS = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)

_MIN_NGRAM_LENGTH = 2  # 2 to 5 characters is the conventional range.
_MAX_NGRAM_LENGTH = 5
_NGRAM_PADDING = ord(" ")
_MAX_WORD_TERMS_PER_CHARACTER = 2  # A word and a bigram.
_MAX_NGRAMS_PER_CHARACTER = _MAX_NGRAM_LENGTH - _MIN_NGRAM_LENGTH + 1

_MAX_CHUNK_TEXTS = 1 << (63 - HASH_BITS)  # A key is an int64 with the text's index in the bits above the hash.
_CHUNK_CHARACTERS = 1 << 17  # A chunk's keys then fit in one core's cache while they are sorted.


class NormalizationTable(NamedTuple):
    """The normalized form of code point c is `entries[offsets[c] : offsets[c + 1]]`."""

    offsets: Array
    entries: Array


class NormalizedTexts(NamedTuple):
    """Concatenated normalized texts. Text i is at `offsets[i] : offsets[i + 1]`; the arrays may have unused space."""

    code_points: Array
    classes: Array
    offsets: Array


class TermCounts(NamedTuple):
    """A CSR matrix of texts by terms. Text i's terms are at `indptr[i] : indptr[i + 1]`, sorted by hash."""

    hashes: Array
    counts: Array
    indptr: Array


def _to_code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


def _classify_characters(categories: list[str]) -> Array:
    """Return each code point's class, given its Unicode general category."""
    lookup = {name: _CLASS_BY_CATEGORY.get(name, _CLASS_BY_CATEGORY[name[0]]) for name in set(categories)}
    classes = np.array([lookup[category] for category in categories], np.int32)
    for first, last in _SYMBOL_BLOCKS:
        block = classes[first : last + 1]
        block[block == _LETTER] = _SYMBOL
    return classes


def _normalize_character(character: str) -> str:
    # Unicode's stability policy guarantees that the case folding of an assigned character never changes.
    normalized = ucd_3_2_0.normalize("NFKD", character).casefold()
    return normalized if len(normalized) <= _MAX_EXPANSION else character


@cache
def get_normalization_table() -> NormalizationTable:
    """Return the table, building it on first use."""
    forms = list(map(chr, range(_TABLE_SIZE)))
    categories = list(map(ucd_3_2_0.category, forms))
    for code_point, category in enumerate(categories):
        if category not in ("Cn", "Co", "Cs"):  # Unassigned, private use, or a surrogate.
            forms[code_point] = _normalize_character(forms[code_point])
    for character in _INVISIBLE:
        forms[ord(character)] = ""
    code_points = _to_code_points("".join(forms))
    classes = _classify_characters(categories)[code_points]
    offsets = np.cumsum([0, *map(len, forms)], dtype=np.int32)
    return NormalizationTable(offsets=offsets, entries=code_points << _CLASS_BITS | classes)


@nogil
def _write_normalized(
    source: Array,
    lengths: Array,
    table_offsets: Array,
    entries: Array,
    code_points: Array,
    classes: Array,
    offsets: Array,
) -> None:
    read = 0
    written = 0
    offsets[0] = 0
    for text in range(len(lengths)):
        for code_point in source[read : read + lengths[text]]:
            if code_point >= _TABLE_SIZE:
                code_points[written] = code_point
                classes[written] = _SYMBOL
                written += 1
                continue
            for index in range(table_offsets[code_point], table_offsets[code_point + 1]):
                code_points[written] = entries[index] >> _CLASS_BITS
                classes[written] = entries[index] & ((1 << _CLASS_BITS) - 1)
                written += 1
        read += lengths[text]
        offsets[text + 1] = written


def normalize_texts(texts: list[str]) -> NormalizedTexts:
    source = _to_code_points("".join(texts))
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    capacity = _MAX_EXPANSION * len(source)
    normalized = NormalizedTexts(
        np.empty(capacity, np.int32), np.empty(capacity, np.uint8), np.empty(len(texts) + 1, np.int64)
    )
    _write_normalized(source, lengths, *get_normalization_table(), *normalized)
    return normalized


@inner
def _update_fnv(state: Any, value: Any) -> Any:
    return (state ^ np.uint64(value)) * _FNV_PRIME


@inner
def _mix_splitmix64(state: Any) -> Any:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inner
def _finalize_hash(state: Any) -> Any:
    """Return a hash below `MIN_CHAR_NGRAM_HASH`."""
    return np.int64(_mix_splitmix64(state) >> np.uint64(64 - HASH_BITS + 1))


@inner
def _find_next_word(classes: Array, start: int, end: int) -> tuple[int, int]:
    """Return the start and stop of the first word in `start:end`. If there is none, the returned start is `end`."""
    while start < end and classes[start] != _LETTER and classes[start] != _SYMBOL:
        start += 1
    stop = start + 1
    while stop < end and (classes[stop] == _MARK or (classes[stop] == _LETTER and classes[start] == _LETTER)):
        stop += 1
    return start, stop


@inner
def _write_word_keys(
    code_points: Array, classes: Array, begin: int, end: int, prefix: int, keys: Array, written: int
) -> int:
    """Append the key of each word, followed by that of its bigram with the previous word. Return the new `written`."""
    previous_state = _FNV_BASIS
    has_previous = False
    start, stop = _find_next_word(classes, begin, end)
    while start < end:
        state = _FNV_BASIS
        for index in range(start, stop):
            state = _update_fnv(state, code_points[index])
        keys[written] = prefix | _finalize_hash(state)
        written += 1
        if has_previous:
            keys[written] = prefix | _finalize_hash(_update_fnv(_mix_splitmix64(previous_state), state))
            written += 1
        previous_state = state
        has_previous = True
        start, stop = _find_next_word(classes, stop, end)
    return written


@inner
def _write_ngram_keys(
    code_points: Array, classes: Array, start: int, end: int, prefix: int, keys: Array, written: int
) -> int:
    """Append the character n-grams of each space-delimited token, padded as by scikit-learn's "char_wb" analyzer."""
    while start < end:
        stop = start
        while stop < end and classes[stop] != _SPACE:
            stop += 1
        if stop > start:
            for first in range(start - 1, stop):
                state = _FNV_BASIS
                for index in range(first, min(first + _MAX_NGRAM_LENGTH, stop + 1)):
                    state = _update_fnv(state, code_points[index] if start <= index < stop else _NGRAM_PADDING)
                    if index - first + 1 >= _MIN_NGRAM_LENGTH:
                        keys[written] = prefix | MIN_CHAR_NGRAM_HASH | _finalize_hash(state)
                        written += 1
        start = stop + 1
    return written


@nogil
def _write_keys(code_points: Array, classes: Array, offsets: Array, char_ngrams: bool, keys: Array) -> int:
    written = as_variable(0)
    for text in range(len(offsets) - 1):
        prefix = text << HASH_BITS
        written = _write_word_keys(code_points, classes, offsets[text], offsets[text + 1], prefix, keys, written)
        if char_ngrams:
            written = _write_ngram_keys(code_points, classes, offsets[text], offsets[text + 1], prefix, keys, written)
    return written


def compute_term_keys(texts: NormalizedTexts, char_ngrams: bool) -> Array:
    """Return `text_index << HASH_BITS | term_hash` for each occurrence of a term, in reading order."""
    keys_per_character = _MAX_WORD_TERMS_PER_CHARACTER + (_MAX_NGRAMS_PER_CHARACTER if char_ngrams else 0)
    keys = np.empty(keys_per_character * int(texts.offsets[-1]), np.int64)
    return keys[: _write_keys(*texts, char_ngrams, keys)]


@nogil
def _write_spans(classes: Array, spans: Array) -> int:
    word_count = 0
    start, stop = _find_next_word(classes, as_variable(0), len(classes))
    while start < len(classes):
        spans[word_count, 0] = start
        spans[word_count, 1] = stop
        word_count += 1
        start, stop = _find_next_word(classes, stop, len(classes))
    return word_count


def find_word_spans(texts: NormalizedTexts) -> Array:
    """Return the start and stop of each word of the first text, with shape (n_words, 2)."""
    length = texts.offsets[1]
    spans = np.empty((length, 2), np.int64)
    return spans[: _write_spans(texts.classes[:length], spans)]


@nogil
def _count_sorted_keys(keys: Array, counts: Array, indptr: Array) -> int:
    """Replace sorted keys in place by each text's distinct hashes, and return the number of those."""
    read = 0
    written = 0
    indptr[0] = 0
    for text in range(len(indptr) - 1):
        while read < len(keys) and keys[read] >> HASH_BITS == text:
            key = keys[read]
            first = read
            while read < len(keys) and keys[read] == key:
                read += 1
            keys[written] = key & ((1 << HASH_BITS) - 1)
            counts[written] = read - first
            written += 1
        indptr[text + 1] = written
    return written


def _count_chunk(texts: list[str], char_ngrams: bool) -> TermCounts:
    keys = compute_term_keys(normalize_texts(texts), char_ngrams)
    keys.sort()
    counts = np.empty(len(keys), np.int32)
    indptr = np.empty(len(texts) + 1, np.int64)
    entry_count = _count_sorted_keys(keys, counts, indptr)
    return TermCounts(hashes=keys[:entry_count].copy(), counts=counts[:entry_count], indptr=indptr)


def _split_into_chunks(texts: list[str]) -> list[list[str]]:
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))
    length_boundaries = np.flatnonzero(np.diff(ends // _CHUNK_CHARACTERS)) + 1
    boundaries = np.union1d(length_boundaries, np.arange(0, len(texts), _MAX_CHUNK_TEXTS)).tolist()
    return [texts[start:stop] for start, stop in itertools.pairwise([*boundaries, len(texts)])]


def count_terms(texts: list[str], char_ngrams: bool, n_jobs: int | None = None) -> TermCounts:
    """Count each text's words and word bigrams, and optionally its character n-grams."""
    if len(texts) <= _MAX_CHUNK_TEXTS and sum(map(len, texts)) <= _CHUNK_CHARACTERS:
        return _count_chunk(texts, char_ngrams)
    chunks = ThreadPool(n_jobs).map(lambda chunk: _count_chunk(chunk, char_ngrams), _split_into_chunks(texts))
    return TermCounts(
        hashes=np.concatenate([chunk.hashes for chunk in chunks]),
        counts=np.concatenate([chunk.counts for chunk in chunks]),
        indptr=np.cumsum(np.concatenate([[0], *(np.diff(chunk.indptr) for chunk in chunks)])),
    )
