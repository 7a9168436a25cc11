"""The kernel estimators: SVC, NuSVC, SVR, NuSVR and OneClassSVM."""

from typing import Any, cast

from sklearn.base import OutlierMixin, RegressorMixin

from svmd_solver.estimators.base import Classifier, KernelEstimator, KernelFunction, freeze_attribute, store_parameters
from svmd_solver.runtime import Array


class SVC(Classifier, KernelEstimator):
    """C-support vector classification, a replacement for scikit-learn's SVC.

    With `multiclass="ovr"`, `dual_coef_` has a row for each class. `C` may be infinite.

    Parameters
    ----------
    C : float, default=1.0
        The regularization parameter. A larger value regularizes less, and fits the training data more closely.
    kernel : str or callable, default="rbf"
        "rbf", "linear", "poly", "sigmoid", "exponential", "laplacian", "tanimoto" or "precomputed"; or a function
        that returns the kernel matrix of two sets of rows.
    degree : int, default=3
        The degree of "poly".
    gamma : float, "scale" or "auto", default="scale"
        The kernel's coefficient. "scale" is 1 / (n_features * X.var()), and "auto" is 1 / n_features.
    sigma : float, default=None
        The width of "rbf", "exponential" or "laplacian", as an alternative to `gamma`.
    coef0 : float, default=0.0
        The constant term of "poly" and "sigmoid".
    tol : float, default=1e-3
        The stopping tolerance: the largest KKT violation, computed in float64 over all rows.
    cache_size : float, default=None
        The size of the kernel cache in MB. None means a quarter of the memory.
    shrinking : bool, default=True
        Ignored, for compatibility with scikit-learn. Shrinking is always on.
    probability : bool, default=False
        Whether to calibrate probabilities, by 5-fold cross-validation.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        Whether scores have a column for each class, or for each pair.
    random_state : int, default=None
        The seed of the calibration folds. None means 0.
    multiclass : "ovo" or "ovr", default="ovo"
        Whether to train one-vs-one or one-vs-rest.
    break_ties : bool, default=True
        Ignored, for compatibility with scikit-learn. Tied votes always go to the larger summed margin.
    max_support_vectors : int, default=None
        A limit on the number of support vectors, which makes training time linear in n_samples. The model is then
        approximate (`model_.budgeted`), unless the data is small and the exact model is within the limit.
    max_iter : int, default=-1
        The maximum number of solver steps for each binary problem, or -1 for no limit.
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
    support_ : ndarray of shape (n_SV,)
        The indices of the support vectors in X.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        The support vectors.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class.
    dual_coef_ : ndarray or sparse matrix
        The support vectors' coefficients, laid out as in LIBSVM.
    coef_ : ndarray of shape (n_problems, n_features)
        The weights. Available only with `kernel="linear"`.
    intercept_ : ndarray of shape (n_problems,)
        The intercepts.
    kkt_gap_ : float
        The largest KKT violation, in float64.
    n_iter_ : ndarray of shape (n_problems,)
        The number of solver steps for each binary problem.
    fit_status_ : int
        0 if the fit converged, else 1.
    shape_fit_ : tuple
        The shape of the training X.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The feature names, if X had column names.

    Examples
    --------
    >>> from svmd_solver import SVC
    >>> X = [[0, 0], [0, 1], [3, 3], [3, 4]]
    >>> model = SVC(C=10).fit(X, ["low", "low", "high", "high"])
    >>> model.predict([[0.5, 0.5], [4, 4]]).tolist()
    ['low', 'high']
    """

    _algorithm = "svc"

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        sigma: float | None = None,
        coef0: float = 0.0,
        tol: float = 1e-3,
        cache_size: float | None = None,
        shrinking: bool = True,
        probability: bool = False,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        random_state: Any = None,
        multiclass: str = "ovo",
        break_ties: bool = True,
        max_support_vectors: int | None = None,
        max_iter: int = -1,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        store_parameters(**locals())


