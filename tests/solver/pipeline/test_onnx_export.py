"""ONNX Runtime gives the same predictions as the exported pipeline."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime import InferenceSession
from scipy import sparse

from svmd_solver.pipeline import to_onnx
from svmd_table import as_rows
from tests.solver.pipeline.helpers import EXPORT_CASES, train_export_case


def assert_onnx_matches_pipeline(onnx_file, pipeline, X):
    """Validate an ONNX file, compare its outputs with those of `pipeline`, and return its InferenceSession."""
    onnx.checker.check_model(onnx_file, full_check=True)
    session = InferenceSession(onnx_file)
    dtype = np.float32 if session.get_inputs()[0].type == "tensor(float)" else np.float64
    matrix = np.asarray(X.toarray() if sparse.issparse(X) else X, dtype)
    labels, scores, *probabilities = session.run(None, {"input": matrix})
    model = pipeline.model
    expected = pipeline.predict(as_rows(X), scores=True, pair_margins=model.options.decision_function_shape == "ovo")
    if len(model.classes):
        assert np.mean(labels == model.decode_labels(expected.y_pred)) >= 0.999
    else:
        np.testing.assert_allclose(labels, expected.y_pred, atol=2e-3)
    np.testing.assert_allclose(scores, expected.scores, atol=2e-3)
    assert bool(probabilities) == model.options.probability
    if probabilities:
        np.testing.assert_allclose(probabilities[0], expected.probabilities, atol=1e-3)
    return session


@pytest.mark.parametrize("case", EXPORT_CASES)
def test_onnx_predictions_match_the_pipeline(case):
    model, X = train_export_case(case)
    pipeline = model.pipeline
    session = assert_onnx_matches_pipeline(to_onnx(pipeline.model, pipeline.preprocessor), pipeline, X)
    assert (session.get_inputs()[0].type == "tensor(double)") == ("large offset" in case)
    assert json.loads(session.get_modelmeta().custom_metadata_map["columns"]) == list(getattr(X, "columns", []))
