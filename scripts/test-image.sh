#!/bin/sh
# Builds the image and runs the example client against it: with Docker if it has an engine, else with buildah.
# BASE names another base image. BUILD_FLAGS go to buildah, to mount certificates for example.
set -eu
cd "$(dirname "$0")/.."

if docker info >/dev/null 2>&1; then
    compose="docker compose --project-name svmd-test"
    trap '$compose down --volumes' EXIT
    $compose build ${BASE:+--build-arg "BASE=$BASE"} image
    $compose run --rm example
    exit
fi

export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=vfs
# shellcheck disable=SC2086
buildah build --format docker ${BASE:+--build-arg "BASE=$BASE"} ${BUILD_FLAGS:-} --tag svmd-test .
container=$(buildah from svmd-test)
data=$(mktemp -d)
chown 10001 "$data"
# The container shares this machine's network, so it keeps to loopback, with a token of its own.
# That is not in /data, where buildah may mount the image's own volume on top.
od -An -N16 -tx1 /dev/urandom | tr -d ' ' > "$data/token"
run="buildah run --volume $data:/test --volume $PWD/examples:/examples:ro --env SVMD_HOST=127.0.0.1 --env SVMD_PORT=50151"
trap 'kill "$(cat "$data/pid")"; wait; buildah rm "$container"; rm -rf "$data"' EXIT
$run --env SVMD_TOKEN_FILE=/test/token --env SVMD_METRICS_PORT=0 "$container" sh -c 'echo $$ > /test/pid; exec svmd serve' &
$run --env SVMD_SERVER=127.0.0.1:50151 --env TOKEN_FILE=/test/token "$container" python /examples/client_service.py
$run "$container" svmd health
[ "$($run "$container" id -u)" = 10001 ]
