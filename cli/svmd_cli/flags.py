"""The arguments and flag groups that several commands share.

A flag group is a function whose parameters are flags. `add_flag_groups` passes its result to a command.
"""

import inspect
import json
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from svmd import TLS, Client, InvalidInput
from svmd.options import Metric, ModelOptions, OptionSpec, SolverOptions, get_option_specs
from svmd_cli.app import CommandFunction
from svmd_cli.readers.dataset import FileFormat

Keywords = dict[str, Any]  # Keyword arguments for the SDK.

RefArgument = Annotated[str, Argument(help="A model version: name, name:3, name:latest or name@alias.")]
NameArgument = Annotated[str, Argument(help="The model name.")]
FileArgument = Annotated[
    Path, Argument(help="A CSV, TSV, JSON, ARFF, Parquet, NumPy or LIBSVM file, optionally compressed; - for stdin.")
]
JsonFlag = Annotated[bool, Option("--json", help="Print the result as JSON.")]
PositiveFlag = Annotated[
    str | None, Option(metavar="LABEL", help="The positive class; for a one-class model, the label of the outliers.")
]

_METAVARS = {int: "N", float: "NUMBER", str: "TEXT"}


def add_flag_groups(**groups: CommandFunction) -> Callable[[CommandFunction], CommandFunction]:
    """Replace each named parameter of a command with the flags of its group, whose result the command receives."""

    def decorate(command: CommandFunction) -> CommandFunction:
        group_flags = {name: inspect.signature(group).parameters for name, group in groups.items()}
        parameters = [value for name, value in inspect.signature(command).parameters.items() if name not in groups]
        parameters += [parameter for flags in group_flags.values() for parameter in flags.values()]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]

        @wraps(command)
        def run_command(**arguments: Any) -> Any:
            group_results = {
                name: groups[name](**{flag: arguments.pop(flag) for flag in flags})
                for name, flags in group_flags.items()
            }
            return command(**arguments, **group_results)

        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate


def drop_unset(flags: Keywords) -> Keywords:
    return {name: value for name, value in flags.items() if value is not None}


def parse_value(text: str) -> Any:
    """Parse a number or a boolean. Any other text is returned unchanged."""
    try:
        return json.loads(text)
    except ValueError:
        return float(text) if text.replace(".", "", 1).isdigit() else text


def parse_assignments(assignments: list[str] | None, flag: str) -> dict[str, str]:
    """Parse the NAME=VALUE values of a repeatable flag."""
    if any("=" not in assignment for assignment in assignments or ()):
        raise InvalidInput(f"{flag} takes NAME=VALUE")
    return dict(assignment.split("=", 1) for assignment in assignments or ())


def _create_flag(section: str, metavar: str | None, description: str, *names: str, **settings: Any) -> Any:
    return Option(*names, metavar=metavar, help=description, rich_help_panel=section, show_default=False, **settings)


_server_flag = partial(_create_flag, "Server")
_file_flag = partial(_create_flag, "File")
_column_flag = partial(_create_flag, "Columns", "COLUMN")
_goal_flag = partial(_create_flag, "Goal")
_search_flag = partial(_create_flag, "Search")


def create_client(
    server: Annotated[
        str | None, _server_flag("HOST:PORT", "The server address. Default: 127.0.0.1:50051.", envvar="SVMD_SERVER")
    ] = None,
    token: Annotated[str | None, _server_flag("TOKEN", "A bearer token.", envvar="SVMD_TOKEN")] = None,
    tls: Annotated[
        bool, _server_flag(None, "Use TLS with the public root certificates.", "--tls", envvar="SVMD_TLS")
    ] = False,
    ca: Annotated[
        Path | None, _server_flag("PATH", "Use TLS with the root certificates in this PEM file.", envvar="SVMD_CA")
    ] = None,
    cert: Annotated[
        Path | None, _server_flag("PATH", "A client certificate for mutual TLS.", envvar="SVMD_CERT")
    ] = None,
    key: Annotated[Path | None, _server_flag("PATH", "The private key for --cert.", envvar="SVMD_KEY")] = None,
) -> Client:
    return Client(server, token, tls=TLS(ca, cert, key) if tls or ca or cert else False, retry_for=0)


def parse_file_flags(
    label: Annotated[
        str | None, _file_flag("COLUMN", "The label column, as a name or a number from 1 (-1 is the last column).")
    ] = None,
    encoding: Annotated[str, _file_flag("NAME", "The encoding of a text file. Default: UTF-8.")] = "utf-8-sig",
    decimal: Annotated[str | None, _file_flag("MARK", "The decimal mark, . or , if the file is ambiguous.")] = None,
    exact_labels: Annotated[
        bool, _file_flag(None, "Keep labels as text, so that each distinct string is a class.", "--exact-labels")
    ] = False,
    header: Annotated[bool | None, _file_flag(None, "Whether a text table has a header. Default: inferred.")] = None,
    first_index: Annotated[int | None, _file_flag("N", "The first feature index in LIBSVM text.", min=0, max=1)] = None,
    separator: Annotated[
        str | None,
        _file_flag("TEXT", "The cell separator of a text table: any text, tab or spaces. Default: inferred."),
    ] = None,
    quoting: Annotated[
        str | None,
        _file_flag("STYLE", 'How a text table escapes a quote: double (""), backslash, or none if it has no quoting.'),
    ] = None,
    header_rows: Annotated[
        int | None, _file_flag("N", "The number of header rows. The first has the column names.", min=1)
    ] = None,
    footer_lines: Annotated[
        int | None, _file_flag("N", "The number of non-blank lines to skip at the end of a text table.", min=0)
    ] = None,
    row_names: Annotated[
        bool, _file_flag(None, "Each row starts with a row name, which has no header cell.", "--row-names")
    ] = False,
    missing_label: Annotated[
        list[str] | None, _file_flag("LABEL", "A label that means a missing value. Its rows are dropped. Repeatable.")
    ] = None,
) -> FileFormat:
    flags = locals()
    missing_labels = tuple(flags.pop("missing_label") or ())
    return FileFormat(**flags, missing_labels=missing_labels)


