"""Control characters from a data file are escaped on a terminal and in a plot."""

import os
import pty
import subprocess
from xml.etree import ElementTree

import pytest

from tests.servers import COMMAND

ESCAPE = "\x1b[2J"


@pytest.fixture
def model_name(svmd, name, tmp_path):
    """The name of a model that has an ANSI escape sequence in a label and in a column's name."""
    (tmp_path / "escape.csv").write_text(f"a{ESCAPE},b,label\n0.5,1.5,x{ESCAPE}\n9.5,7.5,y\n")
    svmd("train", name, "escape.csv")
    return name


def test_control_characters_are_escaped_on_a_terminal(svmd, model_name, server, tmp_path):
    controller_fd, terminal_fd = pty.openpty()
    command = [*COMMAND, "predict", model_name, "escape.csv", "--server", server.target]
    subprocess.run(command, stdout=terminal_fd, cwd=tmp_path, check=True)
    output = os.read(controller_fd, 1000).decode()
    os.close(terminal_fd)
    os.close(controller_fd)
    assert output.split() == ["label", "x\\x1b[2J", "y"]
    assert svmd("predict", model_name, "escape.csv").split() == ["label", f"x{ESCAPE}", "y"]


@pytest.mark.parametrize("kind", ["regions", "confusion"])
def test_control_characters_are_escaped_in_an_svg(svmd, model_name, tmp_path, kind):
    svmd("plot", model_name, "escape.csv", "--kind", kind, "--out", "plot.svg")
    ElementTree.parse(tmp_path / "plot.svg")
    assert "x\\x1b[2J" in (tmp_path / "plot.svg").read_text()
