"""The client methods that list, promote, export, import and delete models."""

import math
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from svmd._connection import Channel, Connection, Plan
from svmd._estimators import is_table_estimator, serialize_estimator
from svmd._plans.prediction import evaluate
from svmd.v1 import service_pb2 as pb
from svmd.wire.options import convert_tags
from svmd.wire.results import read_alias_move, read_job_status, read_model, read_version, write_training_summary
from svmd.wire.rows import BATCH_BYTES
from svmd_results import AliasMove, Evaluation, HoldoutScores, JobStatus, Model, Version
from svmd_results.models import NEGATED_METRIC_PREFIX, describe_baseline
from svmd_table.errors import Conflict, InvalidInput, NotFound

Holdout = tuple[Any, Any] | Callable[[Version], tuple[Any, Any]]  # (X, y), or a function that returns them.

_PRODUCTION_ALIAS = "prod"
_MAX_PAGE_SIZE = 1000  # The largest that the server allows.
_EXPORT_TIMEOUT_FACTOR = 10  # The size of a download is not known in advance, so it gets a multiple of the timeout.
_SCORE_TOLERANCE = 1e-9  # Summing the same weights in another order changes a score by less than this.


def _fetch_pages(
    client: Connection, method: str, request: Any, field_name: str, limit: int | None = None
) -> Plan[list[Any]]:
    messages: list[Any] = []
    request.page_size = min(limit or _MAX_PAGE_SIZE, _MAX_PAGE_SIZE)
    while True:
        response = yield from client._call(method, request)
        messages += getattr(response, field_name)
        request.page_token = response.next_page_token
        if not request.page_token or (limit is not None and len(messages) >= limit):
            return messages[:limit]


def _call_idempotent(client: Connection, method: str, request: Any) -> Plan[Any]:
    """Make a write RPC with a new request ID, so that a retry does not repeat the write."""
    request.request_id = uuid.uuid4().hex
    return client._call(method, request)


def _move_alias(client: Connection, **fields: Any) -> Plan[AliasMove]:
    return read_alias_move((yield from _call_idempotent(client, "SetAlias", pb.SetAliasRequest(**fields))).move)


def models(client: Connection, /) -> Plan[list[Model]]:
    """List all models, sorted by name.

    Example:
        >>> names = [model.name for model in client.models()]
    """
    messages = yield from _fetch_pages(client, "ListModels", pb.ListModelsRequest(), "models")
    return [read_model(message) for message in messages]


def versions(client: Connection, /, name: str) -> Plan[list[Version]]:
    """List a model's versions, oldest first. Their search reports are omitted, and `describe` returns those.

    Example:
        >>> versions = client.versions("iris")
    """
    messages = yield from _fetch_pages(client, "ListVersions", pb.ListVersionsRequest(name=name), "versions")
    return [read_version(message) for message in messages]


def describe(client: Connection, /, ref: str) -> Plan[Version]:
    """Return the version that a reference currently resolves to.

    ref: "name", "name:3", "name:latest" or "name@alias".

    Example:
        >>> version = client.describe("iris:latest")
    """
    return read_version((yield from client._call("GetVersion", pb.GetVersionRequest(ref=ref))).version)


def jobs(client: Connection, /, name: str | None = None, *, limit: int | None = 100) -> Plan[list[JobStatus]]:
    """List the jobs of one model, or of all models, newest first. `limit=None` returns all of them.

    Example:
        >>> statuses = client.jobs("iris", limit=5)
    """
    messages = yield from _fetch_pages(client, "ListJobs", pb.ListJobsRequest(name=name), "jobs", limit)
    return [read_job_status(message) for message in messages]


def _is_better(metric: str, score: float, other_score: float) -> bool:
    if math.isclose(score, other_score, rel_tol=_SCORE_TOLERANCE, abs_tol=_SCORE_TOLERANCE**2):
        return False
    lower_is_better = metric.endswith(("loss", "error")) and not metric.startswith(NEGATED_METRIC_PREFIX)
    return score < other_score if lower_is_better else score > other_score


def _get_score(metric: str, scores: dict[str, float]) -> float:
    score = scores[metric.removeprefix(NEGATED_METRIC_PREFIX)]
    return -score if metric.startswith(NEGATED_METRIC_PREFIX) else score


