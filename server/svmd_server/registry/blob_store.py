"""Key-value storage for model files and uploads, in a local directory or a cloud object store."""

import errno
import fcntl
import io
import math
import mmap
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import from_url

from svmd_server.failures import DISK_FULL_ERRNOS, DISK_FULL_MESSAGE, RESTORE_ADVICE
from svmd_server.registry.backends import get_first_line
from svmd_table.errors import DataLoss, PermissionDenied, StorageFull, Unavailable


class BlobStore(ABC):
    """The interface of a blob store.

    Only an outage raises `Unavailable`, which callers retry. A failure that is specific to a blob raises another error.
    """

    @abstractmethod
    def put(self, key: str, data: bytes | IO[bytes]) -> None:
        """Store a blob. It is durable once this returns."""

    @abstractmethod
    def get(self, key: str, mapped: bool = False) -> memoryview:
        """Return a blob's content. Raises `DataLoss` if it is missing or unreadable.

        With `mapped`, a local file is memory-mapped. An I/O error then kills the process, so only workers use it.
        """

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete a blob if it exists."""

    @abstractmethod
    def is_empty(self) -> bool:
        """Return whether the location contains no files, including those of other applications."""

    def read_bytes(self, key: str) -> bytes:
        """Return a blob's content as `bytes`, without a second copy of a local file."""
        view = self.get(key)
        return view.obj if isinstance(view.obj, bytes) else bytes(view)


def open_blob_store(location: Path | str) -> BlobStore:
    """Open the blob store at `location`, which is a directory or a URL."""
    if isinstance(location, Path):
        return LocalBlobStore(location)
    url = urlsplit(location)
    if url.scheme == "file" and url.netloc in ("", "localhost"):
        return LocalBlobStore(Path(unquote(url.path)))
    return CloudBlobStore(location)


# Local storage

_TEMPORARY_SEPARATOR = "#"  # A file that is being written is named "<final name>#<pid>".
_UNREADABLE_ERRNOS = (errno.EACCES, errno.EPERM, errno.EIO, errno.EISDIR)  # Permanent errors of a single file.


def _flush_to_drive(descriptor: int) -> None:
    # On macOS, fsync(2) leaves the data in the drive's cache. F_FULLFSYNC, which exists only there, flushes it.
    full_sync = getattr(fcntl, "F_FULLFSYNC", None)
    if full_sync is not None:
        with suppress(OSError):  # Some file systems do not support it. SQLite has the same fallback.
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


