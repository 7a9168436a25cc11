"""Real PostgreSQL, SeaweedFS, Dask and two replicas, on loopback."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import obstore.store
import psycopg
import pytest

from tests.servers import Server, find_free_port, wait_until

_EXEC_AS_NOBODY = "import os, pwd, sys; os.setuid(pwd.getpwnam('nobody').pw_uid); os.execv(sys.argv[1], sys.argv[1:])"
_PGBOUNCER = """
[databases]
* = host=127.0.0.1 port={postgres_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = {mode}
"""


def as_unprivileged_user(command):
    """Wrap `command` to run as `nobody` if this process is root, which PostgreSQL and PgBouncer do not allow.

    Popen's `user` argument makes it use fork instead of vfork. gRPC's fork handlers then run, and may abort the child.
    """
    prefix = [sys.executable, "-I", "-S", "-c", _EXEC_AS_NOBODY, "/usr/bin/env"] if os.geteuid() == 0 else []
    return [*prefix, *map(str, command)]


def _try_call(action):
    with suppress(Exception):
        action()
        return True


def create_database(url, name):
    """Wait for the PostgreSQL server at `url`, and create a database on it."""

    def create():
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")

    wait_until(lambda: _try_call(create))


class Cluster:
    """The services that replicas share. Each is a process that a test can stop and restart by name."""

    def __init__(self, directory, stack):
        self.directory = directory
        self.processes = {}
        self._stack = stack
        self._commands = {}
        self.postgres_port = find_free_port()
        self.s3_port = find_free_port()
        self.scheduler = f"tcp://127.0.0.1:{find_free_port()}"
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.s3_port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "svmd",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(),
        }
        directory.chmod(0o777)
        self.run_as_postgres(["initdb", "-U", "svmd", "-A", "trust", "-N", "postgres"])
        self.start_postgres("postgres", self.postgres_port)
        self._start_seaweedfs()
        self.start_dask(self.scheduler, "scheduler", ["worker-1", "worker-2"], ["--nthreads", 1, "--no-nanny"])
        wait_until(lambda: _try_call(self._create_bucket), 120)

    def run_as_postgres(self, command):
        subprocess.run(as_unprivileged_user(command), check=True, capture_output=True, cwd=self.directory)

    def start_postgres(self, name, port):
        """Start PostgreSQL on the data directory `name`."""
        self.start(name, as_unprivileged_user(["postgres", "-D", name, "-h", "127.0.0.1", "-p", port, "-k", ""]))

    def start_pgbouncer(self, mode):
        """Start PgBouncer in front of PostgreSQL, with default settings except for pool_mode. Return its port."""
        port = find_free_port()
        (self.directory / "users.txt").write_text('"svmd" ""\n')
        (self.directory / f"{mode}.ini").write_text(
            _PGBOUNCER.format(postgres_port=self.postgres_port, port=port, mode=mode)
        )
        self.start(f"pgbouncer-{mode}", as_unprivileged_user(["pgbouncer", f"{mode}.ini"]))
        wait_until(lambda: _try_call(lambda: psycopg.connect(f"postgresql://svmd@127.0.0.1:{port}/postgres").close()))
        return port

    def start_dask(self, address, scheduler, workers, worker_flags):
        """Start a Dask scheduler and workers. `scheduler` and `workers` are their process names."""
        dask = [sys.executable, "-m", "dask"]
        loopback_flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.start(scheduler, [*dask, "scheduler", "--port", address.split(":")[-1], *loopback_flags])
        for name in workers:
            self.start(name, [*dask, "worker", address, *worker_flags, *loopback_flags])

    def _start_seaweedfs(self):
        components = ("master", "volume", "filer", "s3")
        ports = {f"{component}.port{kind}": find_free_port() for component in components for kind in ("", ".grpc")}
        self._master = f"127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
        flags = {
            **ports,
            "dir": self.directory,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.port": self.s3_port,
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 128,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
        }
        self.start("seaweedfs", ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())])

    def run_weed_shell(self, command):
        shell = ["weed", "shell", f"-master={self._master}"]
        subprocess.run(shell, input=f"{command}\n".encode(), capture_output=True, timeout=20)

    def create_s3_client(self, prefix=None):
        """Return an S3 client with full permissions."""
        return obstore.store.S3Store(
            "svmd",
            prefix=prefix,
            **{name.lower(): value for name, value in self.env.items() if "HTTP" not in name},
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def _create_bucket(self):
        self.run_weed_shell("s3.bucket.create -name svmd")
        self.create_s3_client().put("probe", b"x")

    def start(self, name, command=None):
        """Start a process, or restart it with its previous command."""
        command = self._commands.setdefault(name, command)
        with (self.directory / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, cwd=self.directory, env=os.environ | self.env
            )
        self.processes[name] = process
        self._stack.callback(process.wait)
        self._stack.callback(process.send_signal, signal.SIGQUIT if "postgres" in command else signal.SIGKILL)

    def stop(self, name, signal_number=signal.SIGKILL):
        self.check_running()
        process = self.processes.pop(name)
        process.send_signal(signal_number)
        process.wait(30)

    def check_running(self):
        """Fail if a service has exited without being stopped."""
        for name, process in list(self.processes.items()):
            if process.poll() is not None:
                del self.processes[name]
                log = (self.directory / f"{name}.log").read_text()
                raise AssertionError(f"{name} exited with {process.returncode}: {log[-2000:]}")

    def create_storage(self, name):
        """Create an empty database, and return its URL and that of a bucket prefix, as settings."""
        url = f"postgresql://svmd@127.0.0.1:{self.postgres_port}"
        create_database(url, name)
        return {"database_url": f"{url}/{name}", "blob_url": f"s3://svmd/{name}"}

    def launch_replica(self, name, env=None, **settings):
        replica = Server(self.directory / name, self.env | (env or {}), **settings).launch()
        self._stack.callback(replica.__exit__)
        return replica


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Report a skipped test as failed if its module sets FAIL_ON_SKIP."""
    report = yield
    if report.skipped and getattr(item.module, "FAIL_ON_SKIP", False):
        report.outcome = "failed"
        report.longrepr = f"this test must run on the cluster, but was skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def cluster():
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        yield Cluster(Path(directory), stack)


@pytest.fixture(autouse=True)
def check_services(request):
    cluster = request.getfixturevalue("cluster") if "cluster" in request.fixturenames else None
    yield
    if cluster:
        cluster.check_running()


@pytest.fixture(scope="session")
def replicas(cluster):
    settings = cluster.create_storage("shared") | {"scheduler": cluster.scheduler}
    starting = [cluster.launch_replica(name, **settings) for name in "ab"]  # Their migrations race.
    return [replica.wait_ready() for replica in starting]


@pytest.fixture(scope="session")
def server(replicas):
    return replicas[0]


@pytest.fixture
def storage_urls(cluster, monkeypatch):
    """Return the URLs of a new database and bucket prefix, and put the S3 endpoint and keys in the environment."""
    for variable, value in cluster.env.items():
        monkeypatch.setenv(variable, value)
    return cluster.create_storage(f"test_{secrets.token_hex(6)}")


@pytest.fixture
def registry_settings(storage_urls, tmp_path):
    """Return `storage_urls` and a data directory."""
    return {**storage_urls, "data_dir": tmp_path / "data"}
