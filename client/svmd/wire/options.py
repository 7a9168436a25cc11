"""Conversion between keyword arguments and the `Options` message. The server validates the values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.unknown_fields import UnknownFieldSet

from svmd.v1 import model_pb2 as pb
from svmd.wire.arrays import read_array, write_array
from svmd_table.errors import InvalidInput

_OPTION_NAMES = [
    "C" if name == "c" else name for name in pb.Options.DESCRIPTOR.fields_by_name if not name.endswith("_rule")
]


def convert_tags(tags: Mapping[str, Any] | None) -> dict[str, str]:
    return {key: str(value) for key, value in (tags or {}).items()}


def write_options(message: pb.Options, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in _OPTION_NAMES:
            raise InvalidInput(f"{name!r} is not an option; the options are {', '.join(_OPTION_NAMES)}")
        if value is None:
            continue
        try:
            if name in ("gamma", "class_weight") and isinstance(value, str):
                setattr(message, f"{name}_rule", value)
            elif name == "class_weight":
                write_array(message.class_weight.classes, np.array(list(dict(value))), raw=False)
                message.class_weight.weights.extend(dict(value).values())
            else:
                setattr(message, name.lower(), value.item() if isinstance(value, np.generic) else value)
        except TypeError, ValueError, KeyError:
            raise InvalidInput(f"{name} cannot be {value!r:.80}: it has the wrong type") from None


def read_options(message: pb.Options) -> dict[str, Any]:
    if len(UnknownFieldSet(message)):
        raise InvalidInput(
            f"option number {UnknownFieldSet(message)[0].field_number} is unknown to this release; upgrade svmd"
        )
    options: dict[str, Any] = {}
    for field, value in message.ListFields():
        name = "C" if field.name == "c" else field.name.removesuffix("_rule")
        if name in options:
            raise InvalidInput(f"specify {name} or {name}_rule, not both")
        if field.name == "class_weight":
            classes = read_array(value.classes, "class_weight").tolist()
            if len(classes) != len(value.weights):
                raise InvalidInput(f"class_weight has {len(classes)} classes, but {len(value.weights)} weights")
            value = dict(zip(classes, value.weights, strict=True))
        options[name] = value
    return options