class NuSVC(Classifier, KernelEstimator):
    """nu-support vector classification, a replacement for scikit-learn's NuSVC.

    It is SVC with `nu` in place of `C`.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the fraction of margin errors, and a lower bound on the fraction of support vectors.
    kernel : str or callable, default="rbf"
        "rbf", "linear", "poly", "sigmoid", "exponential", "laplacian", "tanimoto" or "precomputed"; or a function
        that returns the kernel matrix of two sets of rows.
    degree : int, default=3
        The degree of "poly".
    gamma : float, "scale" or "auto", default="scale"
        The kernel's coefficient. "scale" is 1 / (n_features * X.var()), and "auto" is 1 / n_features.
    sigma : float, default=None
        The width of "rbf", "exponential" or "laplacian", as an alternative to `gamma`.
    coef0 : float, default=0.0
        The constant term of "poly" and "sigmoid".
    tol : float, default=1e-3
        The stopping tolerance: the largest KKT violation, computed in float64 over all rows.
    cache_size : float, default=None
        The size of the kernel cache in MB. None means a quarter of the memory.
    shrinking : bool, default=True
        Ignored, for compatibility with scikit-learn. Shrinking is always on.
    probability : bool, default=False
        Whether to calibrate probabilities, by 5-fold cross-validation.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        Whether scores have a column for each class, or for each pair.
    random_state : int, default=None
        The seed of the calibration folds. None means 0.
    multiclass : "ovo" or "ovr", default="ovo"
        Whether to train one-vs-one or one-vs-rest.
    break_ties : bool, default=True
        Ignored, for compatibility with scikit-learn. Tied votes always go to the larger summed margin.
    max_iter : int, default=-1
        The maximum number of solver steps for each binary problem, or -1 for no limit.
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
    support_ : ndarray of shape (n_SV,)
        The indices of the support vectors in X.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        The support vectors.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class.
    dual_coef_ : ndarray or sparse matrix
        The support vectors' coefficients, laid out as in LIBSVM.
    coef_ : ndarray of shape (n_problems, n_features)
        The weights. Available only with `kernel="linear"`.
    intercept_ : ndarray of shape (n_problems,)
        The intercepts.
    kkt_gap_ : float
        The largest KKT violation, in float64.
    n_iter_ : ndarray of shape (n_problems,)
        The number of solver steps for each binary problem.
    fit_status_ : int
        0 if the fit converged, else 1.
    shape_fit_ : tuple
        The shape of the training X.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The feature names, if X had column names.

    Examples
    --------
    >>> from svmd_solver import NuSVC
    >>> X = [[0, 0], [0, 1], [3, 3], [3, 4]]
    >>> model = NuSVC(nu=0.5).fit(X, ["low", "low", "high", "high"])
    >>> model.predict([[0.5, 0.5], [4, 4]]).tolist()
    ['low', 'high']
    """

    _algorithm = "nu_svc"

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        sigma: float | None = None,
        coef0: float = 0.0,
        tol: float = 1e-3,
        cache_size: float | None = None,
        shrinking: bool = True,
        probability: bool = False,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        random_state: Any = None,
        multiclass: str = "ovo",
        break_ties: bool = True,
        max_iter: int = -1,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        store_parameters(**locals())


