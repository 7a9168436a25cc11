"""The keyword arguments of `train`, `submit`, `tune` and `cross_validate`, with their types and descriptions.

Editors and type checkers read these declarations. `help()`, the Python reference and the command's flags for
`ModelOptions` are generated from them. An omitted option takes its default. The server validates the values.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, get_args, get_origin

Algorithm = Literal["svc", "linear_svc", "nu_svc", "svr", "linear_svr", "nu_svr", "one_class"]
Kernel = Literal["rbf", "linear", "poly", "exponential", "laplacian", "sigmoid", "tanimoto", "precomputed"]
Metric = Literal[
    "accuracy", "balanced_accuracy", "f1", "roc_auc", "r2", "neg_root_mean_squared_error", "neg_mean_absolute_error"
]
Scheme = Literal["ovo", "ovr"]  # One-vs-one or one-vs-rest.


class SolverOptions(TypedDict, total=False):
    """The solver's stopping criteria and resources."""

    tol: Annotated[
        float | None,
        "Tolerance of the stopping criterion: the largest KKT violation allowed. "
        "Default 1e-3, or 1e-4 for linear_svc and linear_svr.",
    ]
    max_iter: Annotated[int | None, "Maximum number of solver iterations per problem. Default -1: no limit."]
    random_state: Annotated[int | None, "Seed for the cross-validation splits. Default 0."]
    cache_size: Annotated[float | None, "Size of the kernel cache, in megabytes. Default: a quarter of the memory."]
    n_jobs: Annotated[int | None, "Number of threads. Default: all cores."]


class ModelOptions(SolverOptions, total=False):
    """The model's hyperparameters. An option that does not apply to the algorithm is an error.

    For a table, svmd selects the unspecified options by cross-validation. Specifying kernel, C, nu, gamma, sigma or
    scale fits a standard SVM instead.
    """

    algorithm: Annotated[
        Algorithm | None, "The SVM formulation. Default svc, or svr for a table with a continuous target."
    ]
    C: Annotated[
        float | None,
        "Regularization parameter: the penalty for a margin violation. Smaller values regularize more. "
        "Default 1; selected automatically for a table.",
    ]
    kernel: Annotated[
        Kernel | None,
        "The kernel function. Default rbf; selected automatically for a table, "
        "unless C, nu, gamma, sigma or scale is specified.",
    ]
    gamma: Annotated[
        float | Literal["scale", "auto"] | None,
        "Kernel coefficient. Default scale; selected automatically for a table.",
    ]
    sigma: Annotated[float | None, "Bandwidth of the rbf, exponential or laplacian kernel, as an alternative to gamma."]
    degree: Annotated[int | None, "Degree of the poly kernel. Default 3."]
    coef0: Annotated[float | None, "Independent term of the poly and sigmoid kernels. Default 0."]
    nu: Annotated[
        float | None,
        "For nu_svc, nu_svr and one_class: an upper bound on the fraction of margin errors. "
        "Default 0.5, or 0.05 for one_class on a table.",
    ]
    epsilon: Annotated[
        float | None,
        "Half-width of the epsilon-tube, within which regression errors have no loss. "
        "Default 0.1, or 0 for linear_svr; for a table, it is scaled to the spread of the target.",
    ]
    max_support_vectors: Annotated[
        int | None,
        "For svc and svr: the maximum number of support vectors, which makes training time linear in the number of "
        "rows. 0 fits the exact model. Default: no limit, unless svmd selects one for a very large table.",
    ]
    scale: Annotated[
        Literal["none", "auto", "standard", "minmax"] | None,
        "Feature scaling. Default: none for a matrix, auto for a table.",
    ]
    probability: Annotated[
        bool | None, "Whether to calibrate probability estimates. Default: on for a table, off for a matrix."
    ]
    class_weight: Annotated[
        Literal["balanced"] | Mapping[Any, float] | None,
        "Weights for some or all classes, by label, or balanced for weights inversely proportional to class frequency.",
    ]
    multiclass: Annotated[
        Scheme | None, "Multiclass strategy: one-vs-one or one-vs-rest. Default ovo, or ovr for linear_svc."
    ]
    decision_function_shape: Annotated[
        Scheme | None, "Whether there is one score per class (ovr, the default) or per pair of classes (ovo)."
    ]
    loss: Annotated[
        Literal["squared_hinge", "hinge", "crammer_singer", "epsilon_insensitive", "squared_epsilon_insensitive"]
        | None,
        "The loss function. Default squared_hinge for linear_svc, and epsilon_insensitive for linear_svr.",
    ]
    penalty: Annotated[
        Literal["l2", "l1"] | None, "For linear_svc: the norm of the penalty. l1 gives sparse weights. Default l2."
    ]
    fit_intercept: Annotated[bool | None, "For linear_svc and linear_svr: whether to fit an intercept. On by default."]
    intercept_scaling: Annotated[
        float | None, "For linear_svc and linear_svr: larger values regularize the intercept less. Default 1."
    ]


