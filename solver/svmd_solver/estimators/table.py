"""The scikit-learn estimators for raw tables. They train the same model as the server, with `train_pipeline`."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, Self, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from svmd_results import Explanation, ModelInfo, SearchPoint, SearchReport
from svmd_solver.estimators.base import store_parameters
from svmd_solver.models import Prediction
from svmd_solver.pipeline import (
    Pipeline,
    ProgressCallback,
    TrainingConfig,
    convert_inputs,
    describe_model,
    explain,
    train_pipeline,
)
from svmd_solver.preprocessing import infer_target_format, parse_targets
from svmd_solver.runtime import Array
from svmd_solver.training import Progress
from svmd_table import DataSet, as_data_set, as_rows, estimate_number, factorize, is_frame
from svmd_table.errors import InvalidInput

ColumnNames = str | Sequence[str] | None

# Keys of the pickled state. Every later release must load a pickle, so they never change, and hold no svmd class.
_MODEL_FILE_KEY = "svmd_model_file"
_REPORT_KEY = "svmd_report"
_REPORT_FIELDS = ("rows", "train_seconds", "hints", "search", "positive", "metric", "score", "baseline")


@contextmanager
def _show_progress() -> Iterator[ProgressCallback]:
    """Show progress in one line of stderr, and erase that line at the end."""
    current_line = ""

    def write_line(line: str) -> None:
        nonlocal current_line
        if line != current_line:
            print(f"\r{line:<{len(current_line)}}\r", end="", file=sys.stderr, flush=True)
            current_line = line

    def on_progress(stage: str, progress: Progress) -> None:
        write_line(f"svmd: {stage}, {progress.done} of {progress.total}")

    try:
        yield on_progress
    finally:
        write_line("")


def _generate_column_names(column_count: int) -> list[str]:
    return [f"x{index}" for index in range(column_count)]


def _name_array_columns(X: Any, names: Sequence[str] | None = None) -> Any:
    """Convert a 2D array to columns with these `names`, by default "x0", "x1" and so on. Return a table unchanged."""
    if sparse.issparse(X):
        raise InvalidInput("X is a sparse matrix, but this model takes a table; use SVC or SVR for a matrix")
    first_row = X[0] if isinstance(X, list | tuple) and X else None
    if hasattr(type(X), "collect") or is_frame(X) or isinstance(first_row, Mapping):  # `as_rows` rejects a lazy frame.
        return X
    array = X if isinstance(X, np.ndarray) else np.array(X, object)
    if array.ndim != 2:
        raise InvalidInput(
            f"X has type {type(X).__name__} and shape {array.shape}, but this model takes a table: "
            "a data frame, a dict of columns, a list of dicts or a 2D array"
        )
    if names is None:
        names = _generate_column_names(array.shape[1])
    elif len(names) != array.shape[1]:
        raise InvalidInput(
            f"X is an array with {array.shape[1]} columns, but this model takes a table with the {len(names)} "
            f"columns {', '.join(names):.400}"
        )
    return dict(zip(names, array.T, strict=True))


def _restore_report(info: ModelInfo, report: dict[str, Any]) -> ModelInfo:
    """Add a pickle's `_REPORT_FIELDS`, which hold only built-in types, to the description of its model file."""
    search = report["search"]
    if search is not None:
        points = [SearchPoint(**point) for point in search["points"]]
        search = SearchReport(**search | {"points": points, "best": SearchPoint(**search["best"])})
    return replace(info, **report | {"search": search})


