"""Tokenization and TF-IDF weighting, compared with scikit-learn's TfidfVectorizer."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from svmd_solver.preprocessing.tfidf import Vocabulary, fit_vocabulary, recover_terms
from svmd_solver.preprocessing.tokenizer import count_terms, get_normalization_table

NO_TERM_LIMIT = 10**9
WORD_OPTIONS = {"sublinear_tf": True, "token_pattern": r"\w+", "ngram_range": (1, 2)}
CHAR_NGRAM_OPTIONS = {"sublinear_tf": True, "analyzer": "char_wb", "ngram_range": (2, 5)}
ASCII_TEXTS = st.lists(st.text("abAB1_ \n.,", max_size=30), min_size=1, max_size=8)


def compute_tfidf(vocabulary, counts, rows=None):
    tfidf = vocabulary.transform(counts, rows)
    return sparse.csr_array(tuple(tfidf), (len(tfidf.indptr) - 1, len(vocabulary.hashes)))


def get_term_counts(text, char_ngrams=False):
    counts = count_terms([text], char_ngrams)
    return dict(zip(counts.hashes.tolist(), counts.counts.tolist(), strict=True))


def extract_word_terms(text):
    counts = count_terms([text], char_ngrams=False)
    return set(recover_terms(counts.hashes, [text], counts).values())


def generate_documents(count, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(f"w{word}" for word in rng.zipf(1.3, rng.integers(0, 120))) for _ in range(count)]


@given(ASCII_TEXTS, ASCII_TEXTS, st.booleans())
def test_gram_matrix_matches_scikit_learn(training, others, char_ngrams):
    training = [*training, "a b"]
    texts = training + others
    counts = count_terms(texts, char_ngrams)
    actual = compute_tfidf(Vocabulary(*fit_vocabulary(counts, np.arange(len(training)), NO_TERM_LIMIT)), counts)
    option_sets = [WORD_OPTIONS, CHAR_NGRAM_OPTIONS] if char_ngrams else [WORD_OPTIONS]
    expected = sparse.hstack([TfidfVectorizer(**options).fit(training).transform(texts) for options in option_sets])
    assert actual.shape == expected.shape
    assert actual.has_canonical_format
    np.testing.assert_allclose(
        (actual @ actual.T).toarray(), (expected @ expected.T).toarray() / len(option_sets), atol=1e-5
    )


def test_multithreaded_tfidf_matches_scikit_learn_for_each_term():
    texts = generate_documents(5000)
    counts = count_terms(texts, char_ngrams=False, n_jobs=2)
    rows = np.arange(0, len(texts), 2)
    reference = TfidfVectorizer(**WORD_OPTIONS, min_df=2).fit(texts[::2])
    vocabulary = Vocabulary(*fit_vocabulary(counts, rows, max_terms=len(reference.vocabulary_)))
    names = recover_terms(vocabulary.hashes, texts, counts)
    indices = [reference.vocabulary_[names[term]] for term in vocabulary.hashes.tolist()]
    assert len(indices) == len(reference.vocabulary_)
    actual = compute_tfidf(vocabulary, counts)
    assert abs(actual - reference.transform(texts)[:, indices]).max() < 1e-6
    single_row = compute_tfidf(vocabulary, count_terms(texts[4001:4002], char_ngrams=False))
    assert (single_row != actual[[4001]]).nnz == 0
    assert (compute_tfidf(vocabulary, counts, np.array([4001, 7])) != actual[[4001, 7]]).nnz == 0


@given(st.lists(st.text(st.characters(exclude_categories=())), max_size=5))
def test_counts_of_any_unicode_text_do_not_depend_on_its_batch(texts):
    counts = count_terms(texts, char_ngrams=True)
    for row, text in enumerate(texts):
        assert counts.hashes[counts.indptr[row] : counts.indptr[row + 1]].tolist() == list(
            get_term_counts(text, char_ngrams=True)
        )


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("Café CRÈME", "cafe\u0301 cre\u0300me"),
        ("Straße", "STRASSE"),
        ("ΟΔΟΣ", "οδος"),
        ("\uff21\uff22\uff11 \ufb01n", "ab1 fin"),
        ("hy\u00adphen\u00a0x", "hyphen x"),
        ("한국", "\u1112\u1161\u11ab\u1100\u116e\u11a8"),
    ],
)
def test_equivalent_texts_have_the_same_terms(text, variant):
    assert get_term_counts(text, char_ngrams=True) == get_term_counts(variant, char_ngrams=True)


def test_word_boundaries():
    assert extract_word_terms("Don't, É!") == {"don", "t", "é", "don t", "t é"}
    assert extract_word_terms("£5🎉") == {"£", "5", "🎉", "£ 5", "5 🎉"}
    assert extract_word_terms("東京が") == {"東", "京", "が", "東 京", "京 が"}
    assert extract_word_terms("हिन्दी") == {"हिन्दी"}


def test_the_normalization_table_and_the_hashes_never_change():
    """Stored models hold the hashes. This must pass on every Python and every machine."""
    table = get_normalization_table()
    digest = hashlib.sha256(table.offsets.astype("<i4").tobytes() + table.entries.astype("<i4").tobytes())
    assert digest.hexdigest()[:16] == "b4ebcc213deb1d4a"
    assert list(get_term_counts("é b")) == [547202738937051, 1537493427448252, 2211331645107372]
    assert list(get_term_counts(".", char_ngrams=True)) == [2903050354678513, 3798452419683638, 3914249108993907]


def test_a_full_vocabulary_of_equally_rare_terms_is_not_empty():
    counts = count_terms(["a", "b", "c"], char_ngrams=False)
    assert len(fit_vocabulary(counts, np.arange(3), max_terms=2)[0]) == 2


@pytest.mark.parametrize(("hashes", "idf"), [([2, 1], [1, 1]), ([-1], [1]), ([2**52], [1]), ([1], [0]), ([1], [])])
def test_an_invalid_vocabulary_is_rejected(hashes, idf):
    with pytest.raises(ValueError, match="vocabulary"):
        Vocabulary(np.array(hashes), np.array(idf, float))
