"""The cluster fixture starts services safely, and detects an unexpected exit."""

import subprocess
import sys

import pytest

# Counts the runs of fork handlers, such as gRPC's, while a service starts under another user.
COUNT_FORKS = """
import ctypes, subprocess
from tests.cluster.conftest import as_unprivileged_user

forks = []
handler = ctypes.CFUNCTYPE(None)(lambda: forks.append(1))
getattr(ctypes.CDLL(None), "__register_atfork")(handler, None, None, None)
user_id = subprocess.check_output(as_unprivileged_user(["id", "-u"]), cwd="/")
print(len(forks), int(user_id) != 0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
def test_an_unprivileged_service_starts_without_a_fork():
    assert subprocess.check_output([sys.executable, "-c", COUNT_FORKS], text=True).split() == ["0", "True"]


def test_unexpected_service_exit_is_an_error(cluster):
    cluster.start("failing", [sys.executable, "-c", "raise SystemExit('cannot start')"])
    cluster.processes["failing"].wait()
    with pytest.raises(AssertionError, match=r"failing exited with 1: cannot start"):
        cluster.check_running()
    cluster.check_running()  # It is reported once, and not for every later test.
