"""Times in-process fitting and prediction against peer libraries."""

import copy
from functools import partial
from itertools import chain, product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier

import svmd_solver
from benchmarks import data, fit_suite
from benchmarks.serving import run_server
from benchmarks.timing import (
    CACHE_OPTIONS,
    compute_geometric_mean,
    fit_fastest_peer,
    get_input_formats,
    measure_peak_rss,
    measure_time,
    measure_warm_time,
    print_header,
    print_row,
    read_memory_mb,
    reset_peak_rss,
)
from svmd.wire.rows import estimate_size_bytes
from svmd_solver import SVC, LinearSVC
from svmd_solver.runtime import count_available_threads
from svmd_table import as_rows

_LINEAR_TOL = 1e-4  # scikit-learn's default.
_COMPARED_ROW_COUNT = 2000
_COVTYPE_NUMERIC_COLUMNS = 10  # Its other columns are one-hot.


def _create_onnx_predictor(fitted, X_test):
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx

    exportable = svm.SVC(gamma=fitted._gamma, decision_function_shape="ovo")
    for name in ("classes_", "support_vectors_", "dual_coef_", "intercept_", "_gamma", "_probA", "_probB"):
        setattr(exportable, name, getattr(fitted, name, np.empty(0)))
    exportable._n_support, exportable._sparse = np.asarray(fitted.n_support_), False
    session = InferenceSession(to_onnx(exportable, X_test[:1]).SerializeToString())
    return lambda rows: session.run(None, {"X": rows})


def _measure_fastest_prediction(peers, X_test):
    predictors = [
        (name, fitted.predict, sparse.csr_matrix(X_test) if sparse.issparse(fitted.support_vectors_) else X_test)
        for name, fitted in peers
    ]
    predictors += [
        ("ONNX", _create_onnx_predictor(fitted, X_test), X_test)
        for _, fitted in peers
        if not sparse.issparse(fitted.support_vectors_) and not sparse.issparse(X_test)
    ][:1]
    times = []
    for name, predict, rows in predictors:
        # Prediction time is linear in the row count, so a subsample can show that a peer is not the fastest.
        if (
            not times
            or X_test.shape[0] < 1000
            or 16 * measure_time(partial(predict, rows[::16]), 0.1)[0] < 3 * min(times)[0]
        ):
            times.append((measure_time(partial(predict, rows), 0.5)[0], name))
    return min(times)


def _plot_ratios(ratios):
    figure = Figure((9, 4), layout="constrained")
    for axes, values, title in zip(
        figure.subplots(1, 2, sharey=True), zip(*ratios.values(), strict=True), ("fit", "predict"), strict=True
    ):
        axes.bar_label(axes.barh(list(ratios)[::-1], values[::-1], left=0), fmt=" %.1fx")
        axes.set(xscale="log", xlim=(1, 2.5 * max(values)), title=f"{title}: times as fast as the fastest peer")
    Path("build").mkdir(exist_ok=True)
    figure.savefig("build/speed.png", dpi=90)


def _compare_cases(cases, only_onedal=False):
    """Print a row for each case, and return the speedups of fitting and of prediction."""
    print_header("case", "shape", "fit, s", "peer", "ratio", "predict, ms", "peer", "ratio", "labels equal")
    ratios = {}
    for name, load in cases.items():
        X, y, X_test, _, options = load()
        fit, model = measure_warm_time(partial(SVC(**options, **CACHE_OPTIONS).fit, X, y))
        peer, peer_fit, fitted, peers = fit_fastest_peer("SVC", options, X, y, only_onedal=only_onedal)
        predict, labels = measure_warm_time(partial(model.predict, X_test))
        peer_predict, predictor = _measure_fastest_prediction(peers, X_test)
        compared_rows = get_input_formats(X_test[:_COMPARED_ROW_COUNT])[
            -1 if sparse.issparse(fitted.support_vectors_) else 0
        ]
        equal = np.mean(
            copy.copy(fitted).set_params(break_ties=True).predict(compared_rows) == labels[:_COMPARED_ROW_COUNT]
        )
        assert model.kkt_gap_ <= model.tol
        ratios[name] = peer_fit / fit, peer_predict / predict
        shape = f"{X.shape[0]:,} by {X.shape[1]:,}, {len(model.classes_)}"
        print_row(name, shape, fit, peer, ratios[name][0], 1e3 * predict, predictor, ratios[name][1], f"{equal:.2%}")
    fits, predictions = map(compute_geometric_mean, zip(*ratios.values(), strict=True))
    print_row("geometric mean", "", "", "", fits, "", "", predictions, "")
    return ratios


