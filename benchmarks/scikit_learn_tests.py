"""Runs the installed scikit-learn's SVM tests against svmd's estimators."""

import subprocess
import sys

import sklearn.svm

import svmd_solver


def pytest_configure():
    """Replace scikit-learn's estimators. This module is loaded as a pytest plugin."""
    for name in ("SVC", "NuSVC", "LinearSVC", "SVR", "NuSVR", "LinearSVR", "OneClassSVM"):
        setattr(sklearn.svm, name, getattr(svmd_solver, name))


def run_tests():
    tests = ["--pyargs", "sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]
    flags = ["-q", "--tb=no", "-rf", "-o", "filterwarnings=", "-p", __name__]
    subprocess.run([sys.executable, "-m", "pytest", *flags, *tests], check=False)
