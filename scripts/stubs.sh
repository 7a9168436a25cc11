#!/bin/sh
# Generates the protobuf and gRPC stubs under the directory $1. Stubs fail to import with a protobuf or grpcio older
# than their generator's, so grpcio-tools is pinned to match the oldest versions that the SDK supports.
set -eu
protoc="uv tool run --quiet --python $(cat .python-version) --from grpcio-tools==1.75.1 python -m grpc_tools.protoc -Iproto"
mkdir -p "$1/client" "$1/server/svmd_server/api"
$protoc --python_out="$1/client" --pyi_out="$1/client" proto/svmd/v1/*.proto
$protoc --grpc_python_out="$1/client" proto/svmd/v1/service.proto
$protoc --descriptor_set_out="$1/server/svmd_server/api/inference.binpb" proto/inference/inference.proto
