"""The lease tests, with PostgreSQL's clock. They use the `registry_settings` fixture in this directory's conftest."""

from tests.server.jobs.test_leases import (  # noqa: F401
    other,
    owner,
    test_another_server_requeues_a_job_with_an_expired_lease,
    test_clock_skew_does_not_expire_leases_or_blobs,
    test_pause_does_not_extend_a_deadline,
    test_paused_server_keeps_its_lease_and_model_blob,
)
