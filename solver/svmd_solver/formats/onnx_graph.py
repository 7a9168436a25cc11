"""Builds an ONNX graph of standard operators that computes what `Scorer` does, in float64. Rows are on axis 0."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from svmd_solver.kernels import LINEAR, POLY, RBF, SIGMOID, TANIMOTO, Kernel, is_distance_kernel
from svmd_solver.models import MIN_PAIR_PROBABILITY, Decision, LogOddsCurve, Model
from svmd_solver.runtime import Array, Matrix
from svmd_table.errors import InvalidInput

_OPSET = 17  # With _IR_VERSION, this is ONNX 1.12 (2022), which runtimes widely support.
_IR_VERSION = 8
_MAX_CONSTANT_VALUES = 1 << 27  # A gigabyte of float64. An ONNX file holds 2 GB at most.

Value = str  # The name of a tensor in the graph.

_MIN_LOG_ODDS = -700.0  # The exponential of its negative is still finite.


class Port(NamedTuple):
    """An input or output of the graph, whose first axis is the rows."""

    name: str
    dtype: Any
    row_shape: tuple[int, ...] = ()


class Graph:
    """A graph builder. An operand is a `Value`, or an array or number, which becomes a constant."""

    def __init__(self) -> None:
        try:
            import onnx
        except ImportError:
            raise InvalidInput("exporting to ONNX needs svmd's onnx extra, where the server runs") from None
        self._onnx: Any = onnx
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._value_count = 0

    def _get_tensor_type(self, dtype: Any) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reserve(self, *shape: int) -> None:
        """Check a constant's size against the limit, before it is allocated."""
        self._value_count += int(np.prod(shape, dtype=float))
        if self._value_count > _MAX_CONSTANT_VALUES:
            raise InvalidInput(
                f"an ONNX file holds dense arrays, and this model's would exceed {_MAX_CONSTANT_VALUES:,} values"
            )

    def to_dense(self, matrix: Matrix) -> Array:
        self.reserve(*matrix.shape)
        return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, np.float64)

    def _to_value(self, operand: Any) -> Value:
        if isinstance(operand, str):
            return operand
        name = f"constant_{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(operand), name))
        return name

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        name = f"{operator.lower()}_{len(self._nodes)}"
        inputs = list(map(self._to_value, operands))
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def cast(self, value: Value, dtype: type) -> Value:
        return self("Cast", value, to=self._get_tensor_type(dtype))

    def sum(self, value: Value, axis: int, keepdims: bool = True) -> Value:
        return self("ReduceSum", value, [axis], keepdims=int(keepdims))

    def _create_value_info(self, port: Port) -> Any:
        shape = ["rows", *port.row_shape]
        return self._onnx.helper.make_tensor_value_info(port.name, self._get_tensor_type(port.dtype), shape)

    def to_bytes(self, input_port: Port, outputs: Sequence[tuple[Port, Value]], metadata: Mapping[str, str]) -> bytes:
        helper = self._onnx.helper
        output_nodes = [helper.make_node("Identity", [value], [port.name]) for port, value in outputs]
        graph = helper.make_graph(
            nodes=self._nodes + output_nodes,
            name="svmd",
            inputs=[self._create_value_info(input_port)],
            outputs=[self._create_value_info(port) for port, _ in outputs],
            initializer=self._constants,
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, producer_name="svmd", opset_imports=opsets, ir_version=_IR_VERSION)
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())


def _add_kernel_values(graph: Graph, kernel: Kernel, rows: Value, vectors: Array) -> Value:
    if is_distance_kernel(kernel.kind) and len(vectors):  # Centering avoids cancellation.
        rows = graph("Sub", rows, vectors.mean(axis=0))
        vectors = vectors - vectors.mean(axis=0)
    products = graph("MatMul", rows, vectors.T)
    if kernel.kind == LINEAR:
        return products
    if kernel.kind in (POLY, SIGMOID):
        argument = graph("Add", graph("Mul", products, float(kernel.gamma)), float(kernel.coef0))
        return graph("Pow", argument, float(kernel.degree)) if kernel.kind == POLY else graph("Tanh", argument)
    norms = graph("Add", graph.sum(graph("Mul", rows, rows), axis=1), np.square(vectors).sum(axis=1))
    union = graph("Sub", norms, products)
    if kernel.kind == TANIMOTO:
        return graph("Where", graph("Greater", norms, 0.0), graph("Div", products, union), 1.0)
    squares = graph("Max", graph("Sub", union, products), 0.0)
    return graph("Exp", graph("Mul", squares if kernel.kind == RBF else graph("Sqrt", squares), -float(kernel.gamma)))


def _add_margins(graph: Graph, model: Model, rows: Value) -> Value:
    vectors = graph.to_dense(model.vectors)
    if model.coefs is None:
        return graph("Add", graph("MatMul", rows, vectors.T), model.intercepts)
    coefs = graph.to_dense(model.coefs)
    if not len(vectors):  # Runtimes differ on products of empty matrices.
        vectors = np.zeros((1, model.width))
        coefs = np.zeros((len(coefs), 1))
    kernel_values = _add_kernel_values(graph, model.kernel, rows, vectors)
    return graph("Add", graph("MatMul", kernel_values, coefs.T), model.intercepts)


def _add_ovo_scores(graph: Graph, margins: Value, class_count: int) -> Value:
    """Add the one-vs-one votes, with ties broken by summed margin."""
    first, second = np.triu_indices(class_count, 1)
    graph.reserve(2, len(first), class_count)
    sides = np.eye(class_count)[first] - np.eye(class_count)[second]
    wins = graph.cast(graph("GreaterOrEqual", margins, 0.0), np.float64)
    # Class i has i votes if the second class wins every pair. Each win of a first class moves one vote.
    votes = graph("Add", graph("MatMul", wins, sides), np.arange(class_count, dtype=float))
    sums = graph("MatMul", margins, sides)
    return graph("Add", votes, graph("Div", sums, graph("Mul", graph("Add", graph("Abs", sums), 1.0), 3.0)))


