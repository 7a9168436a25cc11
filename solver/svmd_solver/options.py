"""Training options, declared and validated once for the estimators, the service and the command."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from svmd_solver.kernels import KERNELS, LINEAR, POLY, PRECOMPUTED, SIGMOID, Kernel, KernelFamily, KernelName
from svmd_table.errors import InvalidInput

Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
NonNegative = Annotated[Finite, Field(ge=0)]
Label = bool | int | float | str

AlgorithmName = Literal["svc", "linear_svc", "nu_svc", "svr", "linear_svr", "nu_svr", "one_class"]
LossName = Literal["squared_hinge", "hinge", "crammer_singer", "epsilon_insensitive", "squared_epsilon_insensitive"]


class Task(Enum):
    """The kind of prediction that a model makes."""

    CLASSIFICATION = auto()
    REGRESSION = auto()
    OUTLIER_DETECTION = auto()


class Algorithm(NamedTuple):
    """An algorithm's task and options. training/fit.py selects its solver."""

    task: Task
    options: set[str]  # The names of the options that the algorithm accepts.
    defaults: Mapping[str, Any] = {}  # Overrides of the defaults in `Options`.
    # LIBLINEAR's class weights: "balanced" uses the sample weights, and in one-vs-rest the rest has weight 1.
    uses_liblinear_class_weights: bool = False


_COMMON_OPTIONS = {"algorithm", "tol", "max_iter", "random_state", "n_jobs", "cache_size"}
_KERNEL_OPTIONS = {"kernel", "gamma", "sigma", "degree", "coef0"}
_CLASSIFIER_OPTIONS = {"class_weight", "probability", "multiclass", "decision_function_shape"}
_LINEAR_OPTIONS = {"C", "loss", "fit_intercept", "intercept_scaling"}
ALGORITHMS: dict[str, Algorithm] = {
    "svc": Algorithm(
        Task.CLASSIFICATION, _COMMON_OPTIONS | _KERNEL_OPTIONS | _CLASSIFIER_OPTIONS | {"C", "max_support_vectors"}
    ),
    "linear_svc": Algorithm(
        Task.CLASSIFICATION,
        _COMMON_OPTIONS | _CLASSIFIER_OPTIONS | _LINEAR_OPTIONS | {"penalty"},
        defaults={"kernel": "linear", "tol": 1e-4, "multiclass": "ovr"},
        uses_liblinear_class_weights=True,
    ),
    "nu_svc": Algorithm(Task.CLASSIFICATION, _COMMON_OPTIONS | _KERNEL_OPTIONS | _CLASSIFIER_OPTIONS | {"nu"}),
    "svr": Algorithm(Task.REGRESSION, _COMMON_OPTIONS | _KERNEL_OPTIONS | {"C", "epsilon", "max_support_vectors"}),
    "linear_svr": Algorithm(
        Task.REGRESSION,
        _COMMON_OPTIONS | _LINEAR_OPTIONS | {"epsilon"},
        defaults={"kernel": "linear", "tol": 1e-4, "epsilon": 0.0, "loss": "epsilon_insensitive"},
    ),
    "nu_svr": Algorithm(Task.REGRESSION, _COMMON_OPTIONS | _KERNEL_OPTIONS | {"C", "nu"}),
    "one_class": Algorithm(Task.OUTLIER_DETECTION, _COMMON_OPTIONS | _KERNEL_OPTIONS | {"nu"}),
}


