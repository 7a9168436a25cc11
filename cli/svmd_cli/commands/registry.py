"""The commands that manage stored models, their aliases and training jobs."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from svmd import AliasMove, Client, InvalidInput, JobStatus, Version
from svmd_cli import output
from svmd_cli.app import register_command
from svmd_cli.flags import (
    JsonFlag,
    NameArgument,
    PositiveFlag,
    RefArgument,
    add_client_and_file_flags,
    add_client_flags,
)
from svmd_cli.model_inputs import resolve_label
from svmd_cli.readers.dataset import LABEL_TAG, FileFormat, ReadOptions, get_text_feature_names
from svmd_cli.readers.loader import read_dataset
from svmd_results.report import format_mapping

OptionalNameArgument = Annotated[str | None, Argument(help="A model name.")]
ModelFileArgument = Annotated[Path, Argument(help="The model file.")]


def _format_version_row(version: Version) -> tuple[Any, ...]:
    score = "" if version.score is None else f"{version.metric} {version.score:z.4f} (baseline {version.baseline:z.4f})"
    aliases = " ".join(version.aliases)
    return version.ref, version.create_time, version.rows, score, version.support_vectors or None, aliases


@register_command("models", example="svmd models penguins")
@add_client_flags
def list_models(client: Client, name: OptionalNameArgument = None, json: JsonFlag = False) -> None:
    """List the models, or the versions of one model."""
    if json:
        output.show_json(client.versions(name) if name else client.models())
    elif name:
        header = ("version", "created (UTC)", "rows", "held-out score", "support vectors", "aliases")
        output.show_table([header, *map(_format_version_row, client.versions(name))])
    else:
        rows = [
            (model.name, model.latest, model.version_count, format_mapping(model.aliases)) for model in client.models()
        ]
        output.show_table([("model", "latest", "versions", "aliases"), *rows])


@register_command("describe", example="svmd describe penguins@prod")
@add_client_flags
def describe_version(ref: RefArgument, client: Client, json: JsonFlag = False) -> None:
    """Show a version's options, columns, training data and search results."""
    output.show_result(client.describe(ref), output.show_version, json)


def _format_job_row(job: JobStatus) -> tuple[Any, ...]:
    progress = f"{job.stage} {job.done}/{job.total}" if job.stage else ""
    return job.id, job.name, job.state, job.create_time, job.error_message or job.version or progress


@register_command("jobs", example="svmd jobs --cancel 3f9c0a1b2c3d4e5f6a7b")
@add_client_flags
def list_jobs(
    client: Client,
    name: OptionalNameArgument = None,
    wait: Annotated[str | None, Option(metavar="ID", help="Wait for this job, and show its version.")] = None,
    cancel: Annotated[str | None, Option(metavar="ID", help="Cancel this job.")] = None,
    limit: Annotated[int, Option(metavar="N", min=1, help="The maximum number of jobs to list.")] = 20,
    json: JsonFlag = False,
) -> None:
    """List the most recent jobs, or wait for or cancel one."""
    if wait:
        output.show_result(client.job(wait).wait(), output.show_report, json)
        return
    jobs = [client.job(cancel).cancel()] if cancel else client.jobs(name, limit=limit)
    if json:
        output.show_json(jobs)
    else:
        header = ("job", "model", "state", "created (UTC)", "version or progress")
        output.show_table([header, *map(_format_job_row, jobs)])


def _format_alias_row(move: AliasMove) -> tuple[Any, ...]:
    remark = "rollback" if move.rollback else ""
    return move.create_time, move.alias, move.previous, move.version, move.submitter, remark


@register_command("alias", example="svmd alias penguins canary 3")
@add_client_flags
def update_alias(
    name: NameArgument,
    client: Client,
    alias: Annotated[str | None, Argument(help="The alias. If omitted, the alias history is shown.")] = None,
    version: Annotated[int | None, Argument(help="The version number that the alias should point to.")] = None,
    remove: Annotated[bool, Option("--remove", help="Remove the alias.")] = False,
    force: Annotated[bool, Option("--force", help="Move the alias even if that would break its callers.")] = False,
    json: JsonFlag = False,
) -> None:
    """Set or remove an alias, or show the alias history."""
    if alias is not None:
        if remove == (version is not None):
            raise InvalidInput("pass either a version or --remove with the alias")
        if version is None:
            move = client.remove_alias(name, alias)
        else:
            move = client.set_alias(name, alias, version, force=force)
        output.show_result(move, output.show_alias_move, json)
    elif json:
        output.show_json(client.history(name))
    else:
        header = ("time (UTC)", "alias", "from", "to", "by", "")
        output.show_table([header, *map(_format_alias_row, client.history(name))])


