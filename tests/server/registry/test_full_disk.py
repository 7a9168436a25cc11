"""Deleting versions works on a full disk."""

import fcntl
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from svmd import StorageFull
from svmd_solver import SVC
from tests.reference import make_blobs
from tests.servers import Server, wait_until

X, Y = make_blobs()
_MOUNT_SCRIPT = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && exec cat'


class SmallDisk(NamedTuple):
    """A small tmpfs, mounted in a private mount namespace."""

    mount_point: Path
    external_path: Path  # The mount point as seen from outside the namespace.
    command_prefix: list[str]  # Runs a command inside the namespace.

    def fill(self):
        """Use all free space, but not the reserve that a concurrent write of the server has temporarily released."""
        with (
            (self.external_path / "data" / "reserve").open("rb") as reserve,
            (self.external_path / "filler").open("ab", buffering=0) as filler,
            suppress(OSError),
        ):
            fcntl.flock(reserve, fcntl.LOCK_EX)
            while True:
                filler.write(bytes(4096))


@pytest.fixture
def disk(tmp_path):
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs Linux's unshare and nsenter")
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNT_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace_process:
        if not namespace_process.stdout.readline():
            pytest.skip("this system does not allow users to mount a tmpfs")
        command_prefix = ["nsenter", f"--target={namespace_process.pid}", "--user", "--mount", "--preserve-credentials"]
        yield SmallDisk(tmp_path, Path(f"/proc/{namespace_process.pid}/root{tmp_path}"), command_prefix)


@pytest.mark.parametrize("restart", [None, signal.SIGTERM, signal.SIGKILL], ids=["running", "stopped", "killed"])
def test_deleting_works_on_a_completely_full_disk(disk, restart):
    small = SVC().fit(X, Y)
    large = SVC().fit(*make_blobs(500, 200, spread=30.0))
    with Server(disk.mount_point / "data", wrapper=disk.command_prefix, workers=0) as server:
        with server.connect() as client:
            for _ in range(4):
                client.import_model("small", small)
            client.promote(client.import_model("large", large).ref)
            job = client.submit("waiting", X, Y)
        if restart:
            server.stop(restart)
        disk.fill()
        if restart:
            server.start()

        with server.connect() as client:
            with pytest.raises(StorageFull, match="delete"):
                client.import_model("more", large)
            for number in (1, 2, 3):
                disk.fill()  # This simulates another process that uses all freed space.
                client.delete(f"small:{number}")
            assert [version.version for version in client.versions("small")] == [4]
            assert client.job(job.id).cancel().state == "cancelled"
            client.remove_alias("large", "prod")
            client.delete("large")
            wait_until(lambda: len(list((disk.external_path / "data" / "blobs").iterdir())) == 1)
            assert client.import_model("small", small).version == 5


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs Linux's prlimit")
def test_deleting_works_at_the_file_size_limit(tmp_path):
    """As under a quota, the disk shows free space, but the write-ahead log cannot grow."""
    with Server(tmp_path / "data", workers=0) as server, server.connect() as client:
        for _ in range(3):
            client.import_model("m", SVC().fit(X, Y))
        size = (server.data_directory / "svmd.db-wal").stat().st_size
        psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_FSIZE, (size, size))
        client.delete("m")
        wait_until(lambda: server.list_blobs() == [])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_logging_to_a_full_device_does_not_raise():
    script = "import structlog; from svmd_server import logs; logs.configure('info'); structlog.get_logger().info('x')"
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(
            [sys.executable, "-c", f"{script}; print('continued')"], stderr=full, stdout=subprocess.PIPE
        )
    assert result.stdout == b"continued\n"
