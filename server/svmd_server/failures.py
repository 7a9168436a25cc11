"""Conversion of any exception to an error that can be sent to a client."""

import errno

import structlog

from svmd_table.errors import LimitExceeded, StorageFull, SvmdError

log = structlog.get_logger()
DISK_FULL_MESSAGE = "the server's disk is full; free some space, or delete old versions"
RESTORE_ADVICE = "restore it from a backup, or train again"  # For a missing or corrupt file, not an inaccessible one.
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # A full disk, an exceeded quota, and a file size limit.


def to_service_error(error: Exception) -> SvmdError:
    """Return the error to send to the client. An unexpected exception is logged, and only its type is disclosed."""
    if isinstance(error, SvmdError):
        return error
    if isinstance(error, MemoryError):
        return LimitExceeded("the server ran out of memory; use fewer rows, or a smaller cache_size")
    if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
        return StorageFull(DISK_FULL_MESSAGE)
    log.error("unexpected error", exc_info=error)
    return SvmdError(f"internal error: unexpected {type(error).__name__}; see the server's log for the traceback")
