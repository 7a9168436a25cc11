"""Handlers of the model registry's RPCs: listing, aliases, deletion, export and import."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any

import structlog

from svmd.v1 import service_pb2 as pb
from svmd.v1.model_pb2 import Version
from svmd.wire.results import merge_training_summary
from svmd_server.api.auth import Role, requires_role
from svmd_server.limits import Limits
from svmd_server.registry import (
    Caller,
    RequestIdentity,
    Store,
    WriteTransaction,
    aliases,
    check_model_file,
    check_name,
    check_tags,
    versions,
)
from svmd_server.serving import ModelResolver, export_model_file, import_model_file
from svmd_solver.errors import ModelFileError
from svmd_table.errors import DataLoss, InvalidInput, Unavailable

log = structlog.get_logger()
_EXPORT_CHUNK_BYTES = 1 << 21  # Half of the default message size limit of gRPC clients.
_IMPORT_MEMORY_FACTOR = 12  # The memory to parse and warm up a model, relative to its file size.
_REDACTED_NUMERIC_TREATMENT = "missing values filled with the training median"


def _redact_training_values(model_versions: Iterable[Version], caller: Caller) -> None:
    """Remove training data from the versions in place, unless the caller's role allows reading it.

    That is each text column's top words, and each numeric column's median, which may be a single row's value.
    """
    if caller.can_read_training_data:
        return
    for version in model_versions:
        is_table_model = not version.width  # The named columns of a matrix are never imputed.
        for feature in version.features:
            feature.ClearField("strongest_words")
            feature.ClearField("fill")
            if feature.kind == "numeric" and is_table_model:
                feature.treatment = _REDACTED_NUMERIC_TREATMENT  # The stored text contains the median.


class ModelHandlers:
    """The model registry's RPCs."""

    def __init__(self, store: Store, resolver: ModelResolver, limits: Limits) -> None:
        self._store = store
        self._database = store.database
        self._resolver = resolver
        self._limits = limits
        self._buffered_import_bytes = 0  # Of all imports in progress.

    def _log_and_refresh(self, event: str, caller: Caller, **log_fields: Any) -> None:
        """Log a write to the registry, and make it visible to this process's predictions immediately."""
        log.info(event, by=caller.name, **log_fields)
        with suppress(Unavailable):  # The write is committed, and the next periodic refresh will read it.
            self._resolver.refresh()

    @requires_role(Role.predict)
    def GetVersion(self, request: pb.GetVersionRequest, caller: Caller) -> pb.GetVersionResponse:
        response = pb.GetVersionResponse(version=versions.resolve_version(self._database.read, request.ref).version)
        _redact_training_values([response.version], caller)
        return response

    @requires_role(Role.predict)
    def ListModels(self, request: pb.ListModelsRequest, caller: Caller) -> pb.ListModelsResponse:
        return versions.list_models(self._database, request)

    @requires_role(Role.predict)
    def ListVersions(self, request: pb.ListVersionsRequest, caller: Caller) -> pb.ListVersionsResponse:
        response = versions.list_versions(self._database, request)
        _redact_training_values(response.versions, caller)
        return response

    @requires_role(Role.predict)
    def ListAliasMoves(self, request: pb.ListAliasMovesRequest, caller: Caller) -> pb.ListAliasMovesResponse:
        return aliases.list_moves(self._database, request)

    @requires_role(Role.admin)
    def Delete(self, request: pb.DeleteRequest, caller: Caller) -> pb.DeleteResponse:
        response = versions.delete_versions(self._store, request, caller)
        self._log_and_refresh("versions deleted", caller, ref=request.ref, count=len(response.versions))
        return response

    @requires_role(Role.admin)
    def SetAlias(self, request: pb.SetAliasRequest, caller: Caller) -> pb.SetAliasResponse:
        response = aliases.set_alias(self._database, request, caller, self._resolver.cache.load_and_verify)
        move = response.move
        self._log_and_refresh("alias moved", caller, model=move.name, alias=move.alias, version=move.version)
        return response

    @requires_role(Role.admin)
    def Rollback(self, request: pb.RollbackRequest, caller: Caller) -> pb.RollbackResponse:
        response = aliases.rollback_alias(self._database, request, caller, self._resolver.cache.load_and_verify)
        move = response.move
        self._log_and_refresh("alias rolled back", caller, model=move.name, alias=move.alias, version=move.version)
        return response

    def _export_model(self, request: pb.ExportModelRequest) -> bytes:
        version, blob_key = versions.resolve_version(self._database.read, request.ref)
        try:
            data = self._store.blobs.read_bytes(blob_key)
            check_model_file(version, data)
            return export_model_file(data, request.format)
        except (DataLoss, ModelFileError) as error:
            raise DataLoss(f"{version.name}:{version.version} cannot be exported: {error}") from None

    @requires_role(Role.admin)
    async def ExportModel(
        self, request: pb.ExportModelRequest, caller: Caller
    ) -> AsyncIterator[pb.ExportModelResponse]:
        data = await asyncio.to_thread(self._export_model, request)
        for start in range(0, len(data), _EXPORT_CHUNK_BYTES):
            yield pb.ExportModelResponse(data=data[start : start + _EXPORT_CHUNK_BYTES])

    def _import_model(
        self, header: pb.ImportModelRequest, chunks: list[bytes], caller: Caller
    ) -> pb.ImportModelResponse:
        data, version = import_model_file(b"".join(chunks), header.format)
        version.name, version.submitter = header.name, caller.name
        version.tags.update(header.tags)
        check_tags(version.tags)
        if header.HasField("training_summary"):
            merge_training_summary(version, header.training_summary)

        def publish_version(write: WriteTransaction) -> pb.ImportModelResponse:
            versions.publish_version(self._store, write, version, blob_key)
            return pb.ImportModelResponse(version=version)

        identity = RequestIdentity(header.request_id, fingerprint=f"{version.name} {version.file_digest}")
        with self._store.stage_blob(data, "model") as blob_key:
            response = self._database.run_idempotent(pb.ImportModelResponse, caller, identity, publish_version)
        self._log_and_refresh("model imported", caller, model=version.name, version=response.version.version)
        return response

    def _check_import_size(self, size_bytes: int, other_import_bytes: int) -> None:
        self._limits.check_upload(size_bytes)
        self._limits.check_memory((size_bytes + other_import_bytes) * _IMPORT_MEMORY_FACTOR)

    @requires_role(Role.train)
    async def ImportModel(self, messages: AsyncIterator[tuple[pb.ImportModelRequest, bytes]], caller: Caller) -> Any:
        header, _ = await anext(messages)
        check_name(header.name)
        check_tags(header.tags)
        self._check_import_size(header.size_bytes, self._buffered_import_bytes)
        chunks = [header.data]
        received_bytes = len(header.data)
        self._buffered_import_bytes += received_bytes
        try:
            async for request, _ in messages:
                chunks.append(request.data)
                received_bytes += len(chunks[-1])
                self._buffered_import_bytes += len(chunks[-1])
                self._check_import_size(received_bytes, self._buffered_import_bytes - received_bytes)
            if header.size_bytes not in (0, received_bytes):
                raise InvalidInput(f"size_bytes is {header.size_bytes}, but {received_bytes} bytes were received")
            return await asyncio.to_thread(self._import_model, header, chunks.copy(), caller)
        finally:
            self._buffered_import_bytes -= received_bytes
            chunks.clear()  # An exception's traceback would keep them alive until the next full garbage collection.
