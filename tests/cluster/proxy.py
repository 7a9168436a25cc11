"""A TCP proxy on loopback that simulates a slow or stalled network."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

_BUFFER_BYTES = 4096


def _copy_throttled(source, target, bytes_per_second, byte_limit):
    """Forward data at a limited rate. After `byte_limit`, discard it but keep the connection open."""
    with suppress(OSError):
        while data := source.recv(_BUFFER_BYTES):
            byte_limit -= len(data)
            if byte_limit >= 0:
                time.sleep(len(data) / bytes_per_second)
                target.sendall(data)
        target.shutdown(socket.SHUT_RDWR)


@contextmanager
def run_throttling_proxy(port, bytes_per_second=float("inf"), stall_after_bytes=float("inf")):
    """Yield the URL of a proxy to `port`. The limits apply to each direction of each connection."""

    class ProxyHandler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                arguments = (upstream, self.request, bytes_per_second, stall_after_bytes)
                threading.Thread(target=_copy_throttled, args=arguments, daemon=True).start()
                _copy_throttled(self.request, upstream, bytes_per_second, stall_after_bytes)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()