class TableEstimator(BaseEstimator):
    """The methods that `TableClassifier` and `TableRegressor` share."""

    verbose: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _configure_task(self, config: TrainingConfig, y: Array) -> TrainingConfig:
        """Return `config` for this estimator's task, or raise InvalidInput if it or `y` does not suit that task."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Infer the column types, select a model by cross-validation, and fit it on all rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A pandas, Polars or Arrow table, a dict of columns, or a list of dicts. Columns may hold numbers,
            categories, datetimes, text or vectors, with missing values. An array's columns are named "x0", "x1", ...
        y : array-like of shape (n_samples,) or str
            The target, or the name of its column in X, which then is not a feature.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            The weight of each row, or the name of their column.
        groups : array-like of shape (n_samples,) or str, default=None
            The group of each row, or the name of their column. The rows of a group stay in one fold.

        Returns
        -------
        self
            The fitted estimator. As on a server, a fit that does not converge raises `NotConverged`.
        """
        keywords = self.get_params(deep=False)
        del keywords["verbose"]
        if isinstance(keywords["random_state"], np.random.RandomState):
            keywords["random_state"] = keywords["random_state"].randint(2**31)
        config = TrainingConfig.from_keywords(**keywords)
        (table, y, weights, groups), config = convert_inputs(_name_array_columns(X), y, sample_weight, groups, config)
        if y is None:
            raise InvalidInput(f"{type(self).__name__} requires y to be passed, but the target y is None")
        config = self._configure_task(config, y)
        is_shown = self.verbose and sys.stderr is not None and sys.stderr.isatty()
        with _show_progress() as on_progress:
            callback = on_progress if is_shown else None
            result = train_pipeline(table, y, config, on_progress=callback, sample_weight=weights, groups=groups)
        # Predicting from the model file, as a server does, makes the results identical after export or pickling.
        self._set_model(result.model_file)
        self.info_ = result.info
        return self

    def _set_model(self, model_file: bytes, pipeline: Pipeline | None = None) -> None:
        self._model_file = model_file
        self._pipeline = pipeline or Pipeline.from_bytes(model_file, title=type(self).__name__)
        self.info_ = describe_model(self._pipeline.model, self._pipeline.preprocessor)
        self.feature_names_in_ = np.array([feature.name for feature in self.info_.features], object)
        self.n_features_in_ = len(self.feature_names_in_)

    @classmethod
    def from_pipeline(cls, pipeline: Pipeline, model_file: bytes) -> Self:
        """Wrap the `pipeline` of a table's `model_file`. Users call `svmd_server.load_model` instead."""
        estimator = cls()
        estimator._set_model(model_file, pipeline)
        if pipeline.model.options.is_classification and pipeline.model.sigmoids is None:
            estimator.set_params(probability=False)
        return estimator

    @property
    def classes(self) -> Array:
        """The sorted class labels, or an empty array for regression, as on every result of `load_model`."""
        check_is_fitted(self)
        return self._pipeline.model.classes

    @property
    def columns(self) -> list[str]:
        """The names of the columns that X needs for prediction: `feature_names_in_`, without the dropped ones."""
        check_is_fitted(self)
        return self._pipeline.preprocessor.input_names

    def __sklearn_is_fitted__(self) -> bool:
        return "_pipeline" in vars(self)

    def _convert_array(self, X: Any) -> Any:
        """Name an array's columns by position. `permutation_importance` turns a Polars table into an array."""
        check_is_fitted(self)
        names = self.feature_names_in_.tolist()
        table = _name_array_columns(X, names)
        if table is not X and names != _generate_column_names(len(names)):  # scikit-learn warns here too.
            message = f"X has no column names, so its columns are taken to be {', '.join(names):.400}"
            warnings.warn(message, UserWarning, stacklevel=4)
        return table

    def _convert_test_data(self, X: Any, y: Any, sample_weight: Any) -> DataSet:
        if y is None:
            raise InvalidInput("score requires y to be passed, but the target y is None")
        return as_data_set(self._convert_array(X), y, sample_weight, None)

    def _predict(self, X: Any, scores: bool = False) -> Prediction:
        rows = as_rows(self._convert_array(X))
        return self._pipeline.predict(rows, scores, self._pipeline.model.options.decision_function_shape == "ovo")

    def predict(self, X: Any) -> Array:
        """Predict a label or a number for each row.

        A table's columns are matched by name, and extra ones are ignored. An array's must be in the training order.
        """
        prediction = self._predict(X)
        return self._pipeline.model.decode_labels(prediction.y_pred)

    def decision_function(self, X: Any) -> Array:
        """Compute the scores: one per row for two classes or regression, and otherwise one per class or pair."""
        return cast(Array, self._predict(X, scores=True).scores)

    def explain(self, X: Any) -> Explanation:
        """Split each row's score into a base value and a contribution from each column, as `Client.explain` does."""
        rows = as_rows(self._convert_array(X))
        return explain(self._pipeline, rows)

    def to_bytes(self) -> bytes:
        """Return the model file, with its preprocessing. `load_model` reads it, and a server can import it."""
        check_is_fitted(self)
        return self._model_file

    def __str__(self) -> str:
        return str(self.info_) if self.__sklearn_is_fitted__() else repr(self)

    @property
    def _repr_html_(self) -> Any:
        """The method that renders the report, or scikit-learn's diagram before fitting."""
        return self.info_._repr_html_ if self.__sklearn_is_fitted__() else super()._repr_html_

    def _repr_mimebundle_(self, **keywords: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return cast(dict[str, str], super()._repr_mimebundle_(**keywords))
        return {"text/plain": str(self), "text/html": self._repr_html_()}

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.pop("_pipeline", None):
            info = asdict(state.pop("info_"))
            state[_MODEL_FILE_KEY] = state.pop("_model_file")
            state[_REPORT_KEY] = {name: info[name] for name in _REPORT_FIELDS}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = vars(type(self)()) | state  # Parameters that are newer than the pickle get their defaults.
        model_file, report = state.pop(_MODEL_FILE_KEY, None), state.pop(_REPORT_KEY, None)
        super().__setstate__(state)
        if model_file is not None:
            self._set_model(model_file)
            self.info_ = _restore_report(self.info_, report)


class TableClassifier(ClassifierMixin, TableEstimator):
    """A support vector classifier for a raw table, with automatic preprocessing and model selection.

    It infers each column's type, selects the kernel and its hyperparameters by cross-validation, and calibrates the
    probabilities. With the same data and options, `Client.train` gives the same model file. None leaves an option to
    svmd. Setting any of `kernel`, `C`, `nu`, `gamma`, `sigma` and `scale` turns off the automatic selection.

    Parameters
    ----------
    metric : str, default=None
        "accuracy", "balanced_accuracy", "f1" or "roc_auc". None is "roc_auc" for two classes, and otherwise
        "accuracy". With "balanced_accuracy" or "f1", the decision threshold is tuned for that metric.
    positive : label, default=None
        The class that a threshold, "f1" or "roc_auc" refers to. None is the rarer of two classes.
    threshold : float, default=None
        Predict `positive` where its probability is at least this.
    min_precision : float, default=None
        Tune the threshold for the highest recall at this precision.
    min_recall : float, default=None
        Tune the threshold for the highest precision at this recall.
    class_weight : dict or "balanced", default=None
        Weights of the classes, by label. They change the predicted labels, but not the meaning of the probabilities.
    probability : bool, default=None
        Whether to calibrate probabilities. None is True.
    ignore, categorical, numeric, times, text : str or list of str, default=None
        Columns to drop, or to treat as this type instead of the inferred one. In `numeric`, a word is a missing value.
    time : str, default=None
        A column of datetimes or numbers. Each fold then predicts later rows from earlier ones. It stays a feature.
    search : dict, default=None
        Search with these keywords of `Client.tune`, such as `{"grid": {"C": [1, 10]}}`. `{}` tries more candidates.
    algorithm : str, default=None
        "svc", "nu_svc" or "linear_svc". None is "svc", or "linear_svc" for a table with text.
    kernel, C, gamma, sigma, degree, coef0 : default=None
        As in `SVC`, but the kernel cannot be "precomputed" or a function.
    scale : str, default=None
        The scaling of numeric columns: "none", "auto", "standard" or "minmax".
    max_support_vectors : int, default=None
        As in `SVC`. With None, svmd may set a limit for a very large table; 0 always fits the exact model.
    nu : float, default=None
        For "nu_svc": an upper bound on the fraction of margin errors.
    multiclass : str, default=None
        "ovo" (one-vs-one) or "ovr" (one-vs-rest). None is "ovo", or "ovr" for "linear_svc".
    decision_function_shape : str, default=None
        "ovr" for a score per class, or "ovo" for a score per pair of classes. None is "ovr".
    loss : str, default=None
        For "linear_svc": "squared_hinge", "hinge" or "crammer_singer". None is "squared_hinge".
    penalty : str, default=None
        For "linear_svc": "l2", or "l1" for sparse weights. None is "l2".
    fit_intercept, intercept_scaling : default=None
        For a linear algorithm, as in `LinearSVC`.
    tol, max_iter, cache_size : default=None
        As in `SVC`.
    random_state : int, default=None
        The seed of the folds. None is 0, so fitting is always deterministic.
    n_jobs : int, default=None
        The number of threads for fitting. None uses every core. Results do not depend on it.
    verbose : bool, default=True
        Whether to show progress. It is shown only if stderr is a terminal.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    info_ : svmd_results.ModelInfo
        The cross-validated score, the selected options, each column's treatment and importance, and any hints.
        `print(estimator)` shows it as a report.
    n_features_in_ : int
        The number of columns, without those that `y`, `sample_weight` and `groups` name.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns.

    Examples
    --------
    >>> from svmd_solver import TableClassifier
    >>> table = {"plan": ["free", "paid"] * 20, "churned": ["yes", "no"] * 20}
    >>> model = TableClassifier().fit(table, "churned")
    >>> model.predict([{"plan": "free"}]).tolist()
    ['yes']
    """

    def __init__(
        self,
        *,
        metric: str | None = None,
        positive: Any = None,
        threshold: float | None = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        probability: bool | None = None,
        ignore: ColumnNames = None,
        categorical: ColumnNames = None,
        numeric: ColumnNames = None,
        times: ColumnNames = None,
        text: ColumnNames = None,
        time: str | None = None,
        search: Mapping[str, Any] | None = None,
        algorithm: str | None = None,
        kernel: str | None = None,
        C: float | None = None,
        gamma: float | str | None = None,
        sigma: float | None = None,
        degree: int | None = None,
        coef0: float | None = None,
        scale: str | None = None,
        max_support_vectors: int | None = None,
        nu: float | None = None,
        multiclass: str | None = None,
        decision_function_shape: str | None = None,
        loss: str | None = None,
        penalty: str | None = None,
        fit_intercept: bool | None = None,
        intercept_scaling: float | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        cache_size: float | None = None,
        random_state: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = True,
    ) -> None:
        store_parameters(**locals())

    def _configure_task(self, config: TrainingConfig, y: Array) -> TrainingConfig:
        if y.dtype.kind == "f" and len(fractions := y[np.isfinite(y) & (y != y.round())]):
            raise InvalidInput(f"Unknown label type: y is continuous ({fractions[0]:g}); use TableRegressor")
        config = replace(config, categorical_labels=True)
        options = config.resolve(is_table=True).options
        if not options.is_classification:
            raise InvalidInput(
                f"TableClassifier needs a classifier, but algorithm or metric selects {options.algorithm}"
            )
        return config

    @property
    def classes_(self) -> Array:
        return self.classes

    @available_if(lambda estimator: estimator.probability is not False)
    def predict_proba(self, X: Any) -> Array:
        """Predict calibrated probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        probabilities = self._predict(X).probabilities
        if probabilities is None:
            raise InvalidInput(f"{self._pipeline.title} has no probabilities; train it with probability=True")
        return probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy. As in `fit`, `y` and `sample_weight` may be column names."""
        data = self._convert_test_data(X, y, sample_weight)
        return float(super().score(data.rows, data.labels, data.sample_weight))


class TableRegressor(RegressorMixin, TableEstimator):
    """A support vector regressor for a raw table, with automatic preprocessing and model selection.

    It infers each column's type, and selects the kernel and its hyperparameters by cross-validation. The target may
    have any scale, and may be formatted text such as "$1,200". With the same data and options, `Client.train` gives the
    same model file. None leaves an option to svmd. Setting any of `kernel`, `C`, `nu`, `gamma`, `sigma` and `scale`
    turns off the automatic selection.

    Parameters
    ----------
    metric : str, default=None
        "r2", "neg_root_mean_squared_error" or "neg_mean_absolute_error". None is "r2".
    ignore, categorical, numeric, times, text : str or list of str, default=None
        Columns to drop, or to treat as this type instead of the inferred one. In `numeric`, a word is a missing value.
    time : str, default=None
        A column of datetimes or numbers. Each fold then predicts later rows from earlier ones. It stays a feature.
    search : dict, default=None
        Search with these keywords of `Client.tune`, such as `{"grid": {"C": [1, 10]}}`. `{}` tries more candidates.
    algorithm : str, default=None
        "svr", "nu_svr" or "linear_svr". None is "svr".
    kernel, C, gamma, sigma, degree, coef0 : default=None
        As in `SVR`, but the kernel cannot be "precomputed" or a function.
    scale : str, default=None
        The scaling of numeric columns: "none", "auto", "standard" or "minmax".
    max_support_vectors : int, default=None
        As in `SVR`. With None, svmd may set a limit for a very large table; 0 always fits the exact model.
    nu : float, default=None
        For "nu_svr": an upper bound on the fraction of rows outside the epsilon tube.
    epsilon : float, default=None
        The largest error that has no loss. None is proportional to the standard deviation of y.
    loss : str, default=None
        For "linear_svr": "epsilon_insensitive" or "squared_epsilon_insensitive". None is "epsilon_insensitive".
    fit_intercept, intercept_scaling : default=None
        For a linear algorithm, as in `LinearSVR`.
    tol, max_iter, cache_size : default=None
        As in `SVR`.
    random_state : int, default=None
        The seed of the folds. None is 0, so fitting is always deterministic.
    n_jobs : int, default=None
        The number of threads for fitting. None uses every core. Results do not depend on it.
    verbose : bool, default=True
        Whether to show progress. It is shown only if stderr is a terminal.

    Attributes
    ----------
    info_ : svmd_results.ModelInfo
        The cross-validated score, the selected options, each column's treatment and importance, and any hints.
        `print(estimator)` shows it as a report.
    n_features_in_ : int
        The number of columns, without those that `y`, `sample_weight` and `groups` name.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns.

    Examples
    --------
    >>> from svmd_solver import TableRegressor
    >>> table = {"size": ["small", "large"] * 20, "price": ["$1,000", "$3,000"] * 20}
    >>> model = TableRegressor().fit(table, "price")
    >>> model.predict([{"size": "large"}]).round(-3).tolist()
    [3000.0]
    """

    def __init__(
        self,
        *,
        metric: str | None = None,
        ignore: ColumnNames = None,
        categorical: ColumnNames = None,
        numeric: ColumnNames = None,
        times: ColumnNames = None,
        text: ColumnNames = None,
        time: str | None = None,
        search: Mapping[str, Any] | None = None,
        algorithm: str | None = None,
        kernel: str | None = None,
        C: float | None = None,
        gamma: float | str | None = None,
        sigma: float | None = None,
        degree: int | None = None,
        coef0: float | None = None,
        scale: str | None = None,
        max_support_vectors: int | None = None,
        nu: float | None = None,
        epsilon: float | None = None,
        loss: str | None = None,
        fit_intercept: bool | None = None,
        intercept_scaling: float | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        cache_size: float | None = None,
        random_state: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = True,
    ) -> None:
        store_parameters(**locals())

    def _configure_task(self, config: TrainingConfig, y: Array) -> TrainingConfig:
        if y.dtype == object and len(y) and all(estimate_number(cell) is None for cell in factorize(y)[0]):
            raise InvalidInput(f"TableRegressor needs numbers in y, but it has {y[0]!r:.80}; use TableClassifier")
        if "algorithm" not in config.option_names:
            config = replace(config, options={**config.options, "algorithm": "svr"})
        options = config.resolve(is_table=True).options
        if not options.is_regression:
            raise InvalidInput(f"TableRegressor needs a regressor, but algorithm is {options.algorithm!r}")
        return config

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute R². As in `fit`, `y` and `sample_weight` may be column names, and `y` may be formatted text."""
        data = self._convert_test_data(X, y, sample_weight)
        y_true = cast(Array, data.labels)
        y_true = parse_targets(y_true, self._pipeline.preprocessor.target_format or infer_target_format(y_true))
        return float(super().score(data.rows, y_true, data.sample_weight))
