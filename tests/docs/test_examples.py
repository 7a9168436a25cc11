"""The scripts in examples/ that no page runs."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_client_service_runs(server):
    env = os.environ | {"SVMD_SERVER": server.target}
    subprocess.run([sys.executable, EXAMPLES / "client_service.py"], check=True, env=env)
