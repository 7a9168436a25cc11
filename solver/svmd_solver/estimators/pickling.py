"""The fitted state in an estimator's pickle: the model file and plain arrays.

Users' pickles must load in every later release, so a key may be added here but never changed. Pickles of format 1 name
internal classes that do not exist any more. A pickle names the estimator's class before its state, so this module is
imported in time to register placeholders for them.
"""

import sys
from dataclasses import replace
from types import ModuleType
from typing import Any, Self

import numpy as np

from svmd_solver.formats import read_model_file, write_model_file
from svmd_solver.kernels import Kernel
from svmd_solver.models import Model
from svmd_solver.options import Options
from svmd_solver.training import MergedDual, Support

STORED_KEY = "svmd_fit"  # In the pickled state, beside the parameters and the fitted attributes.


def serialize_fit(model: Model, support: Support | None) -> dict[str, Any]:
    file_model = model
    if model.options.is_classification:  # A model file holds fewer label types than NumPy does.
        file_model = replace(model, classes=np.arange(len(model.classes)))
    stored: dict[str, Any] = {"model_file": write_model_file(file_model), "classes": model.classes}
    if support is not None:
        stored["support"] = {
            "rows": support.rows,
            "codes": support.codes,
            "places": support.vector_indices,
            "vectors": None if support.vectors is model.vectors else support.vectors,
            "beta": support.beta,
        }
    return stored


def deserialize_fit(stored: dict[str, Any]) -> tuple[Model, Support | None]:
    model, _ = read_model_file(stored["model_file"])
    model = replace(model, classes=stored["classes"])
    if "support" not in stored:
        return model, None
    arrays = stored["support"]
    support = Support(
        rows=arrays["rows"],
        codes=arrays["codes"],
        vector_indices=arrays["places"],
        vectors=model.vectors if arrays["vectors"] is None else arrays["vectors"],
        beta=arrays["beta"],
    )
    return model, support


class _Placeholder:
    """Stands for any object of a format 1 class: a named tuple's arguments, or an instance's attributes."""

    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> Self:
        placeholder = super().__new__(cls)
        placeholder.arguments = arguments
        return placeholder


_FORMAT_1_CLASSES = {
    "svmd_solver.model": ["Model"],
    "svmd_solver.scorer": ["Scorer"],
    "svmd_solver.dual": ["Dual", "Support"],
    "svmd_solver.kernels.function": ["Kernel"],
}
for _name, _classes in _FORMAT_1_CLASSES.items():
    vars(sys.modules.setdefault(_name, ModuleType(_name))).update(dict.fromkeys(_classes, _Placeholder))


def _migrate_model(legacy: dict[str, Any]) -> Model:
    kind, gamma, coef0, degree, _ = legacy["kernel"].arguments
    return Model(
        options=Options(**vars(legacy["options"])),
        kernel=Kernel(kind=kind, gamma=gamma, coef0=coef0, degree=degree),
        classes=legacy["classes"],
        vectors=legacy["vectors"],
        coefs=legacy["coefs"],
        intercepts=legacy["intercepts"],
        sigmoids=legacy["sigmoids"],
        kkt_gap=legacy["kkt_gap"],
    )


def _migrate_support(legacy: _Placeholder) -> Support:
    names = "beta", "vectors", "vector_rows", "rows", "first_duplicates", "codes", "bounds", "scales"
    return MergedDual(**dict(zip(names, legacy.arguments, strict=True))).to_support()


def migrate_format_1_state(state: dict[str, Any]) -> dict[str, Any]:
    """Convert a fitted estimator's state from format 1 to the current format."""
    replaced = {"model_", "_scorer", "_dual", "_support", "classes_", "offset_"}
    support = _migrate_support(state["_dual"]) if "_dual" in state else None
    retained = {name: value for name, value in state.items() if name not in replaced}
    return retained | {STORED_KEY: serialize_fit(_migrate_model(vars(state["model_"])), support)}
