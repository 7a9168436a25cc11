"""A pipeline's model file, and its memory use when predicting."""

import tracemalloc

import numpy as np
from scipy import sparse

from svmd_solver import SVC
from svmd_solver.pipeline import Pipeline, serialize_pipeline
from svmd_solver.preprocessing import CategoricalColumn, Preprocessor, fit_scaling
from svmd_table import as_rows
from tests.reference import make_blobs
from tests.solver.pipeline.helpers import get_header_size


def test_long_categories_are_stored_outside_the_header():
    preprocessor = Preprocessor(
        columns=[CategoricalColumn(name="note", categories=[letter * 400_000 for letter in "abcde"])]
    )
    model_file = serialize_pipeline(SVC().fit(*make_blobs(80, 5)).model_, preprocessor)
    assert get_header_size(model_file) < 10_000
    assert Pipeline.from_bytes(model_file).preprocessor == preprocessor


def test_standardizing_sparse_rows_uses_bounded_memory():
    X_train, y = make_blobs(20, 20_000)
    preprocessor = Preprocessor(scale="standard", scaling=fit_scaling(X_train, np.ones(20), "standard"))
    pipeline = Pipeline(SVC().fit(X_train, y).model_, preprocessor)
    X = sparse.random_array((3000, 20_000), density=5e-4, rng=np.random.default_rng(0), format="csr")
    expected = pipeline.scorer.predict(X[:70].toarray(), scores=True).scores
    tracemalloc.start()
    try:
        prediction = pipeline.scorer.predict(pipeline.encode(as_rows(X)), scores=True, n_jobs=2)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(prediction.scores[:70], expected)
    assert peak_bytes < 100e6  # X would take 480 MB as a dense matrix.
