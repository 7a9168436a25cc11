"""A large table gets a default `max_support_vectors` only if the exact fit is slow and scores no better."""

import numpy as np
import pytest
from sklearn.datasets import make_moons

from svmd_solver.model_selection import (
    EncodedTable,
    Hyperparameters,
    TrainingData,
    auto_search,
    select_support_vector_budget,
)
from svmd_solver.training import ThreadExecutor
from tests.local_training import train

X, Y = make_moons(6000, noise=0.3, random_state=0)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(auto_search, "_MAX_EXACT_FIT_COST", 1e6)
    monkeypatch.setattr(auto_search, "_CANDIDATE_BUDGETS", (30,))


def select_budget(y, gamma):
    data = TrainingData(EncodedTable(X, np.arange(2), np.arange(2)), y, np.ones(len(y)))
    hyperparameters = Hyperparameters.parse({"gamma": gamma, "C": 1.0})
    return select_support_vector_budget(hyperparameters, "accuracy", data, ThreadExecutor(2), lambda _: None)


def test_fast_exact_fit_gets_no_budget():
    assert select_budget(Y, gamma=1.0) == {}


def test_slow_exact_fit_gets_a_budget_only_without_loss_of_accuracy(small_limits):
    assert select_budget(Y, gamma=1.0) == {"max_support_vectors": 60}
    checkerboard = np.floor(4 * X).sum(axis=1) % 2
    assert select_budget(checkerboard, gamma=100.0) == {}


def test_large_regression_gets_a_budget_and_a_hint(small_limits):
    y = X[:1500, 0] + np.random.default_rng(0).normal(size=1500)
    info = train({"a": X[:1500, 0], "b": X[:1500, 1]}, y).info
    assert info.options["max_support_vectors"] == 60
    assert "max_support_vectors" in info.chosen
    assert any("max_support_vectors=0" in hint for hint in info.hints)
