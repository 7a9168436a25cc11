"""The errors of the SDK, the server and the estimators. All are subclasses of `SvmdError`."""

from typing import NamedTuple, Self


class ErrorLocation(NamedTuple):
    """The row and column that caused an error. The fields are those of the `Place` message."""

    row: int
    column: str  # A table column's name, a matrix column's index, or empty.
    text_start: int  # The slice of the error message that names the row.
    text_stop: int


class SvmdError(Exception):
    """The base class of svmd's errors. `reason` is a stable identifier for programs; the message may change."""

    reason = "INTERNAL"

    def __init__(self, message: str = "", location: ErrorLocation | None = None) -> None:
        super().__init__(message)
        self.location = location


class InvalidInput(SvmdError, ValueError):
    """The data, an option, a name or a model file is invalid. Retrying will not help."""

    reason = "INVALID_INPUT"

    @classmethod
    def from_row(cls, row: int, problem: str, advice: str = "", column: str = "") -> Self:
        """Create the error whose message is `problem`, then "at row N", then `advice`."""
        prefix = f"{problem} at "
        row_text = f"row {row} (counting from 0)"
        return cls(prefix + row_text + advice, ErrorLocation(int(row), column, len(prefix), len(prefix + row_text)))

    @property
    def row(self) -> int | None:
        """The zero-based index of the invalid row, or None if the error is not about one row."""
        return None if self.location is None else self.location.row

    @property
    def column(self) -> str | None:
        """The invalid column: its name in a table, or its zero-based index in a matrix."""
        return None if self.location is None else self.location.column or None

    def with_row(self, row: int, row_text: str) -> Self:
        """Copy the error with a different `row`, written in the message as `row_text`, such as "line 12"."""
        if self.location is None:
            return self
        _, column, start, stop = self.location
        message = str(self)[:start] + row_text + str(self)[stop:]
        return type(self)(message, ErrorLocation(row, column, start, start + len(row_text)))

    def with_row_offset(self, offset: int) -> Self:
        """Convert an error about a chunk that starts at row `offset` to one about the whole data."""
        if self.row is None or not offset:
            return self
        return self.with_row(offset + self.row, f"row {offset + self.row}")


class NotFound(SvmdError):
    """There is no such model, version, alias or job."""

    reason = "NOT_FOUND"


class Conflict(SvmdError):
    """The call conflicts with the current state: a version is in use, or moving an alias would break clients."""

    reason = "CONFLICT"


class LimitExceeded(SvmdError):
    """The request exceeds one of the server's limits."""

    reason = "LIMIT_EXCEEDED"


class ReplyTooLarge(LimitExceeded):
    """The reply would exceed the message size limit. The SDK retries automatically with smaller batches."""

    reason = "REPLY_TOO_LARGE"


class Overloaded(LimitExceeded):
    """The server's queue is full. Retry later."""

    reason = "OVERLOADED"


class StorageFull(LimitExceeded):
    """The server's disk is full."""

    reason = "STORAGE_FULL"


class Unauthenticated(SvmdError):
    """The token is missing or unknown."""

    reason = "UNAUTHENTICATED"


class PermissionDenied(SvmdError):
    """The token's role does not allow the call."""

    reason = "PERMISSION_DENIED"


class Unavailable(SvmdError):
    """The server, or its database or store, cannot be reached. The SDK has already retried."""

    reason = "UNAVAILABLE"


class DeadlineExceeded(SvmdError, TimeoutError):
    """A call, a wait or a job timed out."""

    reason = "DEADLINE_EXCEEDED"


class DataLoss(SvmdError):
    """A stored file is missing or corrupt. Restore it from a backup, or retrain."""

    reason = "DATA_LOSS"


class JobFailed(SvmdError):
    """The job ended without a result."""

    reason = "JOB_FAILED"


class NotConverged(JobFailed):
    """The solver stalled or reached `max_iter`. The message suggests a fix."""

    reason = "NOT_CONVERGED"


class JobCancelled(JobFailed):
    """The job was canceled by a client."""

    reason = "JOB_CANCELLED"
