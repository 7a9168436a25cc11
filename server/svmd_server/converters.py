"""Conversions between protobuf messages and the types of the machine-learning library.

A `JobSpec` becomes a `TrainingConfig`, after `like` has filled it in from an earlier `Version`. A trained model's
description becomes a `Version`, and evaluations, explanations and drift reports become responses.
"""

from collections.abc import MutableSequence
from importlib.metadata import version as get_package_version
from typing import Any

from google.protobuf.json_format import MessageToDict

from svmd.v1 import job_pb2
from svmd.v1 import service_pb2 as pb
from svmd.v1.job_pb2 import JobSpec
from svmd.v1.model_pb2 import Feature, Goal, Version, Words
from svmd.wire.arrays import read_array, write_array
from svmd.wire.options import read_options, write_options
from svmd.wire.results import write_training_summary
from svmd_results import DriftReport, Evaluation, Explanation, ModelInfo
from svmd_solver.formats import MODEL_FORMAT, to_label_array
from svmd_solver.model_selection import DEFAULT_GRID_OPTIONS, DEFAULT_TIME_BUDGET, KERNEL_WIDTH_OPTIONS
from svmd_solver.models import Model
from svmd_solver.options import ALGORITHMS, parse_options
from svmd_solver.pipeline import SearchConfig, TrainingConfig, describe_model
from svmd_solver.preprocessing import USER_IGNORED_REASONS, ColumnChoices, Preprocessor
from svmd_table import ColumnLookup
from svmd_table.errors import InvalidInput

SVMD_VERSION = get_package_version("svmd")
_TASK_OPTIONS = {"algorithm", "probability"}  # `like` always inherits these, since they fix the task whatever y holds.


def _read_optional_field(message: Any, name: str, default: Any = None) -> Any:
    return getattr(message, name) if message.HasField(name) else default


def _read_positive_class(message: job_pb2.Search | Goal) -> Any:
    if not message.HasField("positive"):
        return None
    labels = read_array(message.positive, "positive").tolist()
    if len(labels) != 1:
        raise InvalidInput(f"the positive class is {labels!r:.80}, but must be exactly one label")
    return labels[0]


def _to_search_config(search: job_pb2.Search) -> SearchConfig:
    try:
        grid: dict[str, Any] = {name: MessageToDict(values) for name, values in search.grid.items()}
    except ValueError:
        raise InvalidInput("the grid contains NaN or infinity") from None
    return SearchConfig(
        grid=grid,
        fill_grid=search.fill_grid,
        metric=search.metric or None,
        positive=_read_positive_class(search),
        folds=_read_optional_field(search, "folds"),
        time_budget=_read_optional_field(search, "time_budget_seconds", DEFAULT_TIME_BUDGET),
    )


def to_training_config(spec: JobSpec) -> TrainingConfig:
    """Convert a job's spec. `TrainingConfig.resolve` validates the values."""
    return TrainingConfig(
        options=read_options(spec.options),
        search=_to_search_config(spec.search) if spec.HasField("search") else None,
        metric=spec.goal.metric or None,
        positive=_read_positive_class(spec.goal),
        threshold=_read_optional_field(spec.goal, "threshold"),
        min_precision=_read_optional_field(spec.goal, "min_precision"),
        min_recall=_read_optional_field(spec.goal, "min_recall"),
        columns=ColumnChoices._make(getattr(spec.columns, kind)[:] for kind in ColumnChoices._fields),
        time=spec.time or None,
        categorical_labels=spec.categorical_labels,
        tags=dict(spec.tags),
    )


def to_version_message(
    model: Model, preprocessor: Preprocessor, size_bytes: int, info: ModelInfo | None = None
) -> Version:
    """Describe a model file of `size_bytes` bytes. Pass the `info` from training to include its scores and hints."""
    info = info or describe_model(model, preprocessor)
    version = Version(
        width=info.width,
        support_vectors=info.support_vectors,
        kkt_gap=info.kkt_gap,
        budgeted=info.budgeted,
        gamma=info.gamma,
        chosen=info.chosen,
        threshold=info.threshold,
        svmd_version=SVMD_VERSION,
        size_bytes=size_bytes,
        tags=preprocessor.tags,
        format=MODEL_FORMAT,
    )
    for column in preprocessor.describe():  # Unlike `info.features`, these have the fields that `like` reads.
        word_lists = [Words(words=words) for words in column.strongest_words]
        version.features.add(**column._asdict() | {"strongest_words": word_lists})
    write_options(version.options, info.options)
    write_array(version.classes, model.classes, raw=False)
    write_training_summary(version, info)
    return version


def _get_user_options(version: Version) -> dict[str, Any]:
    """Return the options that the user set for `version`, as opposed to those that svmd selected."""
    all_options = read_options(version.options)
    options = {name: value for name, value in all_options.items() if name not in version.chosen}
    if not version.chosen or "scale" in options:
        return options
    # An automatic model. Inheriting the options that only had their defaults would constrain its next search.
    defaults = parse_options({"algorithm": all_options["algorithm"]}).to_dict()
    return {name: value for name, value in options.items() if name in _TASK_OPTIONS or value != defaults.get(name)}


