"""Uploads that the server rejects, and uploads over a slow link."""

import asyncio

import numpy as np
import pytest

from svmd import AsyncClient, InvalidInput

ATTEMPT_COUNT = 25  # gRPC loses the status of a rejected upload only occasionally.
LINK_BYTES_PER_SECOND = 500_000
LINK_BUFFER_BYTES = 8 << 20  # Typical of a tunnel or a port forwarder.

X = np.ones((1024, 1024))  # 8 MB.
Y = np.arange(len(X)) % 2
REJECTED_UPLOADS = {
    "invalid name": (lambda client, _: client.submit("../x", X, Y), "not a valid name"),
    "invalid data": (lambda client, _: client.submit("x", X * np.nan, Y), "NaN at row"),
    "evaluate": (lambda client, _: client.evaluate("../x", X, Y), "not a valid"),
    "import": (lambda client, path: client.import_model("../x", path), "not a valid name"),
}


@pytest.mark.parametrize("case", REJECTED_UPLOADS)
def test_a_rejected_upload_raises_the_server_error(server, client, tmp_path, case):
    upload, message = REJECTED_UPLOADS[case]
    path = tmp_path / "model"
    path.write_bytes(X.tobytes())

    async def upload_async():
        async with AsyncClient(server.target) as async_client:
            for _ in range(ATTEMPT_COUNT):
                with pytest.raises(InvalidInput, match=message):
                    await upload(async_client, path)

    asyncio.run(upload_async())
    for _ in range(ATTEMPT_COUNT):
        with pytest.raises(InvalidInput, match=message):
            upload(client, path)


async def copy_throttled(reader, writer):
    try:
        while data := await reader.read(LINK_BYTES_PER_SECOND // 20):
            await asyncio.sleep(len(data) / LINK_BYTES_PER_SECOND)
            writer.write(data)
    except ConnectionError:
        pass
    finally:
        writer.close()


def test_an_upload_succeeds_when_pings_queue_behind_it_on_a_slow_link(server, name):
    row_count = 256  # The upload takes four seconds, and the ping timeout is one second.

    async def handle_connection(reader, writer):
        server_reader, server_writer = await asyncio.open_connection(*server.target.split(":"))
        await asyncio.gather(copy_throttled(reader, server_writer), copy_throttled(server_reader, writer))

    async def upload():
        proxy = await asyncio.start_server(handle_connection, "127.0.0.1", 0, limit=LINK_BUFFER_BYTES)
        async with AsyncClient(f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", retry_for=1) as client:
            await client.submit(name, X[:row_count], Y[:row_count])
            assert len(await client.jobs(name)) == 1
        proxy.close()

    asyncio.run(upload())