class MetricOptions(TypedDict, total=False):
    """The scoring of cross-validation."""

    metric: Annotated[
        Metric | None,
        "The metric to maximize. Default: r2 for regression, roc_auc for a table with two classes, otherwise accuracy.",
    ]
    positive: Annotated[
        Any,
        "The positive class for a threshold, f1 and roc_auc. "
        "Default: the minority class of two; a search's f1 is the macro average.",
    ]


class GoalOptions(MetricOptions, total=False):
    """The decision threshold, which is tuned on out-of-fold predictions and stored in the model."""

    threshold: Annotated[float | None, "Predict `positive` if its probability is at least this value."]
    min_precision: Annotated[float | None, "Tune the threshold for the highest recall with at least this precision."]
    min_recall: Annotated[float | None, "Tune the threshold for the highest precision with at least this recall."]


class SearchOptions(MetricOptions, total=False):
    """The candidates and the scoring of a hyperparameter search."""

    grid: Annotated[Mapping[str, Any] | None, "The parameter grid: the values to try, by option name."]
    kernels: Annotated[Sequence[Kernel] | None, "The kernels to try."]
    folds: Annotated[int | None, "Number of cross-validation folds. Default 5."]
    time_budget: Annotated[
        float | None, "Time limit in seconds, after which the best candidate so far is selected. Default 600."
    ]


class JobOptions(ModelOptions, GoalOptions, total=False):
    """The options of every job: the model's, the column types, and the job's own settings."""

    sample_weight: Annotated[Any, "A weight for each row or, for a table, the name of a column."]
    groups: Annotated[
        Any, "A group label for each row, or the name of a column. A group's rows are kept in the same fold."
    ]
    time: Annotated[
        str | None,
        "A datetime or numeric column for time series cross-validation, which validates on later rows. "
        "The column remains a feature.",
    ]
    ignore: Annotated[Sequence[str], "Columns of a table to drop."]
    categorical: Annotated[Sequence[str], "Columns of a table to one-hot encode."]
    numeric: Annotated[Sequence[str], "Columns of a table to treat as numeric. Non-numeric values count as missing."]
    times: Annotated[Sequence[str], "Datetime columns, which are encoded as a trend, weekday, season and hour."]
    text: Annotated[Sequence[str], "Free-text columns, which are encoded as TF-IDF features."]
    like: Annotated[str | None, "A version whose options and column types are used as the defaults."]
    tags: Annotated[Mapping[str, str] | None, "Key-value metadata to store with the version."]
    deadline: Annotated[float | None, "Time limit in seconds, after which the job fails."]
    request_id: Annotated[
        str | None,
        "An idempotency key: calls with the same ID create one job. Different data or options raise Conflict.",
    ]


class TrainOptions(JobOptions, total=False):
    """The keyword arguments of `train` and `submit`."""

    search: Annotated[
        SearchOptions | None, "Run a search first, with these keyword arguments of `tune`. `{}` uses its defaults."
    ]


class TuneOptions(JobOptions, SearchOptions, total=False):
    """The keyword arguments of `tune` and `cross_validate`."""


def _collect_literals(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for argument in get_args(annotation) for value in _collect_literals(argument)]


class OptionSpec(NamedTuple):
    """One entry of a TypedDict of options."""

    name: str
    annotation: Any
    description: str

    @property
    def choices(self) -> list[str]:
        """The string values that the option accepts."""
        return _collect_literals(self.annotation)


def get_option_specs(options_type: Any) -> list[OptionSpec]:
    """Return the entries of one of this module's TypedDicts, starting with those of its base classes."""
    return [OptionSpec(name, *get_args(annotation)) for name, annotation in options_type.__annotations__.items()]
