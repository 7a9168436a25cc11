"""The commands that fit models to a file: train and cross-validate."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from svmd import Client, InvalidInput, Version
from svmd_cli import flags, output
from svmd_cli.app import register_command
from svmd_cli.flags import FileArgument, JsonFlag, Keywords, NameArgument
from svmd_cli.model_inputs import resolve_label
from svmd_cli.readers.dataset import LABEL_TAG, Dataset, FileFormat, ReadOptions
from svmd_cli.readers.loader import read_dataset
from svmd_table import Table, find_column

_COLUMN_LIST_FLAGS = ("ignore", "categorical", "numeric", "times", "text")
# The flags that name a single column, with the SDK keyword for each.
_SINGLE_COLUMN_FLAGS = {"weights": "sample_weight", "groups": "groups", "time": "time"}
_RETRY_SECONDS = 30  # Long enough for a server to restart, including any compilation.

_add_training_flags = flags.add_flag_groups(
    client=flags.create_client,
    file_format=flags.parse_file_flags,
    model_options=flags.parse_model_flags,
    column_flags=flags.parse_column_flags,
    goal_options=flags.parse_goal_flags,
    search_options=flags.parse_search_flags,
)


def _expand_column_names(values: list[str]) -> tuple[str, ...]:
    """Return each value and its comma-separated parts. Only the file can show whether a comma is part of a name."""
    return tuple(name for value in values for name in (value, *value.split(",")) if name)


def _get_single_column(flag: str, column_flags: Keywords, base_version: Version | None) -> str:
    """Return the column for --weights, --groups or --time, which may be inherited through --like, or else ""."""
    return str(column_flags.get(flag, base_version.tags.get(f"file.{flag}", "") if base_version else ""))


def _build_read_options(
    base_version: Version | None, options: Keywords, column_flags: Keywords, is_search: bool
) -> ReadOptions:
    options = (base_version.options if base_version else {}) | options
    text_columns = [value for flag in ("categorical", "times", "text") for value in column_flags.get(flag, ())]
    text_columns.append(_get_single_column("groups", column_flags, base_version))
    referenced_columns = [value for flag in _COLUMN_LIST_FLAGS for value in column_flags.get(flag, ())]
    referenced_columns += [_get_single_column(flag, column_flags, base_version) for flag in _SINGLE_COLUMN_FLAGS]
    return ReadOptions(
        model=base_version,
        needs_labels=options.get("algorithm") != "one_class" or is_search,
        is_training=True,
        is_precomputed=options.get("kernel") == "precomputed",
        text_columns=_expand_column_names(text_columns),
        referenced_columns=_expand_column_names(referenced_columns),
    )


def _build_column_keywords(dataset: Dataset, column_flags: Keywords, base_version: Version | None) -> Keywords:
    columns = dataset.rows.columns if isinstance(dataset.rows, Table) else {}
    keywords: Keywords = {"like": column_flags["like"]} if base_version else {}
    for flag in _COLUMN_LIST_FLAGS:
        values = column_flags.get(flag, ())
        keywords[flag] = [name for value in values for name in ([value] if value in columns else value.split(","))]
    for flag, keyword in _SINGLE_COLUMN_FLAGS.items():
        if name := _get_single_column(flag, column_flags, base_version):
            keywords[keyword] = find_column(name, columns)
            if keywords[keyword] is None:
                advice = "" if flag in column_flags else f", inherited from --like; pass --{flag} '' to clear it"
                raise InvalidInput(f"the file has no column {name!r:.80} for --{flag}{advice}")
    return keywords


def _prepare_job(
    client: Client, path: Path, file_format: FileFormat, options: Keywords, column_flags: Keywords, is_search: bool
) -> tuple[Dataset, Keywords]:
    """Read the training file, and convert the flags to SDK keywords. `options` has the model and goal options."""
    base_version = client.describe(column_flags["like"]) if "like" in column_flags else None
    if base_version is None:
        client.jobs(limit=1)  # Detects an unreachable server before a large file is read.
    dataset = read_dataset(path, file_format, _build_read_options(base_version, options, column_flags, is_search))
    client.retry_for = _RETRY_SECONDS
    keywords = options | _build_column_keywords(dataset, column_flags, base_version)
    column_tags = {f"file.{flag}": keywords[name] for flag, name in _SINGLE_COLUMN_FLAGS.items() if name in keywords}
    dataset = replace(dataset, tags=dataset.tags | column_tags)
    if isinstance(weights := options.get("class_weight"), dict):
        keywords["class_weight"] = {
            resolve_label(label, dataset): flags.parse_value(weight) for label, weight in weights.items()
        }
    if "positive" in options:
        keywords["positive"] = resolve_label(options["positive"], dataset)
    return dataset, keywords


def _build_training_inputs(dataset: Dataset) -> tuple[Any, Any]:
    """Return X and y for the SDK. Columns that the file declares categorical get that type, as in a data frame."""
    if not dataset.categorical_columns:
        return dataset.rows, dataset.labels
    import pyarrow as pa  # The readers of such files have already imported it.

    def apply_declared_type(name: str | None, column: Any) -> Any:
        is_categorical = name in dataset.categorical_columns and column is not None
        return pa.array(column).dictionary_encode() if is_categorical else column

    X: Any = dataset.rows
    if isinstance(X, Table):
        X = {name: apply_declared_type(name, column) for name, column in X.columns.items()}
    return X, apply_declared_type(dataset.tags.get(LABEL_TAG), dataset.labels)


@register_command("train", example="svmd train penguins penguins.csv --label species")
@_add_training_flags
def train_model(
    name: NameArgument,
    file: FileArgument,
    client: Client,
    file_format: FileFormat,
    model_options: Keywords,
    column_flags: Keywords,
    goal_options: Keywords,
    search_options: Keywords,
    tune: Annotated[
        bool, Option("--tune", help="Search for the best hyperparameters. For a table, this widens the search.")
    ] = False,
    tag: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A tag to store with the version. Repeatable.")
    ] = None,
    deadline: Annotated[float | None, Option(metavar="SECONDS", help="Fail the job after this time.")] = None,
    wait: Annotated[bool, Option(help="Wait for the new version, or print the job ID and exit.")] = True,
    json: JsonFlag = False,
) -> None:
    """Train a new version of a model."""
    has_metric = "metric" in goal_options
    is_search = tune or bool(search_options)
    options = model_options | goal_options
    dataset, keywords = _prepare_job(client, file, file_format, options, column_flags, is_search or has_metric)
    is_always_validated = isinstance(dataset.rows, Table) and options.get("algorithm") != "one_class"
    if has_metric and not is_always_validated:
        is_search = True
    if LABEL_TAG in dataset.tags and not file_format.label:
        action = "ignoring the labels in" if dataset.labels is None else "taking the labels from"
        output.print_note(f"{action} the column {dataset.tags[LABEL_TAG]}")
    keywords["tags"] = dataset.tags | flags.parse_assignments(tag, "--tag")
    keywords["search"] = search_options if is_search else None
    X, y = _build_training_inputs(dataset)
    with dataset.add_error_locations():
        job = client.submit(name, X, y, deadline=deadline, **keywords)
        if not wait:
            if json:
                output.show_json(job.status())
            else:
                print(job.id)
            return
        try:
            version = job.wait()
        except KeyboardInterrupt:
            output.print_note(f"job {job.id} is {job.cancel().state}")
            raise
    output.show_result(version, output.show_report, json)


@register_command("cross-validate", example="svmd cross-validate wine.csv --label quality --grid C=1,10,100")
@_add_training_flags
def run_cross_validation(
    file: FileArgument,
    client: Client,
    file_format: FileFormat,
    model_options: Keywords,
    column_flags: Keywords,
    goal_options: Keywords,
    search_options: Keywords,
    json: JsonFlag = False,
) -> None:
    """Score hyperparameters by cross-validation, without storing a model."""
    options = model_options | goal_options
    dataset, keywords = _prepare_job(client, file, file_format, options, column_flags, is_search=True)
    X, y = _build_training_inputs(dataset)
    with dataset.add_error_locations():
        report = client.cross_validate(X, y, **keywords, **search_options)
    output.show_result(report, output.show_report, json)
