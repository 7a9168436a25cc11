"""The clients' interface and connection. `make test-sdk` also runs this with only svmd-client installed."""

import asyncio
import inspect
import os
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import svmd
from tests.servers import find_free_port

SCRIPT = Path(__file__).with_name("sdk_only_script.py")


def get_public_methods(cls):
    return {name: method for name, method in inspect.getmembers(cls, inspect.isfunction) if not name.startswith("_")}


def test_exports():
    assert {"Client", "AsyncClient", "SvmdError", "Job", "Version", "TLS"} <= set(svmd.__all__) <= set(dir(svmd))


@pytest.mark.parametrize(("blocking_type", "async_type"), [(svmd.Client, svmd.AsyncClient), (svmd.Job, svmd.AsyncJob)])
def test_blocking_and_async_classes_have_the_same_methods_with_examples(blocking_type, async_type):
    assert get_public_methods(blocking_type).keys() == get_public_methods(async_type).keys()
    for name, method in get_public_methods(blocking_type).items():
        async_method = getattr(async_type, name)
        assert method.__name__ == async_method.__name__ == name
        assert inspect.signature(method).parameters == inspect.signature(async_method).parameters, name
        assert inspect.iscoroutinefunction(async_method) == (name not in ("job", "watch")), name
        assert ">>>" in method.__doc__, name
        assert ">>>" in async_method.__doc__, name
        assert ("await " in async_method.__doc__) == inspect.iscoroutinefunction(async_method), name


def test_help_lists_the_options_and_the_return_type():
    text = pydoc.plain(pydoc.render_doc(svmd.Client.train))
    assert "C: Regularization parameter" in text
    assert "-> svmd_results.registry.Version" in text
    assert inspect.signature(svmd.Client.submit).return_annotation is svmd.Job
    assert inspect.signature(svmd.AsyncClient.submit).return_annotation is svmd.AsyncJob


@pytest.mark.parametrize("python", os.environ.get("SDK_PYTHONS", sys.executable).split())
def test_both_clients_work_without_the_solver(server, name, python):
    env = os.environ | {"http_proxy": f"http://127.0.0.1:{find_free_port()}"}  # The clients must ignore it.
    result = subprocess.run([python, "-I", SCRIPT, server.target, name], capture_output=True, text=True, env=env)
    assert (result.returncode, result.stdout) == (0, "ok\n"), result.stderr


def test_the_unavailable_error_says_how_to_start_a_server():
    async def wait_for_job():
        async with svmd.AsyncClient(f"127.0.0.1:{find_free_port()}", retry_for=0.1) as client:
            await client.job("any").wait()

    with pytest.raises(svmd.Unavailable, match="`svmd serve` starts one"):
        asyncio.run(wait_for_job())


def test_calls_skip_a_server_that_is_down(server, name):
    with svmd.Client(f"127.0.0.1:{find_free_port()},{server.target}", retry_for=0) as client:
        client.train(name, [[0], [1]], ["a", "b"])
        assert [client.predict(name, [[1]])[0] for _ in range(4)] == ["b"] * 4


def test_progress_draws_a_bar(server, name, capsys):
    server.connect(progress=True).train(name, [[0], [1]], [0, 1])
    assert "] 1/1" in capsys.readouterr().err


def test_one_version_predicts_every_batch(server, client, name):
    class RetrainingClient(svmd.Client):
        """Trains a new version before each RPC."""

        def _prepare_call(self, *args):
            client.train(name, [[0], [1]], [len(client.versions(name)) + 1, 0])
            return super()._prepare_call(*args)

    client.train(name, [[0], [1]], [1, 0])
    prediction = RetrainingClient(server.target).infer(name, [[0]] * 140_000)
    assert (prediction.version, set(prediction.labels), len(client.versions(name))) == (2, {2}, 4)
