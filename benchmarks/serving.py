"""Measures the server's latency, throughput and stability."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import psutil
from google.protobuf import message_factory
from sklearn import svm

from benchmarks import data
from benchmarks.timing import measure_time, measure_warm_time, print_header, print_row
from svmd.v1 import service_pb2 as pb
from svmd.v1.service_pb2_grpc import SvmdServiceStub
from svmd.wire.rows import write_rows
from svmd_server.api.inference_protocol import INFERENCE_SERVICE
from svmd_solver import SVC
from tests.servers import Server, find_free_port


@contextmanager
def run_server(**settings):
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(Path(directory) / "data", **settings) as server,
        server.connect(retry_for=60) as client,
    ):
        yield server, client


def compare_sdk_training():
    print_header("case", "in process, s", "through the SDK, s")
    with run_server() as (server, client):
        for name in data.filter_available(data.CASES):
            X, y, _, _ = data.load_split(name)
            local_seconds, sdk_seconds = (
                measure_warm_time(partial(fit, X, y))[0]
                for fit in (SVC(**data.get_options(name)).fit, partial(client.train, name, **data.get_options(name)))
            )
            print_row(name, local_seconds, sdk_seconds)
        server.stop()
        start = time.perf_counter()
        server.start()
        print(
            f"\nReady {time.perf_counter() - start:.1f} s after a restart, with every model warm. On whole test sets:"
        )
        for name in data.filter_available(["letter", "a9a", "ijcnn1"]):
            _, _, X_test, y_test = data.load_sparse(name)
            print(f"{name}: {np.mean(client.predict(name, X_test) == y_test):.2%}")


def measure_medians(calls, rounds):
    """Return each call's median time. The calls are interleaved, so that noise affects them equally."""
    times = np.empty((rounds, len(calls), 10))
    for round_index, call_index, repeat in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[call_index]()
        times[round_index, call_index, repeat] = time.perf_counter() - start
    return np.median(times, axis=(0, 2)).tolist()


def _measure_throughput(target, method, message, count):
    """Return calls per second with 32 in flight. The client is h2load, which uses little CPU."""
    if not shutil.which("h2load"):
        return "needs h2load"
    with tempfile.NamedTemporaryFile() as body:
        Path(body.name).write_bytes(b"\0" + len(message).to_bytes(4) + message)
        flags = [
            "-n",
            str(count),
            "-m",
            "32",
            "-d",
            body.name,
            "-H",
            "content-type: application/grpc",
            "-H",
            "te: trailers",
        ]
        output = subprocess.run(["h2load", *flags, f"http://{target}{method}"], capture_output=True, text=True).stdout
    return f"{float(re.search(r'([0-9.]+) req/s', output)[1]):,.0f}"


def start_process(stack, command, **popen_options):
    process = stack.enter_context(
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **popen_options)
    )
    stack.callback(process.kill)


def start_mlserver(stack, X, y):
    """Start the program that MLSERVER names, which needs mlserver-sklearn, and return its ports."""
    directory, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), find_free_port()
    (directory / "model.joblib").write_bytes(pickle.dumps(svm.SVC(**data.get_options("letter")).fit(X, y)))
    ports = {"grpc_port": port, "http_port": find_free_port(), "metrics_port": find_free_port()}
    (directory / "settings.json").write_text(
        json.dumps({"host": "127.0.0.1", "parallel_workers": 0, "debug": False, **ports})
    )
    (directory / "model-settings.json").write_text(
        json.dumps({"name": "letter", "implementation": "mlserver_sklearn.SKLearnModel"})
    )
    start_process(stack, [os.environ["MLSERVER"], "start", "."], cwd=directory)
    return ports


def compare_latency():
    X, y, X_test, _ = data.load_split(data.filter_available(["letter"])[0])

    def encode_native(rows):
        write_rows((request := pb.PredictRequest(ref="letter", raw=True)).rows, rows)
        return request.SerializeToString()

    def encode_kserve(rows):
        tensor = {"name": "input", "datatype": "FP32", "shape": rows.shape, "contents": {"fp32_contents": rows.ravel()}}
        request_class = message_factory.GetMessageClass(INFERENCE_SERVICE.methods_by_name["ModelInfer"].input_type)
        return request_class(model_name="letter", inputs=[tensor]).SerializeToString()

    with run_server() as (server, client), ExitStack() as stack:
        client.train("letter", X, y, **data.get_options("letter"))
        start_process(stack, [sys.executable, "-m", "benchmarks.empty_server", port := str(find_free_port())])
        endpoints = {
            "an empty grpcio call": (f"127.0.0.1:{port}", "/Empty/Call", lambda rows: b""),
            "svmd": (server.target, "/svmd.v1.SvmdService/Predict", encode_native),
            "svmd, KServe": (server.target, f"/{INFERENCE_SERVICE.full_name}/ModelInfer", encode_kserve),
        }
        if "MLSERVER" in os.environ:
            target = f"127.0.0.1:{start_mlserver(stack, X, y)['grpc_port']}"
            endpoints["MLServer"] = target, f"/{INFERENCE_SERVICE.full_name}/ModelInfer", encode_kserve
        stubs = [
            (grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]).unary_unary(method), encode)
            for target, method, encode in endpoints.values()
        ]
        for call, encode in stubs:
            for _ in range(600):
                try:
                    call(encode(X_test[:1]))
                    break
                except grpc.RpcError:
                    time.sleep(0.1)
        generated = SvmdServiceStub(server.open_channel()).Predict
        row_times, batch_times = (
            measure_medians(
                [
                    *(partial(call, encode(rows)) for call, encode in stubs),
                    partial(generated, pb.PredictRequest.FromString(encode_native(rows))),
                    partial(client.predict, "letter", rows),
                ],
                rounds,
            )
            for rows, rounds in ((X_test[:1], 200), (X_test[:1000], 2))
        )
        rates = [
            _measure_throughput(target, method, encode(X_test[:1]), 3000 if name == "MLServer" else 20_000)
            for name, (target, method, encode) in endpoints.items()
        ]
        names = [*endpoints, "svmd, through the generated stub", "svmd, through the SDK"]
        print_header("server", "one row, µs", "1,000 rows, ms", "one-row calls a second")
        for name, first, second, rate in zip(names, row_times, batch_times, [*rates, "", ""], strict=True):
            print_row(name, f"{1e6 * first:,.0f}", 1e3 * second, rate)


