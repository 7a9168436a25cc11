"""The user's `TrainingConfig`, and its validation into a `TrainingPlan` once the kind of data is known."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from svmd_solver.model_selection import (
    CLASSIFICATION_METRICS,
    DEFAULT_GRID_OPTIONS,
    DEFAULT_TIME_BUDGET,
    REGRESSION_METRICS,
    THRESHOLD_METRICS,
    Goal,
    Hyperparameters,
    OptionValues,
    SearchSettings,
    expand_grid,
)
from svmd_solver.options import ALGORITHMS, Options, Task
from svmd_solver.preprocessing import (
    ColumnChoices,
    PreprocessingMode,
    infer_target_format,
    is_continuous_target,
    parse_targets,
)
from svmd_table import Array, NumberFormat
from svmd_table.errors import InvalidInput, LimitExceeded

# Setting any of these turns off a table's automatic search.
_MANUAL_OPTIONS = DEFAULT_GRID_OPTIONS | {"kernel"}
_CLASSIFIER_OPTIONS = ALGORITHMS["svc"].options - ALGORITHMS["svr"].options
_REGRESSOR_OPTIONS = ALGORITHMS["svr"].options - ALGORITHMS["svc"].options

# These limits are far above any useful search. They bound the time to validate one, and the size of its report.
_MAX_GRID_POINTS = 5000
_MAX_FOLD_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """A hyperparameter search that the user requested."""

    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # In a list, None leaves the option unchanged.
    fill_grid: bool = False  # Whether to also search whichever of C, nu, gamma and scale are not set.
    metric: str | None = None
    positive: Any = None
    folds: int | None = None
    time_budget: float = DEFAULT_TIME_BUDGET  # In seconds.

    @classmethod
    def from_keywords(
        cls, grid: Mapping[str, Any] | None = None, kernels: Sequence[str] | None = None, **keywords: Any
    ) -> Self:
        """Create a search from the keywords of `Client.tune`. Without `grid`, the default grid is searched."""
        names = {"grid", "kernels", *(item.name for item in fields(cls))} - {"fill_grid"}
        if unknown := keywords.keys() - names:
            raise InvalidInput(f"search has the key {min(unknown)!r:.80}, but its keys are {', '.join(sorted(names))}")
        if not isinstance(grid, Mapping | None):
            raise InvalidInput(f"grid is {grid!r:.40}, but must be a dict such as {{'C': [1, 10]}}")
        axes = {name: _to_list(values) for name, values in (grid or {}).items()}
        if kernels is not None and (kernel_names := _to_list(kernels)):
            axes["kernel"] = list(map(str, kernel_names))
        return cls(grid=axes, fill_grid=grid is None, **_clean_values(keywords))

    def list_points(self) -> list[OptionValues]:
        """Validate the search's limits, and return the option values at each grid point."""
        if self.folds is not None and not (isinstance(self.folds, Integral) and 2 <= self.folds <= _MAX_FOLD_COUNT):
            raise InvalidInput(f"folds is {self.folds!r:.40}, but must be an integer from 2 to {_MAX_FOLD_COUNT}")
        if not (isinstance(self.time_budget, Real) and self.time_budget > 0):
            raise InvalidInput(f"time_budget is {self.time_budget!r:.40}, but must be above 0 seconds")
        point_count = math.prod(map(len, self.grid.values()))
        if not 0 < point_count <= _MAX_GRID_POINTS:
            error_type = LimitExceeded if point_count else InvalidInput
            raise error_type(f"the grid has {point_count:,} points, but needs from 1 to {_MAX_GRID_POINTS:,}")
        return list(map(_clean_values, expand_grid(dict(sorted(self.grid.items())))))


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """Everything that the user sets for one training run. The names are those of `Client.train`."""

    options: Mapping[str, Any] = field(default_factory=dict)  # Those that are set, among `Options` and "scale".
    search: SearchConfig | None = None
    metric: str | None = None
    positive: Any = None
    threshold: float | None = None
    min_precision: float | None = None
    min_recall: float | None = None
    columns: ColumnChoices = field(default_factory=ColumnChoices)
    time: str | None = None  # The column that orders the folds.
    categorical_labels: bool = False  # Whether y holds classes even if its values look continuous.
    tags: Mapping[str, str] = field(default_factory=dict)  # Those that start with "file." go into the model file.

    @classmethod
    def from_keywords(cls, search: Mapping[str, Any] | None = None, **keywords: Any) -> Self:
        """Create a configuration from the keywords of `Client.train`. None means not set."""
        if not isinstance(search, Mapping | None):
            raise InvalidInput(f"search is {search!r:.40}, but must be a dict; {{}} selects the default search")
        options = _clean_values(keywords)
        columns = [list(map(str, _to_list(options.pop(kind, ())))) for kind in ColumnChoices._fields]
        if not isinstance(options.get("time", ""), str):
            raise InvalidInput(f"time is {options['time']!r:.40}, but must be the name of one column")
        field_values = {item.name: options.pop(item.name) for item in fields(cls) if item.name in options}
        search_config = None if search is None else SearchConfig.from_keywords(**search)
        return cls(options=options, search=search_config, columns=ColumnChoices(*columns), **field_values)

    @property
    def goal(self) -> Goal:
        return Goal(self.threshold, self.min_precision, self.min_recall)

    @property
    def option_names(self) -> set[str]:
        """The options that are set directly or by the grid."""
        return {*self.options, *(self.search.grid if self.search else ())}

    @property
    def metric_name(self) -> str | None:
        name = (self.search and self.search.metric) or self.metric or None
        return "f1" if name == "f1_macro" else name

    @property
    def implied_task(self) -> Task | None:
        """The task that the options, metric or goal are specific to, if any. It ignores `algorithm`."""
        if self.option_names & _REGRESSOR_OPTIONS or self.metric_name in REGRESSION_METRICS:
            return Task.REGRESSION
        has_class_goal = self.goal.is_set or self.positive is not None or self.metric_name in CLASSIFICATION_METRICS
        if self.categorical_labels or has_class_goal or self.option_names & _CLASSIFIER_OPTIONS:
            return Task.CLASSIFICATION
        return None

    @property
    def requires_table(self) -> bool:
        """Whether it is valid only for a table: it names columns, or implies regression without an `algorithm`."""
        implies_algorithm = "algorithm" not in self.option_names and self.implied_task is Task.REGRESSION
        return bool(any(self.columns) or self.time or implies_algorithm)

    def resolve(self, is_table: bool, y: Array | None = None) -> TrainingPlan:
        """Validate the configuration for a table or a matrix, and infer a table's task from `y`.

        A server calls this without `y` to reject a job before its data arrives.
        """
        if (any(self.columns) or self.time) and not is_table:
            raise InvalidInput("ignore, categorical, numeric, text and time name a table's columns, but X is a matrix")
        user_values = dict(self.options)
        if is_table and "algorithm" not in self.option_names:
            is_continuous = self.implied_task is None and y is not None and is_continuous_target(y)
            if is_continuous or self.implied_task is Task.REGRESSION:
                user_values["algorithm"] = "svr"
        search = self.search or SearchConfig()
        points = [Hyperparameters.parse(user_values, values) for values in search.list_points()]
        _check_points(points, is_table)
        options = points[0].options
        self._check_metric(options, is_table)
        self._check_goal(options)

        # For a matrix, a search's metric only selects the options, as in scikit-learn, and does not tune the labels.
        maximizes_metric = bool(self.metric or is_table) and self.metric_name in THRESHOLD_METRICS
        default_probability = is_table or self.goal.is_set or maximizes_metric
        probability = options.is_classification and bool(user_values.get("probability", default_probability))
        settings = SearchSettings(
            points=points,
            is_extended=search.fill_grid,
            metric=self.metric_name,
            positive=self.positive if search.positive is None else search.positive,
            goal=self.goal._replace(maximize_metric=maximizes_metric and probability),
            probability=probability,
            fold_count=search.folds,
            time_budget=search.time_budget,
        )
        target_format = infer_target_format(y) if options.is_regression and y is not None else None
        mode = self._select_preprocessing_mode(options) if is_table else None
        return TrainingPlan(self, settings, mode, target_format)

    @property
    def is_manual(self) -> bool:
        """Whether the user selects the model, by a grid or by any of kernel, C, nu, gamma, sigma and scale."""
        return bool(self.options.keys() & _MANUAL_OPTIONS or (self.search and self.search.grid))

    def _select_preprocessing_mode(self, options: Options) -> PreprocessingMode:
        if options.is_outlier_detection:
            return PreprocessingMode.ONE_CLASS
        return PreprocessingMode.MANUAL if self.is_manual else PreprocessingMode.AUTOMATIC

    def _check_metric(self, options: Options, is_table: bool) -> None:
        metrics = REGRESSION_METRICS if options.is_regression else CLASSIFICATION_METRICS
        name = self.metric_name or metrics[0]
        if name not in metrics:
            raise InvalidInput(
                f"the metric is {name!r:.40}, but for {options.algorithm} must be one of {', '.join(metrics)}"
            )
        search_has_positive = self.search is not None and self.search.positive is not None
        if search_has_positive and name not in ("f1", "roc_auc") and not is_table:
            raise InvalidInput(f"positive applies to the metrics f1 and roc_auc, not to {name}")
        if options.is_regression and (search_has_positive or self.positive is not None):
            raise InvalidInput(f"positive is for a classifier, not for {options.algorithm}")
        if options.is_outlier_detection and (self.metric or self.positive is not None or self.goal.is_set):
            raise InvalidInput("one_class trains without labels; to select its options by a metric, tune it")

    def _check_goal(self, options: Options) -> None:
        for name, value in self.goal.constraints.items():
            if not (isinstance(value, Real) and (0 < value < 1 or (value == 1 and name != "threshold"))):
                raise InvalidInput(f"{name} is {value!r:.40}, but must be between 0 and 1")
            if not options.is_classification:
                raise InvalidInput(f"{name} is for a classifier, not for {options.algorithm}")
            if self.options.get("probability") is False:
                raise InvalidInput(f"{name} applies to probabilities, so it cannot be used with probability=False")
        if self.threshold is not None and len(self.goal.constraints) > 1:
            raise InvalidInput("set either threshold, or min_precision and min_recall to tune it, but not both")