class SVR(RegressorMixin, KernelEstimator):
    """Epsilon-support vector regression, a replacement for scikit-learn's SVR.

    Parameters
    ----------
    C : float, default=1.0
        The regularization parameter. A larger value regularizes less, and fits the training data more closely.
    epsilon : float, default=0.1
        The half-width of the tube inside which an error has no loss.
    kernel : str or callable, default="rbf"
        "rbf", "linear", "poly", "sigmoid", "exponential", "laplacian", "tanimoto" or "precomputed"; or a function
        that returns the kernel matrix of two sets of rows.
    degree : int, default=3
        The degree of "poly".
    gamma : float, "scale" or "auto", default="scale"
        The kernel's coefficient. "scale" is 1 / (n_features * X.var()), and "auto" is 1 / n_features.
    sigma : float, default=None
        The width of "rbf", "exponential" or "laplacian", as an alternative to `gamma`.
    coef0 : float, default=0.0
        The constant term of "poly" and "sigmoid".
    tol : float, default=1e-3
        The stopping tolerance: the largest KKT violation, computed in float64 over all rows.
    cache_size : float, default=None
        The size of the kernel cache in MB. None means a quarter of the memory.
    shrinking : bool, default=True
        Ignored, for compatibility with scikit-learn. Shrinking is always on.
    max_support_vectors : int, default=None
        A limit on the number of support vectors, which makes training time linear in n_samples. The model is then
        approximate (`model_.budgeted`), unless the data is small and the exact model is within the limit.
    max_iter : int, default=-1
        The maximum number of solver steps, or -1 for no limit.
    n_jobs : int, default=None
        The number of threads for fitting and prediction. None means all cores. Results do not depend on it.
    verbose : int, default=False
        Whether to print progress.

    Attributes
    ----------
    support_ : ndarray of shape (n_SV,)
        The indices of the support vectors in X.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        The support vectors.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    dual_coef_ : ndarray or sparse matrix
        The support vectors' coefficients, laid out as in LIBSVM.
    coef_ : ndarray of shape (1, n_features)
        The weights. Available only with `kernel="linear"`.
    intercept_ : ndarray of shape (1,)
        The intercept.
    kkt_gap_ : float
        The largest KKT violation, in float64.
    n_iter_ : int
        The number of solver steps.
    fit_status_ : int
        0 if the fit converged, else 1.
    shape_fit_ : tuple
        The shape of the training X.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The feature names, if X had column names.

    Examples
    --------
    >>> from svmd_solver import SVR
    >>> X = [[0], [1], [2], [3]]
    >>> model = SVR(kernel="linear", C=10).fit(X, [0, 2, 4, 6])
    >>> round(float(model.predict([[1.5]])[0]), 1)
    3.0
    """

    _algorithm = "svr"

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        sigma: float | None = None,
        coef0: float = 0.0,
        tol: float = 1e-3,
        cache_size: float | None = None,
        shrinking: bool = True,
        max_support_vectors: int | None = None,
        max_iter: int = -1,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        store_parameters(**locals())


