"""Text and embeddings as columns, through the SDK, against scikit-learn.

The data directory's text/ holds CSV files, compressed or not, with a column `text` and then the label:
20news.train, 20news.test, banking77.train, banking77.test and sms-spam.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks import data
from benchmarks.embeddings import embed_sentences
from benchmarks.serving import measure_record_latency, run_server
from benchmarks.timing import measure_peak_rss, measure_time, measure_warm_time, print_header, print_row
from svmd_solver.preprocessing.tfidf import Vocabulary, fit_vocabulary
from svmd_solver.preprocessing.tokenizer import count_terms

_SMS_TRAINING_ROWS = 4180
_MAX_TERMS = 400_000  # On 20news, that keeps the terms of two documents or more.
_SAME_FEATURES = {"sublinear_tf": True, "token_pattern": r"\w+", "ngram_range": (1, 2), "min_df": 2}
_SENTENCE = "I am still waiting on my card, where is it?"


def _load_frame(stem):
    frame = pd.read_csv(next((data.directory / "text").glob(f"{stem}.csv*")), keep_default_na=False)
    return frame.set_axis(["text", "label"], axis=1)


def _load_split(name):
    if name == "sms-spam":
        frame = _load_frame(name)
        return frame[:_SMS_TRAINING_ROWS], frame[_SMS_TRAINING_ROWS:]
    return _load_frame(f"{name}.train"), _load_frame(f"{name}.test")


def _format_accuracy(client, name, X, y):
    return f"{np.mean(client.predict(name, X) == np.asarray(y)):.2%}"


def _measure_defaults(client):
    print_header("set", "test accuracy", "training, s", "largest process, MB", "C")
    client.train("warm", _load_split("banking77")[0][:1000], "label")
    for name in ("sms-spam", "banking77", "20news"):
        training, test = _load_split(name)
        seconds, megabytes, version = measure_peak_rss(partial(client.train, name, training, "label"))
        print_row(
            name, _format_accuracy(client, name, test[["text"]], test.label), seconds, megabytes, version.options["C"]
        )


def _compare_with_scikit_learn(client):
    training, test = _load_split("20news")
    texts = training.text.tolist()

    def vectorize():
        counts = count_terms(texts, char_ngrams=False)
        return Vocabulary(*fit_vocabulary(counts, np.arange(len(texts)), _MAX_TERMS)).transform(counts)

    vectorizer = TfidfVectorizer(**_SAME_FEATURES)
    peer_vectorize_seconds, X = measure_time(partial(vectorizer.fit_transform, texts), budget=0)
    peer_fit_seconds, classifier = measure_time(partial(LinearSVC(C=1).fit, X, training.label), budget=0)
    peer_total_seconds = peer_vectorize_seconds + peer_fit_seconds
    vectorize_seconds, _ = measure_warm_time(vectorize)
    total_seconds, _ = measure_warm_time(
        partial(client.train, "linear", training, "label", algorithm="linear_svc", C=1)
    )
    print()
    print_header("20news", "scikit-learn", "svmd", "ratio")
    print_row("vectorize, s", peer_vectorize_seconds, vectorize_seconds, peer_vectorize_seconds / vectorize_seconds)
    print_row(
        "raw text to a linear model with C=1, s", peer_total_seconds, total_seconds, peer_total_seconds / total_seconds
    )
    peer_accuracy = f"{make_pipeline(vectorizer, classifier).score(test.text, test.label):.2%}"
    print_row("its test accuracy", peer_accuracy, _format_accuracy(client, "linear", test[["text"]], test.label), "")


def compare_text():
    with run_server() as (server, client):
        _measure_defaults(client)
        _compare_with_scikit_learn(client)
        print()
        measure_record_latency(server, client, {name: {"text": _SENTENCE} for name in ("sms-spam", "banking77")})


def compare_embeddings():
    training, test = _load_split("banking77")
    X = embed_sentences(training.text.tolist())
    X_test = embed_sentences(test.text.tolist())
    print_header("banking77's embeddings as", "test accuracy", "training, s")
    with run_server() as (_, client):
        for form, name, wrap in (
            ("a matrix", "matrix", np.asarray),
            ("a column", "column", lambda vectors: {"v": vectors}),
        ):
            version = client.train(name, wrap(X), training.label)
            print_row(form, _format_accuracy(client, name, wrap(X_test), test.label), version.train_seconds)
