"""The base classes of the scikit-learn estimators."""

import sys
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from svmd_solver.estimators.pickling import STORED_KEY, deserialize_fit, migrate_format_1_state, serialize_fit
from svmd_solver.formats import write_model_file
from svmd_solver.inputs import TrainingSet, as_matrix, check_sample_weight, create_training_set, encode_labels
from svmd_solver.kernels import LINEAR
from svmd_solver.models import Model, Prediction, Scorer
from svmd_solver.options import AlgorithmName, Options, parse_options
from svmd_solver.runtime import Array, Matrix, as_readonly, on_first_compilation
from svmd_solver.training import Fit, MergedDual, Progress, Support, start_background_compilation, train
from svmd_table.errors import InvalidInput

_OPTIONS = frozenset(Options.model_fields)
_FAST_PATH_TYPES = (np.ndarray, sparse.csr_array, sparse.csr_matrix)
_NEGLIGIBLE_WEIGHT = 1e-12  # Relative to the smallest positive weight.

KernelFunction = Callable[[Any, Any], Any]  # Maps two sets of rows to their kernel matrix.


def store_parameters(self: Any, **parameters: Any) -> None:
    """Store each `__init__` parameter unchanged under its own name, as scikit-learn requires."""
    vars(self).update(parameters)


def freeze_attribute(values: Matrix) -> Matrix:
    """Make a dense or sparse fitted attribute read-only, because a write would not reach the model."""
    if not sparse.issparse(values):
        return as_readonly(values)
    matrix = sparse.csr_array(values, copy=True)
    matrix.sum_duplicates()  # Or SciPy would sort it in place, even to read it.
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix


def _print_progress(progress: Progress) -> None:
    line = f"\r{progress.done} of {progress.total} problems, KKT gap {progress.kkt_gap:<9.3g}"
    print(line, end="\n" if progress.done == progress.total else "", flush=True)


def _handle_first_compilation() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("svmd: compiling for this processor. It takes some seconds, and only happens once.", file=sys.stderr)
    start_background_compilation()


on_first_compilation(_handle_first_compilation)


def _reject_masked_values(name: str, values: Any) -> None:
    """Raise InvalidInput for a masked value, which scikit-learn's validation would silently unmask."""
    if isinstance(values, np.ndarray) and type(values) is not np.ndarray and np.ma.is_masked(values):
        row = int(np.argwhere(np.atleast_1d(np.ma.getmaskarray(values)))[0, 0])
        raise InvalidInput.from_row(row, f"{name} has a masked value", "; fill it, or drop the row")


def _has_probability(estimator: Any) -> Any:
    """Return the `probability` parameter. scikit-learn 1.9's default, "deprecated", counts as False."""
    return estimator.probability != "deprecated" and estimator.probability


def _add_weight_to_empty_classes(y: Array, sample_weight: Any) -> Array:
    """Return the sample weights, with a negligible one added to each class whose weights are all zero.

    A bootstrap sample can miss a class, and an ensemble requires the model to keep that class's column.
    """
    weights = check_sample_weight(sample_weight, len(y))
    if weights.all():
        return weights
    codes = encode_labels(y)[1]
    first_rows = np.unique(codes, return_index=True)[1]
    weights = weights.copy()
    weights[first_rows[np.bincount(codes, weights) == 0]] = _NEGLIGIBLE_WEIGHT * weights[weights > 0].min()
    return weights


