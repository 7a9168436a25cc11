"""The cache of compiled code recovers from corrupt files, and its keys cover the right source files."""

import os
import pkgutil
import shutil
import subprocess
import sys

import pytest

import svmd_solver
from svmd_solver.runtime import nogil
from svmd_solver.runtime.jit import LAYERS

SCALING_MODULE = """
from svmd_solver.runtime import nogil
from svmd_solver.runtime.constants import FACTOR

@nogil
def scale(value):
    return FACTOR * value
"""

SCALING_SCRIPT = """
from svmd_solver.data.scaling import scale

print(scale(2), "loaded" if scale.stats.cache_hits else "compiled")
"""


def call_new_dispatcher():
    """Call a newly decorated function, which reads the cache as a new process would. Return its result and origin."""

    def triple(value):
        return 3 * value

    triple.__module__ = "svmd_solver.runtime"  # `nogil` derives the cache key from the function's layer.
    dispatcher = nogil(triple)
    return dispatcher(2), "loaded" if dispatcher.stats.cache_hits else "compiled"


def corrupt_machine_code(contents):
    """Invert some bytes of the object file, which follows a short header in the pickle."""
    return contents[:400] + bytes(byte ^ 0xFF for byte in contents[400:600]) + contents[600:]


@pytest.mark.parametrize(
    ("suffix", "corrupt"),
    [
        pytest.param("nbi", lambda contents: b"", id="empty index"),
        pytest.param("nbi", lambda contents: contents[::-1], id="garbage index"),
        pytest.param("nbc", lambda contents: contents[: len(contents) // 2], id="truncated data"),
        pytest.param("nbc", corrupt_machine_code, id="corrupt machine code"),
    ],
)
def test_a_corrupt_cache_file_is_recompiled_and_replaced(tmp_path, monkeypatch, suffix, corrupt):
    # With the estimators imported, the first compilation would start a process that compiles the whole solver.
    monkeypatch.setattr("svmd_solver.runtime.compile_cache._listener.callback", None)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert call_new_dispatcher() == (6, "compiled")
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    assert call_new_dispatcher() == (6, "compiled")
    assert call_new_dispatcher() == (6, "loaded")


def test_only_an_edit_to_the_same_or_a_lower_layer_invalidates_the_cache(tmp_path):
    package = tmp_path / "svmd_solver"
    shutil.copytree(svmd_solver.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "data/scaling.py").write_text(SCALING_MODULE)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run_after_edit(relative_path, source):
        (package / relative_path).write_text(source)
        command = [sys.executable, "-c", SCALING_SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    assert run_after_edit("runtime/constants.py", "FACTOR = 3") == "6 compiled"
    assert run_after_edit("kernels/constants.py", "FACTOR = 4") == "6 loaded"
    assert run_after_edit("runtime/constants.py", "FACTOR = 50") == "100 compiled"


def test_layers_lists_every_top_level_module_and_package():
    assert sorted(LAYERS) == sorted(module.name for module in pkgutil.iter_modules(svmd_solver.__path__))
