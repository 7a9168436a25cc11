"""A job that runs long enough to be watched, cancelled or killed."""

from tests.reference import make_blobs

SLOW_DATA = make_blobs(150_000, 10, spread=30.0)
SLOW_OPTIONS = {"C": 1000, "gamma": 0.01, "n_jobs": 1}  # The fit takes minutes.


def submit_slow_job(client, name):
    """Submit the job, and return it once the solver has reported progress."""
    job = client.submit(name, *SLOW_DATA, **SLOW_OPTIONS)
    next(status for status in job.watch(120) if status.kkt_gap or status.finished)
    return job
