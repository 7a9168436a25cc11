"""A training summary comes from a client, so it must not be able to break other users' reports or terminals."""

import pytest

from svmd.v1.model_pb2 import Version
from svmd.wire.results import merge_training_summary, read_version
from svmd_table.errors import InvalidInput


@pytest.mark.parametrize(
    "fields",
    [
        {"metric": "accuracy", "score": 0.9},
        {"search": {"metric": "accuracy", "points": [{"note": "eliminated"}]}},
        {"hints": ["x" * 1000] * 101},
        {"metric": "x" * 100_001},
    ],
    ids=["score without baseline", "search without score", "long hints", "long metric"],
)
def test_a_summary_that_would_break_reports_or_listings_is_rejected(fields):
    with pytest.raises(InvalidInput, match="training_summary"):
        merge_training_summary(Version(), Version(**fields))


def test_repr_escapes_control_characters_in_the_metric():
    version = Version()
    merge_training_summary(version, Version(metric="\x1b[2J", score=0.9, baseline=0.5))
    assert r"\x1b[2J 0.9" in repr(read_version(version))
