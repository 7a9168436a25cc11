"""Measures the hyperparameter search's speed, and the accuracy of its models."""

import numpy as np
import pandas as pd
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, GroupShuffleSplit, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import data
from benchmarks.serving import run_server
from benchmarks.timing import CACHE_OPTIONS, fit_fastest_peer, measure_time, measure_warm_time, print_header, print_row
from svmd_solver.model_selection import assign_folds

TABLES = {"penguins": "species", "titanic": "survived", "german-credit": "default", "winequality-white": "quality"}


def compare_speed():
    print_header("case", "search, s", "peer", "GridSearchCV, s", "ratio", "svmd's best score", "GridSearchCV's")
    with run_server() as (_, client):
        for name in data.filter_available(["pendigits", "a9a", "usps"]):
            X, y, _, _ = data.load_split(name, 10_000)
            default_gamma = 1 / (X.shape[1] * float(X.var()))
            grid = {
                "C": [0.25, 1, 4, 16, 64, 256],
                "gamma": [default_gamma * 2.0**power for power in (-6, -4, -2, 0, 1, 2)],
            }
            seconds, version = measure_warm_time(lambda X=X, y=y, grid=grid: client.tune("search", X, y, grid=grid))
            peer, _, fitted, _ = fit_fastest_peer("SVC", {"C": 4}, X, y)
            folds = PredefinedSplit(assign_folds(np.unique(y, return_inverse=True)[1], None, 5, 0))
            search = GridSearchCV(
                type(fitted)(**CACHE_OPTIONS), grid, cv=folds, n_jobs=-1 if peer == "LIBSVM" else None
            )
            peer_seconds = measure_time(lambda search=search, X=X, y=y: search.fit(X, y), 0)[0]
            print_row(
                name,
                seconds,
                peer,
                peer_seconds,
                peer_seconds / seconds,
                f"{version.search.score:.4f}",
                f"{search.best_score_:.4f}",
            )


def compare_accuracy():
    with run_server() as (_, client):
        print_header("case", "best cross-validated score", "test accuracy")
        for name in data.filter_available(["svmguide1", "svmguide2", "svmguide3"]):
            X, y, X_test, y_test = data.load_split(name, dtype=float)
            score = client.tune(name, X, y).search.score
            print_row(
                name,
                f"{score:.2%}",
                "" if name == "svmguide2" else f"{client.evaluate(name, X_test, y_test).accuracy:.2%}",
            )
        print()
        print_header("table", "held-out accuracy, mean of 10 splits", "scikit-learn's pipeline")
        for name, label in TABLES.items():
            frame, scores = pd.read_csv(data.directory / "csv" / f"{name}.csv", sep=None, engine="python"), []
            # A copy of a training row is not held out, so equal rows stay on one side.
            copies = pd.util.hash_pandas_object(frame.drop(columns=label), index=False)
            for train_indices, test_indices in GroupShuffleSplit(10, test_size=0.25, random_state=0).split(
                frame, groups=copies
            ):
                train_frame, test_frame = frame.iloc[train_indices], frame.iloc[test_indices]
                features = client.tune(name, train_frame, label).features
                numeric_columns, categorical_columns = (
                    [feature.name for feature in features if feature.kind == kind]
                    for kind in ("numeric", "categorical")
                )
                scaled = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
                steps = make_column_transformer(
                    (scaled, numeric_columns),
                    (OneHotEncoder(handle_unknown="ignore"), categorical_columns),
                    sparse_threshold=0,
                )
                grid = {"svc__C": [0.5, 2, 8, 32], "svc__gamma": [2.0**power for power in (-7, -5, -3, -1, 1)]}
                search = GridSearchCV(make_pipeline(steps, svm.SVC()), grid, n_jobs=-1).fit(
                    train_frame, train_frame[label]
                )
                scores.append(
                    (client.evaluate(name, test_frame, label).accuracy, search.score(test_frame, test_frame[label]))
                )
            print_row(name, *(f"{score:.2%}" for score in np.mean(scores, axis=0)))


def measure_dask_scaling():
    """Needs the cluster extra."""
    from dask import config
    from distributed import LocalCluster

    config.set({"distributed.scheduler.worker-saturation": 1.0})  # As in docker-compose.yml.

    X, y, _, _ = data.load_split(data.filter_available(["a9a"])[0], 16_000)
    grid = {"C": [0.5, 1, 2, 4], "gamma": [0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09]}
    print_header("one-thread workers", "search, s")
    for workers in (1, 2):
        local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "silence_logs": 50}
        with (
            LocalCluster(n_workers=workers, **local) as cluster,
            run_server(scheduler=cluster.scheduler_address) as (_, client),
        ):
            client.cross_validate(X[:4000], y[:4000], grid=grid)
            print_row(workers, measure_time(lambda client=client: client.cross_validate(X, y, grid=grid), 0)[0])
