"""The models that are stored for each format, and their query rows.

The stored results belong to these rows, so a case may be added here but never changed.
"""

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

ROWS = 60
_STEPS = np.arange(ROWS)
CLASSES = _STEPS % 3

# Built from sines and not from a generator, whose stream NumPy may change.
X = np.round(np.sin(np.outer(_STEPS + 1, [1.0, 2.3, 3.7, 5.1]) ** 2) + np.eye(3, 4)[CLASSES], 4)
QUERIES = X[::3] + 0.25
SPARSE = sparse.csr_array(X * (X > 0.8))
CONTINUOUS_TARGET = 2 * X[:, 0] - X[:, 1]
NAMES = np.array(["ash", "beech", "cedar"])[CLASSES]
YES_NO = (X > 0.3).astype(float)


def _repeat_values(*values):
    return [values[step % len(values)] for step in _STEPS]


TABLE = pd.DataFrame(
    {
        "mass": np.where(_STEPS % 11 == 0, np.nan, 3000 + 500 * X[:, 0]),
        "bill": X[:, 1],
        "island": _repeat_values("Dream", "biscoe.", None, "TORGERSEN", "Dream"),
        "day": _repeat_values("25/03/2024", "04/03/2024", "2024-04-03"),
        "account": _repeat_values("100234.11", "100234.12", "250.1", "250.10", "007", "7", "A1"),
        "serial": pd.Categorical(_repeat_values(2**53 + 1, 2**53 + 2, 5)),
        "rate": pd.Categorical(_repeat_values(0.1, 1234.5678, 1234.5679, 3.0)),
        "wait": pd.to_timedelta(CLASSES * 90 + _STEPS % 7, unit="s"),
        "seen": pd.to_datetime(CLASSES, unit="h").tz_localize("UTC").tz_convert("Europe/Paris"),
        "month": pd.PeriodIndex(_repeat_values("2024-01", "2024-02"), freq="M"),
    }
)
CATEGORICAL = ["account", "day"]
TABLE_QUERIES = TABLE[:21].assign(
    day=_repeat_values("March 25, 2024", "2024-03-04", "never")[:21], bill=X[:21, 1] + 0.25
)
POLARS_TABLE = pl.DataFrame({"bill": X[:, 1], "seen": (CLASSES * 3600 * 10**6)}).with_columns(
    pl.col("seen").cast(pl.Datetime("us", "UTC")).dt.convert_time_zone("Europe/Paris")
)

SIX_CLASSES = 2 * CLASSES + (X[:, 3] > 0)
_WORDS = np.array([["parcel", "courier", "late"], ["refund", "charged", "invoice"], ["password", "login", "locked"]])
TEXT_TABLE = pd.DataFrame(
    {
        "body": [f"my {_WORDS[CLASSES[step], step // 3 % 3]} problem, number {step}" for step in _STEPS],
        "bill": X[:, 1],
    }
)
TEXT_QUERIES = pd.DataFrame({"body": ["parcle is late", "Refund the invoice!", None], "bill": [0.5, 1.5, 0.0]})
_LOCAL_TIMES = pd.Timestamp("2024-01-01") + pd.to_timedelta(_STEPS * 216 + CLASSES * 6 + 4, unit="h")
TIME_TABLE = pd.DataFrame({"created": _LOCAL_TIMES.tz_localize("America/Los_Angeles"), "bill": X[:, 1]})
TIME_QUERIES = pd.concat([TIME_TABLE[:15], TIME_TABLE[:15].assign(created=TIME_TABLE.created.dt.tz_convert("UTC"))])
CODE_TABLE = pd.DataFrame(
    {
        "code": _repeat_values("9E2911", "A7", "B8"),
        "flag": _repeat_values("t", "f"),
        "price": _repeat_values("$5", "$7", "$9", "$12"),
    }
)
CODE_QUERIES = pd.DataFrame({"code": ["9E3360", "A7", "C9"], "flag": [True, False, True], "price": ["$5", "$6", "$9"]})

