"""Predictions over HTTP and JSON, against MLServer's REST form, and beside large requests."""

import json
import os
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.serving import run_server, start_mlserver
from benchmarks.timing import print_header, print_row
from tests.servers import find_free_port, wait_until

_DURATION_SECONDS = 4


def _measure_throughput(url, body, connections):
    """Return requests per second from h2load over HTTP/1.1, or 0 if any request fails."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_text(json.dumps(body))
        flags = [
            "--h1",
            f"-D{_DURATION_SECONDS}",
            f"-c{connections}",
            "-d",
            file.name,
            "-H",
            "content-type: application/json",
        ]
        output = subprocess.run(["h2load", *flags, url], capture_output=True, text=True).stdout
    return float(re.search(r"([0-9.]+) req/s", output)[1]) if " 0 failed" in output else 0.0


def _as_tensor(rows):
    tensor = {"name": "input", "datatype": "FP32", "shape": rows.shape, "data": rows.ravel().tolist()}
    return {"inputs": [tensor]}


def compare_throughput():
    """Requires h2load."""
    X, y, X_test, _ = data.load_split(data.filter_available(["letter"])[0])
    with run_server(http_port=find_free_port()) as (server, client), ExitStack() as stack:
        client.train("letter", X, y, **data.get_options("letter"))
        base_url = f"http://127.0.0.1:{server.settings['http_port']}"
        endpoints = {
            "svmd": (f"{base_url}/v1/models/letter:predict", lambda rows: {"rows": rows.tolist()}),
            "svmd, KServe": (
                f"{base_url}/v2/models/letter/infer",
                lambda rows: _as_tensor(rows) | {"outputs": [{"name": "label"}]},
            ),
        }
        if "MLSERVER" in os.environ:
            url = f"http://127.0.0.1:{start_mlserver(stack, X, y)['http_port']}/v2/models/letter/infer"
            wait_until(lambda: _measure_throughput(url, _as_tensor(X_test[:1]), 1))
            endpoints["MLServer"] = url, _as_tensor
        print_header("server", "one row, calls a second", "1,000 rows, calls a second")
        for name, (url, body) in endpoints.items():
            _measure_throughput(url, body(X_test[:1000]), 1)  # Compiles.
            print_row(
                name,
                f"{_measure_throughput(url, body(X_test[:1]), 32):,.0f}",
                f"{_measure_throughput(url, body(X_test[:1000]), 2):,.1f}",
            )


def _encode_body(field, rows, megabytes):
    """A JSON body of about this size, which repeats `rows`."""
    encoded = json.dumps(rows).encode()
    row_count = int(megabytes * 1e6 * len(rows) / len(encoded))
    return json.dumps({field: list(islice(cycle(rows), row_count))}).encode()


def _measure_latencies(call, background_calls, interval):
    """Seconds that each `call` takes while the background calls run, and the seconds that they take."""
    latencies = []
    with ThreadPoolExecutor(len(background_calls)) as pool:
        start = time.perf_counter()
        futures = [pool.submit(background_call) for background_call in background_calls]
        while wait(futures, interval).not_done:
            call_start = time.perf_counter()
            call()
            latencies.append(time.perf_counter() - call_start)
        for future in futures:
            future.result()
    return latencies, time.perf_counter() - start


def measure_latency_under_load():
    """The worst latency of a one-row prediction, and of a batch, beside large requests."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 20)).round(4)
    y = X[:, 0] * X[:, 1] + rng.normal(0, 0.5, len(X)) > 0
    records = [
        {"amount": values[0], "age": values[1], "city": f"city {index % 40}"} for index, values in enumerate(X.tolist())
    ]
    batch = np.resize(X, (50_000, X.shape[1]))
    with run_server(http_port=find_free_port()) as (server, client):
        client.train("matrix", X, y, probability=True)
        client.train("table", records, y)

        def post(path, body):
            """The response is not parsed, as that would hold this process's GIL while it measures."""
            with closing(HTTPConnection("127.0.0.1", server.settings["http_port"])) as connection:
                connection.request("POST", path, body)
                response = connection.getresponse()
                content = response.read()
                assert response.status == 200, content

        def make_calls(path, field, rows, megabytes, count=1):
            post(path, _encode_body(field, rows, 0.01))  # Compiles.
            return [partial(post, path, _encode_body(field, rows, megabytes))] * count

        loads = {
            "57 MB of JSON rows": make_calls("/v1/models/matrix:predict", "rows", X.tolist(), 57),
            "57 MB of JSON records": make_calls("/v1/models/table:predict", "records", records, 57),
            "four 3 MB explain calls": make_calls("/v1/models/matrix:explain", "rows", X.tolist(), 3, count=4),
        }
        predict_row = partial(client.predict, "matrix", X[:1])
        predict_batch = partial(client.predict, "matrix", batch)
        predict_batch()
        print_header("beside", "which takes, s", "one row: median, ms", "one row: worst, ms", "50,000 rows: worst, s")
        for name, background_calls in loads.items():
            row_latencies, seconds = _measure_latencies(predict_row, background_calls, interval=0.002)
            batch_latencies, _ = _measure_latencies(predict_batch, background_calls, interval=0.5)
            median, worst = 1000 * np.median(row_latencies), 1000 * max(row_latencies)
            print_row(name, f"{seconds:.1f}", f"{median:.1f}", f"{worst:.0f}", f"{max(batch_latencies):.2f}")