def _select_inherited_options(options: dict[str, Any], earlier: dict[str, Any], fill_grid: bool) -> dict[str, Any]:
    """Return those `earlier` options that are compatible with the job's `options`, and are not set in them."""
    names = {"scale"}
    if algorithm := ALGORITHMS.get(options.get("algorithm", earlier.get("algorithm", "svc"))):
        names |= algorithm.options
    if options.keys() & KERNEL_WIDTH_OPTIONS:
        names -= KERNEL_WIDTH_OPTIONS
    elif "kernel" in options:
        names.discard("sigma")  # The new kernel may not support it.
    if fill_grid:
        names -= DEFAULT_GRID_OPTIONS
    return {name: value for name, value in earlier.items() if name in names and name not in options}


def _get_choice_list(choices: job_pb2.ColumnChoices, feature: Feature) -> MutableSequence[str] | None:
    """Return the list of `choices` in which the user named this column, or None if svmd inferred its type."""
    if feature.inferred:
        return None
    if feature.kind == "ignored":  # A version before format 3 records only the reason.
        return choices.ignore if feature.treatment.endswith(USER_IGNORED_REASONS) else None
    numeric = choices.numeric if feature.lenient else choices.strictly_numeric
    lists = {"categorical": choices.categorical, "time": choices.times, "text": choices.text, "numeric": numeric}
    return lists.get(feature.kind)


def _get_named_columns(choices: job_pb2.ColumnChoices) -> ColumnLookup:
    return ColumnLookup(name for _field, names in choices.ListFields() for name in names)


def _inherit_columns(spec: JobSpec, earlier: Version, column_names: list[str]) -> None:
    """Copy the user's earlier column choices, unless `spec` overrides them. Other columns are inferred again."""
    named = _get_named_columns(spec.columns)
    uploaded = ColumnLookup(column_names)
    for feature in earlier.features:
        if uploaded.find(feature.name) is None:
            if feature.kind != "ignored":
                raise InvalidInput(
                    f"the table has no column {feature.name!r:.80}, which {earlier.name}:{earlier.version} uses; "
                    "add it, or train without like"
                )
        elif named.find(feature.name) is None and (names := _get_choice_list(spec.columns, feature)) is not None:
            names.append(feature.name)
    named = _get_named_columns(spec.columns)
    spec.columns.categorical.extend(name for name in spec.declared_categorical if named.find(name) is None)


def inherit_from_version(spec: JobSpec, earlier: Version, column_names: list[str] | None) -> None:
    """Fill in what `spec` leaves unset from the version that `like` names. `column_names` is None for a matrix."""
    inherited = _select_inherited_options(read_options(spec.options), _get_user_options(earlier), spec.search.fill_grid)
    write_options(spec.options, inherited)
    if bool(earlier.features) != (column_names is not None):
        expected, actual = ("table", "matrix") if earlier.features else ("matrix", "table")
        raise InvalidInput(f"{earlier.name}:{earlier.version} was trained on a {expected}, but X is a {actual}")
    spec.time = spec.time or earlier.time
    options = read_options(spec.options)
    keeps_task = "algorithm" in inherited or "algorithm" not in options
    overrides_goal = spec.goal.ListFields() or spec.search.metric or options.get("probability") is False
    if earlier.HasField("goal") and keeps_task and not overrides_goal:
        spec.goal.CopyFrom(earlier.goal)
    if column_names is not None:
        _inherit_columns(spec, earlier, column_names)


def to_drift_message(report: DriftReport) -> pb.DriftReport:
    return pb.DriftReport(
        rows=report.rows,
        columns=report.shift.keys(),
        shift=report.shift.values(),
        shifted=report.shifted,
        score_shift=report.score_shift,
    )


def to_evaluate_response(evaluation: Evaluation, name: str, version: int) -> pb.EvaluateResponse:
    response = pb.EvaluateResponse(
        name=name,
        version=version,
        rows=evaluation.rows,
        metrics=evaluation.metrics,
        baselines=evaluation.baselines,
        precision=evaluation.precision,
        recall=evaluation.recall,
        confusion=evaluation.confusion.ravel(),
        f1_is_mean=evaluation.f1_is_mean,
        curve=vars(evaluation.curve) if evaluation.curve else None,
        drift=to_drift_message(evaluation.drift) if evaluation.drift else None,
    )
    if evaluation.classes:
        write_array(response.classes, to_label_array(evaluation.classes), raw=False)
    if evaluation.positive is not None:
        write_array(response.positive, to_label_array([evaluation.positive]), raw=False)
    return response


def to_explain_response(explanation: Explanation, name: str, version: int, raw: bool) -> pb.ExplainResponse:
    """Convert an explanation. With `raw`, its arrays are encoded as raw buffers instead of repeated fields."""
    response = pb.ExplainResponse(name=name, version=version, columns=explanation.columns)
    for field in ("contributions", "base", "scores", "labels", "rivals"):
        if (values := getattr(explanation, field)) is not None:
            write_array(getattr(response, field), values, raw)
    for row, words_by_column in enumerate(explanation.words):
        for column, words in words_by_column.items():
            for word, contribution in words.items():
                response.words.add(row=row, column=column, word=word, contribution=contribution)
    return response