class Options(BaseModel):
    """The solver's options. Create them with `parse_options`. docs/options.md describes each one."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    algorithm: AlgorithmName = "svc"
    C: Annotated[float, Field(gt=0)] = 1.0
    nu: Annotated[float, Field(gt=0, le=1)] = 0.5
    epsilon: NonNegative = 0.1
    kernel: KernelName = "rbf"
    gamma: Literal["scale", "auto"] | NonNegative = "scale"
    sigma: Annotated[float, Field(ge=1e-150, le=1e150)] | None = None
    degree: Annotated[int, Field(ge=0, lt=2**31)] = 3
    coef0: Finite = 0.0
    tol: Positive = 1e-3
    max_iter: Annotated[int, Field(ge=-1, lt=2**63)] = -1
    class_weight: Literal["balanced"] | list[tuple[Label, NonNegative]] | None = None
    probability: bool = False
    random_state: Annotated[int, Field(ge=0, lt=2**63)] = 0
    multiclass: Literal["ovo", "ovr"] = "ovo"
    decision_function_shape: Literal["ovr", "ovo"] = "ovr"
    loss: LossName = "squared_hinge"
    penalty: Literal["l2", "l1"] = "l2"
    fit_intercept: bool = True
    intercept_scaling: Annotated[float, Field(gt=0, le=1e100)] = 1.0
    max_support_vectors: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    cache_size: NonNegative | None = None
    n_jobs: Annotated[int, Field(gt=-(2**31), lt=2**31)] | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.sigma is not None and self.family.gamma_from_sigma is None:
            raise ValueError(f"sigma applies to the rbf, exponential and laplacian kernels, not to {self.kernel}")
        if self.sigma is not None and self.gamma != "scale":
            raise ValueError("give gamma or sigma, not both")
        if self.decision_function_shape == "ovo" and self.multiclass == "ovr":
            raise ValueError('decision_function_shape="ovo" needs the pairs of multiclass="ovo"')
        if self.algorithm not in ("svc", "svr") and math.isinf(self.C):
            raise ValueError(f"{self.algorithm} needs a finite C")
        losses = [loss for loss in get_args(LossName) if ("epsilon" in loss) == self.is_regression]
        if self.is_liblinear_algorithm and self.loss not in losses:
            raise ValueError(f"loss is {self.loss!r}, but for {self.algorithm} must be {' or '.join(losses)}")
        if self.is_crammer_singer and self.multiclass != "ovr":
            raise ValueError('loss="crammer_singer" has weights for each class, and so needs multiclass="ovr"')
        if self.penalty == "l1" and not self.has_squared_loss:
            raise ValueError('penalty="l1" needs loss="squared_hinge"')
        if self.budget and self.family.kind == LINEAR:
            raise ValueError(
                "max_support_vectors does not apply to a linear model, which text columns use: it stores only weights, "
                "and linear_svc fits it in time linear in the row count; pass max_support_vectors=0"
            )
        is_indefinite = self.family.kind == SIGMOID or (self.family.kind == POLY and self.coef0 < 0)
        if self.budget and (is_indefinite or self.is_precomputed or math.isinf(self.C)):
            raise ValueError(
                "max_support_vectors needs a finite C, and a kernel other than sigmoid, precomputed, "
                "and poly with a negative coef0"
            )
        return self

    @property
    def budget(self) -> int:
        """The maximum number of support vectors, or 0 for no limit."""
        return self.max_support_vectors or 0

    @property
    def is_liblinear_algorithm(self) -> bool:
        """Whether the algorithm is one of LIBLINEAR's, which have no kernel and no support vectors."""
        return "loss" in self.traits.options

    @property
    def has_squared_loss(self) -> bool:
        return self.is_liblinear_algorithm and self.loss.startswith("squared")

    @property
    def is_crammer_singer(self) -> bool:
        """Whether all the classes form one joint problem, which cannot be decomposed."""
        return self.loss == "crammer_singer"

    @property
    def traits(self) -> Algorithm:
        return ALGORITHMS[self.algorithm]

    @property
    def family(self) -> KernelFamily:
        return KERNELS[self.kernel]

    @property
    def is_regression(self) -> bool:
        return self.traits.task is Task.REGRESSION

    @property
    def is_classification(self) -> bool:
        return self.traits.task is Task.CLASSIFICATION

    @property
    def is_outlier_detection(self) -> bool:
        return self.traits.task is Task.OUTLIER_DETECTION

    @property
    def is_precomputed(self) -> bool:
        """Whether X holds kernel values instead of features."""
        return self.family.kind == PRECOMPUTED

    def to_dict(self) -> dict[str, Any]:
        """Return the options that affect the model, as JSON values that `parse_options` accepts."""
        names = self.traits.options - {"n_jobs", "cache_size"}
        values = self.model_dump(mode="json", include=names, exclude_none=True)
        return values | {"C": "inf"} if math.isinf(self.C) else values

    def create_kernel(self, width: int, variance: float) -> Kernel:
        """Create the kernel, with gamma resolved for data of this `width` and `variance`."""
        if self.sigma is not None and self.family.gamma_from_sigma:
            gamma = self.family.gamma_from_sigma(self.sigma)
        elif isinstance(self.gamma, str):
            gamma = _compute_gamma(self.gamma, width, variance)
            gamma = math.sqrt(gamma) if self.family.uses_unsquared_distance else gamma
        else:
            gamma = self.gamma
        return Kernel(kind=self.family.kind, gamma=float(gamma), coef0=self.coef0, degree=self.degree)


def _compute_gamma(rule: str, width: int, variance: float) -> float:
    """Compute scikit-learn's gamma="auto" or gamma="scale"."""
    if rule == "auto":
        return 1 / width
    return 1 / (width * variance) if variance > 1e-300 else 1.0


def _to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [(_to_builtin(label), _to_builtin(weight)) for label, weight in value.items()]
    return value.item() if isinstance(value, np.generic) else value


def _format_validation_error(error: ValidationError, user_options: Mapping[str, Any]) -> str:
    details = error.errors()
    if not details[0]["loc"]:
        return details[0]["msg"].removeprefix("Value error, ")
    name = str(details[0]["loc"][0])
    if name not in Options.model_fields:
        return f"{name!r} is not an option; the options are {', '.join(Options.model_fields)}"
    requirements = (detail["msg"].removeprefix("Input should be ") for detail in details if detail["loc"][0] == name)
    return f"{name} is {user_options[name]!r:.80}, but must be {', or '.join(dict.fromkeys(requirements))}"


def parse_options(user_options: Mapping[str, Any]) -> Options:
    """Validate the user's options, and add the algorithm's defaults. A value of None selects the default."""
    user_options = {name: _to_builtin(value) for name, value in user_options.items() if value is not None}
    algorithm = ALGORITHMS.get(str(user_options.get("algorithm")))
    defaults = algorithm.defaults if algorithm else {}
    try:
        options = Options(**{**defaults, **user_options})
    except ValidationError as error:
        raise InvalidInput(_format_validation_error(error, user_options)) from None
    for name in user_options.keys() - options.traits.options:
        if user_options[name] != defaults.get(name):
            raise InvalidInput(f"{name} is not an option of {options.algorithm}")
    return options