add_client_flags = add_flag_groups(client=create_client)
add_client_and_file_flags = add_flag_groups(client=create_client, file_format=parse_file_flags)


def _create_model_flag(option: OptionSpec) -> inspect.Parameter:
    """Create the flag for a field of the SDK's `ModelOptions`. The server validates the choices."""
    value_type: Any = str if option.choices else get_args(option.annotation)[0]
    metavar = _METAVARS.get(value_type)
    description = option.description
    if option.name == "class_weight":
        value_type, metavar = list[str], "LABEL=WEIGHT"
        description = "The weight of one class, or balanced. Repeatable."
    elif option.name == "gamma":
        description += f" A number, {' or '.join(option.choices)}."
    elif option.choices:
        description += f" One of {', '.join(option.choices)}."
    section = "Solver" if option.name in SolverOptions.__annotations__ else "Model"
    names = ("--C", "-C", "-c") if option.name == "C" else ()
    annotation = Annotated[value_type | None, _create_flag(section, metavar, description, *names)]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def parse_model_flags(**flags: Any) -> Keywords:
    """Return the SDK keywords for the flags that are set. The signature has one flag per field of `ModelOptions`."""
    keywords = drop_unset(flags)
    if "gamma" in keywords:
        keywords["gamma"] = parse_value(keywords["gamma"])
    if weights := keywords.get("class_weight"):
        is_balanced = weights == ["balanced"]
        keywords["class_weight"] = "balanced" if is_balanced else parse_assignments(weights, "--class-weight")
    return keywords


_model_options = sorted(get_option_specs(ModelOptions), key=lambda option: option.name in SolverOptions.__annotations__)
_model_flags = list(map(_create_model_flag, _model_options))
parse_model_flags.__signature__ = inspect.Signature(_model_flags)  # type: ignore[attr-defined]


def parse_column_flags(
    ignore: Annotated[list[str] | None, _column_flag("Columns to drop. Repeatable.")] = None,
    categorical: Annotated[list[str] | None, _column_flag("Columns to one-hot encode. Repeatable.")] = None,
    numeric: Annotated[
        list[str] | None, _column_flag("Numeric columns, in which any other text is a missing value. Repeatable.")
    ] = None,
    times: Annotated[list[str] | None, _column_flag("Date or time columns. Repeatable.")] = None,
    weights: Annotated[str | None, _column_flag("The column of sample weights.")] = None,
    groups: Annotated[str | None, _column_flag("The column of groups. A group is never split between folds.")] = None,
    text: Annotated[list[str] | None, _column_flag("Free-text columns. Repeatable.")] = None,
    time: Annotated[str | None, _column_flag("The column that orders the rows, to validate on later rows.")] = None,
    like: Annotated[
        str | None, _create_flag("Columns", "REF", "Reuse the explicit options and column flags of this version.")
    ] = None,
) -> Keywords:
    return drop_unset(locals())


def parse_goal_flags(
    metric: Annotated[
        str | None,
        _goal_flag(
            "NAME", f"The metric to maximize. One of {', '.join(get_args(Metric))}. For a matrix, it implies --tune."
        ),
    ] = None,
    positive: Annotated[str | None, _goal_flag("LABEL", "The positive class for a threshold, f1 or roc_auc.")] = None,
    threshold: Annotated[
        float | None, _goal_flag("NUMBER", "Predict the positive class if its probability is at least this.")
    ] = None,
    min_precision: Annotated[
        float | None, _goal_flag("NUMBER", "Select the threshold with the best recall at this precision.")
    ] = None,
    min_recall: Annotated[
        float | None, _goal_flag("NUMBER", "Select the threshold with the best precision at this recall.")
    ] = None,
) -> Keywords:
    return drop_unset(locals())


def parse_search_flags(
    grid: Annotated[list[str] | None, _search_flag("OPTION=A,B,C", "The values to try. Repeatable.")] = None,
    kernels: Annotated[str | None, _search_flag("A,B,C", "The kernels to try.")] = None,
    folds: Annotated[int | None, _search_flag("N", "The number of cross-validation folds. Default: 5.")] = None,
    time_budget: Annotated[
        float | None, _search_flag("SECONDS", "Stop after this time and use the best candidate so far. Default: 600.")
    ] = None,
) -> Keywords:
    keywords = drop_unset(locals())
    if grid:
        assignments = parse_assignments(grid, "--grid")
        keywords["grid"] = {name: list(map(parse_value, values.split(","))) for name, values in assignments.items()}
    if kernels:
        keywords["kernels"] = kernels.split(",")
    return keywords