def _add_pairwise_coupling(graph: Graph, wins: Value, class_count: int) -> Value:
    """Add a multiple of the p that minimizes p'Qp with sum(p) = 1. Gauss-Jordan steps solve (Q + 11')p = 1."""
    first, second = np.triu_indices(class_count, 1)
    indices = np.full((class_count, class_count), 2 * len(first))
    indices[first, second] = np.arange(len(first))
    indices[second, first] = len(first) + np.arange(len(first))
    wins = graph("Min", graph("Max", wins, MIN_PAIR_PROBABILITY), 1 - MIN_PAIR_PROBABILITY)
    pair_probabilities = graph("Pad", graph("Concat", wins, graph("Sub", 1.0, wins), axis=1), [0, 0, 0, 1])
    win_matrix = graph("Gather", pair_probabilities, indices, axis=1)
    loss_matrix = graph("Gather", pair_probabilities, indices.T, axis=1)
    diagonal = graph("Mul", graph.sum(graph("Mul", loss_matrix, loss_matrix), axis=2), np.eye(class_count))
    Q = graph("Sub", diagonal, graph("Mul", win_matrix, loss_matrix))
    system = graph("Add", graph("Pad", Q, [0, 0, 0, 0, 0, 1]), 1.0)
    for pivot in range(class_count):
        row = graph("Gather", system, [pivot], axis=1)
        row = graph("Div", row, graph("Gather", row, [pivot], axis=2))
        factors = graph("Sub", graph("Gather", system, [pivot], axis=2), np.eye(class_count)[:, [pivot]])
        system = graph("Sub", system, graph("Mul", factors, row))
    return graph("Max", graph("Gather", system, class_count, axis=2), 0.0)


def _apply_curve(graph: Graph, log_odds: Value, curve: LogOddsCurve) -> Value:
    """Add `curve`'s offset: the first knot's, plus each segment's slope times the distance along that segment."""
    lengths = np.diff(curve.knots)
    distances = graph("Min", graph("Max", graph("Sub", log_odds, curve.knots[:-1]), 0.0), lengths)
    offsets = graph.sum(graph("Mul", distances, np.diff(curve.offsets) / lengths), axis=1)
    return graph("Add", log_odds, graph("Add", offsets, curve.offsets[:1]))


def _add_probabilities(graph: Graph, margins: Value, sigmoids: Array, model: Model, is_pairwise: bool) -> Value:
    class_count = len(model.classes)
    curve, exponent = model.correction
    log_odds = graph("Add", graph("Mul", margins, sigmoids[:, 0]), sigmoids[:, 1])
    if curve is not None:
        log_odds = _apply_curve(graph, log_odds, curve)
    if class_count == 2:
        log_odds = graph("Mul", log_odds, np.array([-1.0, 1.0]))
    weights = graph("Div", 1.0, graph("Add", graph("Exp", graph("Neg", graph("Max", log_odds, _MIN_LOG_ODDS))), 1.0))
    if is_pairwise:
        weights = _add_pairwise_coupling(graph, weights, class_count)
    if exponent != 1:  # Normalized first, so that the largest power cannot underflow.
        weights = graph("Pow", graph("Div", weights, graph.sum(weights, axis=1)), exponent)
    return graph("Div", weights, graph.sum(weights, axis=1))


def _add_decision(graph: Graph, decision: Decision, probabilities: Value, class_count: int) -> Value:
    scores = graph("Mul", probabilities, np.array(decision.class_weights or 1.0))
    if decision.threshold is not None:
        overrides = graph("Where", graph("GreaterOrEqual", probabilities, decision.threshold), np.inf, -np.inf)
        scores = graph("Where", np.arange(class_count) == decision.positive, overrides, scores)
    return graph("ArgMax", scores, axis=1, keepdims=0)


def add_onnx_model(graph: Graph, model: Model, rows: Value) -> list[tuple[Port, Value]]:
    """Add the model for float64 `rows`. Return the outputs: the label, the scores, and any probabilities."""
    class_count = len(model.classes)
    is_ovo = class_count > 2 and model.options.multiclass == "ovo"
    margins = _add_margins(graph, model, rows)
    class_scores = _add_ovo_scores(graph, margins, class_count) if is_ovo else margins
    if class_count <= 2:
        scores = Port("scores", np.float64), graph("Gather", margins, 0, axis=1)
    elif model.options.decision_function_shape == "ovo":
        scores = Port("scores", np.float64, (len(model.intercepts),)), margins
    else:
        scores = Port("scores", np.float64, (class_count,)), class_scores
    if not class_count:
        return [(Port("label", np.float64), scores[1]), scores]

    outputs = [scores]
    if model.sigmoids is not None:
        is_pairwise = is_ovo and not model.sigmoids_by_class
        inputs = margins if is_pairwise else class_scores
        probabilities = _add_probabilities(graph, inputs, model.sigmoids, model, is_pairwise)
        outputs.append((Port("probabilities", np.float64, (class_count,)), probabilities))
        class_indices = _add_decision(graph, model.decision, probabilities, class_count)
    elif class_count > 2:
        class_indices = graph("ArgMax", class_scores, axis=1, keepdims=0)
    else:
        class_indices = graph.cast(graph("Greater", scores[1], 0.0), np.int64)
    return [(Port("label", model.classes.dtype), graph("Gather", model.classes, class_indices)), *outputs]
