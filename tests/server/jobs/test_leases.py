"""Leases under process pauses, outages and clock skew. The cluster tests also run these on PostgreSQL."""

import time

import pytest

from svmd import Unavailable
from svmd.v1.job_pb2 import JOB_STATE_FAILED, JOB_STATE_QUEUED, JOB_STATE_RUNNING, Progress
from svmd_server.registry import schema, versions
from tests.registries import Registry

DAY_SECONDS = 86400


@pytest.fixture
def registry_settings(tmp_path):
    """Return the settings that the servers of one test share."""
    return {"data_dir": tmp_path}


@pytest.fixture
def owner(registry_settings):
    return Registry(**registry_settings, lease_seconds=600)


@pytest.fixture
def other(registry_settings):
    return Registry(**registry_settings, lease_seconds=600)


def simulate_day_long_pause(registry):
    """Shift the stored times as if no server had run for a day."""
    jobs = schema.jobs
    with registry.store.database.write() as transaction:
        transaction.execute(
            jobs.update().values(lease_ends=jobs.c.lease_ends - DAY_SECONDS, deadline=jobs.c.deadline - DAY_SECONDS)
        )
        transaction.execute(schema.garbage.update().values(due=schema.garbage.c.due - DAY_SECONDS))


def shift_clock(patch, offset):
    real_time = time.time
    patch.setattr(time, "time", lambda: real_time() + offset)


def test_paused_server_keeps_its_lease_and_model_blob(owner: Registry):
    job = owner.submit_job()
    claim = owner.claim_job()
    owner.store.blobs.put(claim.lease, b"a model")
    simulate_day_long_pause(owner)
    owner.queue.expire_jobs()
    owner.store.collect_garbage()
    owner.finish_job(claim)
    assert owner.queue.get_job(job.id).attempts == 1
    blob_key = versions.resolve_version(owner.store.database.read, "m").blob_key
    assert bytes(owner.store.blobs.get(blob_key)) == b"a model"


def test_another_server_requeues_a_job_with_an_expired_lease(owner: Registry, other: Registry):
    job = owner.submit_job()
    claim = owner.claim_job()
    simulate_day_long_pause(owner)
    other.queue.expire_jobs()
    assert other.queue.get_job(job.id).state == JOB_STATE_QUEUED
    assert not owner.queue.renew_lease(claim, Progress())


def test_lease_of_a_dropped_claim_expires(owner: Registry):
    job = owner.submit_job()
    owner.queue.drop_claim(owner.claim_job())
    simulate_day_long_pause(owner)
    owner.queue.expire_jobs()
    assert owner.queue.get_job(job.id).state == JOB_STATE_QUEUED


def test_pause_does_not_extend_a_deadline(owner: Registry):
    job = owner.submit_job(deadline_seconds=600)
    owner.claim_job()
    simulate_day_long_pause(owner)
    owner.queue.expire_jobs()
    assert owner.queue.get_job(job.id).state == JOB_STATE_FAILED


def test_owner_has_a_grace_period_after_an_outage(owner: Registry, other: Registry, monkeypatch):
    def raise_unavailable(_query):
        raise Unavailable("the database is down")

    owner.submit_job()
    claim = owner.claim_job()
    simulate_day_long_pause(owner)
    with monkeypatch.context() as patch:
        patch.setattr(other.store.database, "read", raise_unavailable)
        with pytest.raises(Unavailable):
            other.queue.expire_jobs()
    other.queue.expire_jobs()
    assert owner.queue.renew_lease(claim, Progress())


@pytest.mark.parametrize(
    ("owner_offset", "other_offset"), [(-DAY_SECONDS, 0), (0, DAY_SECONDS)], ids=["behind", "ahead"]
)
def test_clock_skew_does_not_expire_leases_or_blobs(
    owner: Registry, other: Registry, monkeypatch, owner_offset, other_offset
):
    with monkeypatch.context() as patch:
        shift_clock(patch, owner_offset)
        job = owner.submit_job(deadline_seconds=600)
        owner.claim_job()
        with owner.store.database.write() as transaction:
            owner.store.reserve_blob(transaction, "being-written")
    shift_clock(monkeypatch, other_offset)
    other.queue.expire_jobs()
    other.store.collect_garbage()
    assert other.queue.get_job(job.id).state == JOB_STATE_RUNNING
    with other.store.database.write() as transaction:
        other.store.commit_blob(transaction, "being-written")
