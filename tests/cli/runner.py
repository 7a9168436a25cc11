"""Runs the command in the test process, which avoids an interpreter start for each call."""

import io
import os
import sys
from subprocess import CompletedProcess
from unittest import mock

from svmd_cli.main import main
from svmd_cli.readers.loader import read_stdin


def run_in_process(arguments, stdin="", env=None):
    """Call `main` with these arguments, this stdin and additional environment variables, and capture the result."""
    read_stdin.cache_clear()
    input_stream = io.TextIOWrapper(io.BytesIO(stdin.encode()))
    stdout = io.TextIOWrapper(io.BytesIO())
    stderr = io.StringIO()
    exit_code = 0
    with (
        mock.patch.multiple(sys, argv=["svmd", *arguments], stdin=input_stream, stdout=stdout, stderr=stderr),
        mock.patch.dict(os.environ, env or {}),
    ):
        try:
            main()
        except SystemExit as error:
            exit_code = error.code
    stdout.seek(0)
    return CompletedProcess(arguments, exit_code, stdout.read(), stderr.getvalue())
