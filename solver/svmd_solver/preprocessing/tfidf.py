"""The vocabulary of a text column, and sublinear TF-IDF weighting.

A term that occurs c times in a text, and in d of the n training texts, has the weight
(1 + ln c) * (1 + ln((1 + n) / (1 + d))). A text's word terms (words and bigrams) and its character n-grams are then
normalized separately to equal L2 norms, such that the whole vector has norm 1.
"""

import math
import re
from typing import NamedTuple
from unicodedata import ucd_3_2_0

import numpy as np

from svmd_solver.preprocessing.tokenizer import (
    HASH_BITS,
    MIN_CHAR_NGRAM_HASH,
    TermCounts,
    compute_term_keys,
    count_terms,
    find_word_spans,
    normalize_texts,
)
from svmd_solver.runtime import Array, ThreadPool, inner, nogil

_CHUNK_TERMS = 1 << 18  # A few milliseconds of work for a thread.
_MAX_DISPLAYED_WORD_LENGTH = 40

_MIN_IDENTIFIER_FREQUENCY = 3  # In training rows. A category needs as many for its own feature.
_CONTEXT_LENGTH = 40  # Characters on each side of a number, for the bigrams and character n-grams that overlap it.
_DIGIT = re.compile(r"\d")
# Three or more digits, joined with later ones whose contexts would overlap.
_LONG_NUMBERS = re.compile(rf"\d\d\d(?:.{{0,{2 * _CONTEXT_LENGTH}}}\d\d\d)*", re.DOTALL)


class TfidfMatrix(NamedTuple):
    """TF-IDF vectors, as the arguments of SciPy's `csr_array`."""

    data: Array
    indices: Array
    indptr: Array


@inner
def _find_term(hashes: Array, buckets: Array, shift: int, term_hash: int) -> int:
    """Return the index of `term_hash` in the sorted `hashes`, or -1."""
    bucket = term_hash >> shift
    for index in range(buckets[bucket], buckets[bucket + 1]):
        if hashes[index] == term_hash:
            return index
    return -1


@nogil
def _write_tfidf(
    term_hashes: Array,
    counts: Array,
    term_indptr: Array,
    rows: Array,
    hashes: Array,
    idf: Array,
    buckets: Array,
    shift: int,
    target_norm: float,
    data: Array,
    indices: Array,
    indptr: Array,
) -> int:
    written = 0
    indptr[0] = 0
    for output_row, row in enumerate(rows):
        ngram_start = written
        word_squares = 0.0
        ngram_squares = 0.0
        for term in range(term_indptr[row], term_indptr[row + 1]):
            index = _find_term(hashes, buckets, shift, term_hashes[term])
            if index < 0:
                continue
            value = np.float64(idf[index])
            if counts[term] > 1:
                value *= 1 + math.log(counts[term])
            data[written] = value
            indices[written] = index
            written += 1
            if term_hashes[term] < MIN_CHAR_NGRAM_HASH:
                word_squares += value * value
                ngram_start = written
            else:
                ngram_squares += value * value
        word_scale = target_norm / math.sqrt(word_squares)
        ngram_scale = target_norm / math.sqrt(ngram_squares)
        for entry in range(indptr[output_row], written):
            data[entry] *= word_scale if entry < ngram_start else ngram_scale
        indptr[output_row + 1] = written
    return written


