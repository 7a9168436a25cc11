"""Model versions: resolving references, publishing, deleting, listing, and verifying model files."""

import hashlib
from typing import Any, NamedTuple

import sqlalchemy as sa

from svmd.v1 import service_pb2 as pb
from svmd.v1.model_pb2 import Version
from svmd.wire.arrays import read_array
from svmd.wire.options import read_options
from svmd_server.failures import RESTORE_ADVICE
from svmd_server.registry.database import Caller, Database, RequestIdentity, StatementRunner, WriteTransaction
from svmd_server.registry.names import PROD_ALIAS, Ref, check_name, parse_ref
from svmd_server.registry.schema import aliases, models, versions
from svmd_server.registry.store import Store
from svmd_solver.errors import ModelFileError
from svmd_solver.pipeline import Pipeline
from svmd_table.errors import Conflict, DataLoss, InvalidInput, NotFound

_MAX_IN_CLAUSE_VALUES = 500
# The options that every release has recorded exactly as they are in the model file.
_COMPARED_OPTIONS = ("algorithm", "kernel", "C", "nu", "epsilon", "degree", "coef0", "tol", "probability")


class VersionPointers(NamedTuple):
    """The version numbers that a model's `latest` reference and aliases point to."""

    latest: int | None  # None if the model has no versions.
    aliases: dict[str, int]
    deleted_count: int = 0  # The number of versions that have been deleted.

    def resolve(self, ref: Ref) -> int:
        """Return the version number that `ref` refers to."""
        if self.latest is None:
            raise NotFound(f"there is no model named {ref.name}")
        if ref.alias is not None and ref.alias not in self.aliases:
            raise NotFound(f"{ref.name} has no alias {ref.alias}")
        if ref.number is not None:
            return ref.number
        return self.aliases.get(PROD_ALIAS if ref.is_bare else ref.alias or "", self.latest)


class StoredVersion(NamedTuple):
    """A version's metadata, and the blob key of its model file."""

    version: Version
    blob_key: str


def _query_pointers(execute: StatementRunner, condition: Any) -> tuple[dict[str, VersionPointers], int]:
    """Return the pointers of each model that meets `condition`, and the logical clock of their last change."""
    query = sa.select(models, aliases.c.alias, aliases.c.number).outerjoin(aliases, aliases.c.name == models.c.name)
    pointers_by_name: dict[str, VersionPointers] = {}
    clock = 0
    for row in execute(query.where(condition)):
        deleted_count = row.last_number - row.version_count
        pointers = pointers_by_name.setdefault(row.name, VersionPointers(row.latest, {}, deleted_count))
        clock = max(clock, row.changed)
        if row.alias is not None:
            pointers.aliases[row.alias] = row.number
    return pointers_by_name, clock


def read_changed_models(database: Database, since: int) -> tuple[dict[str, VersionPointers], int]:
    """Return the pointers of the models changed after the logical clock `since`, and `since` for the next call."""
    pointers_by_name, clock = _query_pointers(database.read, models.c.changed > since)
    return pointers_by_name, max(clock, since)


def read_pointers(execute: StatementRunner, name: str) -> VersionPointers:
    """Return a model's pointers. Raises `NotFound` if it has no versions."""
    pointers = _query_pointers(execute, models.c.name == name)[0].get(name)
    if pointers is None or pointers.latest is None:
        raise NotFound(f"there is no model named {name}")
    return pointers


def read_version_row(execute: StatementRunner, name: str, number: int) -> Any:
    """Return a row of the `versions` table. Raises `NotFound` if it does not exist."""
    rows = list(execute(sa.select(versions).where(versions.c.name == name, versions.c.number == number)))
    if not rows:
        raise NotFound(f"{name} has no version {number}")
    return rows[0]


def list_version_numbers(execute: StatementRunner, name: str) -> list[int]:
    query = sa.select(versions.c.number).where(versions.c.name == name).order_by("number")
    return [row.number for row in execute(query)]


