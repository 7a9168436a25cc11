"""Timing and memory measurement, peer libraries, and Markdown table output."""

import ctypes
import gc
import re
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from scipy import sparse
from sklearn import svm

try:
    from sklearnex import svm as onedal
except ImportError:  # It exists only for x86-64.
    onedal = None

CACHE_OPTIONS = {"cache_size": 4000}
warnings.filterwarnings("ignore", module="sklearn")


def measure_time(function, budget=1.0):
    """Return the best time of up to 30 runs within `budget` seconds, and the result. A short run is repeated."""
    times = []
    while not times or (sum(times) < budget * (3 if len(times) == 1 else 1) and len(times) < 30):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def measure_warm_time(function):
    """Call `measure_time` after one untimed run, which may compile."""
    function()
    return measure_time(function)


def get_input_formats(X):
    """Return X in each format, dense or sparse, that may be the fastest for a peer."""
    return [X] if sparse.issparse(X) or np.count_nonzero(X) > 0.35 * X.size else [X, sparse.csr_matrix(X)]


def fit_fastest_peer(class_name, options, X, y, weights=None, wrap=lambda estimator: estimator, only_onedal=False):
    """Return the fastest peer's name, fit time and estimator, and a list of all the fitted peers."""
    results = []
    for name, module in (("oneDAL", onedal), ("LIBSVM", None if only_onedal else svm)):
        for rows in get_input_formats(X) if hasattr(module, class_name) else ():

            def fit(step=1, module=module, rows=rows):
                weighted = {} if weights is None else {"sample_weight": weights[::step]}
                return wrap(getattr(module, class_name)(**options, **CACHE_OPTIONS)).fit(
                    rows[::step] if step > 1 else rows, y[::step], **weighted
                )

            # Fit time is superlinear in the row count, so a subsample can show that a peer is not the fastest.
            if results and any(
                len(y) > 1000 * step and measure_time(lambda step=step: fit(step), 0)[0] * step > min(results)[0]
                for step in (16, 4)
            ):
                continue
            seconds, fitted = measure_time(fit)
            results.append((seconds, name, len(results), fitted))
    seconds, name, _, fitted = min(results)
    return name, seconds, fitted, [(name, fitted) for _, name, _, fitted in results]


def print_row(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print("|" + "---|" * len(names))


def compute_geometric_mean(ratios):
    return float(np.exp(np.mean(np.log(list(ratios)))))


def measure_peak_rss(function):
    """Return the elapsed seconds, the peak RSS in MB of any child process, and the result."""
    sizes = []
    done = threading.Event()

    def sample_memory():
        processes = psutil.Process().children(recursive=True)
        while not done.wait(0.05):
            with suppress(psutil.Error):
                sizes.extend(process.memory_info().rss for process in processes)

    threading.Thread(target=sample_memory).start()
    start = time.perf_counter()
    try:
        result = function()
    finally:
        done.set()
    return time.perf_counter() - start, max(sizes, default=0) >> 20, result


def read_memory_mb(field):
    """Read this process's VmRSS (current) or VmHWM (peak since `reset_peak_rss`). Linux only."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def reset_peak_rss():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
