"""Free-text columns, encoded as TF-IDF vectors."""

from dataclasses import dataclass, replace
from typing import Literal, Self, cast

import numpy as np
from pydantic import Field

from svmd_solver.preprocessing.base import (
    Column,
    ColumnDescription,
    EncodedBatch,
    EncodedText,
    EncodeFunction,
    FittedColumn,
    FloatArray,
    InputOffsets,
    IntegerArray,
    factorize_cells,
)
from svmd_solver.preprocessing.tfidf import Vocabulary, find_identifier_terms, fit_vocabulary, recover_terms
from svmd_solver.preprocessing.tokenizer import MIN_CHAR_NGRAM_HASH, TermCounts, count_terms
from svmd_table import MISSING_VALUE_STRINGS, NESTED_PLACEHOLDER, Array, format_number
from svmd_table.errors import InvalidInput, LimitExceeded

_MAX_TEXT_LENGTH = 5_000_000  # In characters: about 1.5 times "War and Peace".
_MAX_TERMS = 400_000  # On 20 Newsgroups, this keeps the terms that occur in at least two documents.
_MAX_MEAN_LENGTH_FOR_NGRAMS = 400  # In characters. On longer texts, character n-grams cost time and add no accuracy.
_MAX_MISSING_VALUE_LENGTH = 8  # In characters, enough for " #N/A ".
_TOP_WORD_COUNT = 10


@dataclass(frozen=True)
class TokenizedTexts:
    """Selected `rows` of a tokenized training column. It replaces the cells in a table, so no fold tokenizes again."""

    texts: list[str]  # `texts` and `counts` cover the whole column.
    counts: TermCounts
    identifier_hashes: Array
    rows: Array

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Array) -> TokenizedTexts:
        return replace(self, rows=self.rows[rows])


def _to_strings(name: str, cells: Array) -> list[str]:
    """Convert the cells to strings, with "" for a missing value."""
    texts = cells.tolist()
    if cells.ndim > 1 or NESTED_PLACEHOLDER in texts:
        factorize_cells(name, cells)  # Raises InvalidInput unless all cells are missing.
        return [""] * len(cells)
    if cells.dtype != object:
        return list(map(format_number, texts))
    for row, text in enumerate(texts):
        if len(text) > _MAX_TEXT_LENGTH:
            problem = f"column {name!r:.80} has a text of {len(text):,} characters in row {row}"
            raise LimitExceeded(f"{problem}, over the limit of {_MAX_TEXT_LENGTH:,}; truncate or split it")
        if len(text) <= _MAX_MISSING_VALUE_LENGTH and text.strip().casefold() in MISSING_VALUE_STRINGS:
            texts[row] = ""
    return texts


class TextColumn(Column):
    """A column that becomes one sparse TF-IDF feature for each term of its vocabulary."""

    cell_type = "texts"

    kind: Literal["text"] = "text"
    runs: bool = False  # Whether character n-grams are terms, in addition to words and word bigrams.
    hashes: IntegerArray | None = None
    idf: FloatArray | None = None
    strongest_words: list[list[str]] = Field(default=[])  # For each class, the top words and bigrams by weight.

    @classmethod
    def from_cells(cls, name: str, cells: Array) -> Self:
        """Create the column, with character n-grams if the training texts are short."""
        lengths = [len(text) for text in _to_strings(name, cells) if text]
        if not lengths:
            raise InvalidInput(f"column {name!r:.80} is listed in text, but all its values are missing")
        return cls(name=name, runs=sum(lengths) <= _MAX_MEAN_LENGTH_FOR_NGRAMS * len(lengths))

    def tokenize(self, cells: Array | TokenizedTexts) -> TokenizedTexts:
        if isinstance(cells, TokenizedTexts):
            return cells
        texts = _to_strings(self.name, cells)
        return TokenizedTexts(
            texts=texts,
            counts=count_terms(texts, self.runs),
            identifier_hashes=find_identifier_terms(texts, self.runs),
            rows=np.arange(len(texts)),
        )

    def _create_vocabulary(self) -> Vocabulary:
        if self.hashes is None or self.idf is None:
            raise ValueError(f"text column {self.name!r:.80} has no vocabulary")
        return Vocabulary(hashes=self.hashes, idf=self.idf)

    def fit(self, cells: Array | TokenizedTexts) -> FittedColumn:
        tokenized = self.tokenize(cells)
        hashes, idf = fit_vocabulary(tokenized.counts, tokenized.rows, _MAX_TERMS, tokenized.identifier_hashes)
        return FittedColumn(column=self.model_copy(update={"hashes": hashes, "idf": idf}), numbers=[])

    def count_sparse_features(self) -> int:
        return 0 if self.hashes is None else len(self.hashes)

    def create_encoder(self, offsets: InputOffsets) -> EncodeFunction:
        vocabulary = self._create_vocabulary()

        def encode(cells: Array | TokenizedTexts, batch: EncodedBatch) -> None:
            texts = []
            if isinstance(cells, TokenizedTexts):
                tfidf = vocabulary.transform(cells.counts, cells.rows)
            else:
                texts = _to_strings(self.name, cells)
                if "" in texts:
                    batch.drift["gaps"] += texts.count("")
                tfidf = vocabulary.transform(count_terms(texts, self.runs))
            batch.encoded_texts.append(EncodedText(len(vocabulary.hashes), tfidf, lengths=list(map(len, texts))))

        return encode

    def with_strongest_words(self, term_weights: Array, cells: TokenizedTexts) -> Self:
        """Return a copy with `strongest_words` set. Character n-grams are skipped, as they are not interpretable.

        `term_weights` has shape (n_classes, n_terms), and `cells` are the training texts.
        """
        vocabulary = self._create_vocabulary()
        top_hashes = []
        for weights in term_weights[:, : vocabulary.word_term_count]:
            positive = np.flatnonzero(weights > 0)
            ranked = positive[np.argsort(-weights[positive])]
            top_hashes.append(vocabulary.hashes[ranked[:_TOP_WORD_COUNT]])
        text_by_hash = recover_terms(np.concatenate(top_hashes), cells.texts, cells.counts)
        words = [[text_by_hash[term_hash] for term_hash in hashes.tolist()] for hashes in top_hashes]
        return self.model_copy(update={"strongest_words": words})

    def find_top_words(self, cell: Array, term_indices: Array, contributions: Array) -> list[tuple[str, float]]:
        """Return the words and bigrams of one text that have the largest absolute `contributions`, with those values.

        `cell` is a column of one row. `term_indices` are indices into the vocabulary, one for each contribution.
        """
        hashes = cast(Array, self.hashes)[term_indices]
        top = np.flatnonzero((hashes < MIN_CHAR_NGRAM_HASH) & (contributions != 0))
        top = top[np.argsort(-np.abs(contributions[top]), kind="stable")[:_TOP_WORD_COUNT]]
        texts = _to_strings(self.name, cell)
        words = recover_terms(hashes[top], texts, count_terms(texts, False))
        return [(words[hashes[index]], float(contributions[index])) for index in top if hashes[index] in words]

    def describe(self, scaling: str) -> ColumnDescription:
        terms = "words, word bigrams and character n-grams" if self.runs else "words and word bigrams"
        treatment = f"TF-IDF of {self.count_sparse_features():,} {terms}"
        return ColumnDescription(
            name=self.name, kind=self.kind, treatment=treatment, strongest_words=self.strongest_words
        )
