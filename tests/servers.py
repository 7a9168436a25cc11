"""Real `svmd serve` processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPSConnection

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from svmd import Client

COMMAND = [sys.executable, "-m", "svmd_cli"]


def find_free_port():
    """Return a free port below the ephemeral range, so that no outgoing connection takes it first."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", 10_000 + int.from_bytes(os.urandom(2)) % 20_000)) as probe,
        ):
            return probe.getsockname()[1]


def wait_until(predicate, timeout=60):
    """Poll `predicate` until it returns a true value. The timeout only keeps a test from hanging."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, data_directory, env=None, wrapper=(), **settings):
        self.data_directory, self.env, self.wrapper, self.log = (
            data_directory,
            env or {},
            wrapper,
            data_directory.with_suffix(".log"),
        )
        self.settings = {"port": find_free_port(), "metrics_port": find_free_port(), "lease_seconds": 2, **settings}
        self.target = f"{settings.get('host', '127.0.0.1')}:{self.settings['port']}"

    def launch(self):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.settings.items()]
        with self.log.open("w") as log:
            command = [*self.wrapper, *COMMAND, "serve", f"--data-dir={self.data_directory}", *flags]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | self.env)
        return self

    def wait_ready(self):
        count = self.settings.get("processes", 1)
        wait_until(lambda: self.log.read_text().count('"ready"') == count or self.process.poll() is not None, 180)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def start(self):
        return self.launch().wait_ready()

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(30)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    @contextmanager
    def suspend(self):
        """Stop the process with SIGSTOP. Connections stay open and new ones are accepted, but get no response."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def connect(self, **options):
        return Client(self.target, **{"timeout": 120, **options})

    def open_channel(self):
        return grpc.insecure_channel(
            self.target, [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        )

    def request_json(self, path, body=None, headers=None, tls=None):
        """Send a GET, or a POST of `body` (bytes or a JSON value), and return the status and the parsed response."""
        address = "127.0.0.1", self.settings["http_port"]
        connection = HTTPSConnection(*address, context=tls) if tls else HTTPConnection(*address)
        with closing(connection):
            data = body if isinstance(body, bytes | None) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, data, headers or {})
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def check_health(self):
        return health_pb2_grpc.HealthStub(self.open_channel()).Check(health_pb2.HealthCheckRequest(), timeout=10).status

    def fetch_metrics(self, rank=0):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(f"http://127.0.0.1:{self.settings['metrics_port'] + rank}/metrics").read().decode()

    def fetch_metric(self, series, rank=0):
        """Return the value of one series, such as `name{label="x"}`, which must exist."""
        (line,) = (line for line in self.fetch_metrics(rank).splitlines() if line.startswith(f"{series} "))
        return float(line.split()[-1])

    def list_workers(self):
        workers = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                workers += [child] * (child.nice() > os.nice(0) and child.status() != psutil.STATUS_ZOMBIE)
        return workers

    def list_blobs(self):
        return sorted((self.data_directory / "blobs").iterdir())
