"""Tokens, their roles, and the redaction of training data for the `predict` role."""

import json
import stat

import grpc
import numpy as np
import pytest
from grpc_health.v1.health_pb2 import HealthCheckResponse

from svmd import PermissionDenied, Unauthenticated
from svmd_server.api.auth import Authenticator, Role
from svmd_server.api.grpc import AUTHENTICATED_SERVICES
from svmd_server.registry import Store
from svmd_server.settings import Settings
from tests.reference import make_blobs
from tests.servers import Server, find_free_port, wait_until
from tests.tables import make_support_requests

METHODS = [method for service in AUTHENTICATED_SERVICES for method in service.methods]
TRAIN_METHODS = {"Train", "GetJob", "WatchJob", "ListJobs", "CancelJob", "ImportModel"}
ADMIN_METHODS = {"Delete", "SetAlias", "Rollback", "ExportModel"}
TOKEN_FILE = "# A comment\napp predict predict-secret\n\nci train train-secret\nops ADMIN admin-secret\n"
CARD_NUMBER = "4111111111111111"
MEDIAN = 73519


@pytest.fixture(scope="module")
def server_with_tokens(tmp_path_factory):
    directory = tmp_path_factory.mktemp("auth")
    (directory / "tokens").write_text(TOKEN_FILE)
    table = make_support_requests(301).drop(columns="sender")
    table["size"] = MEDIAN + 7.0 * np.random.default_rng(0).permutation(np.arange(-150, 151)) ** 3
    table.loc[0, "body"] = f"please {CARD_NUMBER}"
    table.loc[:8, "body"] += " ninefold"
    table.loc[:9, "body"] += " tenfold"
    table.loc[:9, "team"] = "billing"
    with Server(directory / "data", workers=1, token_file=directory / "tokens", http_port=find_free_port()) as server:
        with server.connect(token="train-secret") as client:
            client.train("tickets", table, "team", numeric=["size"])
        yield server


def get_rejected_methods(server, token, status_code):
    """Return the names of the methods that fail with `status_code` for an empty request."""
    rejected = set()
    metadata = [("authorization", f"Bearer {token}")] if token else []
    with server.open_channel() as channel:
        for method in METHODS:
            call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
            try:
                list(call(iter([b""]), metadata=metadata, timeout=30))
            except grpc.RpcError as error:
                if error.code() == status_code:
                    rejected.add(method.name)
    return rejected


@pytest.mark.parametrize("token", ["", "unknown-secret"])
def test_every_method_except_health_requires_a_valid_token(server_with_tokens, token):
    assert server_with_tokens.check_health() == HealthCheckResponse.SERVING
    rejected = get_rejected_methods(server_with_tokens, token, grpc.StatusCode.UNAUTHENTICATED)
    assert rejected == {method.name for method in METHODS}


@pytest.mark.parametrize(
    ("token", "expected"),
    [("predict-secret", TRAIN_METHODS | ADMIN_METHODS), ("train-secret", ADMIN_METHODS), ("admin-secret", set())],
)
def test_a_role_is_denied_the_methods_of_higher_roles(server_with_tokens, token, expected):
    assert get_rejected_methods(server_with_tokens, token, grpc.StatusCode.PERMISSION_DENIED) == expected


def test_a_train_token_cannot_cancel_another_callers_job(server_with_tokens):
    job = server_with_tokens.connect(token="admin-secret").submit("m", *make_blobs())
    assert job.wait().submitter == "ops"
    with pytest.raises(PermissionDenied):
        server_with_tokens.connect(token="train-secret").job(job.id).cancel()


def test_the_token_file_is_reloaded_and_no_token_is_logged(server_with_tokens):
    server = server_with_tokens

    def replace_token_file(text, valid_token):
        server.settings["token_file"].write_text(text)
        wait_until(lambda: not get_rejected_methods(server, valid_token, grpc.StatusCode.UNAUTHENTICATED))

    try:
        replace_token_file("new predict new-secret\nci trian train-secret\n", "new-secret")
        for token in ("predict-secret", "train-secret"):
            with pytest.raises(Unauthenticated):
                server.connect(token=token).models()
        assert "line 2" in server.log.read_text()
        assert "secret" not in server.log.read_text() + server.fetch_metrics()
    finally:
        replace_token_file(TOKEN_FILE, "predict-secret")


def test_a_non_loopback_host_generates_a_persistent_token(tmp_path):
    settings = Settings(host="0.0.0.0", data_dir=tmp_path)
    database = Store(settings).database
    Authenticator(settings, database)
    token = (tmp_path / "token").read_text().strip()
    assert stat.S_IMODE((tmp_path / "token").stat().st_mode) == 0o600
    assert Authenticator(settings, database).authorize(f"Bearer {token}", Role.admin).is_admin
    with pytest.raises(Unauthenticated):
        Authenticator(settings, database).authorize("Bearer ", Role.predict)


@pytest.mark.parametrize(("token", "is_visible"), [("predict-secret", False), ("train-secret", True)])
def test_a_description_has_training_values_only_for_a_train_token(server_with_tokens, token, is_visible):
    with server_with_tokens.connect(token=token) as client:
        descriptions = [repr(client.describe("tickets").features), repr(client.versions("tickets")[0].features)]
    for path in ("/v1/models/tickets", "/v1/models/tickets/versions"):
        _, response = server_with_tokens.request_json(path, headers={"Authorization": f"Bearer {token}"})
        descriptions.append(json.dumps(response))
    for description in descriptions:
        assert (str(MEDIAN) in description, "refund" in description) == (is_visible, is_visible)


def test_an_explanation_lists_rare_words_only_for_a_train_token(server_with_tokens):
    words = ["ninefold", "tenfold", "refund"]
    records = [{"body": word, "size": MEDIAN} for word in words]

    def get_listed_words(token):
        with server_with_tokens.connect(token=token) as client:
            return [word for row in client.explain("tickets", records).words for word in row.get("body", {})]

    assert get_listed_words("train-secret") == words
    assert get_listed_words("predict-secret") == ["tenfold", "refund"]


def test_a_card_number_seen_once_scores_as_an_unseen_one(server_with_tokens):
    records = [{"body": f"please {number}", "size": MEDIAN} for number in (CARD_NUMBER, "5222222222222222")]
    with server_with_tokens.connect(token="predict-secret") as client:
        seen, unseen = client.predict_proba("tickets", records).tolist()
        assert seen == unseen
        seen, unseen = client.explain("tickets", records).contributions.tolist()
        assert seen == unseen


def test_bisecting_drift_reports_finds_no_training_value(server_with_tokens):
    sizes = MEDIAN + 7.0 * np.arange(-150, 151) ** 3
    with server_with_tokens.connect(token="predict-secret") as client:

        def get_shift(size):
            return client.drift("tickets", [{"body": "refund", "size": size}]).shift["size"]

        low, high = sizes[250], sizes[-1]
        low_shift = get_shift(low)
        assert get_shift(high) != low_shift
        while high - low > 0.25:
            middle = (low + high) / 2
            low, high = (middle, high) if get_shift(middle) == low_shift else (low, middle)
    assert np.abs(sizes - high).min() > 100
