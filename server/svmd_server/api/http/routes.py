"""The table that maps each HTTP path to an RPC, and the OpenAPI document that is generated from it."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic.json_schema import models_json_schema

from svmd.v1.model_pb2 import Version
from svmd_server.api.handlers import SERVICES
from svmd_server.api.http import requests, responses
from svmd_server.api.http.responses import JsonObject
from svmd_server.converters import SVMD_VERSION

_RPC_DESCRIPTORS = {method.name: method for service in SERVICES for method in service.methods}


class Route(NamedTuple):
    """A POST if it has a `body_class`. Otherwise a GET, whose request takes its fields from the path and the query."""

    path: str
    rpc_name: str
    summary: str
    body_class: type[requests.Body] | None = None
    build_request: Callable[..., Any] | None = None  # Takes the body, and the path parameters as keywords.
    convert_response: Callable[[Any], Any] = responses.convert_message
    merge: Callable[[list[Any]], Any] | None = None  # Combines the converted responses to the parts of a large body.
    response_schema: JsonObject | None = None  # By default, that of the RPC's response message.
    is_paged: bool = False
    is_public: bool = False  # Whether it requires no token, because health probes send none.

    @property
    def http_method(self) -> str:
        return "POST" if self.body_class else "GET"

    @property
    def rpc_descriptor(self) -> Any:
        return _RPC_DESCRIPTORS[self.rpc_name]


def _make_inference_routes(model_path: str) -> list[Route]:
    return [
        Route(model_path, "ModelMetadata", "Describe a model's inputs and outputs"),
        Route(f"{model_path}/ready", "ModelReady", "Check whether a model is ready"),
        Route(
            f"{model_path}/infer",
            "ModelInfer",
            "Predict from tensors",
            body_class=requests.InferBody,
            build_request=requests.build_infer_request,
            convert_response=responses.convert_infer_response,
            merge=responses.merge_inferences,
            response_schema={"type": "object"},
        ),
    ]


ROUTES = [
    Route(
        "/v1/models/{ref}:predict",
        "Predict",
        "Predict labels, and optionally scores and probabilities",
        body_class=requests.PredictBody,
        build_request=requests.build_predict_request,
        convert_response=responses.convert_predict_response,
        merge=responses.merge_predictions,
    ),
    Route(
        "/v1/models/{ref}:explain",
        "Explain",
        "Compute each column's contribution to each row's score",
        body_class=requests.RowsBody,
        build_request=requests.build_explain_request,
        convert_response=responses.convert_explain_response,
        merge=responses.merge_explanations,
    ),
    Route(
        "/v1/models/{ref}:drift",
        "CheckDrift",
        "Measure the drift of rows from the training data",
        body_class=requests.RowsBody,
        build_request=requests.build_drift_request,
    ),
    Route("/v1/models", "ListModels", "List the models, sorted by name", is_paged=True),
    Route(
        "/v1/models/{ref}",
        "GetVersion",
        "Describe a version",
        convert_response=lambda response: responses.convert_message(response.version),
        response_schema=responses.build_schema(Version.DESCRIPTOR),
    ),
    Route("/v1/models/{name}/versions", "ListVersions", "List a model's versions, oldest first", is_paged=True),
    Route("/v2", "ServerMetadata", "Get the server's name and version"),
    Route("/v2/health/live", "ServerLive", "Check whether the server is live", is_public=True),
    Route("/v2/health/ready", "ServerReady", "Check whether the server is ready", is_public=True),
    *_make_inference_routes("/v2/models/{name}"),
    *_make_inference_routes("/v2/models/{name}/versions/{version}"),
]

_SCHEMA_REF = "#/components/schemas/{model}"
_PAGING_PARAMETERS = [
    {"name": "page_size", "in": "query", "schema": {"type": "integer", "minimum": 0}},
    {"name": "page_token", "in": "query", "schema": {"type": "string"}},
]
_ERROR_SCHEMA = {
    "type": "object",
    "required": ["error", "reason"],
    "properties": {
        "error": {"type": "string"},
        "reason": {"type": "string"},
        "row": {"type": "integer"},
        "column": {"type": "string"},
    },
}
_PROBE_SUMMARIES = {"/livez": "Liveness probe", "/readyz": "Readiness probe, which fails while the server drains"}


def _describe_content(schema: JsonObject) -> JsonObject:
    return {"content": {"application/json": {"schema": schema}}}


def _describe_responses(schema: JsonObject) -> JsonObject:
    return {
        "200": {"description": "Success", **_describe_content(schema)},
        "default": {"description": "An error", **_describe_content({"$ref": _SCHEMA_REF.format(model="Error")})},
    }


def _describe_operation(route: Route) -> JsonObject:
    names = re.findall(r"{(\w+)}", route.path)
    parameters = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names]
    response_schema = route.response_schema or responses.build_schema(route.rpc_descriptor.output_type)
    operation = {
        "operationId": route.rpc_name + ("OfVersion" if "version" in names else ""),
        "summary": route.summary,
        "parameters": parameters + (_PAGING_PARAMETERS if route.is_paged else []),
        "responses": _describe_responses(response_schema),
    }
    if route.is_public:
        operation["security"] = []
    if route.body_class:
        body_schema = {"$ref": _SCHEMA_REF.format(model=route.body_class.__name__)}
        operation["requestBody"] = {"required": True, **_describe_content(body_schema)}
    return operation


def build_openapi_document() -> JsonObject:
    paths: dict[str, JsonObject] = defaultdict(dict)
    for route in ROUTES:
        paths[route.path][route.http_method.lower()] = _describe_operation(route)
    for path, summary in _PROBE_SUMMARIES.items():
        paths[path]["get"] = {"summary": summary, "security": [], "responses": _describe_responses({"type": "object"})}
    _, body_schemas = models_json_schema(
        [(route.body_class, "validation") for route in ROUTES if route.body_class], ref_template=_SCHEMA_REF
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "svmd", "version": SVMD_VERSION},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {
            "schemas": body_schemas["$defs"] | {"Error": _ERROR_SCHEMA},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