def _parse_version_row(row: Any, pointers: VersionPointers) -> Version:
    version = Version.FromString(row.info)
    version.aliases.extend(sorted(alias for alias, number in pointers.aliases.items() if number == row.number))
    return version


def resolve_version(execute: StatementRunner, ref_text: str) -> StoredVersion:
    """Return the version that a reference, such as "churn@prod", refers to."""
    ref = parse_ref(ref_text)
    pointers = read_pointers(execute, ref.name)
    row = read_version_row(execute, ref.name, pointers.resolve(ref))
    version = _parse_version_row(row, pointers)
    if row.search:
        version.search.ParseFromString(row.search)
    return StoredVersion(version=version, blob_key=row.blob)


def mark_model_changed(transaction: WriteTransaction, name: str) -> None:
    """Recompute a model's row in the `models` table, which every replica polls for changes."""
    query = sa.select(sa.func.max(versions.c.number), sa.func.count()).where(versions.c.name == name)
    latest, count = transaction.execute(query).one()
    update = models.update().where(models.c.name == name)
    transaction.execute(update.values(latest=latest, version_count=count, changed=transaction.clock))


def _allocate_version_number(transaction: WriteTransaction, name: str) -> int:
    """Return the model's next version number. For version 1, this also inserts the model's row."""
    last_number = transaction.execute(sa.select(models.c.last_number).where(models.c.name == name)).scalar()
    if last_number is None:
        transaction.execute(models.insert().values(name=name, last_number=1, version_count=0, changed=0))
        return 1
    transaction.execute(models.update().where(models.c.name == name).values(last_number=last_number + 1))
    return last_number + 1


def publish_version(store: Store, transaction: WriteTransaction, version: Version, blob_key: str) -> None:
    """Set the number and creation time of `version`, and store it. Its blob must be reserved and written."""
    version.version = _allocate_version_number(transaction, version.name)
    version.create_time.GetCurrentTime()
    info = Version.FromString(version.SerializeToString())
    info.ClearField("search")
    transaction.execute(
        versions.insert().values(
            name=version.name,
            number=version.version,
            blob=blob_key,
            info=info.SerializeToString(),
            search=version.search.SerializeToString() or None,
        )
    )
    store.commit_blob(transaction, blob_key)
    mark_model_changed(transaction, version.name)


def _find_protected_versions(transaction: WriteTransaction, name: str) -> dict[int, str]:
    """Map the number of each version that an alias protects from deletion to the reason."""
    rows = transaction.execute(sa.select(aliases).where(aliases.c.name == name)).all()
    previous = {row.previous: f"the alias {row.alias} pointed to it last, so a rollback may need it" for row in rows}
    current = {row.number: f"the alias {row.alias} points to it" for row in rows}
    return previous | current


def _delete_version_rows(store: Store, transaction: WriteTransaction, name: str, version_numbers: list[int]) -> None:
    for start in range(0, len(version_numbers), _MAX_IN_CLAUSE_VALUES):
        batch = version_numbers[start : start + _MAX_IN_CLAUSE_VALUES]
        condition = (versions.c.name == name) & versions.c.number.in_(batch)
        blob_keys = list(transaction.execute(sa.select(versions.c.blob).where(condition)).scalars())
        store.discard_blobs(transaction, blob_keys)
        transaction.execute(versions.delete().where(condition))
    mark_model_changed(transaction, name)


