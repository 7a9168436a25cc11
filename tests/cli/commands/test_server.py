"""`svmd serve`, `svmd health` and `svmd demo`."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import grpc
import pytest
import trustme
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from svmd_server.settings import Settings
from tests.cli.runner import run_in_process
from tests.servers import COMMAND, Server, find_free_port

UNAVAILABLE = 4  # Exit codes.
INVALID_INPUT = 2
DOCKERFILE = (Path(__file__).parents[3] / "Dockerfile").read_text()
# The variables that Kubernetes sets in every pod for Services named svmd and svmd-metrics.
SERVICE_LINKS = {
    "SVMD_SERVICE_HOST": "127.0.0.1",
    "SVMD_SERVICE_PORT": "50051",
    "SVMD_PORT": "tcp://127.0.0.1:50051",
    "SVMD_PORT_50051_TCP": "tcp://127.0.0.1:50051",
    "SVMD_METRICS_PORT": "tcp://127.0.0.1:9464",
}


def run_health(*flags, env=None, use_subprocess=False):
    """Return the exit code of the image's HEALTHCHECK command. Only a subprocess captures what gRPC itself logs."""
    program, *arguments = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)$", DOCKERFILE, re.MULTILINE)[1])
    assert program == "svmd"
    arguments += map(str, flags)
    if use_subprocess:
        environment = os.environ | (env or {})
        result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, env=environment, timeout=60)
    else:
        result = run_in_process(arguments, env=env)
    assert len(result.stderr.splitlines()) == (1 if result.returncode else 0), result.stderr
    return result.returncode


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    """A directory with a token file, a CA and certificates, none of which is valid for the server's address."""
    directory = tmp_path_factory.mktemp("secrets")
    (directory / "tokens").write_text("ops admin secret-one\n")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca")
    for name, issuer in {"server": trustme.CA(), "client": authority, "untrusted": trustme.CA()}.items():
        issuer.issue_cert(f"{name}.test").private_key_and_cert_chain_pem.write_to_path(directory / name)
    return directory


@pytest.mark.parametrize("security", ["tokens", "TLS", "mutual TLS"])
def test_health_passes_only_while_the_server_responds(tmp_path, credentials, security):
    settings = {"token_file": credentials / "tokens"}
    if security != "tokens":
        settings |= {"tls_cert": credentials / "server", "tls_key": credentials / "server"}
    if security == "mutual TLS":
        settings |= {"tls_client_ca": credentials / "ca"}
    with Server(tmp_path / "data", workers=0, **settings) as server:
        env = {"SVMD_PORT": str(server.settings["port"])}
        log_before = server.log.read_text()
        assert run_health(env=env, use_subprocess=security == "mutual TLS") == 0
        assert server.log.read_text() == log_before
        if security == "mutual TLS":
            assert run_health("--cert", credentials / "client", "--key", credentials / "client", env=env) == 0
            assert (
                run_health(
                    "--cert",
                    credentials / "untrusted",
                    "--key",
                    credentials / "untrusted",
                    env=env,
                    use_subprocess=True,
                )
                == UNAVAILABLE
            )
        with server.suspend():
            assert run_health(env=env) == UNAVAILABLE
        assert run_health(env=env) == 0


@pytest.mark.parametrize(
    ("identities", "certificate_options", "is_status_checked"),
    [
        (["server.test"], {}, True),
        (["*.server.test"], {}, True),
        (["127.0.0.2"], {}, True),
        (["::1"], {}, True),
        (["ops@server.test"], {"common_name": "server.test"}, True),
        (["server.test"], {"not_after": datetime(2001, 1, 1)}, False),
    ],
    ids=["DNS name", "wildcard", "IPv4", "IPv6", "common name", "expired"],
)
def test_health_accepts_any_server_certificate(identities, certificate_options, is_status_checked):
    certificate = trustme.CA().issue_cert(*identities, **certificate_options)
    key_pair = (certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())
    servicer = health.HealthServicer()
    server = grpc.server(ThreadPoolExecutor(1))
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([key_pair]))
    server.start()
    try:
        assert run_health("--port", port) == 0
        servicer.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
        assert run_health("--port", port) == (UNAVAILABLE if is_status_checked else 0)
    finally:
        server.stop(0).wait()


def test_health_fails_with_no_server_or_a_wrong_port():
    assert run_health("--port", find_free_port()) == UNAVAILABLE
    assert run_health("--port", "http") == INVALID_INPUT


def test_health_checks_svmd_server_unless_given_a_local_address(server):
    unused_port = str(find_free_port())
    assert run_health(env={"SVMD_SERVER": server.target}) == 0
    assert run_health(env={"SVMD_SERVER": f"{server.target},127.0.0.1:{unused_port}"}) == UNAVAILABLE
    assert run_health(env={"SVMD_SERVER": server.target, "SVMD_PORT": unused_port}) == UNAVAILABLE
    assert run_health("--server", server.target, env={"SVMD_PORT": unused_port}) == 0
    assert run_health(env={"SVMD_SERVER": "no port"}) == INVALID_INPUT


def test_kubernetes_service_links_are_not_settings(monkeypatch):
    for variable, value in SERVICE_LINKS.items():
        monkeypatch.setenv(variable, value)
    assert Settings().port == 50051
    assert "metrics_port" not in Settings().model_fields_set
    assert Settings(port=7).port == 7
    monkeypatch.setenv("SVMD_SCHEDULER", "tcp://127.0.0.1:8786")
    assert Settings().scheduler == "tcp://127.0.0.1:8786"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has many loopback addresses")
def test_serve_and_health_use_the_default_port_despite_service_links(tmp_path):
    """The server listens on a separate loopback address, on which the default port is free."""
    host = "127.0.50.51"
    server = Server(tmp_path / "data", SERVICE_LINKS, host=host, metrics_host=host, workers=0)
    del server.settings["port"]
    del server.settings["metrics_port"]
    with server:
        assert f"{host}:50051" in server.log.read_text()
        assert run_health("--host", host, env=SERVICE_LINKS) == 0


def test_demo_reaches_the_expected_accuracy():
    assert (
        "Held-out accuracy: 98."
        in subprocess.run([*COMMAND, "demo"], check=True, capture_output=True, text=True).stdout
    )
