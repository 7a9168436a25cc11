"""A gRPC server with one empty method, as the lower bound on an RPC's cost. Its argument is the port."""

import asyncio
import sys

import grpc
import uvloop


async def handle_call(request, context):
    return b""


async def main():
    server = grpc.aio.server()
    handlers = {"Call": grpc.unary_unary_rpc_method_handler(handle_call)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Empty", handlers)])
    server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    await server.start()
    await asyncio.Event().wait()


uvloop.run(main())
