"""The entry point: help, exit codes and lazy imports."""

import re
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from svmd_cli.commands import server as server_commands  # noqa: F401  Importing registers its commands.
from svmd_cli.main import app
from tests.servers import find_free_port


def test_errors_are_one_line_with_a_specific_exit_code(svmd, name, tmp_path):
    text = (tmp_path / "train.csv").read_text().splitlines()
    text[30] = "30,R-x,sat at row 900,40,Dream,Adelie"
    (tmp_path / "stray.csv").write_text("\n".join(["A title", "", *text]))
    assert "'sat at row 900' at line 33" in svmd("train", name, "stray.csv", "--label", "species", exit_code=2)
    assert "--label" in svmd("train", name, "train.csv", exit_code=2)
    assert "No such file" in svmd("train", name, "absent.csv", exit_code=2)
    assert "no model named" in svmd("describe", name, exit_code=3)
    assert "svmd serve" in svmd("models", "--server", f"127.0.0.1:{find_free_port()}", exit_code=4)


def test_client_commands_import_no_solver(server):
    command = [sys.executable, "-X", "importtime", "-m", "svmd_cli", "models", "--server", server.target]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "grpc" in imported
    assert not imported & {"numba", "scipy", "sklearn", "sqlalchemy", "pyarrow", "arff", "matplotlib"}


def get_output(*arguments):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    return result.output


def test_version_flag():
    assert get_output("--version") == f"svmd {version('svmd')}\n"


def test_help_lists_the_common_commands_first():
    names = re.findall(r"^  ([a-z][a-z-]+)  ", get_output("--help"), re.MULTILINE)
    assert names[:4] == ["demo", "serve", "train", "predict"]
    assert len(names) == len(app.registered_commands)


@pytest.mark.parametrize("command", ["train", "alias", "serve", "export"])
def test_help_has_an_example_and_no_python_types(command):
    text = get_output(command, "--help")
    assert f"Example: svmd {command}" in text
    assert not re.search(r"<\w+>|\{\w+\}|None", text)
