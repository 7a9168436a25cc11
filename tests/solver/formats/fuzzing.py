"""Shared by the fuzz tests of the model file readers."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from svmd_solver.models import Scorer
from svmd_table.errors import InvalidInput


def assert_rejected_or_scorable(read_mutated_model, X, example_count):
    """Each mutated file is rejected, or gives finite predictions, and both outcomes occur."""
    outcomes = Counter()

    @settings(max_examples=example_count)
    @given(st.data())
    def check_file(data):
        try:
            y_pred = Scorer(read_mutated_model(data)).predict(X).y_pred
        except InvalidInput:
            outcomes["rejected"] += 1
        else:
            outcomes["scored"] += 1
            assert y_pred.shape == (len(X),)
            assert np.isfinite(y_pred).all()

    check_file()
    assert min(outcomes["rejected"], outcomes["scored"]) >= 5, outcomes
