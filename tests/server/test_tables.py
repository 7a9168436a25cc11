"""Table models on a server: the wire format, uploads, and the calls that only a server has."""

import asyncio
import threading
import unicodedata
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from svmd import InvalidInput, LimitExceeded
from svmd.v1.service_pb2 import PredictRequest
from svmd_server import load_model
from svmd_server.jobs.stored_upload import join_chunks
from svmd_server.limits import Limits
from svmd_server.serving import Dispatcher, LoadedModel
from svmd_server.settings import Settings
from svmd_table import DataSet, Table
from tests.tables import make_birds, make_support_requests

BIRDS = make_birds()
TRAINING_TICKETS = make_support_requests()
TEST_TICKETS = make_support_requests(seed=1)


@pytest.fixture(scope="module")
def text_model(server):
    with server.connect() as client:
        return client.train("ticket-bodies", TRAINING_TICKETS[["body"]], TRAINING_TICKETS.team).ref


def get_kinds(version):
    return {feature.name: feature.kind for feature in version.features}


def test_long_integers_match_in_every_wire_format(client, name):
    codes = [2**53 + 1, 2**53 + 3, 2**53 + 5]
    client.train(name, pd.DataFrame({"code": pd.Categorical(codes * 5)}), [0, 1, 2] * 5)
    for table in ({"code": codes}, [{"code": code} for code in codes], {"code": [*codes, None]}):
        prediction = client.infer(name, table)
        assert (prediction.labels.tolist()[:3], prediction.drift.get("unseen_categories")) == ([0, 1, 2], None)


def test_dates_codes_and_durations_give_the_same_scores_in_every_wire_format(client, name):
    y = np.arange(40) % 4
    frame = pd.DataFrame(
        {"day": pd.to_datetime(y, unit="D"), "code": pd.Categorical(y * 10), "wait": pd.to_timedelta(y, "h")}
    )
    assert get_kinds(client.train(name, frame, y, C=1)) == {"day": "time", "code": "categorical", "wait": "numeric"}
    expected = client.decision_function(name, frame).tolist()
    for table in (frame.to_dict("records"), frame.astype({"day": str, "code": float}), frame.astype({"day": "M8[s]"})):
        prediction = client.infer(name, table, scores=True)
        assert (prediction.drift, prediction.scores.tolist()) == ({}, expected)


def test_formatted_numbers_give_the_same_scores_as_floats_on_the_server_and_after_export(client, name, tmp_path):
    values = np.random.default_rng(0).integers(100, 30_000, 60) / 10
    floats, formatted = {"x": -values}, {"x": [f"$({value:,.2f})" for value in values]}
    expected = client.decision_function(client.train(name, floats, values > 1500, C=1).ref, floats)
    client.export_model(client.train(name, formatted, values > 1500, C=1).ref, tmp_path / "model.svmd")
    local_model = load_model(tmp_path / "model.svmd")
    for table in (formatted, floats):
        np.testing.assert_allclose(client.decision_function(name, table), expected, atol=1e-3)
        np.testing.assert_allclose(local_model.decision_function(table), expected, atol=1e-3)
    np.testing.assert_allclose(client.decision_function(name, [{"x": formatted["x"][0]}]), expected[:1], atol=1e-3)


def test_drift_values_are_returned_and_exported_as_metrics(server, client, name):
    client.train(name, BIRDS, "species", C=1)
    records = [{"Mass": 3e6, "bill": None, "island": "Mars"}, {"Mass": "NA", "bill": 40, "island": None}]
    assert client.infer(name, records).drift == {"gaps": 3, "unseen_categories": 1, "out_of_range": 1}
    assert f'svmd_drift_values_total{{kind="gaps",model="{name}",version="1"}} 3.0' in server.fetch_metrics()
    with pytest.raises(InvalidInput, match="takes a table with the columns Mass, bill, island"):
        client.predict(name, np.ones((1, 3)))


def test_an_error_has_its_row_and_column_as_fields_whatever_its_cell_contains(client, name):
    frame = BIRDS.assign(Mass=BIRDS.Mass.astype(str).mask(BIRDS.index == 9, "sat at row 900"))
    long_frame = pd.concat([BIRDS.assign(Mass="3000")] * 600 + [frame])  # Two messages, so the SDK offsets the row.
    client.train(name, BIRDS, "species", C=1)
    for call, row in [
        (lambda: client.train(name, frame, "species"), 9),
        (lambda: client.predict(name, frame), 9),
        (lambda: client.predict(name, long_frame), 72_009),
        (lambda: client.evaluate(name, long_frame, "species"), 72_009),
    ]:
        with pytest.raises(InvalidInput, match=rf"has 'sat at row 900' at row {row}\b") as caught:
            call()
        assert (caught.value.row, caught.value.column) == (row, "Mass")
    with pytest.raises(InvalidInput) as caught:
        client.train(name, [[0.0, 1.0], [1.0, np.nan]], [0, 1])
    assert (caught.value.row, caught.value.column) == (1, "1")


def test_labels_that_differ_only_in_unicode_normalization_are_one_class(client, name):
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    X = [[0], [0.1], [1], [1.1]]
    assert client.train(name, X, [decomposed, composed, "tea", "tea"]).classes == [decomposed, "tea"]
    assert client.evaluate(name, X, [composed, composed, "tea", "tea"]).accuracy == 1


