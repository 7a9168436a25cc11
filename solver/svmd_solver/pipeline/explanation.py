"""Explains predictions as additive contributions of the input columns, and of the words in text columns."""

import math
from typing import cast

import numpy as np

from svmd_results import Explanation
from svmd_solver.inputs import as_matrix
from svmd_solver.models import Attribution, Contributions, Model, Prediction, get_lead_weights
from svmd_solver.pipeline.pipeline import CancellationCheck, Pipeline, to_solver_rows
from svmd_solver.preprocessing import HISTOGRAM_BIN_COUNT, TextColumn, find_cells
from svmd_solver.runtime import limit_blas_threads
from svmd_table import Array, ColumnLookup, Rows, Table
from svmd_table.errors import InvalidInput

_MIN_DOCUMENT_FREQUENCY = 10  # A word in fewer training rows may identify them, as a card number does.


def _find_runner_up_classes(model: Model, prediction: Prediction) -> Array:
    """Return the index of each row's best class other than the predicted one."""
    if prediction.probabilities is None:
        class_scores = np.array(prediction.scores)
    else:
        class_scores = prediction.probabilities * (model.decision.class_weights or 1)
    class_scores[np.arange(len(class_scores)), prediction.y_pred] = -np.inf
    return class_scores.argmax(axis=1)


def _find_distinct_pairs(pairs: Array) -> Array:
    """Return `np.unique(pairs, axis=0)` for non-negative integers, without its structured sort, which holds the GIL."""
    radix = pairs.max(initial=0) + 1
    return np.column_stack(np.divmod(np.unique(pairs[:, 0] * radix + pairs[:, 1]), radix))


def _compute_common_idf_limit(idf: Array, sampled_row_count: int) -> float:
    """Return an IDF below which a term occurs in at least `_MIN_DOCUMENT_FREQUENCY` training rows.

    A term in `frequency` of `n` rows has the IDF 1 + log((1 + n) / (1 + frequency)). A model does not store `n`, so
    this uses the greater of two lower bounds: the summary's row count, and a frequency of 1 for the rarest term.
    """
    idf_of_absent_term = max(1 + math.log(1 + sampled_row_count), float(idf.max(initial=0)) + math.log(2))
    return idf_of_absent_term - math.log(_MIN_DOCUMENT_FREQUENCY + 0.5)  # Between that frequency and one less.


def _find_common_terms(pipeline: Pipeline) -> dict[str, Array]:
    """Return, for each text column, a mask of the terms that are too frequent to identify a training row."""
    sampled_row_count = int(pipeline.require_summary().counts[:HISTOGRAM_BIN_COUNT].sum())
    return {
        column.name: column.idf < _compute_common_idf_limit(column.idf, sampled_row_count)
        for column in pipeline.preprocessor.used_columns
        if isinstance(column, TextColumn) and column.idf is not None
    }


def _find_top_words(
    pipeline: Pipeline, table: Table, row: int, contributions: Contributions, visible_terms: dict[str, Array] | None
) -> dict[str, dict[str, float]]:
    """Return one row's largest word contributions, by text column and word.

    `visible_terms` has a mask of the terms that may be listed for each column. None allows all terms.
    """
    words_by_column = {}
    for column, features in pipeline.preprocessor.get_text_features(pipeline.model.width):
        entries = slice(*contributions.features.searchsorted([features.start, features.stop]))
        cell = find_cells(table, ColumnLookup(table.columns), column.name)[row : row + 1]
        terms, values = contributions.features[entries] - features.start, contributions.values[entries]
        if visible_terms is not None:
            is_visible = visible_terms[column.name][terms]
            terms, values = terms[is_visible], values[is_visible]
        if words := dict(column.find_top_words(cell, terms, values)):
            words_by_column[column.name] = words
    return words_by_column


@limit_blas_threads()
def explain(
    pipeline: Pipeline, rows: Rows, check_cancelled: CancellationCheck = lambda: None, hide_rare_words: bool = False
) -> Explanation:
    """Split each row's score into a base value and a contribution from each column.

    With more than two classes, the score is the margin of the predicted class over the runner-up. `check_cancelled` is
    called before each row. `hide_rare_words` omits words that occur in few training rows, like those in none.
    """
    model = pipeline.model
    preprocessor = pipeline.preprocessor
    background = pipeline.require_summary().get_background(model.width)
    prediction = pipeline.predict(rows, scores=True, check_cancelled=check_cancelled)
    X = as_matrix(pipeline.encoder(to_solver_rows(rows)))
    row_count, width = X.shape
    if width != model.width:
        raise InvalidInput(f"X has {width} columns, but explaining {pipeline.title} requires exactly {model.width}")
    columns = preprocessor.input_names or [*map(str, range(width))]
    feature_to_column = preprocessor.get_feature_map()[0] if preprocessor.columns else np.arange(width)
    runner_up = _find_runner_up_classes(model, prediction) if len(model.classes) > 2 else None
    visible_terms = _find_common_terms(pipeline) if hide_rare_words else None

    class_pairs = np.zeros((row_count, 2), int) if runner_up is None else np.c_[prediction.y_pred, runner_up]
    contributions = np.empty((row_count, len(columns)))
    base = np.empty(row_count)
    words: list[dict[str, dict[str, float]]] = [{} for _ in range(row_count)]
    for class_pair in _find_distinct_pairs(class_pairs):
        attribution = Attribution(model, get_lead_weights(model, *class_pair.tolist()), background)
        for row in np.flatnonzero((class_pairs == class_pair).all(axis=1)).tolist():
            check_cancelled()
            by_feature = attribution.compute_contributions(X[row : row + 1])
            contributions[row] = np.bincount(feature_to_column[by_feature.features], by_feature.values, len(columns))
            base[row] = by_feature.base
            if pipeline.has_text:
                words[row] = _find_top_words(pipeline, cast(Table, rows), row, by_feature, visible_terms)
    return Explanation(
        columns=columns,
        contributions=contributions,
        base=base,
        scores=base + contributions.sum(axis=1),
        labels=model.decode_labels(prediction.y_pred),
        rivals=None if runner_up is None else model.decode_labels(runner_up),
        words=words,
    )