class NuSVR(RegressorMixin, KernelEstimator):
    """nu-support vector regression, a replacement for scikit-learn's NuSVR.

    It is SVR with an epsilon that leaves at most a fraction `nu` of the rows outside the tube.

    Parameters
    ----------
    C : float, default=1.0
        The regularization parameter. A larger value regularizes less, and fits the training data more closely.
    nu : float, default=0.5
        An upper bound on the fraction of margin errors, and a lower bound on the fraction of support vectors.
    kernel : str or callable, default="rbf"
        "rbf", "linear", "poly", "sigmoid", "exponential", "laplacian", "tanimoto" or "precomputed"; or a function
        that returns the kernel matrix of two sets of rows.
    degree : int, default=3
        The degree of "poly".
    gamma : float, "scale" or "auto", default="scale"
        The kernel's coefficient. "scale" is 1 / (n_features * X.var()), and "auto" is 1 / n_features.
    sigma : float, default=None
        The width of "rbf", "exponential" or "laplacian", as an alternative to `gamma`.
    coef0 : float, default=0.0
        The constant term of "poly" and "sigmoid".
    tol : float, default=1e-3
        The stopping tolerance: the largest KKT violation, computed in float64 over all rows.
    cache_size : float, default=None
        The size of the kernel cache in MB. None means a quarter of the memory.
    shrinking : bool, default=True
        Ignored, for compatibility with scikit-learn. Shrinking is always on.
    max_iter : int, default=-1
        The maximum number of solver steps, or -1 for no limit.
    n_jobs : int, default=None
        The number of threads for fitting and prediction. None means all cores. Results do not depend on it.
    verbose : int, default=False
        Whether to print progress.

    Attributes
    ----------
    support_ : ndarray of shape (n_SV,)
        The indices of the support vectors in X.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        The support vectors.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    dual_coef_ : ndarray or sparse matrix
        The support vectors' coefficients, laid out as in LIBSVM.
    coef_ : ndarray of shape (1, n_features)
        The weights. Available only with `kernel="linear"`.
    intercept_ : ndarray of shape (1,)
        The intercept.
    kkt_gap_ : float
        The largest KKT violation, in float64.
    n_iter_ : int
        The number of solver steps.
    fit_status_ : int
        0 if the fit converged, else 1.
    shape_fit_ : tuple
        The shape of the training X.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The feature names, if X had column names.

    Examples
    --------
    >>> from svmd_solver import NuSVR
    >>> X = [[0], [1], [2], [3]]
    >>> model = NuSVR(kernel="linear", C=10).fit(X, [0, 2, 4, 6])
    >>> round(float(model.predict([[1.5]])[0]), 1)
    3.0
    """

    _algorithm = "nu_svr"

    def __init__(
        self,
        *,
        C: float = 1.0,
        nu: float = 0.5,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        sigma: float | None = None,
        coef0: float = 0.0,
        tol: float = 1e-3,
        cache_size: float | None = None,
        shrinking: bool = True,
        max_iter: int = -1,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        store_parameters(**locals())


class OneClassSVM(OutlierMixin, KernelEstimator):
    """Outlier detection, a replacement for scikit-learn's OneClassSVM.

    It predicts 1 for an inlier and -1 for an outlier. At most a fraction `nu` of the training rows are outliers.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the fraction of margin errors, and a lower bound on the fraction of support vectors.
    kernel : str or callable, default="rbf"
        "rbf", "linear", "poly", "sigmoid", "exponential", "laplacian", "tanimoto" or "precomputed"; or a function
        that returns the kernel matrix of two sets of rows.
    degree : int, default=3
        The degree of "poly".
    gamma : float, "scale" or "auto", default="scale"
        The kernel's coefficient. "scale" is 1 / (n_features * X.var()), and "auto" is 1 / n_features.
    sigma : float, default=None
        The width of "rbf", "exponential" or "laplacian", as an alternative to `gamma`.
    coef0 : float, default=0.0
        The constant term of "poly" and "sigmoid".
    tol : float, default=1e-3
        The stopping tolerance: the largest KKT violation, computed in float64 over all rows.
    cache_size : float, default=None
        The size of the kernel cache in MB. None means a quarter of the memory.
    shrinking : bool, default=True
        Ignored, for compatibility with scikit-learn. Shrinking is always on.
    max_iter : int, default=-1
        The maximum number of solver steps, or -1 for no limit.
    n_jobs : int, default=None
        The number of threads for fitting and prediction. None means all cores. Results do not depend on it.
    verbose : int, default=False
        Whether to print progress.

    Attributes
    ----------
    support_ : ndarray of shape (n_SV,)
        The indices of the support vectors in X.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        The support vectors.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    dual_coef_ : ndarray or sparse matrix
        The support vectors' coefficients, laid out as in LIBSVM.
    coef_ : ndarray of shape (1, n_features)
        The weights. Available only with `kernel="linear"`.
    intercept_ : ndarray of shape (1,)
        The intercept.
    offset_ : ndarray of shape (1,)
        `score_samples` minus `decision_function`.
    kkt_gap_ : float
        The largest KKT violation, in float64.
    n_iter_ : int
        The number of solver steps.
    fit_status_ : int
        0 if the fit converged, else 1.
    shape_fit_ : tuple
        The shape of the training X.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The feature names, if X had column names.

    Examples
    --------
    >>> from svmd_solver import OneClassSVM
    >>> X = [[0, 0], [0, 1], [3, 3], [3, 4]]
    >>> model = OneClassSVM(nu=0.1).fit(X)
    >>> model.predict([[0, 1], [20, 20]]).tolist()
    [1, -1]
    """

    _algorithm = "one_class"

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        sigma: float | None = None,
        coef0: float = 0.0,
        tol: float = 1e-3,
        cache_size: float | None = None,
        shrinking: bool = True,
        max_iter: int = -1,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        store_parameters(**locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> OneClassSVM:
        """Fit the model. `y` is ignored."""
        return super().fit(X, None, sample_weight)

    @property
    def offset_(self) -> Array:
        """The threshold, (1,): `score_samples` minus `decision_function`."""
        return freeze_attribute(-self.intercept_)

    def decision_function(self, X: Any) -> Array:
        """Compute the scores, of shape (n_samples,), which are positive for inliers."""
        return cast(Array, self._predict(X, scores=True).scores)

    def score_samples(self, X: Any) -> Array:
        """Compute the scores without subtracting `offset_`."""
        return self.decision_function(X) + self.offset_