class Estimator(BaseEstimator):
    """Fitting, predicting and pickling, for any algorithm."""

    _algorithm: ClassVar[AlgorithmName]
    n_jobs: int | None
    verbose: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = getattr(self, "kernel", None) == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def _parse_options(self) -> Options:
        parameters = {name: value for name, value in vars(self).items() if name in _OPTIONS}
        if isinstance(parameters.get("random_state"), np.random.RandomState):
            parameters["random_state"] = parameters["random_state"].randint(2**31)
        if "probability" in parameters:
            parameters["probability"] = _has_probability(self)
        if callable(parameters.get("kernel")):
            parameters["kernel"] = "precomputed"
        return parse_options(parameters | {"algorithm": self._algorithm})

    def _validate_rows(self, X: Any, reset: bool) -> Matrix:
        # scikit-learn's checks take longer than a small fit, and a plain array needs none of them.
        is_float_array = type(X) in _FAST_PATH_TYPES and X.ndim == 2 and X.size and X.dtype.kind == "f"
        if is_float_array and not hasattr(self, "feature_names_in_") and (reset or X.shape[1] == self.n_features_in_):
            self.n_features_in_: int = X.shape[1]
            return X
        _reject_masked_values("X", X)
        # as_matrix names the row and column of a NaN, which scikit-learn's own check does not.
        X = as_matrix(X) if is_float_array else X
        dtypes = [np.float64, np.float32]
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=dtypes, ensure_all_finite=False)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. With `kernel="precomputed"`, their kernel, of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
            The class labels, or the continuous target for regression.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's cost. A row with weight zero is ignored.

        Returns
        -------
        self
            The fitted estimator. If the solver stalls or reaches `max_iter`, there is a ConvergenceWarning.
        """
        options = self._parse_options()
        X = self._validate_rows(X, reset=True)
        _reject_masked_values("y", y)
        _reject_masked_values("sample_weight", sample_weight)
        is_plain_vector = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c"
        y = y if y is None or is_plain_vector else column_or_1d(y, warn=True)
        if options.is_classification and sample_weight is not None and np.shape(y) == X.shape[:1]:
            sample_weight = _add_weight_to_empty_classes(y, sample_weight)
        data = create_training_set(X, y, sample_weight, options)
        fit = train(data, options, _print_progress if self.verbose else None)
        self._set_model(fit.model)
        self._set_fitted_attributes(fit, data)
        self.kkt_gap_ = fit.model.kkt_gap
        if options.is_classification:
            self.class_weight_ = as_readonly(data.targets.class_weights)
        if not fit.converged:
            warnings.warn(fit.describe_nonconvergence(), ConvergenceWarning, stacklevel=2)
        return self

    def _set_model(self, model: Model) -> None:
        self._scorer = Scorer(model)
        self.model_ = model

    def _set_fitted_attributes(self, fit: Fit, data: TrainingSet) -> None:
        """Set the fitted attributes that are specific to the subclass."""
        raise NotImplementedError

    @property
    def intercept_(self) -> Array:
        """The intercepts, (n_problems,). This is the model's own array, so writing to it changes the scores."""
        return self.model_.intercepts

    def _predict(self, X: Any, scores: bool = False) -> Prediction:
        if "model_" not in vars(self):
            check_is_fitted(self, "model_")
        is_pairwise = getattr(self, "decision_function_shape", None) == "ovo"
        X = self._validate_rows(X, reset=False)
        return self._scorer.predict(X, scores=scores, pair_margins=is_pairwise, n_jobs=self.n_jobs)

    def predict(self, X: Any) -> Array:
        """Predict a label, or for regression a number, for each row of X.

        A classifier returns the most probable class, or without probabilities the one with the highest score.
        """
        y_pred = self._predict(X).y_pred
        return self.model_.decode_labels(y_pred)

    def to_bytes(self) -> bytes:
        """Serialize the fitted model in svmd's file format, which a server can import."""
        check_is_fitted(self, "model_")
        if callable(getattr(self, "kernel", None)):
            raise InvalidInput("a model file cannot hold a kernel that is a Python function; pickle the estimator")
        return write_model_file(self.model_)

    def __getstate__(self) -> dict[str, Any]:
        """Return the parameters, the fitted attributes and the model file. None of them names an svmd class."""
        state = dict(super().__getstate__())
        for name in ("_scorer", "_dual", "_support"):
            state.pop(name, None)
        if model := state.pop("model_", None):
            state[STORED_KEY] = serialize_fit(model, getattr(self, "_support", None))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_format_1_state(state) if "model_" in state else dict(state)
        stored = state.pop(STORED_KEY, None)
        super().__setstate__(vars(type(self)()) | state)  # Parameters that are newer than the pickle get defaults.
        if stored is not None:
            model, support = deserialize_fit(stored)
            self._set_model(model)
            if support is not None:
                self.__dict__["_support"] = support
        if "class_weight_" in state:
            self.class_weight_ = as_readonly(state["class_weight_"])


