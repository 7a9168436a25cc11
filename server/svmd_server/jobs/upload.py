"""Receiving the data of a Train request: validation, spooling to disk, fingerprinting and the memory estimate."""

import hashlib
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from svmd.v1 import service_pb2 as pb
from svmd.v1.job_pb2 import JobSpec, Shape
from svmd.wire.rows import read_chunk
from svmd_server.converters import to_training_config
from svmd_server.jobs.memory_estimate import JobSize, TableProfile, measure_matrix, measure_table
from svmd_server.jobs.messages import MemoryEstimate
from svmd_server.jobs.stored_upload import UploadWriter, join_chunks
from svmd_server.limits import Limits
from svmd_solver.inputs import as_matrix, check_targets
from svmd_solver.pipeline import to_solver_rows
from svmd_solver.preprocessing import PreprocessingMode, check_labels
from svmd_table import Array, Csr, DataSet, Rows, Table
from svmd_table.errors import InvalidInput

_MAX_IN_MEMORY_BYTES = 16 << 20  # A larger upload is spooled to disk.
# The fields of a JobSpec that do not affect the model, and that a retry may therefore change.
_IGNORED_FIELDS = ("request_id", "deadline_seconds", "tags", "shape")


def _get_named_arrays(chunk: DataSet) -> dict[str, Array | None]:
    """Return a chunk's arrays, whose concatenations by name do not depend on the chunk boundaries."""
    rows = chunk.rows
    if isinstance(rows, Table):
        arrays = {f"column {name}": column for name, column in rows.columns.items()}
    elif isinstance(rows, Csr):
        arrays = {
            f"sparse values of width {rows.shape[1]}": rows.data,
            "column indices": rows.indices.astype(np.int64),
            "row lengths": np.diff(rows.indptr).astype(np.int64),
        }
    else:
        arrays = {"dense values": rows}
    return {**arrays, "labels": chunk.labels, "sample_weight": chunk.sample_weight, "groups": chunk.groups}


class RequestFingerprint:
    """An incremental SHA-256 of a job's spec and data, which distinguishes a retry from a reused request_id."""

    def __init__(self, spec: JobSpec) -> None:
        spec = JobSpec.FromString(spec.SerializeToString())
        for field_name in _IGNORED_FIELDS:
            spec.ClearField(field_name)
        self._spec = spec.SerializeToString(deterministic=True)
        self._hashes = defaultdict[str, "hashlib._Hash"](hashlib.sha256)

    def add_chunk(self, chunk: DataSet) -> None:
        for name, array in _get_named_arrays(chunk).items():
            if array is None or not array.size:
                continue
            array_hash = self._hashes[repr((name, array.dtype.str, array.shape[1:]))]
            if array.dtype == object:
                array_hash.update(f"{repr(array.tolist())[1:-1]}, ".encode())
            else:
                array_hash.update(array.ravel().view(np.uint8).data)

    def compute_digest(self) -> str:
        array_digests = sorted((key, array_hash.digest()) for key, array_hash in self._hashes.items())
        return hashlib.sha256(repr((self._spec, array_digests)).encode()).hexdigest()


def _get_chunk_schema(chunk: DataSet) -> object:
    """Return what all chunks must share: the type of rows, the column names or the width, and the absent fields."""
    rows = chunk.rows
    columns = sorted(rows.columns) if isinstance(rows, Table) else rows.shape[1]
    return type(rows), columns, [field is None for field in chunk]


def _count_entries(rows: Rows) -> int:
    if isinstance(rows, Table):
        return sum(column.size for column in rows.columns.values())
    return len(rows.data) if isinstance(rows, Csr) else rows.size