def _validate_holdout_metric(metric: str, evaluations: list[Evaluation]) -> None:
    """Reject a holdout set with a constant target, and a metric that is undefined for any of the versions."""
    first = evaluations[0]
    if first.classes:
        is_constant = sum(not math.isnan(recall) for recall in first.recall) < 2
    else:
        is_constant = math.isnan(first.metrics["r2"])
    if is_constant:
        raise InvalidInput("the holdout labels are all the same, so no model can score better than the baseline")
    available = [name for name in first.baselines if all(name in evaluation.metrics for evaluation in evaluations)]
    available += [NEGATED_METRIC_PREFIX + name for name in available if name.endswith("error")]
    if metric not in available:
        raise InvalidInput(f"metric is {metric!r:.80}, but must be one of {', '.join(available)}")
    if any(math.isnan(_get_score(metric, evaluation.metrics)) for evaluation in evaluations):
        raise InvalidInput(f"{metric} is undefined on the holdout set, which has no rows of {first.positive!r:.80}")


def _validate_on_holdout(
    client: Connection, candidate: Version, current: Version | None, holdout: Holdout, metric: str | None, positive: Any
) -> Plan[HoldoutScores]:
    """Score both versions. Raise `Conflict` if `candidate` is worse than `current` or no better than the baseline."""
    compared = [candidate, current] if current else [candidate]
    metric = metric or ("balanced_accuracy" if candidate.classes else "r2")
    if positive is None:  # Both versions must be scored with the same positive class.
        positive = next((version.positive for version in compared if version.positive in candidate.classes), None)
    evaluations = []
    for version in compared:
        data = holdout(version) if callable(holdout) else holdout
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise InvalidInput('holdout must be a pair, as in (X, y) or (frame, "label")')
        evaluations.append((yield from evaluate(client, version.ref, *data, positive=positive)))
    _validate_holdout_metric(metric, evaluations)

    score = _get_score(metric, evaluations[0].metrics)
    baseline = _get_score(metric, evaluations[0].baselines)
    previous = None
    summary = f"{metric} {score:.4f} for {candidate.ref}"
    if current:
        previous = _get_score(metric, evaluations[1].metrics)
        summary += f", {previous:.4f} for prod, {current.ref}"
    summary += f" (baseline {baseline:z.4f}: {describe_baseline(candidate)})"

    if previous is not None and _is_better(metric, previous, score):
        raise Conflict(f"not promoted, because it is worse than prod: {summary}")
    if not _is_better(metric, score, baseline):
        raise Conflict(f"not promoted, because it is no better than a constant prediction: {summary}")
    return HoldoutScores(metric=metric, score=score, baseline=baseline, previous=previous, summary=summary)


def promote(
    client: Connection,
    /,
    ref: str,
    *,
    holdout: Holdout | None = None,
    metric: str | None = None,
    positive: Any = None,
    force: bool = False,
    expected: int | None = None,
) -> Plan[AliasMove]:
    """Point the alias `prod` at a version. The bare model name then resolves to that version.

    ref: the version to promote. A bare model name means its newest version.
    holdout: `(X, y)`, as in `evaluate`, or a function that returns them for a `Version`. If the version scores worse
        than `prod` on these rows, or no better than a constant prediction, `Conflict` is raised.
    metric: any metric of `train` or `evaluate`. Default: balanced_accuracy for classification, r2 for regression.
    positive: as in `evaluate`.
    force: promote even if the version's features or classes are incompatible with those of `prod`.
    expected: promote only if `prod` currently points to this version number. 0 means that `prod` must not exist.

    Example:
        >>> move = client.promote("iris:2")
    """
    ref = ref if ":" in ref or "@" in ref else f"{ref}:latest"
    if holdout is None:
        if metric is not None or positive is not None:
            raise InvalidInput("metric and positive require a holdout")
        return (yield from _move_alias(client, ref=ref, alias=_PRODUCTION_ALIAS, force=force, expected=expected))
    candidate = yield from describe(client, ref)
    production_ref = f"{candidate.name}@{_PRODUCTION_ALIAS}"
    try:
        current: Version | None = yield from describe(client, production_ref)
    except NotFound:
        current = None
    current_number = current.version if current else 0
    if expected not in (None, current_number):
        raise Conflict(f"{production_ref} has moved: it points to version {current_number}, but expected is {expected}")
    scores = yield from _validate_on_holdout(client, candidate, current, holdout, metric, positive)
    move = yield from _move_alias(
        client, ref=candidate.ref, alias=_PRODUCTION_ALIAS, force=force, expected=current_number
    )
    return replace(move, holdout=scores)


