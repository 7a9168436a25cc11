from contextlib import chdir

import pytest

from svmd_cli.readers.dataset import FileFormat
from svmd_cli.readers.loader import read_dataset
from tests.cli.runner import run_in_process
from tests.tables import make_birds


@pytest.fixture
def svmd(server, tmp_path):
    """A function that runs the command against the shared server, in a directory with train.csv and test.csv.

    It asserts `exit_code`, and returns stderr if the command failed or `stderr` is true, and otherwise stdout.
    """

    def run_command(*arguments, exit_code=0, stdin="", stderr=False):
        with chdir(tmp_path):
            result = run_in_process(arguments, stdin, env={"SVMD_SERVER": server.target})
        assert result.returncode == exit_code, result.stderr
        assert not exit_code or len(result.stderr.splitlines()) == 1
        return result.stderr if exit_code or stderr else result.stdout

    make_birds().to_csv(tmp_path / "train.csv", index=False)
    make_birds(seed=1).to_csv(tmp_path / "test.csv", index=False, sep=";", decimal=",")
    return run_command


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    """A function that reads text or bytes as a file. It takes `ReadOptions`, and `FileFormat` fields as keywords."""
    path = tmp_path_factory.mktemp("files") / "data"

    def read(content, options=None, **format_fields):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(path, FileFormat(**format_fields), options)

    return read