def sync_to_disk(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to the drive."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush_to_drive(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes | IO[bytes], mode: int = 0o666) -> None:
    """Write a file atomically. It is durable once this returns."""
    temporary_path = path.with_name(f"{path.name}{_TEMPORARY_SEPARATOR}{os.getpid()}")
    source = io.BytesIO(data) if isinstance(data, bytes) else data
    try:
        with open(temporary_path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            shutil.copyfileobj(source, file)
        sync_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    sync_to_disk(path.parent)


def is_empty_directory(path: Path) -> bool:
    """Return whether the directory is empty, apart from the lost+found that mkfs creates."""
    return all(entry.name == "lost+found" for entry in path.iterdir())


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise PermissionDenied(f"the server's user needs permission to write {error.filename}") from None
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:
            raise StorageFull(DISK_FULL_MESSAGE) from None
        raise Unavailable(f"the blob store cannot be reached: {error.strerror}") from None


class LocalBlobStore(BlobStore):
    """A blob store in a directory on a local or mounted disk."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory

    def put(self, key: str, data: bytes | IO[bytes]) -> None:
        with _translate_os_errors():
            write_atomically(self._directory / key, data)

    def get(self, key: str, mapped: bool = False) -> memoryview:
        with _translate_os_errors():
            try:
                with (self._directory / key).open("rb") as file:
                    can_map = mapped and file.peek(1)  # An empty file cannot be mapped.
                    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if can_map else file.read())
            except FileNotFoundError:
                raise DataLoss(f"the stored file {key} is missing; {RESTORE_ADVICE}") from None
            except OSError as error:
                if error.errno in _UNREADABLE_ERRNOS:
                    raise DataLoss(f"the stored file {key} cannot be read: {error.strerror}") from None
                raise

    def delete(self, key: str) -> None:
        with _translate_os_errors():
            try:
                (self._directory / key).unlink()
            except FileNotFoundError:  # An interrupted write may have left a temporary file.
                for temporary_path in self._directory.glob(f"{key}{_TEMPORARY_SEPARATOR}*"):
                    temporary_path.unlink(missing_ok=True)

    def is_empty(self) -> bool:
        return is_empty_directory(self._directory)


# Cloud storage

_RETRY_CONFIG: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=5)}
_ACCESS_ERRORS = (PermissionDeniedError, UnauthenticatedError)  # HTTP 403 and 401.
_MEBIBYTE = 1 << 20

# A download may take any time, provided that it never stalls for this long. This is obstore's default timeout.
STALL_TIMEOUT_SECONDS = 30
_DOWNLOAD_TIMEOUT_SECONDS = 7 * 86400  # obstore's timeout for a whole request cannot be disabled.

# obstore cannot distinguish a slow upload from a stalled one. So uploads are multipart with low concurrency, and each
# request's timeout is the time to send the concurrent parts over a very slow link, plus the stall timeout.
_PART_BYTES = 5 * _MEBIBYTE  # The minimum that S3 accepts.
_MAX_CONCURRENT_PARTS = 2
UPLOAD_SECONDS_PER_MEBIBYTE = 16  # 0.5 Mbit/s.

# The options of obstore's HTTP client that can be set by environment variables, such as AWS_ALLOW_HTTP.
_CLIENT_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "http1_only",
    "http2_only",
    "pool_idle_timeout",
    "pool_max_idle_per_host",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "user_agent",
)
_VARIABLE_PREFIX_BY_SCHEME = {"gs": "GOOGLE", "az": "AZURE", "azure": "AZURE", "abfs": "AZURE", "abfss": "AZURE"}


def _read_client_options(url: str) -> dict[str, str]:
    """Read the client options from the environment. obstore ignores the environment if it is passed any option."""
    prefix = _VARIABLE_PREFIX_BY_SCHEME.get(urlsplit(url).scheme, "AWS")
    variables = {option: f"{prefix}_{option.upper()}" for option in _CLIENT_OPTIONS}
    return {option: os.environ[variable] for option, variable in variables.items() if variable in os.environ}


@contextmanager
def _translate_network_errors(message: str = "the blob store cannot be reached") -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise Unavailable(f"{message}: {get_first_line(error):.300}") from None


def _get_byte_count(data: bytes | IO[bytes]) -> int:
    if isinstance(data, bytes):
        return len(data)
    byte_count = data.seek(0, io.SEEK_END)
    data.seek(0)
    return byte_count


class CloudBlobStore(BlobStore):
    """A blob store in S3, Google Cloud Storage or Azure. Credentials come from the provider's environment variables."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._client = self._create_client(timeout=_DOWNLOAD_TIMEOUT_SECONDS, read_timeout=STALL_TIMEOUT_SECONDS)
        self._upload_clients: dict[int, Any] = {}  # Keyed by the mebibytes that the client's timeout allows for.

    def _create_client(self, **timeouts: float) -> Any:
        options: Any = _read_client_options(self._url)
        options |= {name: timedelta(seconds=seconds) for name, seconds in timeouts.items()}
        return from_url(self._url, client_options=options, retry_config=_RETRY_CONFIG)

    def _get_upload_client(self, byte_count: int) -> Any:
        """Return a client whose timeout is sufficient for each request of an upload of `byte_count` bytes."""
        mebibytes = math.ceil(min(byte_count, _MAX_CONCURRENT_PARTS * _PART_BYTES) / _MEBIBYTE)
        if mebibytes not in self._upload_clients:
            timeout = STALL_TIMEOUT_SECONDS + mebibytes * UPLOAD_SECONDS_PER_MEBIBYTE
            self._upload_clients[mebibytes] = self._create_client(timeout=timeout)
        return self._upload_clients[mebibytes]

    def put(self, key: str, data: bytes | IO[bytes]) -> None:
        with _translate_network_errors():
            try:
                client = self._get_upload_client(_get_byte_count(data))
                client.put(key, data, chunk_size=_PART_BYTES, max_concurrency=_MAX_CONCURRENT_PARTS)
            except _ACCESS_ERRORS:
                raise PermissionDenied(
                    f"the blob store denied writing {key}: the server needs valid credentials "
                    "with write permission (on S3, s3:PutObject)"
                ) from None
            except FileNotFoundError:
                raise DataLoss(f"{key} cannot be stored, because the bucket does not exist") from None

    def get(self, key: str, mapped: bool = False) -> memoryview:
        with _translate_network_errors():
            try:
                return memoryview(self._client.get(key).bytes())
            except _ACCESS_ERRORS:
                raise DataLoss(
                    f"the blob store denied reading {key}: the server lacks valid credentials with read permission "
                    "(on S3, s3:GetObject), or the file is missing and the server lacks s3:ListBucket"
                ) from None
            except FileNotFoundError:
                raise DataLoss(f"the stored file {key}, or its bucket, is missing; {RESTORE_ADVICE}") from None

    def delete(self, key: str) -> None:
        with _translate_network_errors(), suppress(FileNotFoundError):
            try:
                self._client.delete(key)
            except _ACCESS_ERRORS:
                raise PermissionDenied(
                    f"the blob store denied deleting {key}: the server needs valid credentials "
                    "with delete permission (on S3, s3:DeleteObject)"
                ) from None

    def is_empty(self) -> bool:
        # obstore raises a generic error when a listing is denied.
        with _translate_network_errors("the bucket cannot be listed, which on S3 requires s3:ListBucket"):
            return not next(iter(self._client.list(chunk_size=1)), None)
