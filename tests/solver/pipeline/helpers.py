"""Calls the pipeline package with the inputs that the SDK accepts, and defines data that the server's tests share."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse

from svmd_solver.pipeline import StreamingDriftCheck, StreamingEvaluator
from svmd_table import as_data_set, as_labels, as_rows
from tests.local_training import train
from tests.reference import KERNELS, make_blobs


def get_header_size(model_file):
    """Return the length in bytes of the safetensors JSON header."""
    return int.from_bytes(model_file[:8], "little")


def evaluate(pipeline, X, y, sample_weight=None, positive=None):
    evaluator = StreamingEvaluator(pipeline, np.empty(0) if positive is None else as_labels([positive], "positive"))
    evaluator.add_chunk(as_data_set(X, y, sample_weight, None))
    return evaluator.compute_result()


def check_drift(pipeline, X):
    drift_check = StreamingDriftCheck(pipeline)
    drift_check.add_chunk(as_rows(X))
    return drift_check.compute_result()


def make_customers(row_count, seed):
    """Return a table with every column type, missing values, ties and many rare categories. The target is "churned"."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "minutes": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(180, 50, row_count)),
            "calls": rng.poisson(1.5, row_count) / 10,
            "plan": rng.choice(["basic", "plus", "gold"], row_count, p=[0.7, 0.2, 0.1]),
            "town": [f"town {number}" for number in rng.zipf(1.5, row_count)],
            "note": [" ".join(["call me back"] * count) for count in rng.integers(1, 9, row_count)],
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, row_count), "D"),
            "location": list(rng.normal(size=(row_count, 3))),
        }
    )
    return table.assign(churned=table.minutes.fillna(180) + rng.normal(0, 30, row_count) > 220)


def _make_export_cases():
    X, y = make_blobs(1500, 5, 4, 1.5)
    X = X.astype(np.float32)
    is_missing = np.random.default_rng(0).random(X.shape) < 0.05
    table = pd.DataFrame(np.where(is_missing, np.nan, X), columns=list("abcde"))
    continuous_y = X[:, 0] * X[:, 1]
    unix_times = np.column_stack([1.7e9 + 1000 * X[:, 0].astype(float), 1000 * X[:, 1]])
    unix_times[0, 0] = 0  # A placeholder for a missing time.
    return {
        **{kernel: (X, y, {"kernel": kernel, "gamma": 0.05, "coef0": 0.5}) for kernel in KERNELS},
        "precomputed": (X @ X[:TRAINING_ROWS].T, y, {"kernel": "precomputed"}),
        "text labels": (X, np.array(["no", "sí"])[y % 2], {"probability": True}),
        "boolean labels": (X, y > 2, {"scale": "minmax"}),
        "pairwise coupling": (X, y, {"probability": True, "class_weight": {1: 3}}),
        "one-vs-one scores": (X, y, {"decision_function_shape": "ovo", "scale": "standard"}),
        "one-vs-rest": (X, y, {"multiclass": "ovr", "probability": True}),
        "threshold": (X, y, {"positive": 2, "threshold": 0.2}),
        "budget": (X, y, {"max_support_vectors": 12}),
        "sparse": (sparse.csr_array(X * (X > 1)), y, {"scale": "standard"}),
        "large offset": (X + np.float64(1e9), y, {}),
        "large offset and a zero": (unix_times, y, {"gamma": 1e-6}),
        **{algorithm: (X, y, {"algorithm": algorithm}) for algorithm in ("linear_svc", "nu_svc")},
        **{algorithm: (X, continuous_y, {"algorithm": algorithm}) for algorithm in ("svr", "nu_svr", "linear_svr")},
        "no support vectors": (X, continuous_y, {"algorithm": "svr", "epsilon": 1e6}),
        "one_class": (X, None, {"algorithm": "one_class"}),
        "table": (table, y, {}),
        "table, binary": (table, y % 2, {}),
        "table, regression": (table, continuous_y, {}),
        "table, large offset": (table.astype(float) + 1e9, y, {}),
        "table, large offset and a zero": (pd.DataFrame(unix_times, columns=["created", "size"]), y, {}),
        "table, standardized": (table, y, {"scale": "standard"}),
    }


TRAINING_ROWS = 500
EXPORT_CASES = _make_export_cases()  # X, y and the training options, for each kind of model that ONNX supports.


@cache
def train_export_case(case):
    """Return the case's trained model and its held-out rows."""
    X, y, options = EXPORT_CASES[case]
    return train(X[:TRAINING_ROWS], None if y is None else y[:TRAINING_ROWS], **options), X[TRAINING_ROWS:]
