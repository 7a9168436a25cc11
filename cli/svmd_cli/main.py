"""The entry point. It loads the requested command, and converts errors to a one-line message and an exit code."""

import copy
import os
import sys

from typer import Typer

import svmd
from svmd_cli.app import app
from svmd_cli.commands import prediction, registry, training  # noqa: F401  Importing registers their commands.
from svmd_cli.output import print_note

# An error has the code of its nearest base class in this table. docs/files.md lists the codes.
_EXIT_CODES = {
    svmd.InvalidInput: 2,
    OSError: 2,
    svmd.NotFound: 3,
    svmd.Unavailable: 4,
    svmd.Conflict: 5,
    svmd.Unauthenticated: 6,
    svmd.PermissionDenied: 6,
    svmd.LimitExceeded: 7,
    svmd.SvmdError: 1,
}


def _select_app(first_argument: str) -> Typer:
    """Return an application with only the requested command if possible, to keep start-up fast.

    Typer inspects every registered command on each run, and `commands.server` imports the server's settings.
    """
    commands = [command for command in app.registered_commands if command.name == first_argument]
    if not commands and first_argument != "--version":
        from svmd_cli.commands import server  # noqa: F401

        return app
    selected_app = copy.copy(app)
    selected_app.registered_commands = commands
    return selected_app


def _format_error(error: svmd.SvmdError | OSError) -> str:
    if isinstance(error, svmd.SvmdError) or not error.filename:
        return str(error)
    return f"{error.filename}: {error.strerror}"


def main() -> None:
    selected_app = _select_app(sys.argv[1] if len(sys.argv) > 1 else "")
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        selected_app(prog_name="svmd")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (svmd.SvmdError, OSError) as error:
        print_note(_format_error(error))
        sys.exit(next(_EXIT_CODES[base] for base in type(error).__mro__ if base in _EXIT_CODES))
