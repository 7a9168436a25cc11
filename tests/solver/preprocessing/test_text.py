"""Free-text columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from svmd_solver import TableClassifier, TableRegressor
from svmd_solver.preprocessing import TextColumn
from svmd_table import to_text_column
from svmd_table.errors import InvalidInput
from tests.solver.preprocessing.fitting import encode_column, fit_column
from tests.tables import TOPICS, make_support_requests

TRAINING = make_support_requests()
TEST = make_support_requests(seed=1)


def get_kinds(model):
    return {feature.name: feature.kind for feature in model.info_.features}


@pytest.mark.parametrize(
    "options", [{}, {"C": 5}, {"algorithm": "linear_svc"}, {"algorithm": "svc"}, {"class_weight": "balanced"}]
)
def test_text_is_detected_among_other_columns(options):
    model = TableClassifier(**options).fit(TRAINING, "team")
    assert get_kinds(model) == {"body": "text", "sender": "ignored", "size": "numeric"}
    assert model.score(TEST, "team") > 0.98
    assert model.info_.features[0].importance > 0.8
    assert model.info_.features[0].strongest_words.keys() == TOPICS.keys()
    for team, words in model.info_.features[0].strongest_words.items():
        assert set(words[:3]) <= set(TOPICS[team])


def test_a_linear_model_of_long_texts_matches_scikit_learn():
    def create_long_texts(frame):
        bodies = {team: group.body for team, group in frame.groupby("team")}
        return [" ".join(bodies[team].sample(9, random_state=row)) for row, team in enumerate(frame.team)]

    training_texts, test_texts = create_long_texts(TRAINING), create_long_texts(TEST)
    model = TableClassifier(algorithm="linear_svc", C=1, tol=1e-6).fit({"body": training_texts}, TRAINING.team)
    vectorizer = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+", ngram_range=(1, 2))
    reference = make_pipeline(vectorizer, LinearSVC(tol=1e-6)).fit(training_texts, TRAINING.team)
    actual = model.decision_function({"body": test_texts})
    np.testing.assert_allclose(actual, reference.decision_function(test_texts), atol=1e-3)


def test_text_that_does_not_improve_the_score_is_dropped_unless_it_is_listed_in_text():
    X, y = TRAINING.drop(columns="team"), np.abs(TRAINING["size"]) > 0.7
    model = TableClassifier().fit(X, y)
    assert get_kinds(model) == {"body": "ignored", "sender": "ignored", "size": "numeric"}
    assert "did not help" in model.info_.features[0].treatment
    numeric_model = TableClassifier().fit(X[["size"]], y)
    np.testing.assert_array_equal(model.decision_function(TEST), numeric_model.decision_function(TEST))
    assert get_kinds(TableClassifier(text=["Sender"]).fit(X, y))["sender"] == "text"


@pytest.mark.parametrize("other_columns", [{}, {"size": TRAINING["size"]}], ids=["alone", "with a number"])
def test_short_subjects_are_kept_if_they_improve_the_score(other_columns):
    pairs = zip(TRAINING.team, TRAINING.sender, strict=True)
    subjects = [f"{TOPICS[team][0].title()} {sender}" for team, sender in pairs]
    model = TableClassifier().fit({"subject": subjects} | other_columns, TRAINING.team)
    assert (get_kinds(model)["subject"], model.info_.score) == ("text", 1.0)


def test_typos_any_script_and_missing_values_are_accepted():
    chinese = {"billing": "我的发票金额不对", "delivery": "包裹还没有送到", "login": "忘记密码无法登录"}
    rng = np.random.default_rng(0)
    chinese_bodies = [chinese[team] + "".join(map(chr, rng.integers(0x4E00, 0x4F00, 6))) for team in TRAINING.team]
    bodies = [*TRAINING.body, *chinese_bodies, "", "🙂"]
    model = TableClassifier().fit({"body": bodies}, [*TRAINING.team, *TRAINING.team, "login", "login"])
    requested = ["PASWORD lokced", "请问包裹在哪里", "ｉｎｖｏｉｃｅ 🙂\0", "", None, "N/A"]  # noqa: RUF001
    assert model.predict({"body": requested}).tolist()[:3] == ["login", "delivery", "billing"]
    assert encode_column(fit_column(bodies), requested)[1] == {"gaps": 3}


def test_text_predicts_a_continuous_target():
    hours = {"billing": 40.5, "delivery": 20, "login": 5}
    model = TableRegressor().fit(TRAINING[["body"]], TRAINING.team.map(hours))
    assert r2_score(TEST.team.map(hours), model.predict(TEST)) > 0.9
    negative_words, positive_words = model.info_.features[0].strongest_words.values()
    assert negative_words[0] in TOPICS["login"]
    assert positive_words[0] in TOPICS["billing"]


def test_the_vocabulary_of_a_fold_has_only_the_terms_of_its_rows():
    cells = to_text_column(["red apple", "green pear", "red plum"])
    column = TextColumn(name="body")
    actual = column.fit(column.tokenize(cells)[np.array([0, 2])]).column
    expected = column.fit(cells[[0, 2]]).column
    assert (actual.hashes.tolist(), actual.idf.tolist()) == (expected.hashes.tolist(), expected.idf.tolist())
    assert len(actual.hashes) == 5


def test_a_list_in_a_text_column_is_rejected():
    with pytest.raises(InvalidInput, match="has a list or a mapping at row 1"):
        encode_column(fit_column(TRAINING.body), pd.Series(["refund", ["refund"]]))
