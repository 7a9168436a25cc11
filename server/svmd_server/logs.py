"""Structured logging to stderr: JSON lines, or plain text on a terminal. Logs contain no user data or secrets."""

import os
import sys
import traceback
from contextlib import suppress
from typing import Any, TextIO, cast

import structlog


def _strip_exception_message(_logger: Any, _method_name: str, event: Any) -> Any:
    """Log only an exception's type and stack frames, because its message may quote user data."""
    if isinstance(error := event.pop("exc_info", None), BaseException):
        event["exception"] = "".join([*traceback.format_tb(error.__traceback__), type(error).__qualname__])
    return event


class _BestEffortStderr:
    """A stderr that ignores write errors, so that a full disk does not fail the request that would free space."""

    def write(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            sys.stderr.flush()


def log_compilation(code_name: str) -> None:
    """Log that Numba is compiling the "training" or "prediction" code, which makes the first start slow."""
    structlog.get_logger().info(f"compiling the {code_name} code for this machine; later starts reuse it")


def configure(level: str) -> None:
    """Configure logging for this process, with `level` as the minimum level."""
    # By default, gRPC writes a non-JSON line for each failed TLS handshake, such as those of `svmd health`.
    os.environ.setdefault("GRPC_VERBOSITY", "info" if level == "debug" else "error")
    renderer: Any = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    timestamper = structlog.processors.TimeStamper("iso")
    structlog.configure(
        [structlog.processors.add_log_level, timestamper, _strip_exception_message, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, _BestEffortStderr())),
    )
