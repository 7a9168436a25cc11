"""Training, through the SDK. The cluster tests run these again on replicas."""

import numpy as np
import pytest
from scipy import sparse

import svmd_solver
from svmd import InvalidInput, LimitExceeded, NotConverged, NotFound
from tests.reference import make_blobs

X, Y = make_blobs(150, 4, 3, density=0.8)
STRING_LABELS = np.array(["pear", "=apple", "fig é"])[Y]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("estimator", "y", "options"),
    [
        ("SVC", STRING_LABELS, {"C": 10, "probability": True, "class_weight": {"pear": 2.0}}),
        ("SVC", Y, {"kernel": "tanimoto"}),
        ("SVC", Y == 1, {"kernel": "laplacian", "sigma": 2.0, "class_weight": "balanced"}),
        ("SVC", Y * 1.0, {"kernel": "poly", "degree": 2, "gamma": "auto", "decision_function_shape": "ovo"}),
        ("LinearSVC", Y * 50 - 5, {"loss": "hinge", "probability": True}),
        ("NuSVC", Y, {"nu": 0.6, "multiclass": "ovr"}),
        ("SVR", X[:, 0], {"epsilon": 0.3}),
        ("NuSVR", X[:, 0], {"kernel": "linear"}),
        ("OneClassSVM", None, {"nu": 0.2}),
    ],
)
def test_the_server_matches_the_local_estimator(client, name, estimator, y, options, container):
    weights = np.linspace(0, 2, len(X))
    local = getattr(svmd_solver, estimator)(**options).fit(container(X), y, weights)
    version = client.train(name, container(X), y, sample_weight=weights, algorithm=local._algorithm, **options)
    assert (version.version, version.kkt_gap, version.classes) == (1, local.kkt_gap_, local.model_.classes.tolist())
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(local, method):
            actual = getattr(client, method)(name, container(X))
            expected = getattr(local, method)(container(X))
            assert actual.dtype.kind == expected.dtype.kind
            np.testing.assert_array_equal(actual, expected)


def test_a_precomputed_kernel(client, name):
    client.train(name, X @ X.T, Y, kernel="precomputed")
    np.testing.assert_array_equal(
        client.predict(name, X[:9] @ X.T), svmd_solver.SVC(kernel="linear").fit(X, Y).predict(X[:9])
    )


def test_a_version_records_its_options_and_provenance(client, name):
    first = client.train(name, X, Y, C=3, tags={"team": "ml"})
    same_data = client.train(name, X.tolist(), Y.tolist())
    other_data = client.train(name, X + 1, Y)
    assert client.describe(f"{name}:1") == first
    assert (first.options["C"], first.tags, first.rows, first.width, first.hints) == (3, {"team": "ml"}, 150, 4, [])
    assert first.data_hash == same_data.data_hash != other_data.data_hash
    assert first.create_time < other_data.create_time
    assert client.job(first.job_id).status().version == 1


def test_unscaled_columns_get_a_hint_and_scale_fixes_them(client, name):
    X_unscaled = X * [1e4, 1, 1, 1]
    assert "scale=" in client.train(name, X_unscaled, Y).hints[-1]
    for scale, scaled in (("standard", (X - X.mean(0)) / X.std(0)), ("minmax", (X - X.min(0)) / np.ptp(X, axis=0))):
        assert not client.train(name, X_unscaled, Y, scale=scale, tol=1e-6).hints
        expected = svmd_solver.SVC(tol=1e-6, decision_function_shape="ovo").fit(scaled, Y).decision_function(scaled)
        for rows in (X_unscaled, sparse.csr_array(X_unscaled)):
            np.testing.assert_allclose(
                client.decision_function(name, rows, decision_function_shape="ovo"), expected, atol=1e-3
            )


def test_scaling_keeps_huge_sparse_data_sparse(client, name):
    narrow = sparse.csr_array(X * [1e4, 1, 1, 1])
    huge = sparse.csr_array((narrow.data, narrow.indices.astype(np.int64) << 36, narrow.indptr), (150, 1 << 40))
    client.train(name, huge, Y, scale="standard", gamma=0.3)
    np.testing.assert_array_equal(
        client.predict(name, huge), svmd_solver.SVC(gamma=0.3).fit(X / X.std(0), Y).predict(X / X.std(0))
    )


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"name": "../x"}, InvalidInput, "not a valid name"),
        ({"X": np.where(X[77, 2] == X, np.nan, X + 9)}, InvalidInput, "NaN at row"),
        ({"y": np.zeros(150)}, InvalidInput, "one class"),
        ({"y": X[:, 0]}, InvalidInput, "continuous"),
        ({"y": Y[1:]}, InvalidInput, "149 values"),
        ({"y": [None, *Y[1:]]}, InvalidInput, "missing value at row 0"),
        ({"y": ["a", *Y[1:]]}, InvalidInput, "all integers"),
        ({"X": np.ones((47_000, 1)), "y": np.arange(47_000)}, LimitExceeded, "47,000 distinct labels"),
        ({"X": [[1, 2], [3]], "y": [0, 1]}, InvalidInput, "not a matrix"),
        ({"sample_weight": ["1", ""] * 75}, InvalidInput, "a number for every row"),
        ({"kernal": "rbf"}, InvalidInput, "'kernal' is not an option"),
        ({"C": "high"}, InvalidInput, "C cannot be 'high'"),
        ({"C": -1}, InvalidInput, "greater than 0"),
        ({"loss": "hinge"}, InvalidInput, "not an option of svc"),
        ({"scale": "robust"}, InvalidInput, "scale is 'robust'"),
        ({"algorithm": "nu_svc", "nu": 0.9, "y": Y == 0}, InvalidInput, "largest feasible nu is 0.666666"),
        ({"max_iter": 2}, NotConverged, "raise max_iter"),
        ({"X": X * 1e20, "kernel": "poly", "degree": 30, "gamma": 1}, InvalidInput, "overflows"),
    ],
)
def test_invalid_training_input_reports_its_cause_and_publishes_nothing(client, name, overrides, error, message):
    with pytest.raises(error, match=message):
        client.train(**{"name": name, "X": X, "y": Y} | overrides)
    with pytest.raises(NotFound):
        client.describe(name)
