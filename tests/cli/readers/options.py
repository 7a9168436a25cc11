"""Builds `ReadOptions` for a model without a server."""

from types import SimpleNamespace

from svmd import Feature
from svmd_cli.readers.dataset import LABEL_TAG, ReadOptions


def build_read_options(feature_names, label_name, model_format=3, kind="categorical"):
    """Return prediction options for a table model that the command trained, whose features all have this `kind`."""
    features = [Feature(name, kind=kind, treatment="") for name in feature_names]
    model = SimpleNamespace(features=features, tags={LABEL_TAG: label_name}, format=model_format, classes=[], width=0)
    return ReadOptions(model=model, needs_labels=False)
