"""The linear estimators: LinearSVC and LinearSVR."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin

from svmd_solver.estimators.base import Classifier, Estimator, freeze_attribute, store_parameters
from svmd_solver.inputs import TrainingSet
from svmd_solver.options import Options
from svmd_solver.runtime import Array
from svmd_solver.training import Fit
from svmd_table.errors import InvalidInput


def _check_shape(name: str, user_values: Any, shape: tuple[int, ...]) -> Array:
    values = np.array(user_values, np.float64, ndmin=len(shape), order="C")
    if values.shape != shape or not np.isfinite(values).all():
        raise InvalidInput(f"{name} must be finite numbers, in the shape {shape}")
    return values


class _LinearEstimator(Estimator):
    """An estimator without a kernel."""

    _is_sparsified = False

    def _set_fitted_attributes(self, fit: Fit, data: TrainingSet) -> None:
        self.__dict__.pop("_is_sparsified", None)
        self.n_iter_ = int(fit.steps.max())

    @property
    def coef_(self) -> Array:
        """The weights: (n_problems, n_features), or for regression (n_features,)."""
        weights = self.model_.vectors
        if self._is_sparsified:
            return freeze_attribute(sparse.csr_array(weights))
        weights = weights.toarray() if sparse.issparse(weights) else weights
        return freeze_attribute(weights[0] if self.model_.options.is_regression else weights)

    @coef_.setter
    def coef_(self, weights: Any) -> None:
        self._set_model(replace(self.model_, vectors=_check_shape("coef_", weights, self.model_.vectors.shape)))

    @property
    def intercept_(self) -> Array:
        """The intercepts, (n_problems,). As in scikit-learn, these and the weights may be assigned."""
        return self.model_.intercepts

    @intercept_.setter
    def intercept_(self, intercepts: Any) -> None:
        self._set_model(replace(self.model_, intercepts=_check_shape("intercept_", intercepts, self.intercept_.shape)))


class LinearSVC(Classifier, _LinearEstimator):
    """Linear support vector classification, a replacement for scikit-learn's LinearSVC.

    It stores only the weights, and scales to many samples or features. The intercept is regularized too.

    Parameters
    ----------
    C : float, default=1.0
        The regularization parameter. A larger value regularizes less, and fits the training data more closely.
    loss : "squared_hinge" or "hinge", default="squared_hinge"
        The loss function. "hinge" is the standard SVM loss, as in SVC.
    tol : float, default=1e-4
        The stopping tolerance: the largest KKT violation, computed in float64 over all rows.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    intercept_scaling : float, default=1.0
        The value of the constant feature whose weight is the intercept. A larger value regularizes it less.
    probability : bool, default=False
        Whether to calibrate probabilities, by 5-fold cross-validation.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        Whether scores have a column for each class, or for each pair.
    random_state : int, default=None
        The seed of the calibration folds. None means 0.
    multiclass : "ovo" or "ovr", default="ovr"
        Whether to train one-vs-one or one-vs-rest.
    dual : bool or "auto", default="auto"
        Ignored, for compatibility with scikit-learn. svmd chooses its own method.
    penalty : "l2" or "l1", default="l2"
        The penalty on the weights. "l1" sets many to zero, and needs the squared hinge.
    multi_class : "ovr" or "crammer_singer", default="ovr"
        "crammer_singer" fits all classes jointly, and ignores `loss`, `penalty` and `multiclass`.
    max_iter : int, default=-1
        The maximum number of passes over the data for each binary problem, or -1 for no limit.
    n_jobs : int, default=None
        The number of threads for fitting and prediction. None means all cores. Results do not depend on it.
    verbose : int, default=False
        Whether to print progress.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_weight_ : ndarray of shape (n_classes,)
        Each class's weight.
    coef_ : ndarray of shape (n_problems, n_features)
        The weights.
    intercept_ : ndarray of shape (n_problems,)
        The intercepts.
    kkt_gap_ : float
        The largest KKT violation, in float64.
    n_iter_ : int
        The largest number of passes over the data, among the binary problems.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The feature names, if X had column names.

    Examples
    --------
    >>> from svmd_solver import LinearSVC
    >>> X = [[0, 0], [0, 1], [3, 3], [3, 4]]
    >>> model = LinearSVC().fit(X, ["low", "low", "high", "high"])
    >>> model.predict([[0.5, 0.5], [4, 4]]).tolist()
    ['low', 'high']
    """

    _algorithm = "linear_svc"
    multi_class: str

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "squared_hinge",
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        probability: bool = False,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        random_state: Any = None,
        multiclass: str = "ovr",
        dual: bool | str = "auto",
        penalty: str = "l2",
        multi_class: str = "ovr",
        max_iter: int = -1,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        store_parameters(**locals())

    def _parse_options(self) -> Options:
        if self.multi_class not in ("ovr", "crammer_singer"):
            raise InvalidInput(f"multi_class is {self.multi_class!r}, but must be 'ovr' or 'crammer_singer'")
        options = super()._parse_options()
        if self.multi_class == "ovr":
            return options
        return options.model_copy(update={"loss": "crammer_singer", "penalty": "l2", "multiclass": "ovr"})

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory with the L1 penalty."""
        self._is_sparsified = True
        self._set_model(replace(self.model_, vectors=sparse.csr_array(self.model_.vectors)))
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        self._is_sparsified = False
        self.coef_ = self.coef_
        return self


class LinearSVR(RegressorMixin, _LinearEstimator):
    """Linear support vector regression, a replacement for scikit-learn's LinearSVR.

    It stores only the weights, and scales to many samples or features. The intercept is regularized too.

    Parameters
    ----------
    C : float, default=1.0
        The regularization parameter. A larger value regularizes less, and fits the training data more closely.
    epsilon : float, default=0.0
        The largest error that has no loss.
    loss : "epsilon_insensitive" or "squared_epsilon_insensitive", default="epsilon_insensitive"
        The loss function: the part of the error that exceeds `epsilon`, or its square.
    tol : float, default=1e-4
        The stopping tolerance: the largest KKT violation, computed in float64 over all rows.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    intercept_scaling : float, default=1.0
        The value of the constant feature whose weight is the intercept. A larger value regularizes it less.
    random_state : int, default=None
        Ignored, for compatibility with scikit-learn. The fit does not depend on it.
    dual : bool or "auto", default="auto"
        Ignored, for compatibility with scikit-learn. svmd chooses its own method.
    max_iter : int, default=-1
        The maximum number of passes over the data, or -1 for no limit.
    n_jobs : int, default=None
        The number of threads for fitting and prediction. None means all cores. Results do not depend on it.
    verbose : int, default=False
        Whether to print progress.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights.
    intercept_ : ndarray of shape (1,)
        The intercept.
    kkt_gap_ : float
        The largest KKT violation, in float64.
    n_iter_ : int
        The number of passes over the data.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The feature names, if X had column names.

    Examples
    --------
    >>> from svmd_solver import LinearSVR
    >>> X = [[0], [1], [2], [3]]
    >>> model = LinearSVR(C=10).fit(X, [0, 2, 4, 6])
    >>> round(float(model.predict([[1.5]])[0]), 1)
    3.0
    """

    _algorithm = "linear_svr"

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.0,
        loss: str = "epsilon_insensitive",
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        dual: bool | str = "auto",
        max_iter: int = -1,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        store_parameters(**locals())
