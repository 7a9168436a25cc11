"""Size and memory limits, which are checked before a request's data is read."""

from svmd.v1 import job_pb2
from svmd_server.settings import Settings
from svmd_solver.runtime import get_memory_limit
from svmd_table.errors import LimitExceeded

MB = 1 << 20
_IDLE_PROCESS_BYTES = 300 * MB  # A serving or worker process: Python, its libraries and the compiled code.
# Lower bounds on a job's memory in addition to the upload itself. jobs/memory_estimate.py has the full estimate.
_MIN_BYTES_PER_ENTRY = 16
_MIN_BYTES_PER_ROW = 250
_MIN_BUDGETED_BYTES_PER_ROW = 100


class Limits:
    """The limits of `Settings` in bytes. Unset limits are derived from the available memory."""

    def __init__(self, settings: Settings) -> None:
        self.max_message_bytes = int(settings.max_message_mb * MB)
        self.max_upload_bytes = int(settings.max_upload_mb * MB)
        memory_bytes = get_memory_limit()
        self.model_cache_bytes = int(settings.model_cache_mb * MB) if settings.model_cache_mb else memory_bytes // 4
        self.max_pending_bytes = max(self.max_message_bytes, memory_bytes // 16)  # Of all requests in one process.
        self.serving_process_count = settings.processes
        process_bytes = (settings.processes + settings.workers) * _IDLE_PROCESS_BYTES
        # On a very small machine, or with a very large model cache, jobs still get a quarter of the memory.
        default_job_bytes = max(memory_bytes - self.model_cache_bytes - process_bytes, memory_bytes // 4)
        self.max_job_bytes = int(settings.max_job_mb * MB) if settings.max_job_mb else default_job_bytes

    def check_upload(self, size_bytes: int) -> None:
        if size_bytes > self.max_upload_bytes:
            raise LimitExceeded(
                f"the upload exceeds the limit of {self.max_upload_bytes / MB:,.0f} MB (--max-upload-mb)"
            )

    def check_memory(self, required_bytes: int) -> None:
        if required_bytes > self.max_job_bytes:
            raise LimitExceeded(
                f"the request needs about {required_bytes / MB:,.0f} MB of memory, "
                f"over the limit of {self.max_job_bytes / MB:,.0f} MB (--max-job-mb)"
            )

    def check_shape(self, spec: job_pb2.JobSpec, shape: job_pb2.Shape) -> None:
        """Check a lower bound on the job's memory. A full estimate is possible only once the upload is complete."""
        self.check_upload(max(shape.size_bytes, shape.entries, shape.rows))
        data_bytes = max(shape.size_bytes, 4 * shape.entries)
        if spec.options.max_support_vectors or spec.like:
            self.check_memory(data_bytes + shape.rows * _MIN_BUDGETED_BYTES_PER_ROW)
        else:
            self.check_memory(data_bytes + shape.entries * _MIN_BYTES_PER_ENTRY + shape.rows * _MIN_BYTES_PER_ROW)
