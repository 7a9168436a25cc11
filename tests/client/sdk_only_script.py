"""Exercise both clients with only the SDK's own dependencies. Arguments: a server's address and a model name."""

import asyncio
import sys
import tempfile

import numpy as np

import svmd

target, name = sys.argv[1:]
X = np.random.default_rng(0).normal(size=(70_000, 9))  # Larger than gRPC's default message limit.
X[:, 0] += 5 * np.sign(X[:, 0])
y = np.where(X[:, 0] > 0, "up", "down")
EIGHT_MB = np.ones((1024, 1024))


async def main():
    async with svmd.AsyncClient(target) as client:
        job = await client.submit(name, {"a": X[:99, 0], "b": y[:99]}, y[:99], search={"grid": {"C": [1, 2]}})
        assert [status async for status in job.watch()][-1].state == "succeeded"
        assert (await job.wait()).search.score == 1
        assert (await client.promote(f"{name}:1")).version == 1
        predictions = await asyncio.gather(*(client.predict(name, [row]) for row in X[:20]))
        assert np.concatenate(predictions).tolist() == y[:20].tolist()
        with tempfile.TemporaryDirectory() as directory:
            path = await client.export_model(name, f"{directory}/model.svmd")
            assert (await client.import_model(name, path)).version == 3
        for _ in range(30):  # gRPC loses the status of a rejected upload only occasionally.
            try:
                await client.submit("../rejected", EIGHT_MB, y[: len(EIGHT_MB)])
            except svmd.InvalidInput:
                continue
            raise AssertionError("the upload was accepted")
        try:
            await client.describe(f"{name}:9")
        except svmd.NotFound:
            print("ok")


with svmd.Client(target) as client:
    assert client.train(name, X, y, class_weight={"up": 2}).classes == ["down", "up"]
    assert (client.predict(name, X) == y).all()
asyncio.run(main())
assert not {"numba", "scipy", "sklearn", "pandas", "svmd_solver"} & set(sys.modules)
