"""A fitted preprocessor and model, which together predict from raw rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from pydantic import ValidationError
from scipy import sparse

from svmd_solver.errors import ModelFileError
from svmd_solver.formats import read_model_file, write_model_file
from svmd_solver.models import Model, Prediction, Scorer
from svmd_solver.pipeline.drift import DriftDetector, DriftFeatures, ParsedRows
from svmd_solver.preprocessing import (
    EncodedBatch,
    Encoder,
    Preprocessor,
    RecordReader,
    TableEncoder,
    TrainingSummary,
    check_labels,
)
from svmd_solver.runtime import Array, Matrix, nogil
from svmd_table import Csr, Record, Rows, Table
from svmd_table.errors import Conflict, InvalidInput

CancellationCheck = Callable[[], object]  # Called periodically during a long computation; it raises to cancel it.

_MAX_DENSIFICATION_RATIO = 10  # Of the size of a dense weight matrix to the stored values of the sparse one.


def to_solver_rows(rows: Rows) -> Any:
    """Convert `Csr` rows to a SciPy CSR array. Return other rows unchanged."""
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), rows.shape) if isinstance(rows, Csr) else rows


def serialize_pipeline(model: Model, preprocessor: Preprocessor) -> bytes:
    """Return the contents of a model file, which `Pipeline.from_bytes` reads."""
    return write_model_file(model, preprocessor.serialize() or None)


@nogil
def _add_term_margins(
    values: Array, indices: Array, row_starts: Array, weights: Array, feature_offset: int, margins: Array
) -> None:
    """Add the product of a CSR matrix and `weights[feature_offset:]` to `margins`."""
    for row in range(len(margins)):
        row_margins = margins[row]
        for entry in range(row_starts[row], row_starts[row + 1]):
            value = np.float64(values[entry])
            term_weights = weights[feature_offset + indices[entry]]
            for problem in range(len(row_margins)):
                row_margins[problem] += value * term_weights[problem]


class _LinearTextMargins:
    """A fast path that computes a linear model's margins directly from the TF-IDF values of each text column.

    A sentence sets a few dozen of several hundred thousand features. Building and validating a sparse feature matrix
    would take longer than the rest of the prediction.

    Attributes:
        output_model: a model with identity weights, which turns the margins into labels, scores and probabilities.
    """

    def __init__(self, model: Model) -> None:
        vectors = model.vectors.toarray() if sparse.issparse(model.vectors) else model.vectors
        self._weights = np.ascontiguousarray(vectors.T, np.float32)  # (n_features, n_problems)
        self.output_model = replace(model, vectors=np.eye(len(model.intercepts)))

    @staticmethod
    def supports(model: Model) -> bool:
        """Return whether the model has at most one weight vector per class, and those are dense enough."""
        is_dense = _MAX_DENSIFICATION_RATIO * model.vectors.size >= np.prod(model.vectors.shape)
        return model.coefs is None and len(model.intercepts) <= max(1, len(model.classes)) and bool(is_dense)

    def compute(self, encoder: TableEncoder, batch: EncodedBatch) -> Array:
        """Return the margins without the intercepts, of shape (n_rows, n_problems)."""
        margins = np.zeros((len(batch.numbers), self._weights.shape[1]))
        if encoder.text_offset:
            X = encoder.build_non_text_features(batch).astype(np.float64)
            weights = self._weights[: encoder.text_offset]
            # The rounding of a dense matrix product would depend on the batch size.
            margins += X @ weights if sparse.issparse(X) else np.vecdot(X[:, None], weights.T)
        feature_offset = encoder.text_offset
        for text in batch.encoded_texts:
            _add_term_margins(*text.tfidf, self._weights, feature_offset, margins)
            feature_offset += text.width
        return margins


class Pipeline:
    """A model and its preprocessor, ready to predict. `title` names the model in error messages.

    `predict` runs `check_rows`, `parse_rows`, `compute_features` and `scorer.predict`. A server calls these
    separately, so that it can score several requests in one batch and monitor the parsed rows for drift.
    """

    def __init__(self, model: Model, preprocessor: Preprocessor, title: str = "the model") -> None:
        self.preprocessor = preprocessor
        self.title = title
        self.encoder = Encoder(preprocessor, model.width)
        self.model = model
        if self.encoder.width != model.width or (preprocessor.transforms_input and model.open_width):
            raise ValueError("the preprocessor's output width does not match the model's width")
        check_labels(model.classes.tolist())
        self._record_reader = RecordReader(self.encoder.table) if self.encoder.table else None
        self.max_cache_bytes = self._record_reader.max_bytes if self._record_reader else 0
        self.has_text = bool(self.encoder.table and self.encoder.table.has_text)
        self._text_margins = _LinearTextMargins(model) if self.has_text and _LinearTextMargins.supports(model) else None
        scored_model = self._text_margins.output_model if self._text_margins else model
        self.scorer = Scorer(scored_model, self.encoder.matrix_scaler, takes_wider_rows=True)
        self.drift_detector: DriftDetector | None = None
        if preprocessor.summary:
            self.drift_detector = DriftDetector(DriftFeatures(preprocessor, model.width), preprocessor.summary)
            preprocessor.summary.get_background(model.width)  # Raises ValueError if the widths do not match.

    @classmethod
    def from_bytes(cls, data: bytes, title: str = "the model") -> Self:
        """Create a pipeline from the contents of a model file. Raise ModelFileError if they are invalid."""
        model, preprocessor_fields = read_model_file(data)
        try:
            return cls(model, Preprocessor.model_validate(preprocessor_fields or {}), title)
        except ValidationError as error:
            raise ModelFileError(f"the model file's features are invalid: {error.errors()[0]['msg']}") from None
        except ValueError as error:
            raise ModelFileError(f"the model file is inconsistent: {error}") from None

    def require_summary(self) -> TrainingSummary:
        """Return the summary of the training data, which explanations and drift checks need, or raise Conflict."""
        if self.preprocessor.summary is None:
            raise Conflict(
                f"{self.title} has no summary of its training rows, because it was imported or trained by an older "
                "svmd; it can predict, but needs retraining for explanations and drift checks"
            )
        return self.preprocessor.summary

    def warm_up(self) -> None:
        """Prepare the scorer, and compile every function that a prediction may call."""
        self.scorer.warm()
        if self.drift_detector:
            self.drift_detector.count_values(np.empty((0, 0), np.float32), self.drift_detector.create_counts())
        if self.encoder.table:
            self.encode(Table({column.name: np.empty(0) for column in self.preprocessor.used_columns}))

    def relocate_arrays(self, copy: Callable[[Any], Any]) -> None:
        """Replace the objects that hold large arrays with the result of `copy`, such as a copy in shared memory."""
        scorer_fields, self._text_margins, self.model = copy((vars(self.scorer), self._text_margins, self.model))
        vars(self.scorer).update(scorer_fields)

    def check_rows(self, rows: Rows | Record) -> None:
        """Raise InvalidInput for a table instead of a matrix, a matrix instead of a table, or a wrong matrix width."""
        is_table = isinstance(rows, (Table, Record))
        if is_table != self.encoder.takes_table and not self.encoder.names:
            if names := ", ".join(column.name for column in self.preprocessor.used_columns):
                raise InvalidInput(f"{self.title} takes a table with the columns {names:.400}, but X is a matrix")
            raise InvalidInput(f"{self.title} takes a matrix of {self.model.width} unnamed columns, but X is a table")
        if is_table:
            return
        width = rows.shape[1]
        allows_wider_rows = self.model.open_width or (isinstance(rows, Csr) and rows.open_width)
        if width < self.model.width or (width > self.model.width and not allows_wider_rows):
            raise InvalidInput(f"X has {width} columns but {self.title} was trained on {self.model.width}")

    def parse_rows(self, rows: Rows | Record, drift_counts: Counter[str] | None = None) -> ParsedRows:
        """Parse rows that passed `check_rows` into unscaled numbers, category indices and TF-IDF values.

        Missing values, unseen categories and out-of-range values are counted in `drift_counts`.
        """
        table_encoder = self.encoder.table
        if table_encoder is None or self._record_reader is None:
            return self.encoder.transform_without_matrix_scaler(to_solver_rows(cast(Rows, rows)))
        drift_counts = Counter() if drift_counts is None else drift_counts
        if isinstance(rows, Record):
            return self._record_reader.read(rows, drift_counts)
        return table_encoder.read(cast(Table, rows), drift_counts)

    def compute_features(self, parsed_rows: ParsedRows) -> Matrix:
        """Return the input of `scorer.predict` for the result of `parse_rows`."""
        table_encoder = self.encoder.table
        if table_encoder is None or not isinstance(parsed_rows, EncodedBatch):
            return parsed_rows
        if self._text_margins:
            return self._text_margins.compute(table_encoder, parsed_rows)
        return table_encoder.build_features(parsed_rows)

    def encode(self, rows: Rows | Record, drift_counts: Counter[str] | None = None) -> Matrix:
        """Return the input of `scorer.predict` for rows that passed `check_rows`."""
        return self.compute_features(self.parse_rows(rows, drift_counts))

    def predict(
        self,
        rows: Rows,
        scores: bool = False,
        pair_margins: bool = False,
        check_cancelled: CancellationCheck | None = None,
    ) -> Prediction:
        """Predict from raw rows. `scores` adds the decision function, one column per class pair if `pair_margins`."""
        self.check_rows(rows)
        return self.scorer.predict(self.encode(rows), scores=scores, pair_margins=pair_margins, check=check_cancelled)
