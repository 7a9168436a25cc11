"""The client methods that apply a model to rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np

from svmd._connection import Connection, Plan
from svmd.options import Scheme
from svmd.v1 import service_pb2 as pb
from svmd.wire.arrays import read_array, read_raw
from svmd.wire.results import read_drift_report, read_evaluation, write_positive_class
from svmd.wire.rows import estimate_size_bytes, iter_batch_slices, write_chunk, write_record, write_rows
from svmd_results import DriftReport, Evaluation, Explanation, Prediction
from svmd_table import Array, as_data_set, as_rows
from svmd_table.errors import InvalidInput, ReplyTooLarge

_SMALL_MATRIX_SIZE = 1000  # A matrix with fewer values always fits in one message, so its size is not estimated.
_MAX_EXPLAIN_ROWS = 256  # Per RPC, so that each finishes well within its timeout.
_SCORING_TIMEOUT_FACTOR = 10  # The server scores streamed rows as they arrive, which takes longer than an upload.


def _call_in_batches(
    client: Connection, method: str, create_request: Callable[..., Any], X: Any, max_rows: int | None = None
) -> Plan[list[Any]]:
    """Send X in batches, and return the responses in order. The first response pins the version for the others."""
    rows = as_rows(X)
    responses = []
    all_rows = slice(0, rows.shape[0])
    is_small = isinstance(rows, np.ndarray) and rows.size < _SMALL_MATRIX_SIZE and not max_rows
    batch_stack = [all_rows] if is_small else list(iter_batch_slices(rows, max_rows))[::-1]
    while batch_stack:
        batch = batch_stack.pop()
        request = create_request()
        write_rows(request.rows, rows if batch is all_rows else rows[batch])
        try:
            response = yield from client._call(method, request)
        except ReplyTooLarge:
            middle = (batch.start + min(batch.stop, rows.shape[0])) // 2
            if middle == batch.start:
                raise
            batch_stack += [slice(middle, batch.stop), slice(batch.start, middle)]
            continue
        except InvalidInput as error:
            raise error.with_row_offset(batch.start) from None
        responses.append(response)
        if batch_stack:
            create_request = partial(create_request, ref=f"{response.name}:{response.version}")
    return responses


def _call_predict(client: Connection, ref: str, X: Any, **request_fields: Any) -> Plan[list[Any]]:
    if type(X) is list and len(X) == 1 and type(X[0]) is dict:  # The fast path for a single record.
        request = pb.PredictRequest(ref=ref, raw=True, **request_fields)
        if write_record(request.rows, X[0]):
            return [(yield from client._call("Predict", request))]
    create_request = partial(pb.PredictRequest, ref=ref, raw=True, **request_fields)
    return (yield from _call_in_batches(client, "Predict", create_request, X))


def _concatenate_field(responses: list[Any], field_name: str) -> Array:
    arrays = [read_raw(getattr(response, field_name), field_name) for response in responses]
    values = np.concatenate(arrays) if len(arrays) > 1 else arrays[0].copy()
    return values.astype(str) if values.dtype.hasobject else values


def predict(client: Connection, /, ref: str, X: Any) -> Plan[Array]:
    """Predict the label or target of each row. One version predicts the whole batch, whatever its size.

    ref: "name", "name:3", "name:latest" or "name@alias".
    X: a matrix or a table. Wrap a single row in a list.

    Example:
        >>> labels = client.predict("iris", [[5.1, 3.5, 1.4, 0.2]])
    """
    return _concatenate_field((yield from _call_predict(client, ref, X)), "labels")


def predict_proba(client: Connection, /, ref: str, X: Any) -> Plan[Array]:
    """Predict class probabilities, with shape (n_rows, n_classes) and the classes in sorted order.

    A model that was trained on a matrix has probabilities only if it was trained with `probability=True`.

    Example:
        >>> probabilities = client.predict_proba("iris:1", X)
    """
    prediction = yield from infer(client, ref, X, probabilities=True)
    return cast(Array, prediction.probabilities)


def decision_function(
    client: Connection, /, ref: str, X: Any, *, decision_function_shape: Scheme | None = None
) -> Plan[Array]:
    """Compute the decision scores of each row.

    For binary classification, the shape is (n_rows,) and a positive score means the second class. For multiclass,
    there is one column per class, or per pair of classes.

    decision_function_shape: "ovr" for classes or "ovo" for pairs. Default: the model's own option.

    Example:
        >>> scores = client.decision_function("iris", X)
    """
    prediction = yield from infer(client, ref, X, scores=True, decision_function_shape=decision_function_shape)
    return cast(Array, prediction.scores)


def infer(
    client: Connection,
    /,
    ref: str,
    X: Any,
    *,
    scores: bool = False,
    probabilities: bool = False,
    decision_function_shape: Scheme | None = None,
) -> Plan[Prediction]:
    """Predict labels, and optionally scores and probabilities, in one call.

    The result also has the version that was used and, for a table, the counts of missing and unseen values.

    Example:
        >>> prediction = client.infer("iris", X, scores=True)
    """
    responses = yield from _call_predict(
        client, ref, X, scores=scores, probabilities=probabilities, decision_function_shape=decision_function_shape
    )
    labels = _concatenate_field(responses, "labels")
    classes = read_array(responses[0].classes, "classes").tolist()

    def read_matrix(field_name: str) -> Array:
        values = _concatenate_field(responses, field_name)
        return values.reshape(len(labels), len(values) // len(labels) if len(labels) else len(classes))

    drift_counts = Counter[str]()
    for response in responses:
        drift_counts.update({field.name: count for field, count in response.drift.ListFields()})
    decision_scores = None
    if scores:
        decision_scores = read_matrix("scores") if len(classes) > 2 else _concatenate_field(responses, "scores")
    return Prediction(
        name=responses[0].name,
        version=responses[0].version,
        classes=classes,
        labels=labels,
        scores=decision_scores,
        probabilities=read_matrix("probabilities") if probabilities else None,
        drift=dict(drift_counts),
    )


def evaluate(
    client: Connection, /, ref: str, X: Any, y: Any, *, sample_weight: Any = None, positive: Any = None
) -> Plan[Evaluation]:
    """Compute a model's metrics on labeled rows.

    y, sample_weight: a value for each row or, for a table, the name of a column.
    positive: the class that f1, roc_auc, average_precision and the curve refer to. For a one-class model, it is the
        label of the outliers, and is required unless the labels are 1 and -1.

    Example:
        >>> evaluation = client.evaluate("iris", X, y)
    """
    dataset = as_data_set(X, y, sample_weight, None)
    template = pb.EvaluateRequest(ref=ref)
    write_positive_class(template, positive)

    def generate_requests() -> Iterator[pb.EvaluateRequest]:
        for batch in iter_batch_slices(dataset.rows):
            request = pb.EvaluateRequest()
            request.CopyFrom(template)
            write_chunk(request.chunk, dataset, batch)
            yield request

    size_bytes = _SCORING_TIMEOUT_FACTOR * estimate_size_bytes(dataset.rows)
    return read_evaluation((yield from client._call("Evaluate", generate_requests, size_bytes)))


def _read_term_contributions(response: pb.ExplainResponse) -> list[dict[str, dict[str, float]]]:
    """Return the contributions of text terms, indexed by row, column and term."""
    rows: list[dict[str, dict[str, float]]] = [{} for _ in read_raw(response.scores, "scores")]
    for entry in response.words:
        rows[entry.row].setdefault(entry.column, {})[entry.word] = entry.contribution
    return rows


def explain(client: Connection, /, ref: str, X: Any) -> Plan[Explanation]:
    """Compute each column's contribution to each row's score, and the most influential terms of text columns.

    Example:
        >>> explanation = client.explain("iris", X[:2])
    """
    create_request = partial(pb.ExplainRequest, ref=ref, raw=True)
    responses = yield from _call_in_batches(client, "Explain", create_request, X, _MAX_EXPLAIN_ROWS)
    first = responses[0]
    return Explanation(
        name=first.name,
        version=first.version,
        columns=first.columns[:],
        contributions=_concatenate_field(responses, "contributions").reshape(-1, len(first.columns)),
        base=_concatenate_field(responses, "base"),
        scores=_concatenate_field(responses, "scores"),
        labels=_concatenate_field(responses, "labels"),
        rivals=_concatenate_field(responses, "rivals") if first.HasField("rivals") else None,
        words=[terms for response in responses for terms in _read_term_contributions(response)],
    )


def drift(client: Connection, /, ref: str, X: Any) -> Plan[DriftReport]:
    """Compare rows with the model's training data, and report the columns whose distribution has shifted.

    Example:
        >>> report = client.drift("iris", X)
    """
    rows = as_rows(X)

    def generate_requests() -> Iterator[pb.CheckDriftRequest]:
        for batch in iter_batch_slices(rows):
            request = pb.CheckDriftRequest(ref=ref)
            write_rows(request.rows, rows[batch])
            yield request

    size_bytes = _SCORING_TIMEOUT_FACTOR * estimate_size_bytes(rows)
    return read_drift_report((yield from client._call("CheckDrift", generate_requests, size_bytes)))
