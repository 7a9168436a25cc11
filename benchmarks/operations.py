"""Times file reading, table prediction, evaluation, export and registry operations."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from benchmarks import data
from benchmarks.serving import run_server
from benchmarks.timing import measure_time, measure_warm_time, print_header, print_row
from svmd_cli.readers.dataset import FileFormat
from svmd_cli.readers.loader import read_dataset
from tests.servers import COMMAND


def _create_table(rows):
    """Create ten numeric columns with some missing values, five categorical columns, and a label."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{index}": rng.normal(0, 10 ** (index % 3), rows).round(4) for index in range(10)})
    for index in range(5):
        frame[f"kind{index}"] = rng.choice([f"sort {letter}" for letter in "abcdefgh"[: 3 + index]], rows)
    frame["label"] = np.where(frame.x0 + (frame.kind0 == "sort a") > 0.3, "yes", "no")
    frame.loc[rng.random(rows) < 0.02, ["x4", "x5"]] = np.nan
    return frame


def _run_command(server, *arguments):
    subprocess.run([*COMMAND, *arguments, "--server", server.target], check=True, capture_output=True)


def measure_file_reading():
    print_header("file", "MB", "svmd, s", "MB/s", "peer", "peer, s")
    frame, (X, y, _, _) = _create_table(300_000), data.load_sparse(data.filter_available(["ijcnn1"])[0])
    numbers = frame.select_dtypes("number").fillna(0).assign(label=frame.label == "yes").astype(float)
    writers = {
        "numbers.csv": (partial(numbers.to_csv, index=False), "pandas", pd.read_csv),
        "mixed.csv": (partial(frame.to_csv, index=False), "pandas", pd.read_csv),
        "commas.csv": (
            partial(frame.to_csv, index=False, sep=";", decimal=","),
            "pandas",
            partial(pd.read_csv, sep=";", decimal=","),
        ),
        "mixed.parquet": (frame.to_parquet, "pandas", pd.read_parquet),
        "ijcnn1.svm": (partial(dump_svmlight_file, X, y, zero_based=False), "scikit-learn", load_svmlight_file),
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, (write, peer, read_with_peer) in writers.items():
            write(str(path := Path(directory) / name))
            seconds, size = (
                measure_time(partial(read_dataset, path, FileFormat()), budget=4)[0],
                path.stat().st_size / 1e6,
            )
            print_row(
                name,
                size,
                seconds,
                f"{size / seconds:.0f}",
                peer,
                measure_time(partial(read_with_peer, str(path)), budget=4)[0],
            )


def measure_rpcs():
    print_header("operation", "ms")
    frame, (X, y, X_test, y_test) = _create_table(100_000), data.load_split(data.filter_available(["letter"])[0])
    rows, record = frame.drop(columns="label"), frame.drop(columns="label")[:1].to_dict("records")
    with run_server() as (server, client), tempfile.TemporaryDirectory() as directory:
        frame.to_csv(csv := f"{directory}/table.csv", index=False)
        frame[:10].to_csv(small_csv := f"{directory}/few.csv", index=False)
        client.train("letter", X, y, **data.get_options("letter"))
        calls = {
            "a table of 100,000 rows: train on 20,000": partial(client.train, "table", frame[:20_000], "label"),
            "predict all": partial(client.predict, "table", rows),
            "predict one record": partial(client.predict, "table", record),
            "evaluate all": partial(client.evaluate, "table", frame, "label"),
            "`svmd predict`, all from CSV": partial(_run_command, server, "predict", "table", csv, "--scores"),
            "`svmd predict`, ten rows": partial(_run_command, server, "predict", "table", small_csv),
            "letter: predict 5,000 rows": partial(client.predict, "letter", X_test),
            "evaluate them": partial(client.evaluate, "letter", X_test, y_test),
        }
        for file_format in ("svmd", "libsvm"):
            path = f"{directory}/model.{file_format}"
            calls[f"export as {file_format}"] = partial(client.export_model, "letter", path, format=file_format)
            calls[f"import from {file_format}"] = partial(client.import_model, "copy", path, format=file_format)
        for name, call in calls.items():
            print_row(name, f"{1e3 * measure_warm_time(call)[0]:,.1f}")


def measure_registry():
    print_header("with 10,000 versions of one model", "ms")
    with run_server() as (server, client), tempfile.TemporaryDirectory() as directory:
        client.train("many", [[0], [1]], [0, 1])
        client.export_model("many", path := f"{directory}/model")
        for _ in range(9_999):
            client.import_model("many", path)
        for name, call in {
            "list the versions": partial(client.versions, "many"),
            "list the models": client.models,
            "`svmd models many`": partial(_run_command, server, "models", "many"),
            "describe one": partial(client.describe, "many:5000"),
            "move an alias": partial(client.set_alias, "many", "canary", 5000),
            "import another": partial(client.import_model, "many", path),
        }.items():
            print_row(name, f"{1e3 * measure_warm_time(call)[0]:,.1f}")
        server.stop()
        print_row("start the server", f"{1e3 * measure_time(server.start, 0)[0]:,.0f}")
        print_row("prune to ten", f"{1e3 * measure_time(partial(client.prune, 'many', 10), 0)[0]:,.0f}")
