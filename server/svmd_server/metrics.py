"""The process-wide Prometheus metrics. api/metrics_endpoint.py adds those of each loaded model version.

Label cardinality is bounded by the API's methods, error reasons and job states.
"""

from prometheus_client import Counter, Gauge, Histogram

_CALL_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60)
_JOB_BUCKETS = (0.1, 1, 10, 60, 600, 3600)

CALL_SECONDS = Histogram("svmd_call_seconds", "Duration of API calls.", ["method"], buckets=_CALL_BUCKETS)
CALL_ERRORS = Counter("svmd_call_errors", "Failed API calls.", ["method", "reason"])
JOBS_FINISHED = Counter("svmd_jobs_finished", "Jobs that finished on this replica.", ["state"])
JOB_SECONDS = Histogram("svmd_job_seconds", "Duration of job attempts.", buckets=_JOB_BUCKETS)
JOBS = Gauge("svmd_jobs", "Queued and running jobs, on all replicas.", ["state"])
BATCHED_CALLS = Counter("svmd_batched_calls", "Prediction calls that were scored in a micro-batch.")
MODEL_LOADS = Counter("svmd_model_loads", "Model versions loaded into the cache.")
