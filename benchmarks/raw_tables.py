"""Raw tables with no options, through the SDK, against the defaults of gradient boosting."""

import json
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks import data
from benchmarks.serving import measure_record_latency, run_server
from benchmarks.table_suite import SUITE, iter_splits
from benchmarks.timing import print_header, print_row

_MAX_CATEGORIES = 255  # HistGradientBoosting's limit.
_LATENCY_TABLES = ("Default", "diamonds", "mlc_churn", "wa_churn", "hotel_rates")
_POLL_SECONDS = 30


def _create_category_converter(split):
    """Return a function that converts a table's text columns to categoricals, which suit the peers best."""
    dtypes = {
        name: pd.CategoricalDtype(column.value_counts().index[:_MAX_CATEGORIES].astype(str))
        for name, column in split.X.items()
        if column.dtype.kind not in "fiub"
    }

    def convert(table):
        cells = {name: table[name].astype(str) for name in dtypes}
        known = {name: cells[name].where(cells[name].isin(kind.categories)) for name, kind in dtypes.items()}
        return table.assign(**known).astype(dtypes)

    return convert


def _fit_hist_gradient_boosting(split):
    convert = _create_category_converter(split)
    kind = HistGradientBoostingClassifier if split.class_count else HistGradientBoostingRegressor
    model = kind(random_state=0).fit(convert(split.X), split.y)
    return lambda X_test: model.predict(convert(X_test)), lambda X_test: model.predict_proba(convert(X_test))


def _fit_xgboost(split):
    import xgboost

    convert = _create_category_converter(split)
    if not split.class_count:
        model = xgboost.XGBRegressor(enable_categorical=True).fit(convert(split.X), split.y)
        return lambda X_test: model.predict(convert(X_test)), None
    classes, codes = np.unique(split.y, return_inverse=True)
    model = xgboost.XGBClassifier(enable_categorical=True).fit(convert(split.X), codes)
    return lambda X_test: classes[model.predict(convert(X_test))], lambda X_test: model.predict_proba(convert(X_test))


def fit_catboost(split, thread_count=-1):
    import catboost

    text_columns = [name for name, column in split.X.items() if column.dtype.kind not in "fiub"]

    def convert(table):
        return table.assign(**{name: table[name].map(str, na_action=None).astype(object) for name in text_columns})

    kind = catboost.CatBoostClassifier if split.class_count else catboost.CatBoostRegressor
    model = kind(cat_features=text_columns, thread_count=thread_count, verbose=False, allow_writing_files=False)
    model.fit(convert(split.X), split.y)
    return lambda X_test: model.predict(convert(X_test)), lambda X_test: model.predict_proba(convert(X_test))


def _fit_svmd(client, split):
    client.train(split.name, split.X, split.y)
    return partial(client.predict, split.name), partial(client.predict_proba, split.name)


def _measure_learner(train, split):
    start = time.perf_counter()
    functions = train(split)
    seconds = time.perf_counter() - start
    return split.score(*functions), seconds


def _compare_learners(peers, groups):
    summaries = []
    with run_server() as (_, client):
        learners = {"svmd": partial(_fit_svmd, client)} | peers
        _fit_svmd(client, next(iter_splits("first")))  # It may compile.
        print_header("table", *learners, *(f"{name}, s" for name in learners))
        for group in groups:
            results = []
            for split in iter_splits(group):
                results.append([_measure_learner(train, split) for train in learners.values()])
                scores, seconds = np.transpose(results[-1])
                print_row(
                    split.name, *(f"{score:.3f}" for score in scores), *(f"{duration:.1f}" for duration in seconds)
                )
            summaries.append((group, *np.transpose(results, (2, 1, 0))))
    print()
    print_header(
        "tables", "learner", "mean score", "svmd's lead", "svmd ahead on", "svmd's worst", "median, s", "longest, s"
    )
    for group, scores, seconds in summaries:
        for name, learner_scores, times in zip(learners, scores, seconds, strict=True):
            differences = scores[0] - learner_scores
            comparison = (
                f"{differences.mean():+.4f}",
                f"{(differences > 0).sum()} of {len(differences)}",
                f"{differences.min():+.3f}",
            )
            comparison = ("", "", "") if name == "svmd" else comparison
            print_row(
                group,
                name,
                f"{learner_scores.mean():.4f}",
                *comparison,
                f"{np.median(times):.2f}",
                f"{times.max():.1f}",
            )


