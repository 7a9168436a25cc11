"""Prediction, through the SDK. The cluster tests run these again on replicas."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

from svmd import AsyncClient, InvalidInput, NotFound
from tests.reference import make_blobs
from tests.servers import wait_until

X, Y = make_blobs(150, 4, 3, density=0.8)
STRING_LABELS = np.array(["pear", "=apple", "fig é"])[Y]


def test_an_invalid_prediction_request_reports_its_cause(client, name):
    client.train(name, X, Y)
    X_with_infinity = np.zeros((70_001, 4))
    X_with_infinity[70_000, 3] = np.inf
    for ref, rows, error, message in [
        (name, np.ones((2, 12)), InvalidInput, f"X has 12 columns but {name}:1 was trained on 4"),
        (name, X_with_infinity, InvalidInput, "infinity at row 70000, column 3"),
        (name, X[0], InvalidInput, "wrap a single row"),
        (name, [{"a": 1}], InvalidInput, "takes a matrix"),
        (f"{name}:2", X, NotFound, "no version 2"),
        (f"{name}@prod", X, NotFound, "no alias prod"),
        ("nobody", X, NotFound, "no model named nobody"),
    ]:
        with pytest.raises(error, match=message):
            client.predict(ref, rows)
    with pytest.raises(InvalidInput, match="probability=True"):
        client.predict_proba(name, X)
    assert client.predict(name, X[:0]).shape == (0,)
    assert client.predict(name, X.astype(int)).shape == (150,)


def test_predictions_never_fail_during_promotions(client, name):
    client.promote(client.train(name, X, Y).ref)

    def promote_new_versions():
        for _ in range(8):
            client.promote(client.train(name, X, Y).ref)
            client.prune(name, keep=1)

    with ThreadPoolExecutor(1) as pool:
        deployment = pool.submit(promote_new_versions)
        served_versions = []
        while not deployment.done():
            served_versions.append(client.infer(name, X[:2]).version)
        deployment.result()
    assert served_versions == sorted(served_versions)
    assert len(set(served_versions)) > 2


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_micro_batched_calls_get_the_same_results_as_single_calls(server, client, name, container):
    client.train(name, X, STRING_LABELS, probability=True)
    inputs = [X[index : index + 1 + index % 3].astype("fd"[index % 2]) for index in range(120)]
    inputs[7][0, 2] = np.nan
    inputs[40] = inputs[40][:, :3]

    def infer(any_client, index):
        return any_client.infer(name, container(inputs[index]), scores=index % 5 > 0, probabilities=True)

    async def send_concurrently():
        async with AsyncClient(server.target, timeout=120) as async_client:
            await infer(async_client, 0)
            with server.suspend():  # All the requests are then pending when the server resumes.
                calls = [infer(async_client, index) for index in range(len(inputs))]
                results = asyncio.gather(*calls, return_exceptions=True)
                await asyncio.sleep(0.2)
            return await results

    expected_results = {index: infer(client, index) for index in range(len(inputs)) if index not in (7, 40)}
    initial_batched_count = server.fetch_metric("svmd_batched_calls_total")

    def check_concurrent_calls():
        """Return whether any calls were batched. That depends on timing, so a busy machine may need several tries."""
        results = asyncio.run(send_concurrently())
        assert "NaN at row 0 (counting from 0), column 2" in str(results[7])
        assert "has 3 columns" in str(results[40])
        for index, expected in expected_results.items():
            for field in ("labels", "scores", "probabilities"):
                np.testing.assert_array_equal(getattr(results[index], field), getattr(expected, field))
        return server.fetch_metric("svmd_batched_calls_total") > initial_batched_count

    wait_until(check_concurrent_calls)
