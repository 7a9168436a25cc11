"""Columns of vectors, such as embeddings."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from svmd_solver import SVC, TableClassifier
from svmd_solver.preprocessing import PreprocessingMode
from svmd_table.errors import InvalidInput
from tests.reference import make_blobs
from tests.solver.preprocessing.fitting import encode_column, fit_column

X, Y = make_blobs(400, 24, 3, spread=2.0)
X = X.astype(np.float32)


def test_every_container_of_vectors_gives_the_same_model():
    array, lists = X[:60], X[:60].tolist()
    tables = [{"v": array}, pd.DataFrame({"v": list(array)}), [{"v": row} for row in lists], pa.table({"v": lists})]
    scores = []
    for table in tables:
        model = TableClassifier().fit(table, Y[:60] == 1)
        (feature,) = model.info_.features
        assert (feature.kind, feature.treatment) == ("vector", "vectors of length 24, scaled by one factor")
        scores.append(model.decision_function(table))
    for actual in scores[1:]:
        np.testing.assert_array_equal(actual, scores[0])


@pytest.mark.parametrize("options", [{}, {"scale": "standard"}])
def test_the_model_is_invariant_to_rotating_and_scaling_the_vectors(options):
    """This holds only if all coordinates have the same scale factor and the same weight."""
    anisotropic = X * np.geomspace(0.01, 1, 24)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(24, 24)))[0]
    scores = []
    for vectors in (anisotropic, 1000 * anisotropic @ rotation):
        table = {"v": vectors, "size": Y + np.sin(np.arange(400))}
        scores.append(TableClassifier(**options).fit(table, Y == 1).decision_function(table))
    np.testing.assert_allclose(*scores, atol=0.05)


def test_a_vector_column_with_a_specified_kernel_scores_like_the_matrix():
    centered = X - X.mean(axis=0)
    actual = TableClassifier(kernel="rbf").fit({"v": centered}, Y).decision_function({"v": centered})
    np.testing.assert_allclose(actual, SVC().fit(centered, Y).decision_function(centered), atol=5e-3)


def test_a_vector_of_another_length_is_rejected_and_none_is_a_missing_value():
    cells = X.tolist()
    with pytest.raises(InvalidInput, match="vectors of 24 numbers, but has 23 numbers at row 7"):
        fit_column([*cells[:7], cells[7][1:], *cells[8:]])
    preprocessor = fit_column([None, *cells[1:]], PreprocessingMode.AUTOMATIC, scale="robust")
    for requested in ([None], [cells[0], None]):
        assert encode_column(preprocessor, requested)[1] == {"gaps": 1}
    for cell, message in [([*cells[1], 0.0], "25 numbers"), (cells[1][:3], "3 numbers")]:
        with pytest.raises(InvalidInput, match=f"but has {message} at row 1"):
            encode_column(preprocessor, [cells[0], cell])
    with pytest.raises(InvalidInput, match="but has a value that is not a vector at row 0"):
        encode_column(preprocessor, ["text"])
