"""Every interface offers the same options, kernels and algorithms. A failure says where one is missing."""

import inspect
import re
from pathlib import Path
from typing import get_args

from typer.main import get_command

import svmd
import svmd_cli.main
import svmd_solver
from svmd.options import get_option_specs
from svmd.v1 import model_pb2
from svmd_solver.options import ALGORITHMS, Options

ROOT = Path(__file__).parents[2]
PROTO = "proto/svmd/v1/model.proto"
DOCS = "docs/options.md"
SDK = "client/svmd/options.py"
SOLVER = "svmd_solver.options.Options"

SERVICE_ONLY = {"scale"}  # The estimators never preprocess.
NOT_MODEL_OPTIONS = {"sample_weight"}  # docs/options.md lists it, but it travels with the rows.
# Parameters that the estimators take only because scikit-learn's do.
COMPATIBILITY_PARAMETERS = {"shrinking", "break_ties", "verbose", "dual", "multi_class"}
# Options of an algorithm that its estimator omits, as scikit-learn's does.
OMITTED_OPTIONS = {
    "linear_svc": {"cache_size", "decision_function_shape"},
    "linear_svr": {"cache_size"},
    "svr": {"random_state"},
    "nu_svr": {"random_state"},
    "one_class": {"random_state"},
}
# The command's flags for the SDK's keywords, where the names differ. None for a keyword that has no flag.
FLAGS = {"sample_weight": "weights", "tags": "tag", "search": "tune", "request_id": None}
COMMANDS = get_command(svmd_cli.main.app).commands


def find_mismatches(kind, interfaces):
    """Return a message for each name that one interface has and another lacks."""
    lines = []
    for name in sorted(set().union(*interfaces.values())):
        present_in = [interface for interface, names in interfaces.items() if name in names]
        missing_from = [interface for interface in interfaces if interface not in present_in]
        if missing_from:
            lines.append(f"the {kind} {name!r} is in {present_in[0]}, but is missing from {', '.join(missing_from)}")
    return lines


def read_docs_table(heading):
    """Return the rows of the table whose first column has this heading. Each cell is its words in backticks."""
    table = re.search(rf"^\| {heading} \|.*\n\|-.*\n((?:\|.*\n)+)", (ROOT / DOCS).read_text(), re.MULTILINE)
    return [[re.findall(r"`(\w+)`", cell) for cell in row.split("|")[1:]] for row in table[1].splitlines()]


def get_documented_names(heading):
    return {name for row in read_docs_table(heading) for name in row[0]}


def get_keyword_names(options):
    return {keyword.name for keyword in get_option_specs(options)}


def find_option_mismatches():
    fields = model_pb2.Options.DESCRIPTOR.fields_by_name
    interfaces = {
        PROTO: {"C" if name == "c" else name.removesuffix("_rule") for name in fields},
        SOLVER: set(Options.model_fields) | SERVICE_ONLY,
        SDK: get_keyword_names(svmd.ModelOptions),
        DOCS: (get_documented_names("Option") | {"algorithm"}) - NOT_MODEL_OPTIONS,
    }
    return find_mismatches("option", interfaces)


def find_client_mismatches():
    methods = {"train": svmd.TrainOptions, "submit": svmd.TrainOptions}
    methods |= {"tune": svmd.TuneOptions, "cross_validate": svmd.TuneOptions}
    lines = []
    for method, options in methods.items():
        interfaces = {SDK: get_keyword_names(options)}
        for client in (svmd.Client, svmd.AsyncClient):
            parameters = inspect.signature(getattr(client, method)).parameters.values()
            interfaces[f"{client.__name__}.{method}"] = {
                parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY
            }
        lines += find_mismatches("keyword", interfaces)
    return lines


def find_command_mismatches():
    expected = {
        "train": get_keyword_names(svmd.TrainOptions) | get_keyword_names(svmd.SearchOptions),
        "cross-validate": get_keyword_names(svmd.TuneOptions) - {"tags", "deadline"},
    }
    lines = []
    for command, keywords in expected.items():
        flags = {parameter.name for parameter in COMMANDS[command].params}
        for name in sorted({FLAGS.get(keyword, keyword) for keyword in keywords} - flags - {None}):
            lines.append(f"the keyword {name!r} is in {SDK}, but is missing from `svmd {command}` (svmd_cli.flags)")
    return lines


def find_estimator_mismatches():
    lines = []
    for (algorithm,), (estimator,), *_ in read_docs_table("`algorithm`"):
        parameters = set(inspect.signature(getattr(svmd_solver, estimator)).parameters) - COMPATIBILITY_PARAMETERS
        interfaces = {
            f"svmd_solver.options.ALGORITHMS[{algorithm!r}]": ALGORITHMS[algorithm].options,
            f"svmd_solver.{estimator}": parameters | {"algorithm"} | OMITTED_OPTIONS.get(algorithm, set()),
        }
        lines += find_mismatches("option", interfaces)
    return lines


def find_choice_mismatches(option):
    """Compare the allowed values of an option across the interfaces."""
    (keyword,) = (parameter for parameter in get_option_specs(svmd.ModelOptions) if parameter.name == option)
    (flag,) = (parameter for parameter in COMMANDS["train"].params if parameter.name == option)
    comment = re.search(rf"((?: *//.*\n)+) *optional string {option} =", (ROOT / PROTO).read_text())[1]
    interfaces = {
        SOLVER: set(get_args(Options.model_fields[option].annotation)),
        SDK: set(keyword.choices),
        f"the help for --{option}": set(re.findall(r"\w+", flag.help.partition("One of")[2])),
        f"the comment in {PROTO}": set(re.findall(r'"(\w+)"', comment)),
        DOCS: get_documented_names(f"`{option}`"),
    }
    return find_mismatches(option, interfaces)


def test_every_interface_has_every_option():
    lines = (
        find_option_mismatches() + find_client_mismatches() + find_command_mismatches() + find_estimator_mismatches()
    )
    lines += find_choice_mismatches("kernel") + find_choice_mismatches("algorithm")
    assert not lines, "\n".join(lines)


def test_a_mismatch_names_the_interface():
    lines = find_mismatches("kernel", {"the solver": {"rbf", "new"}, "the docs": {"rbf"}})
    assert lines == ["the kernel 'new' is in the solver, but is missing from the docs"]
