"""A DNS server on loopback, which resolves every name to the same addresses (RFC 1035)."""

import socket
import socketserver
import struct
import threading

_HEADER_BYTES = 12
_TYPE_A = 1
_CLASS_INTERNET = 1
_FLAGS_NOERROR = 0x8580  # The header flags of an authoritative response.
_FLAGS_NXDOMAIN = 0x8583
_NAME_IN_QUESTION = 0xC00C  # A compression pointer to the name that follows the header.


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        query, connection = self.request
        name_end = query.index(0, _HEADER_BYTES) + 1
        question = query[_HEADER_BYTES : name_end + 4]
        (query_type,) = struct.unpack_from("!H", query, name_end)
        addresses = self.server.addresses
        records = [
            struct.pack("!HHHIH4s", _NAME_IN_QUESTION, _TYPE_A, _CLASS_INTERNET, 0, 4, socket.inet_aton(address))
            for address in (addresses if query_type == _TYPE_A else [])
        ]
        flags = _FLAGS_NOERROR if addresses else _FLAGS_NXDOMAIN
        header = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        connection.sendto(header + question + b"".join(records), self.client_address)


class DnsServer(socketserver.UDPServer):
    """Set `addresses` to change the A records that it returns."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.addresses = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def get_target(self, port):
        """Return a gRPC target whose name is resolved by this server."""
        return f"dns://127.0.0.1:{self.server_address[1]}/replicas.test:{port}"

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