@dataclass(frozen=True)
class TrainingPlan:
    """A validated `TrainingConfig`, with the decisions that depend on the kind of data."""

    config: TrainingConfig
    settings: SearchSettings
    preprocessing_mode: PreprocessingMode | None  # None for a matrix.
    target_format: NumberFormat | None  # The format of regression targets that are text.

    @property
    def options(self) -> Options:
        """The user's options, with the algorithm's defaults. For a grid, those of its first point."""
        return self.settings.points[0].options

    def parse_targets(self, y: Array | None) -> Array | None:
        """Convert regression targets from text to numbers. Any other `y` is returned unchanged."""
        return y if y is None or self.target_format is None else parse_targets(y, self.target_format)


def _to_list(values: Any) -> list[Any]:
    """Convert an iterable to a list. A string or any other single value becomes a list of one."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _clean_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the values that are not set, and convert NumPy scalars, which a parameter grid often holds."""
    set_values = {name: value for name, value in values.items() if value is not None}
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in set_values.items()}


def _check_points(points: list[Hyperparameters], is_table: bool) -> None:
    if any(point.options.is_precomputed and (is_table or point.scale not in (None, "none")) for point in points):
        raise InvalidInput("a precomputed kernel is used as given: it cannot be a table, or be scaled")
    if len({(point.options.traits.task, point.options.is_precomputed) for point in points}) > 1:
        raise InvalidInput("a grid cannot mix tasks, or a precomputed kernel with other kernels")
