"""Authentication by bearer token, and authorization by role."""

import hashlib
import secrets
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import structlog

from svmd_server.registry import Caller, Database, state_table, write_atomically
from svmd_server.settings import Settings, is_loopback
from svmd_table.errors import InvalidInput, PermissionDenied, Unauthenticated

log = structlog.get_logger()
# Of a server that requires no token.
_UNRESTRICTED_CALLER = Caller(name="", is_admin=True, can_read_training_data=True)
_MIN_TOKEN_LENGTH = 8  # This rejects a placeholder, or a line whose token is missing.
_GENERATED_TOKEN_BYTES = 32


class Role(IntEnum):
    """A token's permission level. Each role includes those before it."""

    predict = 1
    train = 2
    admin = 3


def requires_role(role: Role) -> Callable[[Any], Any]:
    """Return a decorator that marks a method as an RPC handler, and stores `role` in its `role` attribute."""

    def set_role(handler: Any) -> Any:
        handler.role = role
        return handler

    return set_role


class _Grant(NamedTuple):
    """The identity and the role of a token."""

    caller: Caller
    role: Role


def _hash_token(token: str) -> bytes:
    """Return the digest that a token is looked up by, which prevents timing attacks on the comparison."""
    return hashlib.sha256(token.encode()).digest()


def _ensure_token_file(path: Path, database: Database) -> None:
    """Write a generated token to `path` unless it has one. Replicas share one token through the database."""
    with database.write() as transaction:  # This also locks out the server's other processes.
        file_token = path.read_text().strip() if path.exists() else ""
        shared_token = None if database.is_embedded else transaction.execute(state_table.select()).one().token
        token = shared_token or file_token or secrets.token_urlsafe(_GENERATED_TOKEN_BYTES)
        if not database.is_embedded:
            transaction.execute(state_table.update().values(token=token))
        if token != file_token:
            write_atomically(path, f"{token}\n".encode(), mode=0o600)


def _parse_token_line(fields: list[str]) -> tuple[str, _Grant] | None:
    """Return the token and the grant of a line `NAME ROLE TOKEN`, or None if the line is invalid."""
    if len(fields) != 3:
        return None
    name, role_name, token = fields
    role = Role.__members__.get(role_name.lower())
    if role is None or len(token) < _MIN_TOKEN_LENGTH:
        return None
    caller = Caller(name=name, is_admin=role is Role.admin, can_read_training_data=role is not Role.predict)
    return token, _Grant(caller=caller, role=role)


def _read_token_file(path: Path) -> tuple[dict[bytes, _Grant], str]:
    """Return the grants of the valid lines by token digest, and the file's first error message, or "" if none.

    A file that contains only a token grants it the admin role.
    """
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        return {}, f"{path} cannot be read ({type(error).__name__})"
    is_bare_token = len(text.split()) == 1
    grants = {}
    error_message = ""
    for line_number, line in enumerate(text.splitlines(), 1):
        fields = line.split()
        if not fields or fields[0].startswith("#"):
            continue
        if parsed := _parse_token_line(["default", "admin", *fields] if is_bare_token else fields):
            token, grant = parsed
            grants[_hash_token(token)] = grant
        elif not error_message:
            error_message = (
                f"line {line_number} of {path} must be NAME ROLE TOKEN, where ROLE is predict, train or admin, "
                f"and TOKEN has at least {_MIN_TOKEN_LENGTH} characters"
            )
    if not grants and not error_message:
        error_message = f"{path} contains no token"
    return grants, error_message


class Authenticator:
    """Checks bearer tokens against the token file. A server on loopback without a token file requires no token."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._path = settings.token_file
        self._grants: dict[bytes, _Grant] = {}
        self._last_error_message = ""
        if self._path is None and not is_loopback(settings.host):
            self._path = settings.data_dir / "token"
            _ensure_token_file(self._path, database)
            log.info("calls need the token in this file", path=str(self._path.absolute()))
        self.requires_token = self._path is not None
        if self._path:
            self._grants, error_message = _read_token_file(self._path)
            if error_message:
                raise InvalidInput(error_message)

    def reload(self) -> None:
        """Reread the token file. Invalid lines are skipped, and each new error is logged once."""
        if self._path is None:
            return
        self._grants, error_message = _read_token_file(self._path)
        if error_message != self._last_error_message:
            self._last_error_message = error_message
            log.warning("the token file has changed", problem=error_message)

    def authorize(self, header: str, required_role: Role) -> Caller:
        """Return the caller identified by an Authorization `header`, which is "" if absent, or raise an error."""
        if not self.requires_token:
            return _UNRESTRICTED_CALLER
        if not header:
            raise Unauthenticated(
                "this server needs a token: set SVMD_TOKEN, pass token=, or send it as a bearer token"
            )
        scheme, _, token = header.partition(" ")
        grant = self._grants.get(_hash_token(token.strip())) if scheme.lower() == "bearer" else None
        if grant is None:
            raise Unauthenticated("the token is invalid")
        if grant.role < required_role:
            raise PermissionDenied(
                f"this call needs the role {required_role.name}, but token {grant.caller.name} has {grant.role.name}"
            )
        return grant.caller
