"""A service that uses svmd: it trains a model, promotes it, and predicts. It needs only svmd-client.

The server is SVMD_SERVER. Its token, if it requires one, is in the file TOKEN_FILE.
"""

import os
from pathlib import Path

import numpy as np

from svmd import Client

rng = np.random.default_rng(0)
points = rng.normal(size=(2000, 2))
labels = np.where(np.hypot(*points.T) < 1.2, "inside", "outside")
token = Path(os.environ["TOKEN_FILE"]).read_text() if "TOKEN_FILE" in os.environ else None

with Client(token=token, retry_for=60) as client:
    version = client.train("circle", points[:1000], labels[:1000], C=10, probability=True)
    accuracy = client.evaluate(version.ref, points[1000:], labels[1000:]).accuracy
    if accuracy < 0.95:
        raise SystemExit(f"{version.ref} scores only {accuracy:.1%}")
    client.promote(version.ref)
    print(f"{version.ref} scores {accuracy:.1%}, and is now prod")
    print("(0, 0) and (2, 2) are", *client.predict("circle", [[0, 0], [2, 2]]))
