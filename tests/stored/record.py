"""Records what the installed svmd stores, with its predictions. Run it once for each released format:

python -m tests.stored.record tests/fixtures/stored-N
"""

import json
import pickle
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import svmd_solver
from tests.servers import COMMAND, Server, wait_until
from tests.stored import cases


def _record_parquet_model(server, directory):
    """Train on a Parquet file with every temporal type, and return the command's predictions."""
    path = directory / "times.parquet"
    cases.TABLE[["bill", "wait", "seen", "month"]].assign(label=cases.NAMES).to_parquet(path)
    subprocess.run([*COMMAND, "train", "parquet", path, "--server", server.target], check=True)
    command = [*COMMAND, "predict", "parquet", path, "--scores", "--json", "--server", server.target]
    return json.loads(subprocess.check_output(command))


def _record_models(directory, temporary_directory):
    results = {}
    with Server(temporary_directory / "data") as server, server.connect() as client:
        for name, (X, y, options, rows) in cases.MODELS.items():
            client.promote(client.train(name, X, y, **options).ref)
            client.export_model(name, directory / "models" / f"{name}.svmd")
            results[name] = cases.collect_server_results(client, name, rows)
        results["parquet"] = _record_parquet_model(server, directory)
        wait_until(lambda: len(server.list_blobs()) == len(results))
        server.stop()
    with Server(temporary_directory / "data", workers=0) as server, server.connect() as client:  # Leaves a queued job.
        client.submit("waiting", cases.TABLE, cases.NAMES)
        server.stop()
    shutil.copytree(temporary_directory / "data" / "blobs", directory / "data" / "blobs")
    with closing(sqlite3.connect(temporary_directory / "data" / "svmd.db")) as database:
        database.execute("VACUUM INTO ?", [str(directory / "data" / "svmd.db")])
    return results


def _record_estimators(directory):
    results = {}
    for name, (class_name, parameters, X, y, rows) in cases.ESTIMATORS.items():
        estimator = getattr(svmd_solver, class_name)(**parameters).fit(X, y)
        unused_pickle = pickle.dumps(estimator)
        results[name] = cases.collect_estimator_results(estimator, rows)
        (directory / "pickles" / f"{name}.pickle").write_bytes(unused_pickle)
        (directory / "pickles" / f"{name}.used.pickle").write_bytes(pickle.dumps(estimator))  # With its caches filled.
    return results


def record(directory):
    for subdirectory in ("models", "pickles"):
        (directory / subdirectory).mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = {
            "models": _record_models(directory, Path(temporary_directory)),
            "estimators": _record_estimators(directory),
        }
    (directory / "answers.json").write_text(json.dumps(results))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
