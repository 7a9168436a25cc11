"""Conversion between svmd errors and gRPC statuses."""

from grpc import StatusCode

from svmd.v1.data_pb2 import Place
from svmd_table import errors
from svmd_table.errors import ErrorLocation, SvmdError

# The trailing metadata of a failed call: the error's reason and, if one row caused it, a `Place` message.
REASON_KEY = "svmd-reason"
LOCATION_KEY = "svmd-place-bin"

# If errors share a code, a status with that code and no reason maps to the first of them.
_STATUS_CODES: dict[type[SvmdError], StatusCode] = {
    SvmdError: StatusCode.INTERNAL,
    errors.InvalidInput: StatusCode.INVALID_ARGUMENT,
    errors.NotFound: StatusCode.NOT_FOUND,
    errors.Conflict: StatusCode.FAILED_PRECONDITION,
    errors.LimitExceeded: StatusCode.RESOURCE_EXHAUSTED,
    errors.ReplyTooLarge: StatusCode.RESOURCE_EXHAUSTED,
    errors.Overloaded: StatusCode.RESOURCE_EXHAUSTED,
    errors.StorageFull: StatusCode.RESOURCE_EXHAUSTED,
    errors.Unauthenticated: StatusCode.UNAUTHENTICATED,
    errors.PermissionDenied: StatusCode.PERMISSION_DENIED,
    errors.Unavailable: StatusCode.UNAVAILABLE,
    errors.DeadlineExceeded: StatusCode.DEADLINE_EXCEEDED,
    errors.DataLoss: StatusCode.DATA_LOSS,
    errors.JobFailed: StatusCode.ABORTED,
    errors.NotConverged: StatusCode.ABORTED,
    errors.JobCancelled: StatusCode.ABORTED,
}


def get_status_code(error: SvmdError) -> StatusCode:
    return next(_STATUS_CODES[base] for base in type(error).__mro__ if base in _STATUS_CODES)


def create_error(reason: str, message: str, code: StatusCode | None = None, location: Place | None = None) -> SvmdError:
    """Create the error with this `reason` or, if that is unknown, with this `code`."""
    error_types = [error_type for error_type in _STATUS_CODES if error_type.reason == reason]
    error_types += [error_type for error_type, status_code in _STATUS_CODES.items() if status_code == code]
    error_type = error_types[0] if error_types else SvmdError
    if location is None:
        return error_type(message)
    return error_type(message, ErrorLocation(location.row, location.column, location.text_start, location.text_stop))
