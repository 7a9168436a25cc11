"""Serialization of a fitted estimator's arrays, without importing scikit-learn or the solver. Nothing is pickled."""

from typing import Any

import numpy as np

from svmd.v1 import model_pb2 as pb
from svmd.wire.arrays import write_array
from svmd.wire.options import write_options
from svmd.wire.rows import write_rows
from svmd_table import Csr, as_labels, as_rows
from svmd_table.errors import InvalidInput

_ALGORITHM_BY_CLASS_NAME = {
    "SVC": "svc",
    "NuSVC": "nu_svc",
    "SVR": "svr",
    "NuSVR": "nu_svr",
    "OneClassSVM": "one_class",
    "LinearSVC": "linear_svc",
    "LinearSVR": "linear_svr",
}
_KERNEL_OPTIONS = ["kernel", "degree", "coef0", "tol"]
_OPTIONS_BY_ALGORITHM = {
    "svc": [*_KERNEL_OPTIONS, "C", "class_weight", "decision_function_shape"],
    "nu_svc": [*_KERNEL_OPTIONS, "nu", "decision_function_shape"],
    "svr": [*_KERNEL_OPTIONS, "C", "epsilon"],
    "nu_svr": [*_KERNEL_OPTIONS, "C", "nu"],
    "one_class": [*_KERNEL_OPTIONS, "nu"],
    "linear_svc": ["C", "class_weight", "loss", "penalty", "tol", "fit_intercept", "intercept_scaling"],
    "linear_svr": ["C", "epsilon", "loss", "tol", "fit_intercept", "intercept_scaling"],
}


def is_table_estimator(estimator: Any) -> bool:
    return any(base.__name__ in ("TableClassifier", "TableRegressor") for base in type(estimator).__mro__)


def _write_scaler(message: pb.FittedArrays, scaler: Any) -> None:
    if type(scaler).__name__ == "StandardScaler":
        shift = scaler.mean_ if scaler.with_mean else np.zeros(scaler.n_features_in_)
        factor = 1 / scaler.scale_ if scaler.with_std else np.ones(scaler.n_features_in_)
    else:
        shift = -scaler.min_ / scaler.scale_
        factor = scaler.scale_
    write_array(message.shift, shift)
    write_array(message.factor, factor)


def _write_linear_svm(message: pb.FittedArrays, svm: Any) -> None:
    weights = as_rows(svm.coef_.reshape(-1, svm.n_features_in_))
    write_rows(message.vectors, weights)
    write_array(message.intercepts, np.zeros(weights.shape[0]) + svm.intercept_)


def _write_kernel_svm(message: pb.FittedArrays, svm: Any) -> None:
    write_options(message.options, {"gamma": svm._gamma})
    if svm.kernel == "precomputed":  # Each support vector is a one-hot row that selects its training sample.
        count = len(svm.support_)
        write_rows(
            message.vectors, Csr(np.ones(count), svm.support_, np.arange(count + 1), (count, svm.n_features_in_))
        )
    else:
        write_rows(message.vectors, as_rows(svm.support_vectors_))
    sign = -1 if len(getattr(svm, "classes_", ())) == 2 else 1  # scikit-learn negates LIBSVM's signs for two classes.
    dual_coefs = svm.dual_coef_.toarray() if hasattr(svm.dual_coef_, "toarray") else svm.dual_coef_
    write_array(message.coefs, sign * dual_coefs)
    write_array(message.intercepts, sign * svm.intercept_)
    write_array(message.counts, svm.n_support_)
    write_array(message.sigmoids, np.concatenate([getattr(svm, "_probA", []), getattr(svm, "_probB", [])]))


