"""Loads a model file for prediction in the caller's process, without a server."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import svmd_solver
from svmd_solver.models import Prediction
from svmd_solver.pipeline import Pipeline
from svmd_table import Array, as_rows
from svmd_table.errors import InvalidInput

if TYPE_CHECKING:
    from svmd_solver import TableClassifier, TableRegressor


class LocalModel:
    """A model that predicts as the server does. It takes the rows that `Client.predict` takes, and is thread-safe.

    Attributes:
        classes: the sorted class labels, in the column order of scores and probabilities. Empty for regression.
        columns: the names of the columns that a table needs. Empty if the model takes only a matrix.
    """

    def __init__(self, model_file: bytes, title: str, pipeline: Pipeline | None = None) -> None:
        self._model_file = model_file
        self._pipeline = pipeline = pipeline or Pipeline.from_bytes(model_file, title=title)
        self.classes = pipeline.model.classes
        self.columns = pipeline.preprocessor.input_names

    def __reduce__(self) -> tuple[type[LocalModel], tuple[bytes, str]]:
        """Pickle the model file, which every later release reads. Pickles depend on this class's path and arguments."""
        return LocalModel, (self._model_file, self._pipeline.title)

    def _predict(self, X: Any, scores: bool = False) -> Prediction:
        pair_margins = self._pipeline.model.options.decision_function_shape == "ovo"
        return self._pipeline.predict(as_rows(X), scores, pair_margins)

    def predict(self, X: Any) -> Array:
        """Predict a label or a number for each row."""
        return self._pipeline.model.decode_labels(self._predict(X).y_pred)

    def decision_function(self, X: Any) -> Array:
        """Compute the scores: one per row for two classes, positive for the second, or else one per class or pair."""
        return cast(Array, self._predict(X, scores=True).scores)

    def predict_proba(self, X: Any) -> Array:
        """Predict probabilities of shape (rows, classes)."""
        if self._pipeline.model.sigmoids is None:
            raise InvalidInput(f"{self._pipeline.title} has no probabilities; train a classifier with probability=True")
        return cast(Array, self._predict(X).probabilities)


def load_model(path: str | os.PathLike[str]) -> TableClassifier | TableRegressor | LocalModel:
    """Read a model file in svmd's format. The file contains no code, so it is safe to load from any source.

    A table's classifier or regressor becomes a fitted `TableClassifier` or `TableRegressor` with default parameters.
    A matrix's model or a one-class model becomes a `LocalModel`.
    """
    model_file = Path(path).read_bytes()
    pipeline = Pipeline.from_bytes(model_file, title=Path(path).name)
    options = pipeline.model.options
    if pipeline.preprocessor.columns is None or options.is_outlier_detection:
        return LocalModel(model_file, pipeline.title, pipeline)
    # Accessing these attributes imports scikit-learn.
    estimator_type = svmd_solver.TableRegressor if options.is_regression else svmd_solver.TableClassifier
    return estimator_type.from_pipeline(pipeline, model_file)
