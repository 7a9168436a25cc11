"""Helpers for tests that need no server: a data directory from an earlier release, and an in-process job queue."""

import shutil
import subprocess
import sys
from pathlib import Path

from svmd.v1.job_pb2 import Job, JobSpec
from svmd_server.jobs import JobQueue
from svmd_server.jobs.messages import MemoryEstimate
from svmd_server.registry import Caller, Store, versions
from svmd_server.settings import Settings

ADMIN = Caller("", is_admin=True)
_RELEASED_DATA_DIR = Path(__file__).parent / "fixtures" / "stored-1" / "data"
RELEASED_VERSION_COUNT = len(list(_RELEASED_DATA_DIR.glob("blobs/*.model")))

# Runs the `svmd` command in a process that kills itself just before a backup copies its third blob.
_KILL_BEFORE_THIRD_BLOB = """
import itertools, os, signal
from svmd_cli.main import main
from svmd_server.registry.backup import _BlobCopier

copy_blob = _BlobCopier._copy_blob
call_numbers = itertools.count(1)

def copy_blob_or_kill(*arguments):
    if next(call_numbers) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    copy_blob(*arguments)

_BlobCopier._copy_blob = copy_blob_or_kill
main()
"""


def copy_released_data_dir(path):
    """Copy a data directory that has a dozen models, and one queued job with its upload."""
    return shutil.copytree(_RELEASED_DATA_DIR, path)


def get_model_path(data_dir, name):
    """Return the model file of the version that `name` resolves to."""
    store = Store(Settings(data_dir=data_dir))
    blob_key = versions.resolve_version(store.database.read, name).blob_key
    store.database.engine.dispose()
    return data_dir / "blobs" / blob_key


def run_interrupted_backup(*arguments):
    command = [sys.executable, "-c", _KILL_BEFORE_THIRD_BLOB, "backup", *map(str, arguments)]
    assert subprocess.run(command).returncode < 0


class Registry:
    """One server's store and job queue, without the server."""

    def __init__(self, **settings):
        self.settings = Settings(**settings)
        self.store: Store = Store(self.settings)
        self.queue: JobQueue = JobQueue(self.store, self.settings)

    def submit_job(self, name="m", memory_bytes=1, **spec_fields):
        estimate = MemoryEstimate.from_peak(memory_bytes)
        return self.queue.submit_job(JobSpec(name=name, **spec_fields), b"an upload", ADMIN, "a fingerprint", estimate)

    def claim_job(self):
        return self.queue.claim_job(lambda _memory_bytes: True)

    def finish_job(self, claim):
        """Finish a job with a version, whose model file must already be stored."""
        self.queue.finish_job(claim, Job(version={"rows": 1}))

    def publish_version(self, name="m"):
        """Submit, claim and finish a job. Return the number of its version."""
        job = self.submit_job(name)
        claim = self.claim_job()
        self.store.blobs.put(claim.lease, b"a model")
        self.finish_job(claim)
        self.queue.drop_claim(claim)
        return self.queue.get_job(job.id).version.version
