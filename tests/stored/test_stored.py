"""Whatever a released svmd stored still loads, and gives the same predictions."""

import json
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.servers import COMMAND, Server
from tests.stored import cases

RELEASES = sorted((Path(__file__).parents[1] / "fixtures").glob("stored-*"))
ROUNDING_TOLERANCE = 2e-5  # Another processor rounds float32 kernel values differently.


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def expected_results(release):
    return json.loads((release / "answers.json").read_text())


@pytest.fixture(scope="module")
def restored(release, tmp_path_factory):
    directory = shutil.copytree(release / "data", tmp_path_factory.mktemp("stored") / "data")
    with Server(directory) as server:
        yield server


def assert_same(actual, expected, labels, scores):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        if name == labels and np.ndim(expected.get(scores)) == 1:
            # For the other rows, rounding decides the label.
            is_decisive = np.abs(expected[scores]) > ROUNDING_TOLERANCE
            actual[name], values = np.array(actual[name])[is_decisive].tolist(), np.array(values)[is_decisive].tolist()
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(actual[name], values, atol=ROUNDING_TOLERANCE, err_msg=name)
        else:
            assert actual[name] == values, name


@pytest.mark.parametrize("model", cases.MODELS)
def test_a_stored_version_and_its_file_predict_as_recorded(release, restored, expected_results, model):
    if model not in expected_results["models"]:
        pytest.skip(f"{release.name} predates this case")
    rows = cases.MODELS[model][-1]
    with restored.connect() as client:
        imported = client.import_model(f"file-{model}", release / "models" / f"{model}.svmd")
        for ref in (f"{model}@prod", imported.ref):
            assert_same(
                cases.collect_server_results(client, ref, rows), expected_results["models"][model], "labels", "scores"
            )


def test_a_model_from_a_parquet_file_predicts_as_recorded(release, restored, expected_results):
    flags = ["--scores", "--json", "--server", restored.target]
    output = subprocess.check_output([*COMMAND, "predict", "parquet", release / "times.parquet", *flags])
    assert_same(json.loads(output), expected_results["models"]["parquet"], "labels", "scores")


def test_training_like_a_stored_version_keeps_its_task_and_treatment(restored):
    with restored.connect() as client:
        old = client.describe("table@prod")
        new = client.train("table-again", cases.TABLE, np.arange(cases.ROWS) % 30 * 5, like=old.ref)
    assert (new.chosen, len(new.classes)) == (old.chosen, 30)
    for option in (old.options.keys() | new.options.keys()) - set(old.chosen):
        assert new.options[option] == old.options[option]
    assert [feature.kind for feature in new.features] == [feature.kind for feature in old.features]


def test_a_stored_queued_job_runs(restored):
    with restored.connect() as client:
        (waiting,) = client.jobs("waiting")
        assert client.job(waiting.id).wait().rows == cases.ROWS


@pytest.mark.parametrize("suffix", ["pickle", "used.pickle"])
@pytest.mark.parametrize("name", cases.ESTIMATORS)
def test_a_pickled_estimator_predicts_as_recorded(release, expected_results, name, suffix):
    if name not in expected_results["estimators"]:
        pytest.skip(f"{release.name} predates this case")
    _, parameters, *_, rows = cases.ESTIMATORS[name]
    loaded = pickle.loads((release / "pickles" / f"{name}.{suffix}").read_bytes())
    for estimator in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert estimator.get_params().items() >= parameters.items()
        actual = cases.collect_estimator_results(estimator, rows)
        assert_same(actual, expected_results["estimators"][name], "predict", "decision_function")