def _write_calibration(message: pb.FittedArrays, calibrated: Any) -> Any:
    """Write the sigmoids of a CalibratedClassifierCV, and return the estimator that they calibrate."""
    classifiers = getattr(calibrated, "calibrated_classifiers_", None)
    if classifiers is None:
        raise InvalidInput("this CalibratedClassifierCV has not been fitted")
    if len(classifiers) > 1 or calibrated.method != "sigmoid" or message.HasField("class_sigmoids"):
        raise InvalidInput('svmd can store one CalibratedClassifierCV, with ensemble=False and method="sigmoid"')
    (classifier,) = classifiers
    # From 1.10, scikit-learn calibrates an estimator's probabilities, if it has them, instead of its scores.
    if hasattr(classifier.estimator, "predict_proba"):
        raise InvalidInput("svmd can store the calibration of an SVM's scores; fit the SVM without probability=True")
    sigmoids = [[calibrator.a_, calibrator.b_] for calibrator in classifier.calibrators]
    write_array(message.class_sigmoids, np.array(sigmoids, float))
    return classifier.estimator


def _flatten_steps(message: pb.FittedArrays, name: str, estimator: Any) -> list[tuple[str, Any]]:
    """Unwrap pipelines and meta-estimators into named steps, without passthroughs. Write any calibration found."""
    if type(estimator).__name__ == "CalibratedClassifierCV":
        return _flatten_steps(message, name, _write_calibration(message, estimator))
    if type(estimator).__name__ == "FrozenEstimator":
        return _flatten_steps(message, name, estimator.estimator)
    if hasattr(estimator, "steps"):
        return [step for inner_name, inner in estimator.steps for step in _flatten_steps(message, inner_name, inner)]
    return [] if name and (estimator is None or estimator == "passthrough") else [(name, estimator)]


def _describe_step(name: str, step: Any) -> str:
    return type(step).__name__ + (f" (the step {name!r:.80})" if name else "")


def _validate_steps(steps: list[tuple[str, Any]]) -> None:
    *transformers, (svm_name, svm) = steps or [("", None)]
    if is_table_estimator(svm):
        raise InvalidInput(
            f"svmd can store a {type(svm).__name__} only on its own, not in a pipeline or meta-estimator"
        )
    if type(svm).__name__ not in _ALGORITHM_BY_CLASS_NAME:
        supported = ", ".join([*_ALGORITHM_BY_CLASS_NAME, "TableClassifier", "TableRegressor"])
        raise InvalidInput(f"svmd can store one of {supported}, but not {_describe_step(svm_name, svm)}")
    if callable(getattr(svm, "kernel", None)):
        raise InvalidInput("svmd cannot store a kernel that is a Python function")
    for index, (name, step) in enumerate(transformers):
        if index or type(step).__name__ not in ("StandardScaler", "MinMaxScaler") or getattr(step, "clip", False):
            raise InvalidInput(
                "before the SVM, svmd can store one StandardScaler, or one MinMaxScaler without clip, "
                f"but not this {_describe_step(name, step)}"
            )
    for name, step in steps:
        if not hasattr(step, "intercept_" if step is svm else "n_features_in_"):
            raise InvalidInput(f"this {_describe_step(name, step)} has not been fitted")


def serialize_estimator(estimator: Any) -> bytes:
    """Serialize a fitted SVM, optionally after a scaler, as a `FittedArrays` message."""
    message = pb.FittedArrays()
    named_steps = _flatten_steps(message, "", estimator)
    _validate_steps(named_steps)
    steps = [step for _, step in named_steps]
    svm = steps[-1]
    has_pairwise_scores = getattr(svm, "decision_function_shape", "") == "ovo" and len(svm.classes_) > 2
    if has_pairwise_scores and message.HasField("class_sigmoids"):
        raise InvalidInput('a calibrated SVM needs a score for each class: decision_function_shape="ovr"')
    message.names.extend(getattr(steps[0], "feature_names_in_", ()))
    if len(steps) == 2:
        _write_scaler(message, steps[0])
    if hasattr(svm, "to_bytes"):  # An estimator from svmd_solver.
        message.svmd_file = svm.to_bytes()
        return message.SerializeToString()
    algorithm = _ALGORITHM_BY_CLASS_NAME[type(svm).__name__]
    options = {name: getattr(svm, name) for name in _OPTIONS_BY_ALGORITHM[algorithm]}
    write_options(message.options, options | {"algorithm": algorithm})
    write_array(message.classes, as_labels(getattr(svm, "classes_", []), "classes_"))
    if algorithm.startswith("linear"):
        _write_linear_svm(message, svm)
    else:
        _write_kernel_svm(message, svm)
    return message.SerializeToString()