class Classifier(ClassifierMixin, Estimator):
    """The base class of the classifiers."""

    def __getattr__(self, name: str) -> Any:
        if name in ("predict_proba", "predict_log_proba"):  # available_if's own error does not name the option.
            raise AttributeError(f"{name} needs a model trained with probability=True")
        return object.__getattribute__(self, name)

    @property
    def classes_(self) -> Array:
        """The sorted labels. This is the model's own array, so writing to it renames the classes."""
        return self.model_.classes

    def decision_function(self, X: Any) -> Array:
        """Compute the decision scores.

        For two classes the shape is (n_samples,), and a positive score means the second class. Otherwise there is a
        column for each class, or with `decision_function_shape="ovo"` for each pair.
        """
        return cast(Array, self._predict(X, scores=True).scores)

    @available_if(_has_probability)
    def predict_proba(self, X: Any) -> Array:
        """Compute probabilities of shape (n_samples, n_classes), ordered as `classes_`. Needs `probability=True`."""
        probabilities = self._predict(X).probabilities
        if probabilities is None:
            raise AttributeError("this model was fitted before probability=True was set; fit it again")
        return probabilities

    @available_if(_has_probability)
    def predict_log_proba(self, X: Any) -> Array:
        """Compute the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


def _to_libsvm_dual_coef(beta: Matrix, codes: Array, class_count: int) -> Matrix:
    """Convert one-vs-one beta to LIBSVM's layout, where row r has the coefficients against the r-th other class."""
    entries = beta.tocoo()
    first, second = (side[entries.row] for side in np.triu_indices(class_count, 1))
    rows = np.where(codes[entries.col] == first, second - 1, first)
    return sparse.csr_array((entries.data, (rows, entries.col)), (class_count - 1, len(codes)))


class KernelEstimator(Estimator):
    """The base class of the estimators with support vectors. Their attributes are computed on first access."""

    kernel: str | KernelFunction

    def _validate_rows(self, X: Any, reset: bool) -> Matrix:
        """A callable kernel receives the rows unchanged, whatever their type. The model sees only its values."""
        if not callable(self.kernel):
            return super()._validate_rows(X, reset)
        if reset:
            self._training_rows = X
        if len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, reset=reset, skip_check_array=True)
        values = self.kernel(X, self._training_rows)
        return np.asarray(values.toarray() if sparse.issparse(values) else values)

    def _set_fitted_attributes(self, fit: Fit, data: TrainingSet) -> None:
        self.n_iter_ = fit.steps if fit.model.options.is_classification else int(fit.steps[0])
        self.fit_status_ = 0 if fit.converged else 1
        self.shape_fit_ = data.X.shape
        self._dual = cast(MergedDual, fit.dual)
        self.__dict__.pop("_support", None)

    @cached_property
    def _support(self) -> Support:
        check_is_fitted(self, "model_")
        return self._dual.to_support()

    @property
    def _fitted_on_sparse(self) -> bool:
        return bool(sparse.issparse(self._support.vectors))

    @property
    def _gamma(self) -> float:
        """The resolved gamma. Tools that convert scikit-learn's models read it under this name."""
        return self.model_.kernel.gamma

    @property
    def support_(self) -> Array:
        """The indices of the support vectors in X, grouped by class."""
        return as_readonly(self._support.rows.astype(np.int32))

    @property
    def support_vectors_(self) -> Matrix:
        """The support vectors. Empty for a precomputed kernel."""
        vectors = self._support.vectors[self._support.vector_indices]
        return freeze_attribute(vectors.astype(np.float64, copy=False) if vectors.shape[1] else np.empty((0, 0)))

    @property
    def n_support_(self) -> Array:
        """The number of support vectors in each class."""
        counts = np.bincount(self._support.codes, minlength=len(getattr(self, "classes_", [0])))
        return as_readonly(counts.astype(np.int32))

    @property
    def dual_coef_(self) -> Matrix:
        """The dual coefficients in LIBSVM's layout, (n_classes - 1, n_support_vectors). Sparse if X was."""
        beta = self._support.beta
        class_count = len(self.model_.classes)
        if class_count > 2 and self.model_.options.multiclass == "ovo":
            beta = _to_libsvm_dual_coef(beta, self._support.codes, class_count)
        return freeze_attribute(beta if self._fitted_on_sparse else beta.toarray())

    @property
    def coef_(self) -> Matrix:
        """The weights of a linear kernel, (n_problems, n_features); sparse if X was."""
        model = self.model_
        if model.kernel.kind != LINEAR:
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = model.vectors if model.coefs is None else model.coefs @ model.vectors
        if self._fitted_on_sparse:
            return freeze_attribute(sparse.csr_array(weights, dtype=np.float64))
        return freeze_attribute(weights.toarray() if sparse.issparse(weights) else weights)
