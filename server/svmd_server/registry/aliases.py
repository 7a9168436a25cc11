"""Aliases: moving them between versions, rolling them back, and listing their history."""

from collections.abc import Callable

import sqlalchemy as sa

from svmd.v1 import service_pb2 as pb
from svmd.v1.model_pb2 import AliasMove, Version
from svmd.wire.arrays import read_array
from svmd_results.report import format_list
from svmd_server.registry import versions
from svmd_server.registry.database import Caller, Database, RequestIdentity, WriteTransaction
from svmd_server.registry.names import PROD_ALIAS, check_name
from svmd_server.registry.schema import aliases, moves
from svmd_table import normalize_column_name
from svmd_table.errors import Conflict, InvalidInput, NotFound

# Takes a model name and a version number. Verifies and loads the model file, or raises if it cannot be served.
type ModelLoader = Callable[[str, int], object]

_MAX_LISTED_CLASSES = 5  # An error message lists this many added classes, and this many removed ones.


def _get_column_kinds(version: Version) -> set[tuple[str, str]]:
    kinds = {
        normalize_column_name(feature.name): feature.kind for feature in version.features if feature.kind != "ignored"
    }
    return set(kinds.items())


def _describe_input(version: Version) -> str:
    return f"{version.width} columns" if version.width else "a table"


def _describe_class_changes(old: Version, new: Version) -> str:
    """Describe the classes that `new` adds and removes, if any. Labels are compared by repr, so 1 differs from True."""
    old_labels = list(map(repr, read_array(old.classes, "classes").tolist()))
    new_labels = list(map(repr, read_array(new.classes, "classes").tolist()))
    changes = []
    for action, labels, other_labels in (
        ("adds", new_labels, set(old_labels)),
        ("removes", old_labels, set(new_labels)),
    ):
        if changed := [label for label in labels if label not in other_labels]:
            listed = format_list([f"{label:.80}" for label in changed], _MAX_LISTED_CLASSES)
            changes.append(f"it {action} the {'class' if len(changed) == 1 else 'classes'} {listed}")
    if not changes and old_labels != new_labels:
        return "its classes are in another order"
    return ", and ".join(changes)


def _find_incompatibility(old: Version, new: Version) -> str | None:
    """Describe how `new` would break callers of `old`, or return None if it is compatible."""
    if old.width != new.width:
        return f"it takes {_describe_input(new)}, not {_describe_input(old)}"
    if differing := _get_column_kinds(old) ^ _get_column_kinds(new):
        return f"its features differ, in {', '.join(sorted({name for name, _kind in differing})):.200}"
    if class_changes := _describe_class_changes(old, new):
        return class_changes
    if old.options.probability and not new.options.probability:
        return "it has no probabilities"
    if old.options.decision_function_shape != new.options.decision_function_shape:
        return "it has a different decision_function_shape"
    return None


def _apply_move(transaction: WriteTransaction, move: AliasMove) -> AliasMove:
    """Update the alias, append `move` to its history, and return `move` with its creation time set."""
    move.create_time.GetCurrentTime()
    transaction.execute(aliases.delete().where(aliases.c.name == move.name, aliases.c.alias == move.alias))
    if move.version:
        transaction.execute(
            aliases.insert().values(
                name=move.name, alias=move.alias, number=move.version, previous=move.previous or None
            )
        )
    transaction.execute(
        moves.insert().values(
            clock=transaction.clock,
            name=move.name,
            alias=move.alias,
            undoable=not move.rollback,
            info=move.SerializeToString(),
        )
    )
    versions.mark_model_changed(transaction, move.name)
    return move


