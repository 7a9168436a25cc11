"""Models with a budget of support vectors."""

from functools import partial

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks import fit_suite
from benchmarks.serving import run_server
from benchmarks.timing import measure_peak_rss, measure_time, print_header, print_row, read_memory_mb, reset_peak_rss
from svmd_solver import SVC

_VECTOR_BUDGET = 500
_COLUMN_COUNT = 28


def create_noisy_data(row_count, seed=0):
    """Create two classes with a nonlinear boundary and over 20% label noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, _COLUMN_COUNT), np.float32)
    surface = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 3] ** 2 - 1) / 2 + X[:, 4] * np.tanh(X[:, 5] + X[:, 6])
    return X, surface + X[:, 7:14].sum(axis=1) / 5 + rng.standard_normal(row_count, np.float32) > 0


def _time_fit(X, y, **options):
    return measure_time(partial(SVC(**options).fit, X, y), 0)


def _fit_exact_on_sample(seconds, X, y):
    """Fit the exact model on growing samples, until one fit takes at least `seconds`."""
    row_count = 20_000
    while (result := _time_fit(X[:row_count], y[:row_count]))[0] < seconds and row_count < len(y):
        row_count = int(row_count * max(1.1, 1.05 * np.sqrt(seconds / result[0])))
    return row_count, *result


def measure_scaling():
    """Linux only. Memory is the process's peak, with the data."""
    X_test, y_test = create_noisy_data(100_000, seed=1)
    _time_fit(X_test, y_test, max_support_vectors=50)  # Compiles.
    _time_fit(X_test[:5000], y_test[:5000])
    print_header("model", "rows", "fit, s", "data, MB", "peak memory, MB", "test accuracy")

    def print_result(name, X, seconds, peak, accuracy):
        print_row(name, f"{len(X):,}", seconds, f"{X.nbytes >> 20:,}", peak and f"{peak:,.0f}", f"{accuracy:.2%}")

    for row_count in (1_000_000, 10_000_000):
        X, y = create_noisy_data(row_count)
        reset_peak_rss()
        idle = read_memory_mb("VmRSS") - X.nbytes / 2**20
        seconds, model = _time_fit(X, y, max_support_vectors=_VECTOR_BUDGET)
        print_result("budgeted", X, seconds, read_memory_mb("VmHWM") - idle, model.score(X_test, y_test))
    with run_server() as (_, client):
        client.train("warm", X_test, y_test, max_support_vectors=50)
        sdk_seconds, peak, _ = measure_peak_rss(
            partial(client.train, "large", X, y, max_support_vectors=_VECTOR_BUDGET)
        )
        print_result(
            "budgeted, through the SDK", X, sdk_seconds, peak, client.evaluate("large", X_test, y_test).accuracy
        )
    row_count, seconds, exact = _fit_exact_on_sample(seconds, X, y)
    print_result("exact, on a sample", X[:row_count], seconds, "", exact.score(X_test[:20_000], y_test[:20_000]))
    X, y = create_noisy_data(1_000_000)  # With ten times as many, the peer's features alone would take 20 GB.
    peer = make_pipeline(Nystroem(gamma=1 / _COLUMN_COUNT, n_components=_VECTOR_BUDGET, random_state=0), LinearSVC())
    seconds, _ = measure_time(partial(peer.fit, X, y), 0)
    print_result("Nystroem and LinearSVC", X, seconds, "", peer.score(X_test, y_test))


def compare_accuracy():
    cases = {name: fit_suite.TUNING_CASES[name] for name in ("a9a", "ijcnn1", "cod-rna", "connect-4")}
    cases |= {"MNIST": fit_suite.load_mnist, "covtype, 100,000 rows": partial(fit_suite.load_covtype, 100_000)}
    print_header("case", "exact: vectors", "exact", "100 vectors", "500", "a tenth of the exact model's")
    for name, load in cases.items():
        X, y, X_test, y_test, options = load()
        _time_fit(X[:2000], y[:2000], **options)  # Compiles.
        fits = [_time_fit(X, y, **options)]
        vector_count = len(fits[0][1].support_)
        fits += [_time_fit(X, y, max_support_vectors=budget, **options) for budget in (100, 500, vector_count // 10)]
        print_row(
            name,
            f"{vector_count:,}",
            *(f"{model.score(X_test, y_test):.2%} in {seconds:.1f} s" for seconds, model in fits),
        )