# By name: the training rows, their labels, the options, and the query rows.
MODELS = {
    "svc": (X, NAMES, {"probability": True, "class_weight": {"ash": 2.0}}, QUERIES),
    "svc-linear": (X, CLASSES, {"kernel": "linear", "scale": "minmax"}, QUERIES),
    "svc-sparse": (SPARSE, CLASSES == 0, {"kernel": "laplacian", "scale": "standard"}, SPARSE),
    "svc-precomputed": (X @ X.T, CLASSES, {"kernel": "precomputed"}, QUERIES @ X.T),
    "linear-svc": (X, CLASSES, {"algorithm": "linear_svc", "probability": True}, QUERIES),
    "nu-svc": (X, CLASSES, {"algorithm": "nu_svc", "kernel": "poly", "multiclass": "ovr", "nu": 0.4}, QUERIES),
    "svr": (X, CONTINUOUS_TARGET, {"algorithm": "svr", "scale": "standard"}, QUERIES),
    "nu-svr": (X, CONTINUOUS_TARGET, {"algorithm": "nu_svr", "kernel": "sigmoid"}, QUERIES),
    "one-class": (X, None, {"algorithm": "one_class", "nu": 0.2}, X),
    "one-class-boundary": (YES_NO, None, {"algorithm": "one_class", "nu": 0.05}, YES_NO),
    "table": (TABLE, NAMES, {"probability": True, "categorical": CATEGORICAL}, TABLE_QUERIES),
    "table-polars": (POLARS_TABLE, NAMES, {}, POLARS_TABLE),
    # Since format 2.
    "six-classes": (X, SIX_CLASSES, {"probability": True}, QUERIES),
    "budget": (X, CLASSES == 0, {"max_support_vectors": 5}, QUERIES),
    "table-dates": (TABLE, NAMES, {"categorical": ["account"]}, TABLE[:21]),
    "table-six-classes": (TABLE[["mass", "bill", "wait"]], SIX_CLASSES, {}, TABLE_QUERIES),
    "table-threshold": (TABLE[["mass", "bill"]], CLASSES == 0, {"min_recall": 0.9}, TABLE_QUERIES),
    "table-regression": (TABLE[["mass", "bill", "island"]], CONTINUOUS_TARGET, {}, TABLE_QUERIES),
    "table-one-class": (TABLE[["mass", "bill", "island"]], None, {"algorithm": "one_class"}, TABLE_QUERIES),
    "table-text": (TEXT_TABLE, NAMES, {}, TEXT_QUERIES),
    "table-vectors": ({"embedding": X}, NAMES, {}, {"embedding": QUERIES}),
    "table-times": (TIME_TABLE, NAMES, {}, TIME_QUERIES.astype({"created": str})),
    "table-codes": (CODE_TABLE, NAMES, {"categorical": ["code", "price"]}, CODE_QUERIES),
}

# By name: the estimator's class, its parameters, the training rows, their labels, and the query rows.
_FRAME = pd.DataFrame(X, columns=list("abcd"))
ESTIMATORS = {
    "SVC": ("SVC", {"probability": True, "class_weight": {"ash": 2.0}}, X, NAMES, QUERIES),
    "SVC-linear-sparse": ("SVC", {"kernel": "linear"}, SPARSE, CLASSES, SPARSE),
    "SVC-precomputed": ("SVC", {"kernel": "precomputed"}, X @ X.T, CLASSES, QUERIES @ X.T),
    "NuSVC": ("NuSVC", {"nu": 0.4, "decision_function_shape": "ovo"}, _FRAME, CLASSES, _FRAME[:9] + 0.25),
    "SVR": ("SVR", {"C": 3.0}, X, CONTINUOUS_TARGET, QUERIES),
    "NuSVR": ("NuSVR", {"kernel": "poly"}, X, CONTINUOUS_TARGET, QUERIES),
    "OneClassSVM": ("OneClassSVM", {"nu": 0.05}, YES_NO, None, YES_NO),
    "LinearSVC": ("LinearSVC", {"probability": True}, X, CLASSES, QUERIES),
    # Since format 2.
    "SVC-six-classes": ("SVC", {"probability": True}, X, SIX_CLASSES, QUERIES),
    "SVC-budget": ("SVC", {"max_support_vectors": 5}, X, CLASSES == 0, QUERIES),
    "LinearSVR": ("LinearSVR", {"C": 0.5}, X, CONTINUOUS_TARGET, QUERIES),
    # Since format 3.
    "TableClassifier": ("TableClassifier", {"categorical": CATEGORICAL}, TABLE, NAMES, TABLE_QUERIES),
    "TableRegressor": ("TableRegressor", {}, TABLE[["mass", "bill", "island"]], CONTINUOUS_TARGET, TABLE_QUERIES),
}
_METHODS = ("predict", "decision_function", "predict_proba", "score_samples")
_ATTRIBUTES = (
    *("classes_", "class_weight_", "intercept_", "offset_", "coef_", "dual_coef_", "support_", "support_vectors_"),
    *("n_support_", "n_iter_", "fit_status_", "shape_fit_", "kkt_gap_", "n_features_in_", "feature_names_in_"),
)


def _to_list(value):
    return np.asarray(value.toarray() if sparse.issparse(value) else value).tolist()


def collect_server_results(client, ref, rows):
    """Return all of a served model's results for these rows, as JSON values."""
    probabilities = client.describe(ref).options.get("probability", False)
    prediction = client.infer(ref, rows, scores=True, probabilities=probabilities)
    return {
        "labels": _to_list(prediction.labels),
        "scores": _to_list(prediction.scores),
        "probabilities": _to_list(prediction.probabilities),
        "drift": prediction.drift,
    }


def collect_estimator_results(estimator, rows):
    """Return an estimator's results for these rows, and its fitted attributes, as JSON values."""
    results = {name: getattr(estimator, name)(rows) for name in _METHODS if hasattr(estimator, name)}
    attributes = {name: getattr(estimator, name) for name in _ATTRIBUTES if hasattr(estimator, name)}
    return {name: _to_list(value) for name, value in (results | attributes).items()}