def set_alias(client: Connection, /, name: str, alias: str, version: int, *, force: bool = False) -> Plan[AliasMove]:
    """Point `name@alias` at a version. Without `force`, a version with incompatible inputs or outputs is rejected.

    Example:
        >>> move = client.set_alias("iris", "canary", 3)
    """
    return _move_alias(client, ref=f"{name}:{version}", alias=alias, force=force)


def rollback(client: Connection, /, name: str, alias: str = "prod") -> Plan[AliasMove]:
    """Revert the alias's last change. Each further call reverts the change before that.

    Example:
        >>> move = client.rollback("iris")
    """
    response = yield from _call_idempotent(client, "Rollback", pb.RollbackRequest(name=name, alias=alias))
    return read_alias_move(response.move)


def remove_alias(client: Connection, /, name: str, alias: str) -> Plan[AliasMove]:
    """Remove an alias, so that the versions that it protected can be deleted.

    Example:
        >>> move = client.remove_alias("iris", "canary")
    """
    return _move_alias(client, ref=name, alias=alias, remove=True)


def history(client: Connection, /, name: str) -> Plan[list[AliasMove]]:
    """List all changes of the model's aliases, newest first.

    Example:
        >>> moves = client.history("iris")
    """
    messages = yield from _fetch_pages(client, "ListAliasMoves", pb.ListAliasMovesRequest(name=name), "moves")
    return [read_alias_move(message) for message in messages]


def export_model(client: Connection, /, ref: str, path: str | Path, format: str = "svmd") -> Plan[Path]:
    """Save a version as a model file in the "svmd", "libsvm" or "onnx" format. `path` is replaced atomically.

    Example:
        >>> path = client.export_model("iris:1", "iris.svmd")
    """
    request = pb.ExportModelRequest(ref=ref, format=format)

    def download(channel: Channel) -> Plan[list[bytes]]:
        stream = client._prepare_call(channel, "ExportModel", request, _EXPORT_TIMEOUT_FACTOR * client.timeout)()
        chunks = []
        while response := (yield partial(client._read_stream, stream)):
            chunks.append(response.data)
        return chunks

    chunks = yield from client._retry(download)
    temporary_path = Path(f"{path}.{uuid.uuid4().hex[:8]}.part")
    try:
        temporary_path.write_bytes(b"".join(chunks))
        return temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def import_model(
    client: Connection, /, name: str, path: Any, format: str = "svmd", *, tags: Mapping[str, str] | None = None
) -> Plan[Version]:
    """Publish a model file or a fitted estimator as a new version.

    path: the path of a model file, or a fitted estimator. An estimator is a `TableClassifier`, a `TableRegressor`, or
        a scikit-learn or svmd SVM. The SVM may be in a pipeline after a `StandardScaler` or `MinMaxScaler`.
    format: the format of the model file, "svmd" or "libsvm".

    Example:
        >>> version = client.import_model("iris", "iris.svmd")
    """
    header = pb.ImportModelRequest(name=name, format=format, tags=convert_tags(tags), request_id=uuid.uuid4().hex)
    if isinstance(path, str | os.PathLike):
        data = Path(path).read_bytes()
    elif is_table_estimator(path):
        if not hasattr(path, "info_"):
            raise InvalidInput(f"this {type(path).__name__} has not been fitted")
        data = path.to_bytes()
        header.format = "svmd"
        write_training_summary(header.training_summary, path.info_)
    else:
        data = serialize_estimator(path)
        header.format = "arrays"
    header.size_bytes = len(data)

    def generate_requests() -> Iterator[pb.ImportModelRequest]:
        yield header
        for start in range(0, len(data), BATCH_BYTES):
            yield pb.ImportModelRequest(data=data[start : start + BATCH_BYTES])

    return read_version((yield from client._call("ImportModel", generate_requests, len(data))).version)


def delete(client: Connection, /, ref: str) -> Plan[list[int]]:
    """Delete a version, or all versions if `ref` is a bare model name. Return the deleted version numbers.

    Example:
        >>> numbers = client.delete("iris:3")
    """
    return (yield from _call_idempotent(client, "Delete", pb.DeleteRequest(ref=ref))).versions[:]


def prune(client: Connection, /, name: str, keep: int) -> Plan[list[int]]:
    """Delete all versions except the newest `keep` and those that aliases protect. Return the deleted numbers.

    Example:
        >>> numbers = client.prune("iris", keep=5)
    """
    if keep is None:  # A request without `keep` deletes every version.
        raise InvalidInput("keep is None, but must be a number of versions")
    return (yield from _call_idempotent(client, "Delete", pb.DeleteRequest(ref=name, keep=keep))).versions[:]
