"""Exports a model and its preprocessor as one ONNX graph. Its input is a numeric matrix; NaN is a missing value."""

import json

import numpy as np
from scipy import sparse

from svmd_solver.formats import Graph, Port, Value, add_onnx_model
from svmd_solver.models import Model
from svmd_solver.preprocessing import PiecewiseLinearEncoder, Preprocessor, Scaling
from svmd_table.errors import InvalidInput

_SUPPORTED_COLUMN_KINDS = ("numeric", "vector")  # Their values need no parsing.
_MAX_FLOAT32_SENSITIVITY = 1000  # Above this, float32 keeps fewer than four significant digits of the variation.
_SEGMENTS_PER_COLUMN = 16


def _add_piecewise_linear_nodes(graph: Graph, encoder: PiecewiseLinearEncoder, numbers: Value) -> Value:
    """Compute each feature as its first height plus, for each segment, the slope times the distance covered in it."""
    first_knots = encoder.starts[:-1]
    max_knot_count = np.diff(encoder.starts).max()
    knot_indices = np.minimum(first_knots[:, None] + np.arange(1 + max_knot_count), encoder.starts[1:, None] - 1)
    knots = encoder.knots[knot_indices]
    lengths = np.diff(knots)
    slopes = np.diff(encoder.heights[knot_indices]) / np.where(lengths > 0, lengths, 1)
    inputs = graph("Gather", numbers, encoder.sources, axis=1)
    distances = graph("Min", graph("Max", graph("Sub", graph("Unsqueeze", inputs, [2]), knots[:, :-1]), 0.0), lengths)
    rises = graph.sum(graph("Mul", distances, slopes), axis=2, keepdims=False)
    heights = graph("Add", rises, encoder.heights[first_knots])
    return graph("Where", graph("IsNaN", inputs), encoder.at_gaps, heights)


def _add_scaling_nodes(graph: Graph, scaling: Scaling, numbers: Value, width: int) -> Value:
    if scaling.columns is None:
        return graph("Mul", graph("Sub", numbers, scaling.shift), scaling.factor)
    graph.reserve(width)
    factors = np.ones(width)
    factors[scaling.columns] = scaling.factor
    return graph("Mul", numbers, factors)


def _compute_piecewise_linear_sensitivity(encoder: PiecewiseLinearEncoder) -> float:
    """Return the largest |x * slope| of any segment, relative to that of a uniform column split into equal segments."""
    starts_segment = np.ones(len(encoder.knots), bool)
    starts_segment[encoder.starts[1:] - 1] = False
    segments = np.flatnonzero(starts_segment)
    lengths = encoder.knots[segments + 1] - encoder.knots[segments]
    rises = np.abs(encoder.heights[segments + 1] - encoder.heights[segments])
    magnitudes = np.maximum(np.abs(encoder.knots[segments]), np.abs(encoder.knots[segments + 1]))
    sensitivities = magnitudes * rises / np.where(lengths > 0, lengths, np.inf)
    return float(sensitivities.max(initial=0)) / _SEGMENTS_PER_COLUMN


def _compute_sensitivity(model: Model, preprocessor: Preprocessor) -> float:
    """Estimate how much the model amplifies a relative input error: roughly a column's offset divided by its spread.

    The spread is measured by slopes where possible, since one outlier would inflate a range or a standard deviation.
    """
    if preprocessor.ramps:
        return _compute_piecewise_linear_sensitivity(preprocessor.ramps)
    vectors = model.vectors
    shift = 0.0
    if preprocessor.scaling and preprocessor.scaling.columns is None:
        sensitivity = shift = np.abs(preprocessor.scaling.shift * preprocessor.scaling.factor).max()
    elif model.coefs is None or sparse.issparse(vectors) or not vectors.size:
        sensitivity = np.abs(model.intercepts).max()  # The intercepts absorb the columns' offsets.
    else:
        sensitivity = np.abs(vectors.mean(axis=0)).max() / (vectors.std(axis=0).max() or 1)
    if model.options.family.gamma_from_sigma and vectors.size:  # A distance-based kernel, which has a bandwidth.
        gamma = model.kernel.gamma
        kernel_slope = gamma if model.options.family.uses_unsquared_distance else np.sqrt(gamma)
        sensitivity = max(sensitivity, kernel_slope * (shift + abs(vectors).max()))
    return float(sensitivity)


def to_onnx(model: Model, preprocessor: Preprocessor) -> bytes:
    """Return the contents of an ONNX file. Its input is float32, or float64 if the model needs the precision."""
    for column in preprocessor.used_columns:
        if column.kind not in _SUPPORTED_COLUMN_KINDS:
            raise InvalidInput(
                f"ONNX export supports only numeric and vector columns, but the column {column.name!r:.80} is "
                f"{column.kind}; declare it numeric or ignore it, or score the model with svmd_server.load_model"
            )
    graph = Graph()
    fill_values = np.array([numeric_input.fill for numeric_input in preprocessor.get_numeric_inputs()[0]])
    width = len(fill_values) or model.width
    X = graph.cast("input", np.float64)
    if preprocessor.ramps:
        X = _add_piecewise_linear_nodes(graph, preprocessor.ramps, X)
    elif preprocessor.columns:
        X = graph("Where", graph("IsNaN", X), fill_values, X)
    if preprocessor.scaling:
        X = _add_scaling_nodes(graph, preprocessor.scaling, X, width)
    if preprocessor.weights is not None:
        X = graph("Mul", X, preprocessor.weights)
    dtype = np.float64 if _compute_sensitivity(model, preprocessor) > _MAX_FLOAT32_SENSITIVITY else np.float32
    metadata = {"columns": json.dumps(preprocessor.input_names), "classes": json.dumps(model.classes.tolist())}
    return graph.to_bytes(Port("input", dtype, (width,)), add_onnx_model(graph, model, X), metadata)
