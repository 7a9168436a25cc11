"""Results do not depend on threads, batches or caches, and Ctrl-C stops a fit."""

import _thread
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from svmd_solver import SVC, NuSVC
from svmd_solver.models import scorer
from tests.reference import make_blobs

BACKGROUND_THREAD_SCRIPT = """
import os
import threading

import numpy as np
from svmd_solver import SVC

os.cpu_count = lambda: 2
X = np.random.default_rng(0).normal(size=(3000, 5))

def compute_margins(class_count):
    y = X[:, :class_count].argmax(axis=1)
    return SVC(n_jobs=2).fit(X, y).decision_function(np.tile(X, (5, 1))).tobytes()

def compare_after_main_thread_exits():
    threading.main_thread().join()
    print([compute_margins(2), compute_margins(4)] == expected)

expected = [compute_margins(2), compute_margins(4)]
threading.Thread(target=compare_after_main_thread_exits).start()
"""


@pytest.mark.parametrize(("width", "class_count", "density"), [(5, 2, 1.0), (5, 4, 1.0), (300, 2, 1.0), (900, 3, 0.15)])
def test_results_are_identical_with_more_threads_and_concurrent_fits(width, class_count, density):
    X, y = make_blobs(3000, width, class_count, spread=width**0.5, density=density)

    def fit(n_jobs):
        svc = SVC(n_jobs=n_jobs, probability=True).fit(X, y)
        return svc.dual_coef_.tobytes(), svc.predict_proba(X[:500]).tobytes()

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(fit, [2, 2])) == {fit(1)}


def test_a_model_can_predict_while_another_is_blocked_in_preparation(monkeypatch):
    first, second = (SVC().fit(*make_blobs(seed=seed)) for seed in (0, 1))
    entered, done, prepare = threading.Event(), threading.Event(), scorer.KernelMargins

    def prepare_slowly(kernel, vectors, coefs):
        if coefs is first.model_.coefs:
            entered.set()
            assert done.wait(60)
        return prepare(kernel, vectors, coefs)

    monkeypatch.setattr(scorer, "KernelMargins", prepare_slowly)
    with ThreadPoolExecutor(1) as pool:
        blocked_prediction = pool.submit(first.predict, make_blobs()[0][:1])
        assert entered.wait(60)
        second.predict(make_blobs()[0][:1])
        done.set()
        assert len(blocked_prediction.result()) == 1


@pytest.mark.parametrize(("width", "class_count", "density"), [(300, 2, 1.0), (900, 2, 0.15), (900, 5, 0.15)])
def test_results_are_identical_for_every_cache_size(width, class_count, density):
    X, y = make_blobs(2500, width, class_count, spread=width**0.5, density=density)
    assert len({SVC(cache_size=size).fit(X, y).dual_coef_.tobytes() for size in (0, 12, 3000)}) == 1


@pytest.mark.parametrize(
    ("estimator", "row_count", "class_count"),
    [(SVC(C=30), 12_000, 2), (SVC(kernel="linear"), 600, 12), (SVC(), 600, 12), (NuSVC(nu=0.05, tol=0.01), 600, 12)],
)
def test_results_are_identical_for_many_thread_counts_and_batch_sizes(estimator, row_count, class_count, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    X, y = make_blobs(row_count, 5, class_count, spread=2.0)

    def fit(n_jobs):
        model = estimator.set_params(n_jobs=n_jobs, probability=True).fit(X, y).model_
        return model.coefs is None or model.coefs.data.tobytes(), model.intercepts.tobytes(), model.sigmoids.tobytes()

    assert fit(1) == fit(3) == fit(11)


def test_an_estimator_works_in_a_thread_that_outlives_the_main_thread():
    assert subprocess.check_output([sys.executable, "-c", BACKGROUND_THREAD_SCRIPT], text=True).strip() == "True"


@pytest.mark.parametrize("class_count", [2, 4])
def test_ctrl_c_stops_a_fit(class_count):
    X, y = make_blobs(300_000, 30, class_count, spread=30.0)  # A complete fit would take minutes.
    SVC().fit(X[:2000], y[:2000])
    svc = SVC(C=1000)
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        svc.fit(X, y)
    assert not hasattr(svc, "model_")


def test_ctrl_c_is_delivered_even_if_the_suite_starts_with_sigint_ignored():
    program = "import signal, tests.conftest; print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)"
    command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", sys.executable, "-c", program]
    assert subprocess.check_output(command, text=True).strip() == "True"