def test_each_row_with_a_missing_group_is_a_separate_group(client):
    unique_groups = [f"group-{row}" for row in range(120)]
    scores = [
        client.cross_validate(BIRDS, "species", groups=groups, C=1).score
        for groups in (unique_groups, [""] * 120, np.full(120, np.nan))
    ]
    assert scores == scores[:1] * 3


def test_a_continuous_target_with_a_matrix_gets_a_hint(client, name):
    X = BIRDS[["bill"]].fillna(40).to_numpy()
    assert 'algorithm="svr"' in client.train(name, X, BIRDS.Mass).hints[-1]
    assert "underfit" in client.train(name, X, BIRDS.Mass, algorithm="svr").hints[-1]
    assert "underfit" not in str(client.train(name, X, BIRDS.Mass, algorithm="svr", C=500).hints)


def test_like_reuses_the_column_types_and_options_of_an_earlier_version(client, name):
    first = client.train(
        name, BIRDS, "species", ignore=["island"], numeric=["Row"], kernel="poly", C=4, class_weight={"Adelie": 2}
    )
    second = client.train(name, make_birds(seed=1).assign(new=np.arange(120) % 5), "species", like=name, C=5)
    assert second.options == first.options | {"C": 5}
    assert get_kinds(second) == get_kinds(first) | {"new": "numeric"}
    with pytest.raises(InvalidInput, match="no column 'bill'"):
        client.train(name, BIRDS.drop(columns="bill"), "species", like=name)


def test_a_time_column_selects_time_series_splits_and_like_reuses_it(client, name):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=600), "level": rng.normal(size=600).cumsum()})
    frame = frame.sample(frac=1, random_state=0)
    assert client.train(name, frame, "level").score > 0.9
    assert client.train(name, frame, "level", time="day").score < 0.3
    assert client.train(name, frame, "level", like=name).score < 0.3
    with pytest.raises(InvalidInput, match="the time column 'day' has a missing value at row 3"):
        client.train(name, frame.assign(day=frame.day.mask(np.arange(600) == 3)), "level", time="day")


def test_text_and_numeric_columns_are_combined(client, name):
    def is_urgent(frame):
        return (frame.team == "billing") & (frame["size"] > 0)

    frame = make_support_requests(1000)
    client.train(name, frame[["body", "size"]], is_urgent(frame))
    assert np.mean(client.predict(name, TEST_TICKETS) == is_urgent(TEST_TICKETS)) > 0.95


def test_a_text_model_can_be_tuned_promoted_retrained_and_imported(client, name, tmp_path):
    tuned = client.tune(name, TRAINING_TICKETS, "team")
    client.promote(tuned.ref, holdout=(TEST_TICKETS, "team"))
    retrained = client.train(name, TEST_TICKETS, "team", like=tuned.ref)
    assert (get_kinds(retrained), retrained.chosen) == (get_kinds(tuned), tuned.chosen)
    client.export_model(tuned.ref, tmp_path / "tickets.svmd")
    imported = client.import_model(name, tmp_path / "tickets.svmd")
    assert imported.features == tuned.features
    expected = client.predict_proba(tuned.ref, TEST_TICKETS)
    np.testing.assert_array_equal(client.predict_proba(imported.ref, TEST_TICKETS), expected)
    np.testing.assert_array_equal(client.predict_proba(tuned.ref, TEST_TICKETS[:1].to_dict("records")), expected[:1])


def test_a_text_over_the_length_limit_is_rejected(client, name, text_model):
    assert client.predict(text_model, {"body": ["refund " * 100_000]}).tolist() == ["billing"]
    with pytest.raises(LimitExceeded, match="5,000,001 characters"):
        client.predict(text_model, {"body": ["a" * 5_000_001]})
    with pytest.raises(LimitExceeded, match="5,000,001 characters"):
        client.train(name, {"body": [*TRAINING_TICKETS.body, "a" * 5_000_001]}, [*TRAINING_TICKETS.team, "login"])


@pytest.mark.parametrize(("text_length", "runs_on_event_loop"), [(100, True), (20_000, False)])
def test_a_long_text_is_scored_off_the_event_loop(client, text_model, tmp_path, text_length, runs_on_event_loop):
    client.export_model(text_model, tmp_path / "model.svmd")
    model = LoadedModel.from_bytes((tmp_path / "model.svmd").read_bytes())
    request = PredictRequest(rows={"records": [{"body": "a" * text_length}]})
    threads = []

    def decode(*arguments):
        threads.append(threading.current_thread())
        return LoadedModel.decode_request(*arguments)

    dispatcher = Dispatcher(SimpleNamespace(get_cached=lambda ref: model), Limits(Settings()), 1)
    asyncio.run(dispatcher.predict(text_model, 1, request.ByteSize(), decode, request))
    assert (threads == [threading.current_thread()]) == runs_on_event_loop


def test_chunks_of_vectors_and_of_missing_values_are_joined():
    def join_columns(*columns):
        return join_chunks([DataSet(Table({"v": column})) for column in columns]).rows.columns["v"]

    expected = [[1, 1], [np.nan, np.nan], [1, np.nan]]
    np.testing.assert_array_equal(join_columns(np.ones((1, 2)), np.array([np.nan]), np.ones((1, 1))), expected)
    with pytest.raises(InvalidInput, match="in one chunk, but not in another"):
        join_columns(np.ones((1, 2)), np.ones(1))
