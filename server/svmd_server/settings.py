"""The server's settings. Each is a flag of `svmd serve`, and the environment variable SVMD_<NAME>.

The `host` of each function here is a `--host` value, in which an IPv6 address may be in brackets.
"""

import ipaddress
import os
import socket
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

_SERVICE_LINK_SCHEMES = ("tcp://", "udp://", "sctp://")  # The protocols of a Kubernetes Service.


def is_service_link(name: str, value: object) -> bool:
    """Return whether a setting's value comes from a Kubernetes service link variable, and so must be ignored.

    Kubernetes sets NAME_PORT=tcp://10.0.0.1:80 in every pod for each Service. For a Service named svmd or
    svmd-metrics, that collides with SVMD_PORT or SVMD_METRICS_PORT.
    """
    variable = os.environ.get(f"SVMD_{name.upper()}", "")
    return name.endswith("port") and value == variable and variable.startswith(_SERVICE_LINK_SCHEMES)


class Settings(BaseSettings):
    """The server's configuration. Each field's description is the help text of its flag."""

    model_config = SettingsConfigDict(env_prefix="SVMD_", env_ignore_empty=True)

    host: str = Field("127.0.0.1", description="Address to listen on. A non-loopback address requires a token.")
    port: int = Field(50051, ge=0, le=65535, description="gRPC port; 0 selects a free port.")
    http_port: int = Field(0, ge=0, le=65535, description="Port for the HTTP/JSON API; 0 disables it.")
    data_dir: Path = Field(Path("svmd-data"), description="Directory for the database, the models and the token.")
    processes: int = Field(1, ge=1, description="Number of serving processes, which share the port.")
    workers: int = Field(2, ge=0, description="Maximum concurrent training jobs; 0 makes a serving-only replica.")

    token_file: Path | None = Field(None, description="File with a line `NAME ROLE TOKEN` for each token.")
    tls_cert: Path | None = Field(None, description="PEM certificate chain. Enables TLS.")
    tls_key: Path | None = Field(None, description="PEM private key.")
    tls_client_ca: Path | None = Field(None, description="PEM CA certificates for verifying clients (mutual TLS).")

    database_url: SecretStr | None = Field(None, description="postgresql://... for replicas. Default: SQLite.")
    blob_url: str | None = Field(None, description="s3://, gs://, az:// or file:// URL. Default: the data directory.")
    scheduler: str | None = Field(None, description="Address of a Dask scheduler to train on.")

    metrics_host: str = Field("127.0.0.1", description="Address for Prometheus metrics.")
    metrics_port: int = Field(9464, ge=0, le=65535, description="Port for Prometheus metrics; 0 disables them.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="Minimum log level.")

    model_cache_mb: float | None = Field(None, gt=0, description="Memory for loaded models. Default: 1/4 of the total.")
    max_job_mb: float | None = Field(
        None, gt=0, description="Memory for all running jobs. Default: the memory not reserved for serving."
    )
    max_upload_mb: float = Field(8192, gt=0, description="Maximum size of a data set or model file.")
    max_message_mb: float = Field(64, ge=4, le=2000, description="Maximum size of a request or response message.")
    max_queued_jobs: int = Field(200, ge=1, description="Maximum number of jobs that are queued or being uploaded.")
    max_waiting_predictions: int = Field(256, ge=1, description="Maximum predictions waiting for a core or a model.")
    stall_seconds: float = Field(60, gt=0, description="Idle timeout of an upload or an HTTP connection.")
    lease_seconds: float = Field(10, ge=1, description="Time until the jobs of an unresponsive server are reassigned.")
    drain_seconds: float = Field(8, ge=0, description="Time allowed for calls to finish after SIGTERM.")

    @model_validator(mode="before")
    @classmethod
    def _drop_service_links(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if not is_service_link(name, value)}

    @model_validator(mode="after")
    def _check_dependent_settings(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None) or (self.tls_client_ca and not self.tls_cert):
            raise ValueError("TLS needs both --tls-cert and --tls-key")
        if self.database_url and not self.blob_url:
            raise ValueError("--database-url needs --blob-url, so that all replicas can read the model files")
        return self


def is_loopback(host: str) -> bool:
    addresses = socket.getaddrinfo(host.strip("[]"), None)
    return all(ipaddress.ip_address(address[4][0]).is_loopback for address in addresses)


def is_dual_stack_wildcard(host: str) -> bool:
    """Return whether `host` means all IPv4 and IPv6 addresses. gRPC treats either family's wildcard that way."""
    return host.strip("[]") in ("0.0.0.0", "::") and socket.has_dualstack_ipv6()


def get_bind_host(host: str) -> str:
    """Return the host to bind a single socket to. A socket that is bound to "::" also accepts IPv4."""
    return "::" if is_dual_stack_wildcard(host) else host.strip("[]")


def format_address(host: str, port: int) -> str:
    """Return "host:port", with an IPv6 host in brackets."""
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
