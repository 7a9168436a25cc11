"""The job lifecycle, through the SDK. The cluster tests also run these on replicas."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from svmd import Conflict, DeadlineExceeded, JobCancelled, NotFound
from tests.reference import make_blobs
from tests.server.slow_jobs import SLOW_DATA, SLOW_OPTIONS, submit_slow_job

X, Y = make_blobs()


def test_a_job_reports_progress_and_can_be_cancelled(client, name):
    job = submit_slow_job(client, name)
    status = job.status()
    assert (status.state, status.stage, status.total, status.attempts) == ("running", "training", 1, 1)
    with pytest.raises(DeadlineExceeded, match="did not finish within"):
        job.wait(timeout=0.05)
    queued_job = client.submit(name, X, Y)
    assert job.cancel().state == "cancelled"
    with pytest.raises(JobCancelled):
        client.job(job.id).wait()
    assert queued_job.wait().version == 1
    assert queued_job.cancel().state == "succeeded"
    assert [(status.state, status.version) for status in client.jobs(name)] == [("succeeded", 1), ("cancelled", None)]


def test_a_job_fails_at_its_deadline(client, name):
    with pytest.raises(DeadlineExceeded, match="deadline"):
        client.train(name, *SLOW_DATA, **SLOW_OPTIONS, deadline=0.5)


def test_repeated_request_id_creates_a_single_job(client, name):
    with ThreadPoolExecutor(4) as pool:
        jobs = list(pool.map(lambda _: client.submit(name, X, Y, request_id=name), range(4)))
    assert {job.id for job in jobs} == {status.id for status in client.jobs(name)} == {jobs[0].id}
    assert list(jobs[0].watch())[-1].version == 1
    with pytest.raises(Conflict, match="another model"):
        client.submit("other", X, Y, request_id=name)
    with pytest.raises(Conflict, match="another shape"):
        client.submit(name, X[1:], Y[1:], request_id=name)
    with pytest.raises(Conflict, match="another set of options"):
        client.submit(name, X, Y, C=5, request_id=name)
    with pytest.raises(Conflict, match="other data"):
        client.submit(name, X + 1, Y, request_id=name)
    with pytest.raises(Conflict, match="other data"):
        client.submit(name, X, Y[::-1], request_id=name)
    assert len({client.submit(name, X, Y, like=name, tol=0.1, request_id=f"{name}-2").id for _ in range(2)}) == 1


def test_versions_are_numbered_in_submission_order(client, name):
    jobs = [client.submit(name, *make_blobs(row_count, spread=3.0)) for row_count in (6000, 10, 10, 10)]
    assert [job.wait().version for job in jobs] == [1, 2, 3, 4]


def test_an_unknown_job_is_not_found(client):
    with pytest.raises(NotFound):
        client.job("nothing").wait()
