"""Computes what a model file stores about its training data.

Every model gets drift histograms, and background rows for explanations. A table's model also gets column importances
and the most predictive terms of its texts.
"""

from collections import Counter
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from svmd_solver.model_selection import SearchResult, TrainingData, apply_feature_weights, to_dense
from svmd_solver.models import REST, Model, Scorer, list_class_pairs
from svmd_solver.pipeline.drift import (
    DriftFeatures,
    compute_bin_counts,
    compute_bin_edges,
    compute_score_histogram,
    get_drift_scores,
)
from svmd_solver.preprocessing import (
    MAX_BACKGROUND_ROWS,
    Column,
    ColumnChoices,
    Encoder,
    Preprocessor,
    TrainingSummary,
    find_all_missing_rows,
)
from svmd_solver.runtime import Array, Matrix
from svmd_table import ColumnLookup, Table

_HISTOGRAM_ROWS = 2000  # The sampling error of this many rows is about the smallest shift that counts as drift.
_SCORE_HISTOGRAM_ROWS = 300  # The rows that are scored if there are no out-of-fold predictions.
_MIN_COMMON_VALUE_COUNT = 10  # A value that this many rows share stays a bin edge, and keeps a separate bin.

_MAX_KERNEL_VALUES = 1 << 22  # Between the background rows and the support vectors.
_MIN_BACKGROUND_ROWS = 4
_MIN_FEATURE_FREQUENCY = 0.25  # Among a matrix's background rows.
_CANDIDATES_PER_STRATUM = 3  # More would favor extreme rows.

_MAX_IMPORTANCE_ROWS = 128
_MIN_IMPORTANCE_ROWS = 16
_MAX_IMPORTANCE_FLOPS = 2e10  # Multiply-adds: about a fifth of a second. A wide table uses fewer rows.


def _round_rare_edges(edges: Array, values: Array) -> Array:
    """Round each rare edge to a multiple of the largest power of two within its distance to the nearest other edge.

    A drift report changes when a value crosses an edge, so a client could find an edge, and with it a single training
    row's value, by bisection. `edges` has shape (features, edges) and stays sorted; `values` is (features, rows).
    """
    rounded = edges.astype(np.float64)
    for feature_edges, feature_values in zip(rounded, values, strict=True):
        is_rare = (feature_values == feature_edges[:, None]).sum(axis=1) < _MIN_COMMON_VALUE_COUNT
        distances = np.abs(feature_edges - feature_edges[:, None])
        spacings = np.where(distances > 0, distances, np.inf).min(axis=1)
        spacings = np.where(np.isfinite(spacings), spacings, np.abs(feature_edges) / 2 + (feature_edges == 0))
        steps = 2 ** np.floor(np.log2(spacings))
        feature_edges[is_rare] = (np.round(feature_edges / steps) * steps)[is_rare]
    max_value = np.finfo(edges.dtype).max
    return rounded.clip(-max_value, max_value).astype(edges.dtype)


def _compute_reference_scores(model: Model, X_train: Matrix, sample: Array, search: SearchResult | None) -> Array:
    """Return the scores for the drift histogram: out of fold if possible, as an SVM is overconfident in training."""
    if search and search.out_of_fold:
        prediction = search.out_of_fold.prediction
        if model.sigmoids is None or len(model.classes) > 2:
            return prediction.y_pred
        if prediction.probabilities is not None:
            return get_drift_scores(prediction)
    return get_drift_scores(Scorer(model).predict(X_train[sample[:_SCORE_HISTOGRAM_ROWS]]))


def _select_balanced_rows(X: Matrix, strata: list[Array], mean: Array | None) -> Matrix:
    """Select one row per stratum: of a few candidates, the one that best cancels the earlier rows' offset from mean."""
    if mean is None:
        return X[[stratum[0] for stratum in strata]]
    candidates = np.array([np.resize(stratum, _CANDIDATES_PER_STRATUM) for stratum in strata])
    offsets = np.asarray(X[candidates.ravel()][:, : len(mean)] - mean).reshape(*candidates.shape, len(mean))
    total_offset = np.zeros(len(mean))
    selected = []
    for stratum in np.random.default_rng(0).permutation(len(strata)):
        best = np.vecdot(offsets[stratum], total_offset).argmin()
        total_offset += offsets[stratum, best]
        selected.append(candidates[stratum, best])
    return X[selected]


