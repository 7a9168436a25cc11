"""The estimators can be discovered, and their docstrings are complete and correct."""

import doctest
import inspect
import os
import pty
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import svmd_solver

NAMES = ["SVC", "NuSVC", "LinearSVC", "SVR", "LinearSVR", "NuSVR", "OneClassSVM"]


def parse_section(estimator, heading):
    section = re.search(rf"{heading}\n-+\n(.*?)\n\n", inspect.getdoc(estimator), re.DOTALL)[1]
    return dict(re.findall(r"^(\w+) : (.*)", section, re.MULTILINE))


def test_dir_lists_the_estimators():
    assert set(NAMES) <= set(dir(svmd_solver))


@pytest.mark.parametrize("name", NAMES)
def test_every_parameter_is_documented_with_its_default(name):
    estimator_class = getattr(svmd_solver, name)
    documented = {
        key: eval(text.split("default=")[1]) for key, text in parse_section(estimator_class, "Parameters").items()
    }
    assert documented == estimator_class().get_params()


@pytest.mark.parametrize("name", NAMES)
def test_every_fitted_attribute_is_documented(name):
    estimator_class = getattr(svmd_solver, name)
    estimator = estimator_class() if name.startswith("Linear") else estimator_class(kernel="linear")
    estimator.fit(pd.DataFrame({"a": [0.0, 1, 3, 4]}), np.array([0, 0, 1, 1]))
    fitted = {key for key in dir(estimator) if re.fullmatch("[a-z].*_", key)}
    assert set(parse_section(estimator_class, "Attributes")) == fitted - {"model_"}


@pytest.mark.parametrize("name", NAMES)
def test_the_example_runs(name):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(getattr(svmd_solver, name)), {}, name, None, None)
    assert doctest.DocTestRunner().run(example) == (0, 4)


def test_only_a_first_run_on_a_terminal_says_that_it_is_compiling(tmp_path):
    script = (
        "import numpy; from svmd_solver import SVC; from svmd_solver.models.model import compute_ovo_scores;"
        "compute_ovo_scores(numpy.zeros((3, 1)), 3)"
    )
    controller, terminal = pty.openpty()
    for _ in range(2):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", script], stderr=terminal, env=environment, check=True)
    assert os.read(controller, 10_000).count(b"compiling") == 1
    os.close(controller)
    os.close(terminal)
