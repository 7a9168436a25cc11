"""HTTP methods, requests from browsers, address families, mutual TLS and stalled connections."""

import socket
import ssl
from contextlib import closing
from http.client import HTTPConnection

import pytest
import trustme

from svmd import TLS, Client, NotFound, Unavailable
from tests.servers import Server, find_free_port


def send_request(host, port, method, path):
    with closing(HTTPConnection(host, port, timeout=30)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.getheader("Allow"), response.read()


@pytest.mark.parametrize(
    "path", ["/v2/health/live", "/v2/health/ready", "/v2", "/v1/models", "/livez", "/openapi.json"]
)
def test_a_get_path_accepts_head_and_rejects_other_methods(server, path):
    address = "127.0.0.1", server.settings["http_port"]
    assert send_request(*address, "HEAD", path) == (200, None, b"")
    for method in ("POST", "PUT", "DELETE"):
        assert send_request(*address, method, path)[:2] == (405, "GET, HEAD")


@pytest.mark.parametrize("path", ["/v1/models/m:predict", "/v2/models/m/infer"])
@pytest.mark.parametrize("method", ["GET", "HEAD", "PUT"])
def test_a_post_path_rejects_other_methods(server, method, path):
    assert send_request("127.0.0.1", server.settings["http_port"], method, path)[:2] == (405, "POST")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "page.example:8080"}, 403),
        ({"Host": "localhost.page.example"}, 403),
        ({"Host": "127.0.0.1.page.example"}, 403),
        ({"Host": "localhost:8080", "Sec-Fetch-Site": "none"}, 200),
        ({"Host": "[::1]:8080"}, 200),
    ],
)
def test_a_server_without_tokens_rejects_web_pages(server, headers, status):
    assert [server.request_json(path, headers=headers)[0] for path in ("/v1/models", "/livez")] == [status] * 2


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
@pytest.mark.parametrize("wildcard", ["0.0.0.0", "::"])
def test_a_wildcard_host_serves_both_address_families(tmp_path, wildcard):
    with Server(
        tmp_path / "data", workers=0, host=wildcard, metrics_host=wildcard, http_port=find_free_port()
    ) as server:
        token = (tmp_path / "data" / "token").read_text().strip()
        for host, grpc_host in (("127.0.0.1", "127.0.0.1"), ("::1", "[::1]")):
            assert send_request(host, server.settings["http_port"], "GET", "/readyz")[0] == 200
            assert send_request(host, server.settings["metrics_port"], "GET", "/metrics")[0] == 200
            with Client(f"{grpc_host}:{server.settings['port']}", token=token) as client:
                assert client.models() == []


@pytest.fixture(scope="module")
def tls_directory(tmp_path_factory):
    """The server trusts a root CA that issued "direct", and an intermediate CA that issued "client".

    It does not trust the intermediate's root, which issued "sibling", nor the CA that issued "unrelated".
    """
    directory = tmp_path_factory.mktemp("tls")
    root = trustme.CA()
    intermediate = root.create_child_ca()
    root.cert_pem.write_to_path(directory / "root")
    trusted_root = trustme.CA()
    (directory / "client_ca").write_bytes(intermediate.cert_pem.bytes() + trusted_root.cert_pem.bytes())
    issuers = {
        "server": root,
        "client": intermediate,
        "direct": trusted_root,
        "sibling": root,
        "unrelated": trustme.CA(),
    }
    for name, issuer in issuers.items():
        issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / name)
    (directory / "tokens").write_text("shop predict 12345678")
    return directory


@pytest.fixture(scope="module")
def tls_server(tls_directory):
    files = {"tls_cert": "server", "tls_key": "server", "tls_client_ca": "client_ca", "token_file": "tokens"}
    settings = {flag: tls_directory / name for flag, name in files.items()}
    with Server(tls_directory / "data", workers=0, http_port=find_free_port(), stall_seconds=1, **settings) as server:
        yield server


def create_client_context(directory, certificate="client"):
    context = ssl.create_default_context(cafile=directory / "root")
    if certificate:
        context.load_cert_chain(directory / certificate)
    return context


def create_sdk_tls(directory, certificate):
    return TLS(directory / "root", *([directory / certificate] * 2 if certificate else []))


@pytest.mark.parametrize("certificate", ["client", "direct"])
def test_an_intermediate_or_root_ca_is_a_trust_anchor_on_both_ports(tls_server, tls_directory, certificate):
    with tls_server.connect(tls=create_sdk_tls(tls_directory, certificate), token="12345678") as client:
        assert client.models() == []
        with pytest.raises(NotFound):
            client.describe("m")
    assert tls_server.request_json("/livez", tls=create_client_context(tls_directory, certificate))[0] == 200


@pytest.mark.parametrize("certificate", [None, "sibling", "unrelated"])
def test_a_missing_or_untrusted_certificate_is_rejected_on_both_ports(tls_server, tls_directory, certificate):
    with pytest.raises(Unavailable):
        tls_server.connect(tls=create_sdk_tls(tls_directory, certificate), token="12345678", retry_for=0).describe("m")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        tls_server.request_json("/livez", tls=create_client_context(tls_directory, certificate))


def test_a_tls_server_rejects_plaintext_grpc(tls_server):
    with pytest.raises(Unavailable):
        tls_server.connect(tls=False, retry_for=0).describe("m")


@pytest.mark.parametrize(("token", "status"), [("", 401), ("wrong", 401), ("\xff", 401), ("12345678", 200)])
def test_http_requires_a_valid_token_and_then_accepts_any_host(tls_server, tls_directory, token, status):
    headers = {"Authorization": f"Bearer {token}", "Host": "svmd.example"}
    assert tls_server.request_json("/v1/models", headers=headers, tls=create_client_context(tls_directory))[0] == status


def test_only_health_probes_need_no_token(tls_server, tls_directory):
    context = create_client_context(tls_directory)
    assert tls_server.request_json("/v2/health/live", tls=context) == (200, {"live": True})
    assert tls_server.request_json("/v2/health/ready", tls=context) == (200, {"ready": True})
    assert tls_server.request_json("/readyz", tls=context) == (200, {"ready": True})
    for path in ("/v2", "/v2/models/m/ready"):
        assert tls_server.request_json(path, tls=context)[0] == 401


@pytest.mark.parametrize(
    "data",
    [None, b"", b"GET /livez HTTP/1.1\r\nHost: loc", b"GET /livez HTTP/1.1\r\nHost: localhost\r\n\r\nGET /liv"],
    ids=["handshake", "nothing", "headers", "second request"],
)
def test_a_stalled_connection_is_closed(tls_server, tls_directory, data):
    connection = socket.create_connection(("127.0.0.1", tls_server.settings["http_port"]), timeout=30)
    if data is not None:
        connection = create_client_context(tls_directory).wrap_socket(connection, server_hostname="127.0.0.1")
        connection.sendall(data)
    with connection, connection.makefile("rb") as stream:
        received = stream.read()  # This returns when the server closes the connection.
    assert received.count(b"200 OK") == (data or b"").count(b"\r\n\r\n")