def _select_background(model: Model, X_train: Matrix, data: TrainingData[Any], sample: Array, width: int) -> Matrix:
    """Select background rows, stratified by y, with only the `width` features that precede any text features.

    For a linear model, the mean row is equivalent.
    """
    is_matrix = not data.features.is_table
    mean = None
    if not (is_matrix and sparse.issparse(X_train)):  # A sparse matrix's mean would be far denser than its rows.
        mean = np.asarray(X_train[sample][:, :width].astype(np.float64).mean(axis=0))
    if model.coefs is None:
        rows = sparse.csr_array((1, width)) if mean is None else mean[None]
    else:
        if data.y is not None:
            sample = sample[np.argsort(data.y[sample], kind="stable")]
        max_rows = max(_MIN_BACKGROUND_ROWS, _MAX_KERNEL_VALUES // (1 + model.vectors.shape[0]))
        row_count = min(len(sample), MAX_BACKGROUND_ROWS, max_rows)
        rows = _select_balanced_rows(X_train, np.array_split(sample, row_count), mean)
    background = sparse.csr_array(rows if rows.shape[1] <= width else rows[:, :width])
    background.eliminate_zeros()
    if is_matrix:  # An explanation shows every feature, so a rare one would reveal the training rows that have it.
        _, inverse, counts = np.unique(background.indices, return_inverse=True, return_counts=True)
        background.data[counts[inverse] < _MIN_FEATURE_FREQUENCY * background.shape[0]] = 0
        background.eliminate_zeros()
    return background


def summarize_training_data(
    model: Model,
    preprocessor: Preprocessor,
    X_train: Matrix,
    raw_rows: Any,
    data: TrainingData[Any],
    search: SearchResult | None,
) -> TrainingSummary:
    """Compute the drift histograms and the background rows. `X_train` is the model's input for `raw_rows`."""
    used_rows = np.flatnonzero(data.weights)
    sample = np.random.default_rng(0).choice(used_rows, min(len(used_rows), _HISTOGRAM_ROWS), replace=False)
    table_encoder = Encoder(preprocessor, model.width).table
    parsed_rows = table_encoder.read(raw_rows[sample], Counter()) if table_encoder else raw_rows[sample]
    drift_features = DriftFeatures(preprocessor, model.width)
    values = drift_features.extract([parsed_rows], scores=np.zeros(len(sample)))
    is_categorical = drift_features.is_categorical
    edges = compute_bin_edges(values, is_categorical)
    edges[~is_categorical] = _round_rare_edges(edges[~is_categorical], values[~is_categorical])
    counts = compute_bin_counts(values, edges, is_categorical)
    edges[-1], counts[-1] = compute_score_histogram(_compute_reference_scores(model, X_train, sample, search))
    width = table_encoder.text_offset if table_encoder else model.width
    background = _select_background(model, X_train, data, sample, width)
    return TrainingSummary.model_construct(
        edges=edges.ravel(),
        counts=counts.ravel().astype(np.int32),
        background_values=background.data,
        background_features=background.indices,
        background_starts=background.indptr,
    )


def _compute_column_importances(model: Model, preprocessor: Preprocessor, X_train: Matrix) -> dict[str, float]:
    """Compute each column's fraction of the change in the margins when its values are permuted between rows.

    This is permutation importance (Breiman, "Random forests", 2001), measured on the margins rather than on a loss.
    """
    names = preprocessor.input_names
    if len(names) == 1:
        return {names[0]: 1.0}
    feature_to_column, _ = preprocessor.get_feature_map()
    scorer = Scorer(replace(model, sigmoids=None))
    max_rows = _MAX_IMPORTANCE_FLOPS / (scorer.row_cost * len(names))
    row_count = int(np.clip(max_rows, _MIN_IMPORTANCE_ROWS, _MAX_IMPORTANCE_ROWS))
    rows = np.random.default_rng(0).permutation(X_train.shape[0])[:row_count]
    X = X_train[rows]
    differences = X_train[np.roll(rows, 1)] - X

    def compute_margins(X: Matrix) -> Array:
        return cast(Array, scorer.predict(X, scores=True, pair_margins=True).scores)

    margins = compute_margins(X)
    changes = np.zeros(len(names))
    for column in np.unique(feature_to_column).tolist():
        X_permuted = X + apply_feature_weights(differences, feature_to_column == column)
        changes[column] = np.abs(compute_margins(X_permuted) - margins).mean()
    return dict(zip(names, (changes / changes.sum() if changes.any() else changes).tolist(), strict=True))


def _compute_class_directions(model: Model, features: slice) -> Array:
    """Return how strongly each feature favors each class, with shape (classes, features).

    A model with one problem gets two rows, for lower and higher scores. A kernel model is treated as if it were linear.
    """
    if len(model.intercepts) == 1:
        signs = np.array([[-1.0], [1.0]])
    else:
        signs = np.zeros((len(model.classes), len(model.intercepts)))
        for problem, (positive, negative) in enumerate(list_class_pairs(len(model.classes), model.options.multiclass)):
            signs[positive, problem] = 1
            if negative != REST:
                signs[negative, problem] = -1
    coefs = sparse.csr_array(signs) if model.coefs is None else sparse.csr_array(signs) @ model.coefs
    return to_dense(coefs @ model.vectors[:, features])


def add_table_metadata(
    model: Model, preprocessor: Preprocessor, X_train: Matrix, table: Table, tokenized: Table, choices: ColumnChoices
) -> Model:
    """Fill in the table-specific fields of `preprocessor`, and return the model as it is to be stored.

    `tokenized` is `table` with term counts in place of its texts, and `X_train` is the model's input for it.
    """
    used_columns = preprocessor.used_columns
    preprocessor.refuses_empty_rows = len(used_columns) > 1 and not len(find_all_missing_rows(table, used_columns))
    column_names = ColumnLookup(table.columns)
    specified_names = {column_names.find(name) for names in choices for name in names}
    preprocessor.inferred_columns = [name for name in table.columns if name not in specified_names]
    preprocessor.importances = _compute_column_importances(model, preprocessor, X_train)

    texts = preprocessor.get_text_features(model.width)
    updated = {}
    for column, features in texts:
        directions = _compute_class_directions(model, features)
        updated[column.name] = column.with_strongest_words(directions, column.tokenize(tokenized.columns[column.name]))
    preprocessor.columns = [updated.get(column.name, column) for column in cast(list[Column], preprocessor.columns)]

    if texts and model.coefs is None:  # TF-IDF values are float32 too, and this halves the model file.
        return replace(model, vectors=model.vectors.astype(np.float32))
    return model
