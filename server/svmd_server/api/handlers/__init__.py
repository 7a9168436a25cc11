"""The RPC handlers, which take and return protobuf messages and are independent of the transport.

A handler is a method that has the name of its RPC, is decorated with `requires_role`, and takes (request, caller).
A transport authorizes the caller for the handler's role, and runs a synchronous handler on a thread. A streamed
request is an async iterator of (message, serialized bytes), and a streamed response is an async iterator of messages.
"""

import inspect
from typing import Any

from svmd.v1 import service_pb2
from svmd_server.api.handlers.inference import InferenceHandlers
from svmd_server.api.handlers.jobs import JobHandlers
from svmd_server.api.handlers.models import ModelHandlers
from svmd_server.api.handlers.predictions import PredictionHandlers
from svmd_server.api.inference_protocol import INFERENCE_SERVICE

__all__ = ["SERVICES", "InferenceHandlers", "JobHandlers", "ModelHandlers", "PredictionHandlers", "collect_handlers"]

SERVICES = [service_pb2.DESCRIPTOR.services_by_name["SvmdService"], INFERENCE_SERVICE]


def collect_handlers(*handler_groups: object) -> dict[str, Any]:
    """Return the handlers of objects such as `JobHandlers`, by RPC name."""
    return {
        name: method
        for group in handler_groups
        for name, method in inspect.getmembers(group, inspect.ismethod)
        if hasattr(method, "role")
    }
