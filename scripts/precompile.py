"""Compile svmd's commonly used functions for each CPU target, including targets that this machine cannot run.

Usage: python scripts/precompile.py OUTPUT_DIRECTORY [TARGET ...]

A real server first trains and serves one model of each kind, which records the functions and signatures to compile.
"""

import os
import pkgutil
import platform
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy import sparse

import svmd_solver
from svmd import Client
from svmd_solver.runtime.compile_cache import PRECOMPILED_VARIABLE, TARGETS, CheckedCache


def run_workload(client: Client) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    y = (X[:, 0] * X[:, 1] > 0).astype(int) + (X[:, 2] > 1)
    texts = np.array(["the parcel came late", "please refund my card", "I cannot log in today"])
    table = {"a": X[:, 0], "b": X[:, 1], "kind": np.array(["x", "y"])[y % 2]}
    jobs = [
        (X, y, {"probability": True}),
        (X.astype(np.float32), y > 0, {"gamma": 30}),
        (X, y, {"max_support_vectors": 20}),
        (X, y, {"algorithm": "linear_svc"}),
        (sparse.random_array((3000, 500), density=0.02, rng=rng).tocsr(), y, {}),
        (table, y, {}),
        (table, X[:, 0] + X[:, 3], {}),
        ({"text": texts[y]}, y, {"text": ["text"]}),
    ]
    for rows, labels, options in jobs:
        client.train("model", rows, labels, **options)
        client.evaluate("model", rows, labels)
        client.predict("model", rows)


def flatten_cache(cache_directory: Path, output_directory: Path) -> None:
    """Copy the files from the subdirectories of a Numba cache into one directory."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for path in cache_directory.rglob("*.nb[ic]"):
        (output_directory / path.name).write_bytes(path.read_bytes())


def record_signatures(temp_directory: Path, environment: dict[str, str]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--host=127.0.0.1", f"--port={port}", "--metrics-port=0", "--log-level=warning"]
    flags.append(f"--data-dir={temp_directory / 'data'}")
    environment = environment | {"NUMBA_CACHE_DIR": str(temp_directory / "cache")}
    with subprocess.Popen([sys.executable, "-m", "svmd_cli", "serve", *flags], env=environment) as server:
        try:
            with Client(f"127.0.0.1:{port}", retry_for=300, timeout=900) as client:
                run_workload(client)
        finally:
            server.terminate()
    flatten_cache(temp_directory / "cache", temp_directory / "signatures")


def compile_signatures(signature_directory: Path) -> None:
    """Compile every signature recorded in `signature_directory`, for the target in this process's environment."""
    for module in pkgutil.walk_packages(svmd_solver.__path__, "svmd_solver."):
        for function in vars(import_module(module.name)).values():
            if isinstance(cache := getattr(function, "_cache", None), CheckedCache):
                for signature in cache.list_signatures(signature_directory):
                    function.compile(signature)


def precompile(output_directory: Path, targets: list[str]) -> None:
    environment = {name: value for name, value in os.environ.items() if name != PRECOMPILED_VARIABLE}

    def compile_for_target(target: str) -> None:
        settings = TARGETS[target].to_environment() | {"NUMBA_CACHE_DIR": str(temp_directory / target)}
        command = [sys.executable, __file__, "--compile-signatures", temp_directory / "signatures"]
        subprocess.run(command, env=environment | settings, check=True)
        flatten_cache(temp_directory / target, output_directory / target)

    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as pool:
        temp_directory = Path(name)
        record_signatures(temp_directory, environment)
        list(pool.map(compile_for_target, targets))


if __name__ == "__main__":
    if sys.argv[1] == "--compile-signatures":
        compile_signatures(Path(sys.argv[2]))
    elif platform.machine() == "x86_64":
        precompile(Path(sys.argv[1]), sys.argv[2:] or list(TARGETS))
