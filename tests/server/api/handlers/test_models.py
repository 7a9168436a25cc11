"""Aliases, deletion, export and import, through the SDK. The cluster tests run these again on replicas."""

import numpy as np
import pytest

from svmd import Conflict, InvalidInput, NotFound
from tests.reference import make_blobs

X, Y = make_blobs(150, 4, 3, density=0.8)
STRING_LABELS = np.array(["pear", "=apple", "fig é"])[Y]


def test_a_bare_name_resolves_to_the_newest_version_until_a_promotion(client, name):
    def get_served_version(ref):
        return client.infer(ref, X[:1]).version

    for number in (1, 2):
        client.train(name, X, Y)
        assert get_served_version(name) == number
    client.promote(f"{name}:1")
    client.train(name, X, Y)
    client.set_alias(name, "canary", 2)
    suffixes = ("", "@prod", "@canary", ":latest", ":2")
    assert [get_served_version(name + suffix) for suffix in suffixes] == [1, 1, 2, 3, 2]
    assert next(model for model in client.models() if model.name == name).aliases == {"prod": 1, "canary": 2}
    assert [version.aliases for version in client.versions(name)] == [["prod"], ["canary"], []]


def test_rollback_undoes_promotions_in_reverse_order(client, name):
    for _ in range(3):
        client.promote(client.train(name, X, Y).ref)
    client.promote(name)  # The alias already points to this version, so no move is recorded.
    assert [client.rollback(name).version for _ in range(2)] == [2, 1]
    assert client.infer(name, X[:1]).version == 1
    with pytest.raises(Conflict, match="no earlier version"):
        client.rollback(name)
    history = [(move.previous, move.version, move.rollback) for move in client.history(name)]
    assert history == [(2, 1, True), (3, 2, True), (2, 3, False), (1, 2, False), (None, 1, False)]


@pytest.mark.parametrize(
    ("rows", "y", "message"),
    [
        (X[:, :3], Y, "3 columns, not 4"),
        (X, STRING_LABELS, "adds the classes '=apple', 'fig é', 'pear', and it removes the classes 0, 1, 2"),
        (X, Y, "no probabilities"),
    ],
)
def test_an_incompatible_promotion_requires_force(client, name, rows, y, message):
    client.promote(client.train(name, X, Y, probability=True).ref)
    client.train(name, rows, y)
    with pytest.raises(Conflict, match=message):
        client.promote(name)
    with pytest.raises(Conflict, match="moved meanwhile"):
        client.promote(name, force=True, expected=7)
    assert client.promote(name, force=True).version == 2


def test_a_rejected_promotion_names_the_added_class(client, name):
    labels = np.array([f"department number {index:02}" for index in range(15)] * 10)
    client.promote(client.train(name, X, labels).ref)
    labels[:3] = "returns"
    client.train(name, X, labels)
    with pytest.raises(Conflict, match="it adds the class 'returns';"):
        client.promote(name)


def test_deletion_keeps_aliased_versions_and_never_reuses_a_version_number(client, name):
    for _ in range(6):
        client.train(name, X, Y)
    client.promote(f"{name}:1")
    client.promote(f"{name}:2")
    for ref in (f"{name}:1", f"{name}:2", name):
        with pytest.raises(Conflict, match="alias prod"):
            client.delete(ref)
    assert client.delete(f"{name}:6") == [6]
    assert client.infer(f"{name}:latest", X[:1]).version == 5
    with pytest.raises(InvalidInput, match="keep is None"):
        client.prune(name, None)
    assert client.prune(name, keep=1) == [3, 4]
    client.remove_alias(name, "prod")
    assert client.delete(name) == [1, 2, 5]
    for ref in (name, f"{name}:5"):
        with pytest.raises(NotFound):
            client.predict(ref, X)
    assert client.train(name, X, Y).version == 7


def test_a_model_exports_and_imports(client, name, tmp_path):
    client.train(name, X + 0.5, Y, probability=True)  # A truncated LIBSVM vector is detectable only if it has no zeros.
    for format in ("svmd", "libsvm"):
        path = client.export_model(f"{name}:1", tmp_path / format, format=format)
        imported = client.import_model(name, path, format=format)
        np.testing.assert_allclose(
            client.predict_proba(imported.ref, X), client.predict_proba(f"{name}:1", X), atol=1e-5
        )
        contents = path.read_bytes()
        last_pair = contents.rstrip().rfind(b" ")  # Remove a whole index:value pair, as the last newline is optional.
        path.write_bytes(contents[: last_pair if format == "libsvm" else -9])
        with pytest.raises(InvalidInput, match="not a complete"):
            client.import_model(name, path, format=format)
    with pytest.raises(InvalidInput, match="cannot hold this model's scaling"):
        client.export_model(client.train(name, X, Y, scale="standard").ref, tmp_path / "scaled", format="libsvm")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["libsvm", "svmd"]
