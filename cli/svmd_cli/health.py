"""Checks a server's gRPC health, given only its address. The check sends no token and no data."""

import os
import socket
import ssl
from ipaddress import ip_address
from itertools import chain
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from svmd import InvalidInput, Unavailable

_TIMEOUT_SECONDS = 3  # Within the 5 s that the Dockerfile's HEALTHCHECK allows.
# The kernel assigns each connection to a random server process. With this many connections, a check misses a given one
# of two processes once in 65,000 runs, and a given one of four once in 100.
_CONNECTION_COUNT = 16
# Without a local subchannel pool, channels to one address would share a connection.
_CHANNEL_OPTIONS = (("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0))


class HealthProbe:
    """Checks the server at one address. `cert` and `key` are the client's PEM files for mutual TLS.

    The server's certificate may have any issuer and any name, but gRPC's client cannot skip verification. The probe
    therefore fetches the certificate first, and has gRPC trust that certificate under the name that it contains.
    """

    def __init__(self, host: str, port: int, cert: Path | None, key: Path | None) -> None:
        self._host = host.strip("[]")
        self._port = port
        self._client_key: bytes | None = None
        self._client_certificate: bytes | None = None
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.check_hostname = False
        self._context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN  # Allows trusting a leaf certificate.
        self._context.set_alpn_protocols(["h2"])
        if cert:
            try:
                self._context.load_cert_chain(cert, key)
            except OSError as error:
                raise InvalidInput(f"--cert and --key must be a matching PEM pair: {error}") from None
            self._client_certificate = cert.read_bytes()
            self._client_key = (key or cert).read_bytes()

    def _connect(self) -> socket.socket:
        return socket.create_connection((self._host, self._port), _TIMEOUT_SECONDS)

    def _fetch_certificate(self) -> str | None:
        """Return the server's certificate as PEM, or None if the server does not use TLS."""
        self._context.verify_mode = ssl.CERT_NONE
        with self._connect() as connection:
            try:
                with self._context.wrap_socket(connection) as tls_connection:
                    return ssl.DER_cert_to_PEM_cert(tls_connection.getpeercert(binary_form=True) or b"")
            except ssl.SSLError, ConnectionError:
                return None

    def _fetch_server_name(self, certificate: str) -> str | None:
        """Return a name that the certificate is valid for, or None if there is none, as when it has expired."""
        # `getpeercert` decodes only a verified certificate, so this takes a second handshake.
        self._context.load_verify_locations(cadata=certificate)
        self._context.verify_mode = ssl.CERT_REQUIRED
        try:
            with self._connect() as connection, self._context.wrap_socket(connection) as tls_connection:
                fields: dict[str, Any] = tls_connection.getpeercert() or {}
        except ssl.SSLCertVerificationError:
            return None
        names = dict([*chain.from_iterable(fields["subject"]), *fields.get("subjectAltName", ())])
        if "DNS" not in names and "IP Address" in names:
            return _format_host(str(ip_address(names["IP Address"].strip())))
        return names.get("DNS") or names.get("commonName")

    def _is_serving(self, certificate: str | None, server_name: str | None) -> bool:
        """Call the health service on a new connection."""
        target = f"{_format_host(self._host)}:{self._port}"
        if certificate is None:
            channel = grpc.insecure_channel(target, _CHANNEL_OPTIONS)
        else:
            credentials = grpc.ssl_channel_credentials(certificate.encode(), self._client_key, self._client_certificate)
            options = (*_CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", server_name))
            channel = grpc.secure_channel(target, credentials, options)
        with channel:
            try:
                response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), _TIMEOUT_SECONDS)
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise TimeoutError from None
                if certificate and not self._client_certificate and error.code() == grpc.StatusCode.UNAVAILABLE:
                    # Mutual TLS rejects a client without a certificate, but only a running server gets that far.
                    return True
                raise ConnectionError(error.details()) from None
        return bool(response.status == health_pb2.HealthCheckResponse.SERVING)

    def check_health(self) -> None:
        """Raise `Unavailable` unless the server responds and reports that it is serving."""
        os.environ.setdefault("GRPC_VERBOSITY", "none")  # gRPC would log each rejected handshake on stderr.
        problem = f"no svmd server is ready on port {self._port} of {self._host}"
        try:
            certificate = self._fetch_certificate()
            server_name = self._fetch_server_name(certificate) if certificate else None
            if certificate and not server_name:
                # gRPC cannot accept this certificate, so only the handshake of each process can be checked.
                is_serving = all(self._fetch_certificate() for _ in range(_CONNECTION_COUNT))
            else:
                is_serving = all(self._is_serving(certificate, server_name) for _ in range(_CONNECTION_COUNT))
        except TimeoutError:
            raise Unavailable(f"{problem}: no response within {_TIMEOUT_SECONDS} seconds") from None
        except OSError as error:
            raise Unavailable(f"{problem}: {error}") from None
        if not is_serving:
            raise Unavailable(f"{problem}: its health status is not SERVING")


def _format_host(host: str) -> str:
    """Put brackets around an IPv6 address."""
    return f"[{host}]" if ":" in host else host
