"""Prints digests of the model files and results of fits that cover every code path, with their times.

Results are the same bit for bit on one type of processor, so a change that should alter no result can be proved not
to: run this before and after it, and compare the digests.
"""

import hashlib
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.serving import run_server
from benchmarks.timing import measure_time, print_header, print_row
from svmd_solver import SVC, SVR, LinearSVC, NuSVC, NuSVR, OneClassSVM
from tests.reference import make_blobs
from tests.stored import cases
from tests.tables import make_birds, make_loans, make_support_requests


def _compute_digest(*parts):
    return hashlib.sha256(b"".join(map(bytes, parts))).hexdigest()[:16]


def _iter_estimators():
    X, y = make_blobs(1500, 8, 4, spread=2.0)
    wide, labels = make_blobs(1200, 3000, 3, density=0.02)
    wide = sparse.csr_array(wide)
    target = np.sin(X[:, 0]) + X[:, 1]
    for layout, rows in (("dense", X), ("sparse", wide)):
        classes = y if layout == "dense" else labels
        values = target[: rows.shape[0]]
        yield f"svc, {layout}", SVC(), rows, classes
        yield f"svc, {layout}, probabilities", SVC(probability=True, class_weight="balanced"), rows, classes
        yield f"svc, {layout}, linear", SVC(kernel="linear", multiclass="ovr"), rows, classes
        yield f"nu_svc, {layout}, probabilities", NuSVC(probability=True), rows, classes
        yield f"svr, {layout}", SVR(), rows, values
        yield f"nu_svr, {layout}", NuSVR(), rows, values
        yield f"one_class, {layout}", OneClassSVM(nu=0.01), rows, None
        yield f"linear_svc, {layout}, probabilities", LinearSVC(probability=True), rows, classes
        yield f"linear_svc, {layout}, hinge", LinearSVC(loss="hinge"), rows, classes
    for kernel in ("poly", "sigmoid", "laplacian"):
        yield kernel, SVC(kernel=kernel), X, y
    yield "precomputed", SVC(kernel="precomputed"), X[:300] @ X[:300].T, y[:300]
    yield "tiny", SVC(), X[:150], y[:150] % 2
    yield "bits, with repeats", SVC(), (make_blobs(3000, 100)[0] > 2.5) * 1.0, np.arange(3000) % 2
    yield "large", SVC(C=10), *make_blobs(20_000, 6, spread=2.0)
    yield "cached", SVC(cache_size=20), *make_blobs(3000, 400, spread=12.0)
    yield "ill-conditioned", SVC(C=1e7, gamma=0.01), *make_blobs(600, 3, spread=3.0)
    yield "tight", SVC(tol=1e-9), X, y
    yield "many classes", SVC(), *make_blobs(1000, 10, 50)


def _create_orders(row_count):
    """A table with a column of each type, a skewed target, groups and duplicate rows."""
    rng = np.random.default_rng(0)
    price = rng.lognormal(3, 1, row_count)
    region = rng.choice(["north", "south", "east", "west", None], row_count)
    created = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 9000, row_count), unit="h")
    frame = pd.DataFrame({"price": price, "region": region, "created": created, "noise": rng.normal(size=row_count)})
    frame["customer"] = rng.integers(0, row_count // 5, row_count)
    frame["total"] = np.sqrt(price) + (region == "north") + (created.dayofweek > 4) + rng.normal(0, 0.5, row_count)
    return pd.concat([frame, frame[: row_count // 10]], ignore_index=True)


def _iter_jobs():
    """Yield each job's name, X, y, options and query rows."""
    for name, case in cases.MODELS.items():
        yield name, *case
    yield "search-table", cases.TABLE, cases.NAMES, {"search": {}}, cases.TABLE[:21]
    yield "search-svr", cases.X, cases.CONTINUOUS_TARGET, {"search": {}, "algorithm": "svr"}, cases.QUERIES
    yield "search-grid", cases.X, cases.NAMES, {"search": {"grid": {"C": [1, 10]}, "folds": 3}}, cases.QUERIES
    orders = _create_orders(1500)
    large_orders = _create_orders(12_000)
    table_jobs = {
        "birds": (make_birds(), "species", {"class_weight": "balanced"}),
        "birds-fixed-options": (make_birds(), "species", {"C": 3, "gamma": 0.1, "kernel": "rbf", "ignore": ["bill"]}),
        "loans-precision": (make_loans(), "status", {"min_precision": 0.8}),
        "loans-f1": (make_loans(), "status", {"metric": "f1", "sample_weight": "age"}),
        "tickets": (make_support_requests(), "team", {}),
        "orders-groups": (orders, "total", {"groups": "customer"}),
        "orders-time": (orders, "total", {"time": "created"}),
        "orders-large": (large_orders.assign(total=large_orders.total > 6), "total", {}),
    }
    for name, (frame, target, options) in table_jobs.items():
        yield name, frame, target, options, frame[:30]


def _collect_results(client, version, rows):
    """All the numbers that a version reports, and that it computes for these rows."""
    probabilities = version.options.get("probability", False)
    prediction = client.infer(version.ref, rows, scores=True, probabilities=probabilities)
    results = [prediction.labels, prediction.scores, prediction.probabilities]
    results += [version.score, version.baseline, version.threshold, len(version.hints)]
    results += [feature.importance for feature in version.features]
    if version.search:
        results += [point.fold_scores for point in version.search.points]
    if version.features:
        results += [client.explain(version.ref, rows).contributions, client.drift(version.ref, rows).shift]
    return json.dumps([np.asarray(result).tolist() for result in results], sort_keys=True).encode()


def print_fingerprints():
    print_header("fit", "file", "results", "ms")
    for name, estimator, X, y in _iter_estimators():
        estimator.fit(X, y)
        scores = getattr(estimator, "predict_proba", getattr(estimator, "decision_function", estimator.predict))(X)
        milliseconds = 1e3 * measure_time(partial(estimator.fit, X, y), budget=0.15)[0]
        print_row(
            name, _compute_digest(estimator.to_bytes()), _compute_digest(np.ascontiguousarray(scores)), milliseconds
        )
    with run_server() as (server, client), tempfile.TemporaryDirectory() as directory:
        for name, X, y, options, rows in _iter_jobs():
            version = client.train(name, X, y, **options)
            file = client.export_model(name, Path(directory) / name).read_bytes()
            results = _collect_results(client, version, rows)
            print_row(f"served {name}", _compute_digest(file), _compute_digest(results), 1e3 * version.train_seconds)
        record = make_loans()[:1].to_dict("records")
        print_row("predict one record", "", "", 1e3 * measure_time(partial(client.predict, "loans-f1", record))[0])
        print_row("predict one row", "", "", 1e3 * measure_time(partial(client.predict, "svc", cases.QUERIES[:1]))[0])
        server.stop()
        print_row("start the server", "", "", 1e3 * measure_time(server.start, 0)[0])