def compare_tuning_cases():
    _compare_cases(fit_suite.TUNING_CASES)


def compare_held_out_cases():
    _plot_ratios(_compare_cases(fit_suite.HELD_OUT_CASES))


def compare_large_cases():
    """LIBSVM would take many minutes on each."""
    _compare_cases(fit_suite.LARGE_CASES, only_onedal=True)


def _recompute_covtype_gap(model, X, y):
    """Compute the KKT gap in float64. Kernel values between different one-hot groups are under 1e-26, and skipped."""
    beta = np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    signs = 2.0 * y - 1
    gradient = signs.copy()
    groups = X[:, _COVTYPE_NUMERIC_COLUMNS:].astype(np.int64) @ (1 << np.arange(X.shape[1] - _COVTYPE_NUMERIC_COLUMNS))
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        support = rows[beta[rows] != 0]
        vectors = X[support, :_COVTYPE_NUMERIC_COLUMNS].astype(float)
        for part in np.array_split(rows, 1 + len(rows) // 200) if len(support) else ():
            gradient[part] -= (
                rbf_kernel(X[part, :_COVTYPE_NUMERIC_COLUMNS].astype(float), vectors, model.gamma) @ beta[support]
            )
    return gradient[beta < np.maximum(model.C * signs, 0)].max() - gradient[beta > np.minimum(model.C * signs, 0)].min()


def measure_covtype():
    """Fit the standard 464,810 training rows. Linux only."""
    X, y, X_test, y_test, options = fit_suite.load_covtype(464_810, test_row_count=None)
    SVC(**options).fit(X[:20_000], y[:20_000]).predict(X_test[:100])  # Compiles.
    print_header("covtype", "fit, s", "peak memory, MB", "support vectors", "test accuracy", "KKT gap, recomputed")
    reset_peak_rss()
    seconds, model = measure_time(partial(SVC(**options).fit, X, y), 0)
    peak = f"{read_memory_mb('VmHWM'):,.0f}"
    gap = f"{_recompute_covtype_gap(model, X, y):.5f}"
    print_row("in process", seconds, peak, f"{len(model.support_):,}", f"{model.score(X_test, y_test):.2%}", gap)
    with run_server() as (_, client):
        client.train("warm", X[:20_000], y[:20_000], **options)
        seconds, peak, version = measure_peak_rss(partial(client.train, "covtype", X, y, **options))
        accuracy = f"{client.evaluate('covtype', X_test, y_test).accuracy:.2%}"
        print_row("through the SDK", seconds, f"{peak:,.0f}", f"{version.support_vectors:,}", accuracy, "")


def compare_variants():
    print_header("case", "variant", "fit, s", "peer", "peer, s", "ratio")
    changes = {
        "poly": {"kernel": "poly", "coef0": 1, "gamma": "scale"},
        "sigmoid": {"kernel": "sigmoid", "gamma": 0.01},
        "C=0.001": {"C": 1e-3},
        "C=1e4": {"C": 1e4},
    }
    for name in data.filter_available(["ijcnn1", "usps"]):
        for variant in [*changes, "float64", "weights", *["one-vs-rest"] * (name == "usps")]:
            X, y, _, _ = data.load_split(name, 15_000, dtype=np.float64 if variant == "float64" else np.float32)
            options, is_one_vs_rest = data.get_options(name) | changes.get(variant, {}), variant == "one-vs-rest"
            weights = np.random.default_rng(0).uniform(0.2, 2, len(y)).astype(X.dtype) if variant == "weights" else None
            seconds = measure_warm_time(
                partial(
                    SVC(**options, **CACHE_OPTIONS, multiclass="ovr" if is_one_vs_rest else "ovo").fit, X, y, weights
                )
            )[0]
            peer, peer_seconds, *_ = fit_fastest_peer(
                "SVC", options, X, y, weights, OneVsRestClassifier if is_one_vs_rest else lambda estimator: estimator
            )
            print_row(name, variant, seconds, peer, peer_seconds, peer_seconds / seconds)


def _measure_multicore_liblinear(X, signs, loss):
    """Return the best time among the solvers for `loss`, excluding data conversion."""
    from liblinear import liblinearutil

    problem = liblinearutil.problem(signs, sparse.csr_matrix(X))
    solvers = ["-s 3"] if loss == "hinge" else ["-s 1", "-s 2"]
    commands = [f"{solver} -B 1 -e {_LINEAR_TOL} -m {count_available_threads()} -q" for solver in solvers]
    return min(
        measure_time(partial(liblinearutil.train, problem, liblinearutil.parameter(command)))[0] for command in commands
    )


def compare_linear_models():
    print_header("case", "model", "fit, s", "peer", "ratio", "svmd's objective minus LIBLINEAR's")
    ratios = []
    for name in data.filter_available(["a9a", "ijcnn1", "w8a", "reuters"]):
        X, y, _, _ = data.load_split(name)
        seconds = measure_warm_time(partial(SVC(kernel="linear").fit, X, y))[0]
        peer, peer_seconds, *_ = fit_fastest_peer("SVC", {"kernel": "linear"}, X, y, only_onedal=True)
        print_row(name, "SVC, linear", seconds, peer, peer_seconds / seconds, "")
        X = data.load_sparse(name)[0]
        signs = np.where(y > 0, 1, -1)
        for loss in ("hinge", "squared_hinge"):
            seconds, model = measure_warm_time(partial(LinearSVC(loss=loss, tol=_LINEAR_TOL).fit, X, y))
            serial_seconds, peer_model = measure_time(partial(svm.LinearSVC(loss=loss, tol=_LINEAR_TOL).fit, X, y))
            peer_seconds, peer = min(
                (serial_seconds, "LIBLINEAR"), (_measure_multicore_liblinear(X, signs, loss), "multi-core LIBLINEAR")
            )
            objectives = [
                np.sum(np.maximum(0, 1 - signs * fitted.decision_function(X)) ** (1 if loss == "hinge" else 2))
                + (np.sum(fitted.coef_**2) + np.sum(fitted.intercept_**2)) / 2
                for fitted in (model, peer_model)
            ]
            ratios.append(peer_seconds / seconds)
            print_row(name, f"LinearSVC, {loss}", seconds, peer, ratios[-1], float(objectives[0] - objectives[1]))
    print_row("geometric mean", "LinearSVC", "", "", compute_geometric_mean(ratios), "")


def compare_formulations():
    print_header("formulation", "case", "fit, s", "peer", "peer, s", "ratio")
    for class_name in ("NuSVC", "SVR", "NuSVR", "OneClassSVM"):
        for name in data.filter_available(
            ["cadata", "abalone", "cpusmall"] if "SVR" in class_name else ["svmguide1", "usps", "cod-rna"]
        ):
            X, y, _, _ = data.load_split(name, 15_000, standardize=name != "usps")
            y, options = ((y - y.mean()) / y.std(), {"C": 4}) if "SVR" in class_name else (y, {"nu": 0.2})
            seconds = measure_warm_time(
                partial(getattr(svmd_solver, class_name)(**options, **CACHE_OPTIONS).fit, X, y)
            )[0]
            peer, peer_seconds, *_ = fit_fastest_peer(class_name, options, X, y)
            print_row(class_name, name, seconds, peer, peer_seconds, peer_seconds / seconds)


def _iter_large_cases():
    _, _, X_test, y_test = data.load_sparse(data.filter_available(["cod-rna"])[0])
    X_test = X_test.toarray()
    yield "cod-rna's test rows", (X_test - X_test.mean(0)) / X_test.std(0), y_test, data.get_options("cod-rna")
    yield "generated", *make_classification(10**6, 10, n_informative=6, class_sep=3, flip_y=0.002, random_state=0), {}


def measure_scaling():
    print_header("case", "rows", "threads", "fit, s", "support vectors")
    counts = sorted(
        {*(1 << power for power in range(count_available_threads().bit_length())), count_available_threads()}
    )
    for name, X, y, options in _iter_large_cases():
        for step, threads in product((10, 1), counts):
            rows = np.ascontiguousarray(X[::step])
            fit = partial(SVC(**options, n_jobs=threads).fit, rows, y[::step])
            seconds, model = measure_warm_time(fit) if step > 1 else measure_time(fit, 0)
            print_row(name, f"{len(rows):,}", threads, seconds, f"{model.model_.vectors.shape[0]:,}")


def measure_memory():
    """Linux only."""
    print_header("case", "data, MB", "peak with `cache_size=200`, MB", "peak by default, MB")
    cases = ((name, *data.load_split(name)[:2], data.get_options(name)) for name in data.filter_available(data.CASES))
    for name, X, y, options in chain(cases, _iter_large_cases()):
        step = 1 + len(y) // 20_000
        SVC(**options).fit(X[::step], y[::step])  # Compiles.
        peaks = []
        for cache in (200, None):
            reset_peak_rss()
            idle = read_memory_mb("VmRSS")
            SVC(**options, cache_size=cache).fit(X, y)
            peaks.append(f"{read_memory_mb('VmHWM') - idle:,.0f}")
        size = estimate_size_bytes(as_rows(X)) / 2**20
        print_row(name, size, peaks[0], peaks[1])