def measure_record_latency(server, client, records):
    """Time one record for each table model, as a serialized request and through the SDK."""

    def connect(target, path):
        channel = stack.enter_context(grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]))
        grpc.channel_ready_future(channel).result(timeout=30)
        return channel.unary_unary(path)

    with ExitStack() as stack:
        port = str(find_free_port())
        start_process(stack, [sys.executable, "-m", "benchmarks.empty_server", port])
        predict = connect(server.target, "/svmd.v1.SvmdService/Predict")
        calls = [partial(connect(f"127.0.0.1:{port}", "/Empty/Call"), b"")]
        for name, record in records.items():
            request = pb.PredictRequest(ref=name, raw=True)
            request.rows.records.add().update(record)
            calls += [partial(predict, request.SerializeToString()), partial(client.predict, name, [record])]
        empty, *times = measure_medians(calls, rounds=200)
    print_header("one record of", "columns", "µs", "times an empty call", "through the SDK")
    print_row("an empty grpcio call", "", f"{1e6 * empty:,.0f}", "", "")
    for name, raw, through_sdk in zip(records, times[::2], times[1::2], strict=True):
        print_row(name, len(records[name]), f"{1e6 * raw:,.0f}", raw / empty, through_sdk / empty)


def run_soak_test():
    """Predict continuously, while idle periods alternate with training, promotion and pruning."""
    X, y, X_test, _ = data.load_split(data.filter_available(["letter"])[0])
    seconds, times, memory, busy = float(os.environ.get("SOAK_SECONDS", 600)), ([], []), [], [0]
    with run_server() as (server, client):
        client.promote(client.train("letter", X, y).ref)
        deadline = time.monotonic() + seconds
        deploy = (
            "import sys, time, pickle, svmd; X, y = pickle.load(sys.stdin.buffer)\n"
            "c = svmd.Client(sys.argv[1]); t = time.time()\n"
            "while time.time() < t + 15:\n"
            "    c.promote(c.train('letter', X, y, probability=True).ref); c.prune('letter', 2)"
        )

        def deploy_repeatedly():
            while time.monotonic() < deadline:
                time.sleep(15)
                busy[0] = 1
                subprocess.run([sys.executable, "-c", deploy, server.target], input=pickle.dumps((X, y)), check=True)
                busy[0] = 0
                memory.append(psutil.Process(server.process.pid).memory_info().rss >> 20)

        (thread := threading.Thread(target=deploy_repeatedly)).start()
        client.retry_for = 0  # Any failed prediction ends the run.
        while thread.is_alive():
            start = time.perf_counter()
            client.predict("letter", X_test[:1])
            times[busy[0]].append(time.perf_counter() - start)
            time.sleep(0.001)
        print_header("", "predictions", "median, µs", "p99, µs")
        for name, latencies in zip(("idle", "while training"), times, strict=True):
            print_row(
                name,
                f"{len(latencies):,}",
                *(f"{1e6 * latency:,.0f}" for latency in np.percentile(latencies, [50, 99])),
            )
        print(f"\n{client.describe('letter').version} promotions. The server's MB after each period:", *memory)


def run_overload_test():
    """Send calls at twice the server's capacity for five seconds, then time one more."""
    X, y, X_test, _ = data.load_split(data.filter_available(["letter"])[0])
    with run_server() as (server, client):
        client.train("letter", X, y, **data.get_options("letter"))
        stub, request = SvmdServiceStub(server.open_channel()), pb.PredictRequest(ref="letter", raw=True)
        write_rows(request.rows, X_test[:2000])
        rate = (
            200
            / measure_warm_time(
                lambda: [future.result() for future in [stub.Predict.future(request) for _ in range(200)]]
            )[0]
        )
        start, calls = time.perf_counter(), []
        while (now := time.perf_counter() - start) < 5:
            calls += [stub.Predict.future(request) for _ in range(int(2 * rate * now) - len(calls))]
            time.sleep(0.002)
        codes = Counter(future.code().name for future in calls)
        print(f"It serves {rate:.0f} calls a second. Offered twice that, it answered {codes.pop('OK', 0):,} calls.")
        for code, count in codes.items():
            print(f"It refused {count:,} with {code}.")
        print(f"The last was answered {time.perf_counter() - start - 5:.2f} s after the load ended.")
        print(f"The next took {1e3 * measure_time(partial(stub.Predict, request), 0)[0]:.1f} ms.")