def set_alias(
    database: Database, request: pb.SetAliasRequest, caller: Caller, load_model: ModelLoader
) -> pb.SetAliasResponse:
    """Point an alias at a version that can be served, or remove the alias."""
    alias = check_name(request.alias, "alias")
    if alias == "latest" or alias.isdigit():
        raise InvalidInput(f"{alias} cannot be an alias, because it would be confused with a version")
    identity = RequestIdentity.from_message(request)
    if stored_response := database.find_stored_response(pb.SetAliasResponse, caller, identity):
        return stored_response
    if request.remove:
        target = Version(name=check_name(request.ref))
    else:
        target = versions.resolve_version(database.read, request.ref).version
    name = target.name
    if target.version:
        load_model(name, target.version)

    def move_alias(transaction: WriteTransaction) -> pb.SetAliasResponse:
        current = versions.read_pointers(transaction.execute, name).aliases.get(alias, 0)
        move = AliasMove(name=name, alias=alias, previous=current, version=target.version, submitter=caller.name)
        if request.HasField("expected") and request.expected != current:
            raise Conflict(f"{name}@{alias} has moved meanwhile: it is at {current}, not {request.expected}")
        if request.remove and not current:
            raise NotFound(f"{name} has no alias {alias}")
        if target.version:
            # Raises if it was deleted concurrently.
            versions.read_version_row(transaction.execute, name, target.version)
            old = current and Version.FromString(versions.read_version_row(transaction.execute, name, current).info)
            if old and not request.force and (incompatibility := _find_incompatibility(old, target)):
                raise Conflict(
                    f"{name}:{target.version} would break callers of {name}@{alias}: {incompatibility}; "
                    "set force to move the alias anyway"
                )
        if current == target.version:
            move.create_time.GetCurrentTime()
            return pb.SetAliasResponse(move=move)
        return pb.SetAliasResponse(move=_apply_move(transaction, move))

    return database.run_idempotent(pb.SetAliasResponse, caller, identity, move_alias)


def rollback_alias(
    database: Database, request: pb.RollbackRequest, caller: Caller, load_model: ModelLoader
) -> pb.RollbackResponse:
    """Undo the most recent move of an alias that has not already been undone."""
    name = check_name(request.name)
    alias = check_name(request.alias or PROD_ALIAS, "alias")
    identity = RequestIdentity.from_message(request)
    if stored_response := database.find_stored_response(pb.RollbackResponse, caller, identity):
        return stored_response
    versions.read_pointers(database.read, name)  # Raises if the model does not exist.
    undoable_moves = sa.select(moves).where(moves.c.name == name, moves.c.alias == alias, moves.c.undoable)
    last_move_query = undoable_moves.order_by(moves.c.clock.desc()).limit(1)
    rows = database.read(last_move_query)
    last_move = AliasMove.FromString(rows[0].info) if rows else AliasMove()
    if not last_move.previous:
        raise Conflict(f"{name}@{alias} has no earlier version to roll back to")
    if last_move.previous not in versions.list_version_numbers(database.read, name):
        raise Conflict(f"{name}@{alias} cannot be rolled back to version {last_move.previous}, which has been deleted")
    load_model(name, last_move.previous)

    def undo_move(transaction: WriteTransaction) -> pb.RollbackResponse:
        if transaction.execute(last_move_query).all() != rows:
            raise Conflict(f"{name}@{alias} has moved meanwhile; check its history, then try again")
        # Raises if it was deleted concurrently.
        versions.read_version_row(transaction.execute, name, last_move.previous)
        transaction.execute(moves.update().where(moves.c.clock == rows[0].clock).values(undoable=False))
        move = AliasMove(
            name=name,
            alias=alias,
            previous=last_move.version,
            version=last_move.previous,
            rollback=True,
            submitter=caller.name,
        )
        return pb.RollbackResponse(move=_apply_move(transaction, move))

    return database.run_idempotent(pb.RollbackResponse, caller, identity, undo_move)


def list_moves(database: Database, request: pb.ListAliasMovesRequest) -> pb.ListAliasMovesResponse:
    query = sa.select(moves).where(moves.c.name == check_name(request.name))
    rows, token = database.read_page(query, moves.c.clock, request, descending=True)
    if not rows:
        versions.read_pointers(database.read, request.name)  # Raises if the model does not exist.
    return pb.ListAliasMovesResponse(moves=[AliasMove.FromString(row.info) for row in rows], next_page_token=token)
