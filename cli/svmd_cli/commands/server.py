"""The commands that run on the server's machine: serve, health, backup and demo."""

import gc
import inspect
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Argument, Option

from svmd import Client, InvalidInput
from svmd_cli.app import register_command
from svmd_cli.flags import add_flag_groups, drop_unset
from svmd_server.settings import Settings, is_service_link

_MAX_PORT = 65535
_ADDRESS = re.compile(r"(?:dns:///|dns:|ipv[46]:)?(?P<host>\[[^\]]+\]|[\w.-]+):(?P<port>\d+)")
_DEMO_SINGLE_ROW_CALLS = 200  # Enough for a stable mean.
_DEMO_STARTUP_TIMEOUT_SECONDS = 120  # Allows for the first start on a slow machine, which compiles the solver.


def _parse_settings(**flags: Any) -> Settings:
    """Validate the flags of `svmd serve`. The signature has one flag per field of `Settings`."""
    try:
        return Settings(**drop_unset(flags))
    except ValidationError as error:
        first_error = error.errors()[0]
        message = first_error["msg"]
        if first_error["loc"]:
            flag = str(first_error["loc"][0]).replace("_", "-")
            message = f"--{flag}: {message}"
        raise InvalidInput(message) from None


def _create_setting_flag(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    description = field.description or ""
    if field.default is not None and "Default" not in description:
        description += f" Default: {field.default}."
    option = Option(help=description, envvar=f"SVMD_{name.upper()}", metavar=name.split("_")[-1].upper())
    annotation = Annotated[str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_setting_flags = list(map(_create_setting_flag, Settings.model_fields))
_parse_settings.__signature__ = inspect.Signature(_setting_flags)  # type: ignore[attr-defined]


@register_command("serve", example="svmd serve --host 0.0.0.0 --data-dir /srv/svmd")
@add_flag_groups(settings=_parse_settings)
def start_server(settings: Settings) -> None:
    """Run the server."""
    gc.disable()  # Imports create almost no garbage, so collections would only slow them down.
    from svmd_server.app import serve

    gc.freeze()
    gc.enable()
    serve(settings)


def _parse_port(text: str | None) -> int:
    if text is None:
        return Settings.model_fields["port"].default
    if not (text.isdecimal() and int(text) <= _MAX_PORT):
        raise InvalidInput(f"the port is {text!r}, but must be an integer from 0 to {_MAX_PORT}")
    return int(text)


def _parse_addresses(target: str) -> list[tuple[str, int]]:
    """Return the host and port of each server in a client's target, such as "a:50051,b:50051" or "dns:///a:50051"."""
    addresses = []
    for address in target.split(","):
        if not (match := _ADDRESS.fullmatch(address.strip())):
            raise InvalidInput(f"--server or SVMD_SERVER is {target!r:.200}, but must be HOST:PORT")
        addresses.append((match["host"], _parse_port(match["port"])))
    return addresses


@register_command("health", example="svmd health --port 50051")
def check_health(
    server: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="The server address. Default: --host and --port if set, else SVMD_SERVER."),
    ] = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", envvar="SVMD_HOST", help="The server's --host. Default: 127.0.0.1.")
    ] = None,
    port: Annotated[str | None, Option(metavar="N", envvar="SVMD_PORT", help="The server's --port.")] = None,
    cert: Annotated[
        Path | None, Option(metavar="PATH", envvar="SVMD_CERT", help="A client certificate for mutual TLS.")
    ] = None,
    key: Annotated[Path | None, Option(metavar="PATH", envvar="SVMD_KEY", help="The private key for --cert.")] = None,
) -> None:
    """Exit with code 0 if the server is healthy.

    The check needs no token, and works with or without TLS.
    """
    from svmd_cli.health import HealthProbe

    if port is not None and is_service_link("port", port):
        port = None
    # SVMD_HOST and SVMD_PORT take precedence, so that a container's probe never checks another replica.
    if server is None and host is None and port is None:
        server = os.environ.get("SVMD_SERVER")
    for address in _parse_addresses(server) if server else [(host or "127.0.0.1", _parse_port(port))]:
        HealthProbe(*address, cert, key).check_health()


@register_command("backup", example="svmd backup /backups/monday --data-dir /srv/svmd")
def create_backup(
    destination: Annotated[Path, Argument(help="An empty or new directory.")],
    data_dir: Annotated[
        Path, Option(metavar="PATH", envvar="SVMD_DATA_DIR", help="The data directory to copy.")
    ] = Path("svmd-data"),
    to_database_url: Annotated[
        str | None, Option(metavar="URL", help="Copy the database to this empty PostgreSQL database instead.")
    ] = None,
    to_blob_url: Annotated[
        str | None, Option(metavar="URL", help="With --to-database-url, copy the model files to this blob store.")
    ] = None,
) -> None:
    """Make a consistent copy of a data directory, even while its server is running."""
    from svmd_server.registry import create_backup

    if bool(to_database_url) != bool(to_blob_url):
        raise InvalidInput("--to-database-url and --to-blob-url must be passed together")
    target = {"data_dir": destination, "database_url": to_database_url, "blob_url": to_blob_url}
    print(f"copied {create_backup(data_dir, Settings.model_validate(target)):,} versions")


def _measure_elapsed_ms(start: float) -> float:
    return 1e3 * (time.perf_counter() - start)


def _train_and_predict_digits(client: Client, launch_time: float) -> None:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    print("Starting a server. The first start compiles the solver, which takes a few seconds more.", flush=True)
    client.train("digits", X[::2], y[::2])
    client.predict("digits", X[:1])
    print(f"First prediction: {time.perf_counter() - launch_time:.1f} s after the start")

    start = time.perf_counter()
    version = client.train("digits", X[::2], y[::2], C=10)
    print(f"Trained {version.ref} on {version.rows} images in {_measure_elapsed_ms(start):.0f} ms")
    start = time.perf_counter()
    y_pred = client.predict("digits", X[1::2])
    print(f"Predicted {len(y_pred)} held-out images in {_measure_elapsed_ms(start):.1f} ms")
    start = time.perf_counter()
    for row in X[:_DEMO_SINGLE_ROW_CALLS]:
        client.predict("digits", [row])
    print(f"One image at a time: {_measure_elapsed_ms(start) / _DEMO_SINGLE_ROW_CALLS:.2f} ms each")
    print(f"Held-out accuracy: {(y_pred == y[1::2]).mean():.1%}")


@register_command("demo", example="svmd demo")
def start_demo() -> None:
    """Start a temporary server, train on handwritten digits, and predict."""
    launch_time = time.perf_counter()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as data_directory:
        flags = ["--port", str(port), "--data-dir", data_directory, "--metrics-port", "0", "--log-level", "warning"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SVMD_")}
        with subprocess.Popen([sys.executable, "-m", "svmd_cli", "serve", *flags], env=environment) as server:
            try:
                with Client(f"127.0.0.1:{port}", retry_for=_DEMO_STARTUP_TIMEOUT_SECONDS) as client:
                    _train_and_predict_digits(client, launch_time)
            finally:
                server.terminate()
