"""Validation of a promotion on a holdout set."""

import asyncio
from typing import get_args

import numpy as np
import pytest

from svmd import AsyncClient, Conflict, InvalidInput
from svmd.options import Metric
from tests.tables import make_loans

FRAME = make_loans()
X = FRAME[["debt"]].to_numpy()
Y = FRAME["status"].to_numpy()
HOLDOUT = (X, Y)


def test_a_constant_model_is_rejected_with_or_without_a_current_version(client, name):
    constant = client.train(name, X, Y, C=1e-4)
    useful = client.train(name, X, Y, class_weight={"bad": 30})
    assert client.evaluate(constant.ref, X, Y).accuracy > client.evaluate(useful.ref, X, Y).accuracy
    for metric in (None, "accuracy", "f1"):
        with pytest.raises(Conflict, match="no better than a constant"):
            client.promote(constant.ref, holdout=HOLDOUT, metric=metric)
    scores = client.promote(useful.ref, holdout=HOLDOUT).holdout
    assert (scores.metric, scores.baseline, scores.previous) == ("balanced_accuracy", 0.5, None)
    with pytest.raises(Conflict, match="worse"):
        client.promote(constant.ref, holdout=HOLDOUT)
    assert client.describe(name).ref == useful.ref


@pytest.mark.parametrize(
    "metric", [*get_args(Metric), "average_precision", "log_loss", "root_mean_squared_error", "mean_absolute_error"]
)
def test_every_metric_prefers_the_better_model(client, name, metric):
    is_regression = metric == "r2" or metric.endswith("error")
    y = 3 * X[:, 0] if is_regression else Y
    options = {"algorithm": "svr"} if is_regression else {"probability": True}
    noisy = X + np.random.default_rng(0).normal(0, 0.3, X.shape)
    client.train(name, X, y, **options)
    client.train(name, -noisy, y, **options)
    scores = client.promote(f"{name}:1", holdout=(X, y), metric=metric).holdout
    assert (scores.score < 0) == metric.startswith("neg_")
    with pytest.raises(Conflict, match="worse"):
        client.promote(name, holdout=(X, y), metric=metric)
    assert client.promote(f"{name}:1", holdout=(X, y), metric=metric).holdout.previous == scores.score


def test_invalid_holdout_arguments_are_rejected(client, name):
    client.train(name, X, Y)
    for arguments, message in [
        ({"holdout": HOLDOUT, "metric": "r2"}, "must be one of accuracy"),
        ({"holdout": (X[Y == "good"], Y[Y == "good"])}, "all the same"),
        ({"holdout": FRAME}, "must be a pair"),
        ({"metric": "f1"}, "require a holdout"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            client.promote(name, **arguments)
    with pytest.raises(Conflict, match="has moved"):
        client.promote(name, holdout=HOLDOUT, expected=7)


def test_the_async_client_validates_a_table_model(client, server, name):
    client.train(name, FRAME, "status", metric="f1")

    async def promote():
        async with AsyncClient(server.target) as async_client:
            return await async_client.promote(name, holdout=(make_loans(seed=1), "status"), metric="f1", positive="bad")

    move = asyncio.run(promote())
    assert move.version == 1
    assert move.holdout.score > move.holdout.baseline == 0
