"""The messages that a server sends to its worker process. It starts a job by sending its `JobClaim`.

The worker responds with `Progress` messages, and then with a `SvmdError`, or a `Job` that has only its result fields.
"""

from typing import NamedTuple


class MemoryEstimate(NamedTuple):
    """A job's estimated memory use. The field names are stored as JSON keys in the `jobs` table."""

    peak_bytes: int  # The peak if every row becomes a support vector. It is reserved, up to the server's limit.
    min_peak_bytes: int  # The peak with few support vectors. The job is rejected if this exceeds the limit.
    fit_bytes: int  # The peak while fitting one model at a time, without a kernel cache.
    retained_bytes: int = 0  # The part of `fit_bytes` that is still allocated while the model is saved.
    solver_row_bytes: int = 0  # The part of `fit_bytes` that the solver counts against its cache size.
    search_fit_bytes: int = 1  # The cost of each additional fit that a search runs in parallel.
    kernel_matrix_bytes: int = 0  # The maximum that one fit's kernel cache could use.

    @classmethod
    def from_peak(cls, peak_bytes: int) -> MemoryEstimate:
        """Return the estimate for a job that fits one model at a time, with half of `peak_bytes` for the cache."""
        return cls(peak_bytes, min_peak_bytes=peak_bytes, fit_bytes=peak_bytes // 2, search_fit_bytes=peak_bytes)


class JobClaim(NamedTuple):
    """One attempt at a job, by the server that holds its lease."""

    id: str
    lease: str  # The id of the lease, which is also the blob key under which this attempt writes its model.
    spec: bytes  # A JobSpec message.
    upload_key: str  # The blob key of the training data.
    estimate: MemoryEstimate
    spare_bytes: int = 0  # The memory that fitting may use in addition to `estimate.fit_bytes`.


class CancelRequest(NamedTuple):
    """Cancels the worker's current job."""