class Upload:
    """An upload in progress. It validates each chunk on arrival, and keeps no feature values in memory."""

    def __init__(self, spec: JobSpec, limits: Limits, spool_directory: Path) -> None:
        self.spec = spec
        self.fingerprint = RequestFingerprint(spec)
        self._spool_directory = spool_directory
        self._temporary_files: list[IO[bytes]] = []
        self.file = self._create_temporary_file()
        self.columns: list[str] | None = None  # None for a matrix.
        self._limits = limits
        self._writer = UploadWriter(self.file, self._create_temporary_file)
        self._received = Shape()
        self._table_profile = TableProfile()
        self._chunks: list[DataSet] = []  # Only their labels, weights and groups.
        self._schema: object = None
        self._is_sparse = False

    def _create_temporary_file(self) -> IO[bytes]:
        file = tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES, dir=str(self._spool_directory))  # noqa: SIM115
        self._temporary_files.append(file)
        return file

    def _has_too_many_rows(self) -> bool:
        declared_rows = self.spec.shape.rows  # Only a single-chunk upload may omit this.
        return self._received.rows > declared_rows if declared_rows else bool(self._chunks)

    def add_chunk(self, request: pb.TrainRequest, serialized_request: bytes) -> None:
        """Validate and spool the chunk in `request`."""
        chunk = read_chunk(request.chunk)
        rows = chunk.rows
        received = self._received
        schema = _get_chunk_schema(chunk)
        if self._schema not in (None, schema):
            raise InvalidInput(f"the chunk at row {received.rows} has different columns or fields than the first chunk")
        if isinstance(rows, Table):
            self.columns = list(rows.columns)
            self._table_profile.add_chunk(rows)
        else:
            as_matrix(to_solver_rows(rows), first_row=received.rows)  # Raises for invalid values, such as NaN.
        self._schema = schema
        self._is_sparse = isinstance(rows, Csr)
        received.width = rows.shape[1]
        received.rows += rows.shape[0]
        received.entries += _count_entries(rows)
        received.size_bytes += len(serialized_request)
        self._limits.check_shape(self.spec, received)
        if self._has_too_many_rows():
            raise InvalidInput(f"the upload has more rows than the {self.spec.shape.rows} that its shape declares")
        self._chunks.append(chunk._replace(rows=None))
        self._writer.add_chunk(chunk, serialized_request)
        self.fingerprint.add_chunk(chunk)

    def finish(self) -> MemoryEstimate:
        """Validate the complete upload, fill in `spec.shape`, finalize `file`, and return the job's memory estimate."""
        received = self._received
        declared = self.spec.shape
        if self._schema is None:
            raise InvalidInput("the upload has no rows")
        if declared.rows not in (0, received.rows) or declared.width not in (0, received.width):
            raise InvalidInput(
                f"the declared shape is {declared.rows} by {declared.width}, "
                f"but the upload is {received.rows} by {received.width}"
            )
        data = join_chunks(self._chunks)
        plan = to_training_config(self.spec).resolve(self.columns is not None, data.labels)
        options = plan.options
        if options.is_precomputed and self._is_sparse:
            raise InvalidInput("a precomputed kernel cannot be sparse")
        labels = plan.parse_targets(data.labels)
        classes = check_targets((received.rows, received.width), labels, data.sample_weight, options).classes
        check_labels(classes.tolist())
        declared.CopyFrom(received)
        if self.columns is None:
            size = measure_matrix(self.spec, plan, self._is_sparse, self._writer.is_mappable)
        else:
            is_automatic = plan.preprocessing_mode is PreprocessingMode.AUTOMATIC
            size = measure_table(self.spec, self._table_profile.estimate_encoded_size(self.spec.columns, is_automatic))
        has_zero_weights = data.sample_weight is not None and not data.sample_weight.all()
        estimate = JobSize(
            spec=self.spec,
            plan=plan,
            data=size,
            class_count=len(classes),
            reorders_rows=len(classes) > 2 or has_zero_weights,
            serving_process_count=self._limits.serving_process_count,
        ).estimate_memory()
        self._limits.check_memory(estimate.min_peak_bytes)
        self._writer.finish()
        return estimate

    def close(self) -> None:
        """Release the disk space and memory immediately, because a traceback may keep this object alive."""
        self._chunks.clear()
        for file in self._temporary_files:
            with suppress(OSError):  # On a full disk the final flush fails, but the file is still closed.
                file.close()
