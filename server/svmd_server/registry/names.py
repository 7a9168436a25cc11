"""Validation and parsing of model names, version references, ids and tags."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from svmd_table.errors import InvalidInput

_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_REF_PATTERN = re.compile(rf"({_NAME_PATTERN})(?::([0-9]{{1,18}}|latest)|@({_NAME_PATTERN}))?")
PROD_ALIAS = "prod"  # The alias that a bare model name resolves to, if the model has it.
# These limits keep a database row small, so that a page of rows fits in one message.
_MAX_ID_LENGTH = 128
_MAX_TAG_COUNT = 100
_MAX_TAG_KEY_LENGTH = 128
_MAX_TAG_VALUE_LENGTH = 1024


class Ref(NamedTuple):
    """A parsed version reference: name, name:3, name:latest or name@alias."""

    name: str
    number: int | None
    alias: str | None
    is_bare: bool  # Whether the reference is only a model name.


def check_name(name: str, field_name: str = "name") -> str:
    """Return `name` if it is a valid model name or alias. `field_name` is used in the error message."""
    if not re.fullmatch(_NAME_PATTERN, name):
        raise InvalidInput(
            f"{name!r:.120} is not a valid {field_name}: "
            "use up to 100 letters, digits, '.', '_' and '-', starting with a letter or digit"
        )
    return name


def parse_ref(ref: str) -> Ref:
    if not (match := _REF_PATTERN.fullmatch(ref)):
        raise InvalidInput(f"{ref!r:.120} is not a valid reference: use name, name:3, name:latest or name@alias")
    name, number, alias = match.groups()
    return Ref(name=name, number=None if number in (None, "latest") else int(number), alias=alias, is_bare=ref == name)


def check_id(value: str, field_name: str) -> str:
    if len(value) > _MAX_ID_LENGTH or not value.isprintable():
        raise InvalidInput(f"{field_name} must be at most {_MAX_ID_LENGTH} printable characters")
    return value


def check_tags(tags: Mapping[str, str]) -> None:
    too_long = any(len(key) > _MAX_TAG_KEY_LENGTH or len(value) > _MAX_TAG_VALUE_LENGTH for key, value in tags.items())
    if len(tags) > _MAX_TAG_COUNT or too_long:
        raise InvalidInput(
            f"a version can have up to {_MAX_TAG_COUNT} tags, "
            f"with keys of up to {_MAX_TAG_KEY_LENGTH} characters and values of up to {_MAX_TAG_VALUE_LENGTH}"
        )
