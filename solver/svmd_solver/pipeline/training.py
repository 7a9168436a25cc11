"""Trains a pipeline: infers the columns, selects and calibrates a model, fits it, and writes the model file.

`train_pipeline` is the entry point for both the server's workers and the table estimators.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from svmd_results import ModelInfo, SearchReport
from svmd_solver.inputs import as_matrix, check_targets, create_training_set
from svmd_solver.model_selection import (
    DEFAULT_GRID_OPTIONS,
    MAX_SEARCH_ROWS,
    Hyperparameters,
    MatrixFeatures,
    OptionScales,
    OptionValues,
    RawFeatures,
    SearchResult,
    SearchSettings,
    Selection,
    TableFeatures,
    TrainingData,
    calibrate,
    fit_calibrated_model,
    has_enough_rows,
    merge_groups,
    prepare_selection,
    search_grid,
    select_model,
    select_support_vector_budget,
)
from svmd_solver.models import Model
from svmd_solver.options import Options
from svmd_solver.pipeline.config import SearchConfig, TrainingConfig
from svmd_solver.pipeline.pipeline import serialize_pipeline, to_solver_rows
from svmd_solver.pipeline.report import Diagnostics, add_search_results, create_search_report, describe_model
from svmd_solver.pipeline.summary import add_table_metadata, summarize_training_data
from svmd_solver.preprocessing import (
    PreprocessingMode,
    Preprocessor,
    check_labels,
    choose_columns,
    merge_equivalent_labels,
    parse_row_times,
)
from svmd_solver.runtime import Array, Matrix
from svmd_solver.training import Executor, Progress, ThreadExecutor
from svmd_table import ColumnLookup, DataSet, Table, as_data_set, get_categorical_columns, is_categorical
from svmd_table.errors import DeadlineExceeded, InvalidInput, NotConverged

# Receives the stage ("searching", "training" or "saving") and its progress. It may raise to cancel the training.
ProgressCallback = Callable[[str, Progress], None]
STAGE_START = Progress(done=0, total=1, kkt_gap=0.0)

_DEFAULT_OUTLIER_FRACTION = 0.05  # The default `nu` for one_class on a table.
# Without a search or a goal, a matrix's folds serve only one hint, on a subsample. Above this many rows, finding the
# duplicates would cost more than that hint.
_MAX_HINT_ONLY_ROWS = 100_000


class TrainingResult(NamedTuple):
    """A trained pipeline."""

    model: Model
    preprocessor: Preprocessor
    model_file: bytes  # For `Pipeline.from_bytes`.
    info: ModelInfo


def train_pipeline(
    X: Table | Matrix,
    y: Array | None,
    config: TrainingConfig,
    executor: Executor | None = None,
    on_progress: ProgressCallback | None = None,
    *,
    sample_weight: Array | None = None,
    groups: Array | None = None,
) -> TrainingResult:
    """Train a model with its preprocessing. `convert_inputs` makes the arguments from a data frame.

    A table gets an automatically selected model unless `config.is_manual`. A matrix is used as given, with
    scikit-learn's defaults. `executor` runs the fits, by default on this machine's threads.
    """
    start_time = time.monotonic()
    trainer = _Trainer(X, y, sample_weight, groups, config, executor, on_progress)
    fit = trainer.fit_automatic if trainer.is_automatic else trainer.fit_manual
    model, preprocessor, X_train, search, data = fit()

    preprocessor.target_format = trainer.plan.target_format
    preprocessor.tags = {key: value for key, value in sorted(config.tags.items()) if key.startswith("file.")}
    if isinstance(X, Table):
        model = add_table_metadata(model, preprocessor, X_train, X, data.features.rows, config.columns)
    else:
        X = data.features.rows
    preprocessor.summary = summarize_training_data(model, preprocessor, X_train, X, data, search)

    info = add_search_results(describe_model(model, preprocessor), search)
    diagnostics = Diagnostics(trainer.plan, data, groups is not None, model, X_train, search, info)
    hints = diagnostics.list_hints(trainer.executor, partial(trainer.on_progress, "saving"))
    info = replace(info, rows=len(data.weights), hints=hints, train_seconds=time.monotonic() - start_time)
    return TrainingResult(model, preprocessor, serialize_pipeline(model, preprocessor), info)


def cross_validate_pipeline(
    X: Table | Matrix,
    y: Array | None,
    config: TrainingConfig,
    executor: Executor | None = None,
    on_progress: ProgressCallback | None = None,
    *,
    sample_weight: Array | None = None,
    groups: Array | None = None,
) -> SearchReport:
    """Run the search and the calibration of `train_pipeline`, without the final fit."""
    config = replace(config, search=config.search or SearchConfig())
    trainer = _Trainer(X, y, sample_weight, groups, config, executor, on_progress)
    search = trainer.select_automatic().search if trainer.is_automatic else trainer.search_manual()
    assert search is not None  # A requested search either succeeds or raises.
    return create_search_report(calibrate(search, trainer.executor, trainer.report_search)[0])


def convert_inputs(
    X: Any, y: Any, sample_weight: Any, groups: Any, config: TrainingConfig
) -> tuple[DataSet, TrainingConfig]:
    """Convert the arguments of `Client.train` to exactly the data and configuration that a server would train on.

    With a table, `y`, `sample_weight` and `groups` may be column names. Categorical dtypes go into the configuration.
    """
    rows, *arrays = as_data_set(X, y, sample_weight, groups)
    categorical_names = get_categorical_columns(X)
    if isinstance(rows, Table):
        rows = Table({name: _to_wire_dtype(values) for name, values in rows.columns.items()})
        specified = ColumnLookup(name for names in config.columns for name in names)
        declared = [name for name in categorical_names if name in rows.columns and specified.find(name) is None]
        config = replace(config, columns=config.columns._replace(categorical=[*config.columns.categorical, *declared]))
    if y in categorical_names if isinstance(y, str) else is_categorical(y):
        config = replace(config, categorical_labels=True)
    return DataSet(to_solver_rows(rows), *map(_normalize_row_values, arrays)), config


def _normalize_row_values(values: Array | None) -> Array | None:
    """Convert `y`, `sample_weight` or `groups` as an upload does."""
    if values is None:
        return None
    values = _to_wire_dtype(values)
    return merge_equivalent_labels(values) if values.dtype == object else values


def _to_wire_dtype(values: Array) -> Array:
    """Widen the dtypes that the wire format lacks, as an upload does. They affect rounding and type inference."""
    is_supported = values.dtype.kind in "bO" or (values.dtype.kind in "fi" and values.dtype.itemsize in (4, 8))
    dtype = values.dtype if is_supported else {"f": np.float64, "U": object}.get(values.dtype.kind, np.int64)
    return np.ascontiguousarray(values, dtype)


class _FittedPipeline(NamedTuple):
    model: Model
    preprocessor: Preprocessor
    X_train: Matrix  # The model's input for all training rows.
    search: SearchResult | None
    data: TrainingData[Any]  # With the columns that were kept.


class _Trainer:
    """The validated inputs of one training run, and its steps up to the final fit."""

    def __init__(
        self,
        X: Table | Matrix,
        y: Array | None,
        sample_weight: Array | None,
        groups: Array | None,
        config: TrainingConfig,
        executor: Executor | None,
        on_progress: ProgressCallback | None,
    ) -> None:
        plan = config.resolve(isinstance(X, Table), y)
        options = plan.options
        y = plan.parse_targets(y)
        targets = check_targets(X.shape, y, sample_weight, options)
        check_labels(targets.classes.tolist())
        weights = targets.weights

        features: RawFeatures
        if plan.preprocessing_mode is None:
            features = MatrixFeatures(as_matrix(X), weights, options.kernel)
            times = None
            needs_duplicates = config.search or plan.settings.goal.is_set or len(weights) <= _MAX_HINT_ONLY_ROWS
        else:
            columns = choose_columns(X, config.columns, plan.preprocessing_mode)
            times = parse_row_times(X, config.time) if config.time else None
            features = TableFeatures(X, weights, options.kernel, plan.preprocessing_mode, columns).with_columns(columns)
            # In time-ordered folds a duplicate has its original's time, and an equal later row is a real recurrence.
            needs_duplicates = times is None
        duplicates = features.find_duplicates(y, options.is_regression) if needs_duplicates and y is not None else None

        fold_count = plan.settings.fold_count
        if fold_count and duplicates is not None and fold_count <= len(duplicates):
            # Duplicates share a fold, so leave-one-out has one fold per distinct row.
            fold_count = min(fold_count, len(np.unique(duplicates[weights > 0])))
        self.plan = replace(plan, settings=replace(plan.settings, fold_count=fold_count))
        self.data: TrainingData[Any] = TrainingData(
            features, y, weights, merge_groups(groups, duplicates), duplicates, times
        )
        self.executor = executor or ThreadExecutor(options.n_jobs)
        self.on_progress: ProgressCallback = on_progress or (lambda *_: None)
        self.is_automatic = plan.preprocessing_mode is PreprocessingMode.AUTOMATIC

    def report_search(self, progress: Progress) -> None:
        self.on_progress("searching", progress)

    def select_automatic(self) -> Selection:
        if not (self.plan.config.search or has_enough_rows(self.data, self.plan.options)):
            return prepare_selection(self.plan.settings, self.data.features)
        required_texts = ColumnLookup(self.plan.config.columns.text)
        return select_model(self.plan.settings, self.data, required_texts, self.executor, self.report_search)

    def fit_automatic(self) -> _FittedPipeline:
        """Fit the model that svmd selects for a table."""
        selection = self.select_automatic()
        search = selection.search
        preprocessor, X = selection.encode_rows()
        selected = selection.get_option_values(self.data)
        class_weights = selection.get_class_weights(self.data)
        hyperparameters = selection.settings.points[0].with_defaults(selected)

        budget: OptionValues = {}
        if selection.table and search:
            metric = "roc_auc" if search.cv.ranking_metric.needs_scores else search.cv.ranking_metric.name
            data = self.data.with_features(replace(selection.table, X=X))
            budget = select_support_vector_budget(
                hyperparameters.with_defaults(class_weights), metric, data, self.executor, self.report_search
            )
        preprocessor.chosen = sorted(selected | budget)

        hyperparameters = hyperparameters.with_defaults(budget)
        model, search = self._fit_final_model(X, hyperparameters, selection.settings, search, class_weights, budget)
        if selection.correction:
            model = selection.correction.apply(model)
        return _FittedPipeline(model, preprocessor, X, search, self.data.with_features(selection.features))

    def _get_table_defaults(self) -> OptionValues:
        """Return the defaults that replace scikit-learn's where those would give a table a poor model."""
        config, options = self.plan.config, self.plan.options
        defaults: OptionValues = {}
        if self.plan.preprocessing_mode is PreprocessingMode.ONE_CLASS:
            defaults = {"nu": _DEFAULT_OUTLIER_FRACTION} | ({} if config.is_manual else {"scale": "standard"})
        elif self.plan.preprocessing_mode is PreprocessingMode.MANUAL and options.is_regression:
            target_std = OptionScales.from_targets(self.data.y, self.data.weights, is_regression=True).y
            # A squared loss already grows with the target's scale as the penalty does, so its C stays.
            names = {"epsilon", "tol"} if options.has_squared_loss else {"C", "epsilon", "tol"}
            defaults = {name: getattr(options, name) * target_std for name in names & options.traits.options}
        excluded = config.option_names | (DEFAULT_GRID_OPTIONS if self.plan.settings.is_extended else set())
        return {name: value for name, value in defaults.items() if name not in excluded}

    def search_manual(self) -> SearchResult | None:
        """Run the user's search. Without one, cross-validate the options if a table, goal or metric needs a score."""
        defaults = self._get_table_defaults()
        settings = self.plan.settings
        settings = replace(settings, points=[point.with_defaults(defaults) for point in settings.points])
        search = partial(search_grid, data=self.data, executor=self.executor, report=self.report_search)
        if self.plan.config.search:
            return search(settings)
        needs_score = self.data.features.is_table or settings.metric or settings.goal.is_set
        if not (needs_score and has_enough_rows(self.data, self.plan.options)):
            return None
        # A goal needs the folds, but a score is optional: the fit on all rows may succeed, or raises its own error.
        ignored_errors = () if settings.goal.is_set else (InvalidInput, NotConverged, DeadlineExceeded)
        with suppress(*ignored_errors):
            return search(replace(settings, max_rows=MAX_SEARCH_ROWS))
        return None

    def fit_manual(self) -> _FittedPipeline:
        """Fit the SVM that the user's options or grid describe. Matrices and one-class models always come here."""
        search = self.search_manual()
        defaults = self._get_table_defaults()
        settings = self.plan.settings
        hyperparameters = search.best.hyperparameters if search else settings.points[0].with_defaults(defaults)
        features = replace(self.data.features, kernel=hyperparameters.options.kernel)
        preprocessor = features.fit_preprocessor(hyperparameters.scale)
        preprocessor.chosen = sorted(defaults)
        X = features.transform(preprocessor)
        model, search = self._fit_final_model(X, hyperparameters, settings, search, class_weights={}, budget={})
        return _FittedPipeline(model, preprocessor, X, search, self.data)

    def _fit_final_model(
        self,
        X: Matrix,
        hyperparameters: Hyperparameters,
        settings: SearchSettings,
        search: SearchResult | None,
        class_weights: OptionValues,
        budget: OptionValues,
    ) -> tuple[Model, SearchResult | None]:
        """Return the calibrated model of all rows, and `search` with the score after calibration."""
        calibration = None
        if search:
            search, calibration = calibrate(search, self.executor, self.report_search, final_options=budget)
        self.on_progress("training", STAGE_START)
        fit = partial(self._fit_svm, X)
        return fit_calibrated_model(fit, hyperparameters, class_weights, calibration, settings, self.data), search

    def _fit_svm(self, X: Matrix, options: Options) -> Model:
        data = create_training_set(X, self.data.y, self.data.weights, options)
        data = data._replace(is_table=self.data.features.is_table)
        fit = self.executor.train(data, options, partial(self.on_progress, "training"))
        if not fit.converged:
            raise NotConverged(fit.describe_nonconvergence(how_to_scale='scale the features (scale="standard")'))
        problem_count = len(fit.steps)
        self.on_progress("saving", Progress(done=problem_count, total=problem_count, kkt_gap=fit.model.kkt_gap))
        return fit.model