def _get_reader_key(model: Version) -> tuple[Any, ...]:
    """Return the properties that determine how a file is read for `model`: times, LIBSVM width and text columns."""
    return model.format, model.width, get_text_feature_names(model)


def _promote_with_holdout(
    client: Client, ref: str, path: Path, file_format: FileFormat, metric: str | None, positive: str | None, force: bool
) -> AliasMove:
    candidate = client.describe(ref if ":" in ref or "@" in ref else f"{ref}:latest")
    dataset = read_dataset(path, file_format, ReadOptions.from_model(candidate))

    def get_holdout(model: Version) -> tuple[Any, Any]:
        holdout = dataset
        if _get_reader_key(model) != _get_reader_key(candidate):
            label_name = dataset.tags.get(LABEL_TAG, file_format.label)
            holdout = read_dataset(path, file_format._replace(label=label_name), ReadOptions.from_model(model))
        return holdout.rows, holdout.labels

    positive_label = resolve_label(positive, dataset, candidate.classes)
    with dataset.add_error_locations():
        return client.promote(candidate.ref, holdout=get_holdout, metric=metric, positive=positive_label, force=force)


@register_command("promote", example="svmd promote penguins:2 --holdout holdout.csv")
@add_client_and_file_flags
def promote_version(
    ref: Annotated[str, Argument(help="The version. A model name alone means its latest version.")],
    client: Client,
    file_format: FileFormat,
    holdout: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="Fail if the version scores worse than prod on this file, or no better than a constant prediction.",
        ),
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="The metric for --holdout. Default: balanced_accuracy, or r2.")
    ] = None,
    positive: PositiveFlag = None,
    force: Annotated[
        bool, Option("--force", help="Promote even if the features or classes differ from those of prod.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Point the prod alias at a version, so that the model name alone serves it."""
    if holdout:
        move = _promote_with_holdout(client, ref, holdout, file_format, metric, positive, force)
    else:
        move = client.promote(ref, metric=metric, positive=positive, force=force)
    if move.holdout:
        output.print_note(move.holdout.summary)
    output.show_result(move, output.show_alias_move, json)


@register_command("rollback", example="svmd rollback penguins")
@add_client_flags
def rollback_alias(
    name: NameArgument,
    client: Client,
    alias: Annotated[str, Option(metavar="NAME", help="The alias to roll back.")] = "prod",
    json: JsonFlag = False,
) -> None:
    """Undo the last promotion."""
    output.show_result(client.rollback(name, alias), output.show_alias_move, json)


@register_command("delete", example="svmd delete penguins --keep 5")
@add_client_flags
def delete_versions(
    ref: Annotated[str, Argument(help="A version, or a model name alone for all of its versions.")],
    client: Client,
    keep: Annotated[
        int | None, Option(metavar="N", help="Keep this many of the latest versions, and those that aliases need.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Delete a version or a model, or prune old versions."""
    deleted_versions = client.delete(ref) if keep is None else client.prune(ref, keep)
    if json:
        output.show_json(deleted_versions)
    else:
        print(f"deleted {', '.join(map(str, deleted_versions)) or 'nothing'}")


@register_command("export", example="svmd export penguins:2 penguins.svmd")
@add_client_flags
def export_model(
    ref: RefArgument,
    path: ModelFileArgument,
    client: Client,
    format: Annotated[str, Option(metavar="NAME", help="The file format: svmd, libsvm or onnx.")] = "svmd",
) -> None:
    """Save a version as a model file."""
    print(client.export_model(ref, path, format))


@register_command("import", example="svmd import letters letters.model --format libsvm")
@add_client_flags
def import_model(
    name: NameArgument,
    path: ModelFileArgument,
    client: Client,
    format: Annotated[str, Option(metavar="NAME", help="The file format: svmd or libsvm.")] = "svmd",
    json: JsonFlag = False,
) -> None:
    """Publish a model file as a new version."""
    output.show_result(client.import_model(name, path, format), output.show_version, json)
