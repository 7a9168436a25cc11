"""Processing of a POST body, without blocking the event loop on a large body or a large response.

A small body is decoded on the event loop or on a thread. A large one is decoded in a worker process, which splits it
into parts of whole rows. The handler then gets one part at a time, as it does when the SDK splits a batch.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from svmd_server.api.http.json_workers import JsonWorkerPool
from svmd_server.api.http.requests import Body, BodyPart, parse_binary_body, parse_body, split_body
from svmd_server.api.http.responses import encode_json, merge_and_encode
from svmd_server.api.http.routes import Route
from svmd_server.api.inference_protocol import format_ref
from svmd_server.failures import to_service_error
from svmd_server.serving import Dispatcher, LoadedModel
from svmd_table.errors import InvalidInput, ReplyTooLarge

Handler = Callable[[Any], Any]  # A coroutine function of the request, or of the stream of requests.

_MAX_INLINE_BYTES = 1 << 18  # JSON that takes about a millisecond to convert.
_MAX_IN_PROCESS_BYTES = 1 << 20  # Converting this much holds the GIL for about 10 ms at a time.


class RawBody(NamedTuple):
    """The bytes of a POST body. Any after the first `json_length` are the Open Inference Protocol's binary inputs."""

    chunks: list[bytes]
    size: int
    json_length: int

    @property
    def has_binary_inputs(self) -> bool:
        return self.json_length < self.size

    def parse(self, body_class: type[Body]) -> Body:
        if self.has_binary_inputs:
            return parse_binary_body(self.chunks, self.json_length)
        return parse_body(body_class, b"".join(self.chunks))


def _get_size(response: Any) -> int:
    return len(response) if isinstance(response, bytes) else response.ByteSize()


async def _stream_request(request: Any) -> AsyncIterator[tuple[Any, bytes]]:
    yield request, request.SerializeToString()


class BodyProcessor:
    """Calls a handler for a JSON body. `max_response_bytes` limits the total size of the responses to its parts."""

    def __init__(self, dispatcher: Dispatcher, max_response_bytes: int) -> None:
        self._dispatcher = dispatcher
        self._max_response_bytes = max_response_bytes
        self._workers = JsonWorkerPool()

    async def process(self, route: Any, handler: Handler, body: RawBody, path_fields: Mapping[str, str]) -> bytes:
        """Decode the body, call the handler, and return the encoded JSON response."""
        if body.size > _MAX_IN_PROCESS_BYTES:
            responses = await self._handle_in_parts(route, handler, body, path_fields)
        else:

            def decode() -> Any:
                return route.build_request(body.parse(route.body_class), **path_fields)

            is_small = body.size < _MAX_INLINE_BYTES
            request = decode() if is_small else await self._dispatcher.run_short_task(decode, body.size)
            responses = [await handler(_stream_request(request) if route.rpc_descriptor.client_streaming else request)]
        if len(responses) == 1 and (route.merge is None or _get_size(responses[0]) < _MAX_IN_PROCESS_BYTES):
            return encode_json(route.convert_response(responses[0]))
        parts = await self._dispatcher.run_short_task(lambda: list(map(route.convert_response, responses)))
        json_chunks = await self._workers.run_task(partial(merge_and_encode, route.merge), parts)
        return await self._dispatcher.run_short_task(partial(b"".join, json_chunks))  # A large join releases the GIL.

    async def _pin_version(self, path_fields: Mapping[str, str]) -> tuple[LoadedModel, dict[str, Any]]:
        """Return the path's model, and path fields with its version number, so that one version scores all parts."""
        if "ref" in path_fields:
            model = await self._dispatcher.get_model(path_fields["ref"])
            return model, {**path_fields, "ref": model.ref}
        model = await self._dispatcher.get_model(format_ref(path_fields["name"], path_fields.get("version", "")))
        return model, {**path_fields, "name": model.name, "version": str(model.number)}

    async def _split_body(self, body_class: type[Body], body: RawBody, takes_table: bool) -> list[BodyPart]:
        if body.has_binary_inputs:  # They need no parsing, and their parts are views.
            return await self._dispatcher.run_short_task(lambda: body.parse(body_class).split(body.size, takes_table))
        return await self._workers.run_task(partial(split_body, body_class, takes_table), body.chunks)

    async def _handle_in_parts(
        self, route: Route, handler: Handler, body: RawBody, path_fields: Mapping[str, str]
    ) -> list[Any]:
        assert route.body_class is not None
        assert route.build_request is not None
        model, path_fields = await self._pin_version(path_fields)
        parts = await self._split_body(route.body_class, body, model.pipeline.encoder.takes_table)
        body.chunks.clear()
        build_request = partial(route.build_request, **path_fields)
        if route.rpc_descriptor.client_streaming:
            return [await handler(self._stream_parts(build_request, parts))]

        row_count = parts[-1].rows.stop
        # JSON repeats each string label, unlike protobuf.
        model.check_response_size(row_count, 0, self._max_response_bytes)
        responses = []
        response_bytes = 0
        for part in parts:
            try:
                request = await self._dispatcher.run_short_task(partial(build_request, part.body))
                responses.append(await handler(request))
            except Exception as exception:
                error = to_service_error(exception)
                raise error.with_row_offset(part.rows.start) if isinstance(error, InvalidInput) else error from None
            response_bytes += _get_size(responses[-1])
            if response_bytes * row_count > self._max_response_bytes * part.rows.stop:  # Extrapolated to all the rows.
                raise ReplyTooLarge(f"the response for {row_count:,} rows would exceed --max-message-mb; send fewer")
        return responses

    async def _stream_parts(
        self, build_request: Callable[[Any], Any], parts: list[BodyPart]
    ) -> AsyncIterator[tuple[Any, bytes]]:
        for part in parts:
            request = await self._dispatcher.run_short_task(partial(build_request, part.body))
            yield request, request.SerializeToString()