class Vocabulary:
    """Sorted term hashes with their inverse document frequencies. The first `word_term_count` are words and bigrams."""

    def __init__(self, hashes: Array, idf: Array) -> None:
        if len(hashes) != len(idf) or not (np.isfinite(idf) & (idf > 0)).all():
            raise ValueError("a vocabulary needs a positive idf for each term")
        if (hashes >> HASH_BITS).any() or (np.diff(hashes) <= 0).any():
            raise ValueError(f"a vocabulary's hashes must be strictly increasing, and have at most {HASH_BITS} bits")
        self.hashes = np.array(hashes, np.int64)
        self.idf = np.array(idf, np.float32)
        self.word_term_count = int(np.searchsorted(hashes, MIN_CHAR_NGRAM_HASH))
        self._target_norm = math.sqrt(0.5) if 0 < self.word_term_count < len(hashes) else 1.0
        # Hashes are uniformly distributed, so their leading bits select a bucket of about one term.
        bucket_bits = len(hashes).bit_length() + 1
        self._shift = HASH_BITS - bucket_bits
        self._buckets = np.zeros((1 << bucket_bits) + 1, np.int32)
        np.cumsum(np.bincount(self.hashes >> self._shift, minlength=1 << bucket_bits), out=self._buckets[1:])

    def _transform_chunk(self, counts: TermCounts, rows: Array, capacity: int) -> TfidfMatrix:
        data = np.empty(capacity, np.float32)
        indices = np.empty(capacity, np.int32)
        indptr = np.empty(len(rows) + 1, np.int32)
        written = _write_tfidf(
            *counts, rows, self.hashes, self.idf, self._buckets, self._shift, self._target_norm, data, indices, indptr
        )
        return TfidfMatrix(data[:written], indices[:written], indptr)

    def transform(self, counts: TermCounts, rows: Array | None = None, n_jobs: int | None = None) -> TfidfMatrix:
        """Compute the TF-IDF vectors of `rows`, or of all rows. Terms that are not in the vocabulary are skipped."""
        if rows is None:
            rows = np.arange(len(counts.indptr) - 1)
            if len(counts.hashes) <= _CHUNK_TERMS:
                return self._transform_chunk(counts, rows, len(counts.hashes))
        sizes = np.diff(counts.indptr)
        row_chunks = np.array_split(rows, 1 + sizes[rows].sum() // _CHUNK_TERMS)
        chunks = ThreadPool(n_jobs).map(
            lambda chunk: self._transform_chunk(counts, chunk, sizes[chunk].sum()), row_chunks
        )
        indptr = np.cumsum(np.concatenate([[0], *(np.diff(chunk.indptr) for chunk in chunks)]))
        return TfidfMatrix(
            data=np.concatenate([chunk.data for chunk in chunks]),
            indices=np.concatenate([chunk.indices for chunk in chunks]),
            indptr=indptr.astype(np.int32) if indptr[-1] <= np.iinfo(np.int32).max else indptr,
        )


def _sort_unique(hashes: Array) -> Array:
    """Do what `np.unique` does. Its hash table is several times slower than a sort on millions of distinct integers."""
    hashes = np.sort(hashes)
    return hashes[np.diff(hashes, prepend=-1) != 0]


def find_identifier_terms(texts: list[str], char_ngrams: bool) -> Array:
    """Return the hashes of the terms that contain a digit, in or near a number of three digits or more.

    These may be card or phone numbers. A term that occurs in one training row has a large weight for that row's label,
    so a client could confirm a guessed number from a prediction.
    """
    excerpts = [
        text[max(0, match.start() - _CONTEXT_LENGTH) : match.end() + _CONTEXT_LENGTH]
        for text in texts
        for match in _LONG_NUMBERS.finditer(text)
    ]
    masked_excerpts = [_DIGIT.sub("0", excerpt) for excerpt in excerpts]
    hashes, masked_hashes = (count_terms(part, char_ngrams).hashes for part in (excerpts, masked_excerpts))
    return np.setdiff1d(_sort_unique(hashes), _sort_unique(masked_hashes), assume_unique=True)


def fit_vocabulary(
    counts: TermCounts, rows: Array, max_terms: int, identifier_hashes: Array | None = None
) -> tuple[Array, Array]:
    """Return the sorted hashes and the IDF of the terms in `rows`, which must be distinct indices.

    Above `max_terms`, the terms that occur in one row are dropped, then those in two rows, and so on. A term in
    `identifier_hashes` is dropped if it occurs in fewer than `_MIN_IDENTIFIER_FREQUENCY` rows, unless no other remains.
    """
    is_selected = np.zeros(len(counts.indptr) - 1, bool)
    is_selected[rows] = True
    occurrences = counts.hashes[np.repeat(is_selected, np.diff(counts.indptr))]
    occurrences.sort()
    is_first = np.ones(len(occurrences), bool)
    np.not_equal(occurrences[1:], occurrences[:-1], out=is_first[1:])
    first_indices = np.flatnonzero(is_first)
    frequencies = np.diff(first_indices, append=len(occurrences))
    if identifier_hashes is not None:
        is_kept = frequencies >= _MIN_IDENTIFIER_FREQUENCY
        is_kept |= np.isin(occurrences[first_indices], identifier_hashes, assume_unique=True, invert=True)
        if is_kept.any():
            first_indices, frequencies = first_indices[is_kept], frequencies[is_kept]
    if len(first_indices) > max_terms:
        cutoff_frequency = np.partition(frequencies, -max_terms - 1)[-max_terms - 1]
        kept = np.flatnonzero(frequencies > cutoff_frequency)
        if not len(kept):
            kept = np.flatnonzero(frequencies == cutoff_frequency)[:max_terms]
        first_indices, frequencies = first_indices[kept], frequencies[kept]
    return occurrences[first_indices], (1 + np.log((1 + len(rows)) / (1 + frequencies))).astype(np.float32)


def _recover_term(text: str, term_hash: int) -> str:
    """Return the word or bigram that has `term_hash`, which must occur in `text`."""
    normalized = normalize_texts([text])
    # The keys are ordered as word 0, word 1, bigram 0-1, word 2, bigram 1-2, and so on.
    key_index = int(np.argmax(compute_term_keys(normalized, char_ngrams=False) == term_hash))
    last_word = (key_index + 1) // 2
    is_bigram = key_index > 0 and key_index % 2 == 0
    first_word = last_word - 1 if is_bigram else last_word
    spans = find_word_spans(normalized)[first_word : last_word + 1]
    words = [
        "".join(map(chr, normalized.code_points[start:stop][:_MAX_DISPLAYED_WORD_LENGTH])) for start, stop in spans
    ]
    return ucd_3_2_0.normalize("NFC", " ".join(words)).encode(errors="replace").decode()


def recover_terms(hashes: Array, texts: list[str], counts: TermCounts) -> dict[int, str]:
    """Map hashes of words and bigrams back to their normalized text, by finding them in `texts` through `counts`."""
    hashes = np.unique(hashes)
    matches = Vocabulary(hashes=hashes, idf=np.ones(len(hashes))).transform(counts)
    indices, entries = np.unique(matches.indices, return_index=True)
    rows = np.searchsorted(matches.indptr, entries, side="right") - 1
    return {term: _recover_term(texts[row], term) for term, row in zip(hashes[indices].tolist(), rows, strict=True)}