def compare_tuning_tables():
    """The tables on which the defaults were chosen."""
    _compare_learners({"HistGradientBoosting": _fit_hist_gradient_boosting}, ["first", "second"])


def compare_held_out_tables():
    """The other tables, against three peers."""
    _compare_learners(
        {"HistGradientBoosting": _fit_hist_gradient_boosting, "XGBoost": _fit_xgboost, "CatBoost": fit_catboost},
        ["held out"],
    )


def _generate_table(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 10))).add_prefix("x")
    frame = frame.assign(**{f"kind{index}": rng.choice(list("abcdef"), rows) for index in range(5)})
    return frame, frame.x0 * frame.x1 + (frame.kind0 == "a") + rng.normal(0, 0.5, rows) > 0.5


def _measure_million_row_job(client):
    job = client.submit("million", *_generate_table(1_000_000))
    start = time.perf_counter()
    stages = {}
    while time.perf_counter() - start < _POLL_SECONDS:
        stages.setdefault(job.status().stage, time.perf_counter() - start)
        time.sleep(0.05)
    print(
        "\nA million rows reach", ", ".join(f"{stage} at {elapsed:.1f} s" for stage, elapsed in stages.items() if stage)
    )
    cancelled = time.perf_counter()
    job.cancel()
    client.train("next", [[0.0], [1.0]], [0, 1])
    print(f"The next job ends {time.perf_counter() - cancelled:.2f} s after they are cancelled.")


def measure_speed():
    """Training on 5,000 rows, one record, and a million rows."""
    with run_server(workers=1) as (server, client):
        client.train("warm", *_generate_table(200))
        records = {}
        times = {}
        for split in (
            split for group in SUITE for split in iter_splits(group) if len(split.y) + len(split.y_test) == 5000
        ):
            start = time.perf_counter()
            client.train(split.name, pd.concat([split.X, split.X_test]), np.append(split.y, split.y_test))
            times[split.name] = time.perf_counter() - start
            if split.name in _LATENCY_TABLES:
                (records[split.name],) = json.loads(split.X_test[:1].to_json(orient="records"))
        slow = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in times.items() if seconds > 3)
        print(f"{len(times)} tables of 5,000 rows train in a median of {np.median(list(times.values())):.2f} s.")
        print(f"Over 3 s: {slow or 'none'}.\n")
        measure_record_latency(server, client, records)
        _measure_million_row_job(client)


def compare_pixel_tables():
    """Compare the automatic model with a default SVC, on tables whose columns share one unit."""
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    cases = {"digits": (X[order[:1347]], y[order[:1347]], X[order[1347:]], y[order[1347:]])}
    cases |= {
        name: data.load_split(name, dtype=float) for name in data.filter_available(["letter", "pendigits", "usps"])
    }
    print_header("table", "test accuracy", "training, s", "as a plain SVM")
    with run_server() as (_, client):
        for name, (X, y, X_test, y_test) in cases.items():
            training, test = (pd.DataFrame(rows).add_prefix("x") for rows in (X, X_test))
            automatic = client.train(name, training, y)
            fixed = client.train(name, training, y, C=1, probability=False)
            scores = [f"{client.evaluate(version.ref, test, y_test).accuracy:.2%}" for version in (automatic, fixed)]
            print_row(name, scores[0], automatic.train_seconds, scores[1])