def delete_versions(store: Store, request: pb.DeleteRequest, caller: Caller) -> pb.DeleteResponse:
    """Delete one version, all versions of a model, or all but its `request.keep` newest versions."""
    ref = parse_ref(request.ref)
    is_pruning = request.HasField("keep")
    if is_pruning and (request.keep < 1 or not ref.is_bare):
        raise InvalidInput("keep must be at least 1, and requires a model name without a version or alias")

    def delete_selected(transaction: WriteTransaction) -> pb.DeleteResponse:
        pointers = read_pointers(transaction.execute, ref.name)
        if ref.is_bare:
            selected = list_version_numbers(transaction.execute, ref.name)
        else:
            selected = [read_version_row(transaction.execute, ref.name, pointers.resolve(ref)).number]
        protected = _find_protected_versions(transaction, ref.name)
        if is_pruning:
            selected = [number for number in selected[: -request.keep] if number not in protected]
        for number in selected:
            if number in protected:
                raise Conflict(f"{ref.name}:{number} cannot be deleted: {protected[number]}; move or remove the alias")
        _delete_version_rows(store, transaction, ref.name, selected)
        return pb.DeleteResponse(versions=selected)

    identity = RequestIdentity.from_message(request)
    return store.database.run_idempotent(pb.DeleteResponse, caller, identity, delete_selected)


def list_models(database: Database, request: pb.ListModelsRequest) -> pb.ListModelsResponse:
    rows, token = database.read_page(sa.select(models).where(models.c.version_count > 0), models.c.name, request)
    pointers, _ = _query_pointers(database.read, models.c.name.in_([row.name for row in rows]))
    response = pb.ListModelsResponse(next_page_token=token)
    for row in rows:
        response.models.add(
            name=row.name, latest=row.latest, version_count=row.version_count, aliases=pointers[row.name].aliases
        )
    return response


def list_versions(database: Database, request: pb.ListVersionsRequest) -> pb.ListVersionsResponse:
    pointers = read_pointers(database.read, check_name(request.name))
    query = sa.select(versions.c.number, versions.c.info).where(versions.c.name == request.name)
    rows, token = database.read_page(query, versions.c.number, request)
    return pb.ListVersionsResponse(versions=[_parse_version_row(row, pointers) for row in rows], next_page_token=token)


def compute_file_digest(data: bytes) -> str:
    """Return the value of `Version.file_digest` for a model file."""
    return hashlib.sha256(data).hexdigest()


def _find_mismatched_field(version: Version, data: bytes) -> str | None:
    """Return the first recorded field of `version` that differs from the model file `data`."""
    if len(data) != version.size_bytes:
        return "size_bytes"
    if version.file_digest:
        return None if compute_file_digest(data) == version.file_digest else "SHA-256 checksum (file_digest)"

    # svmd 0.2 and earlier recorded no digest. A model's KKT gap and gamma nearly always identify it.
    pipeline = Pipeline.from_bytes(data)
    model = pipeline.model
    recorded_and_actual: dict[str, tuple[Any, Any]] = {
        "kkt_gap": (version.kkt_gap, model.kkt_gap),
        "gamma": (version.gamma, model.kernel.gamma),
        "support_vectors": (version.support_vectors, 0 if model.coefs is None else model.vectors.shape[0]),
        "width": (version.width, 0 if pipeline.preprocessor.columns else model.width),
        "classes": (read_array(version.classes, "classes").tolist(), model.classes.tolist()),
        "features": (
            [feature.name for feature in version.features],
            [column.name for column in pipeline.preprocessor.describe()],
        ),
        "threshold": (version.threshold, model.decision.threshold or 0.0),
    }
    for name, value in read_options(version.options).items():
        if name in _COMPARED_OPTIONS:
            recorded_and_actual[name] = (value, getattr(model.options, name))
    return next((name for name, (recorded, actual) in recorded_and_actual.items() if recorded != actual), None)


def check_model_file(version: Version, data: bytes) -> None:
    """Raise `DataLoss` unless `data` is the model file of `version`."""
    try:
        field_name = _find_mismatched_field(version, data)
    except ModelFileError as error:
        raise DataLoss(f"{error}; {RESTORE_ADVICE}") from None
    if field_name:
        raise DataLoss(
            f"the stored model file is damaged or was replaced: it does not match the version's {field_name}; "
            f"{RESTORE_ADVICE}"
        )
