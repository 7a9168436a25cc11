"""The Kubernetes manifests, the wheels, precompiled code, and docker-compose.yml."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from svmd_server.settings import Settings

ROOT = Path(__file__).parents[3]
DEPLOY_DIRECTORY = ROOT / "deploy"
COMPOSE_FILE = ROOT / "docker-compose.yml"


def read_manifests():
    names = yaml.safe_load((DEPLOY_DIRECTORY / "kustomization.yaml").read_text())["resources"]
    return "\n---\n".join((DEPLOY_DIRECTORY / name).read_text() for name in names)


def build_manifests():
    if not shutil.which("kustomize"):
        pytest.skip("needs kustomize")
    return subprocess.check_output(["kustomize", "build", DEPLOY_DIRECTORY])


@pytest.mark.parametrize("get_yaml", [read_manifests, build_manifests])
def test_the_manifests_match_the_kubernetes_schema_and_the_server_settings(get_yaml, server):
    *services, stateful_set = yaml.safe_load_all(get_yaml())
    for resource in (*services, stateful_set):
        kubernetes_validate.validate(resource, "1.35", strict=True)
    pod = stateful_set["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    setting_values = {entry["name"].removeprefix("SVMD_").lower(): entry["value"] for entry in container["env"]}
    settings = Settings(**setting_values)
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"grpc": settings.port, "http": settings.http_port, "metrics": settings.metrics_port}
    assert settings.drain_seconds + 10 <= pod["terminationGracePeriodSeconds"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert server.request_json(container[probe]["httpGet"]["path"])[0] == 200
    container["probe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(stateful_set, "1.35", strict=True)


@pytest.mark.parametrize("get_yaml", [read_manifests, build_manifests])
def test_a_headless_service_lists_the_grpc_port_of_every_replica(get_yaml):
    *services, stateful_set = yaml.safe_load_all(get_yaml())
    (headless,) = (service["spec"] for service in services if service["spec"].get("clusterIP") == "None")
    pod = stateful_set["spec"]["template"]
    assert headless["selector"] == pod["metadata"]["labels"]
    (port,) = headless["ports"]  # Clients connect to the pods directly, so the port is not translated.
    assert {"name": "grpc", "containerPort": port["port"]} in pod["spec"]["containers"][0]["ports"]


@pytest.mark.parametrize("project", [ROOT, ROOT / "client"])
def test_the_wheel_contains_the_proto_files(project, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=project, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        for path in (ROOT / "proto").rglob("*.proto"):
            assert wheel.read(f"svmd/{path.relative_to(ROOT)}") == path.read_bytes()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86-64's")
def test_precompiled_code_is_used_and_not_compiled_again(tmp_path):
    script = "import numpy, svmd_solver.models.model as m; print(m.compute_ovo_scores(numpy.ones((3, 1)), 3).argmax())"
    precompiled_directory = tmp_path / "ready" / "avx2"
    precompiled_directory.mkdir(parents=True)
    base_environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}

    def run_and_list_cache_files(cache_directory):
        environment = base_environment | {
            "SVMD_PRECOMPILED": str(precompiled_directory.parent),
            "NUMBA_CACHE_DIR": str(cache_directory),
        }
        assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"0"
        return list(cache_directory.rglob("*.nb[ic]"))

    cache_files = run_and_list_cache_files(tmp_path / "first")
    assert any(b"x86-64-v3" in path.read_bytes() for path in cache_files)
    for path in cache_files:
        shutil.copy(path, precompiled_directory)
    assert not run_and_list_cache_files(tmp_path / "second")


def read_compose_file():
    return COMPOSE_FILE.read_text()


def render_compose_file():
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose")
    return subprocess.check_output(["docker-compose", "--file", COMPOSE_FILE, "--profile", "cluster", "config"])


@pytest.mark.parametrize("get_yaml", [read_compose_file, render_compose_file])
def test_one_service_builds_the_image_and_the_others_wait_for_it(get_yaml):
    services = yaml.safe_load(get_yaml())["services"]
    (builder,) = (name for name, service in services.items() if "build" in service)
    assert "profiles" not in services[builder]
    dependents = [service for name, service in services.items() if service["image"] == "svmd" and name != builder]
    assert dependents
    for service in dependents:
        assert service["pull_policy"] == "never"
        assert builder in service["depends_on"]


def test_the_image_script_builds_the_service_that_has_a_build(tmp_path):
    fake_docker = tmp_path / "docker"
    fake_docker.write_text('#!/bin/sh\necho "$@"\n')
    fake_docker.chmod(0o755)
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    output = subprocess.check_output([ROOT / "scripts" / "test-image.sh"], env=environment, text=True)
    (built_services,) = (line.partition(" build ")[2].split() for line in output.splitlines() if " build " in line)
    services = yaml.safe_load(read_compose_file())["services"]
    assert built_services == [name for name, service in services.items() if "build" in service]
