"""svmd's model file: safetensors with a JSON header. docs/model-format.md specifies it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr, ValidationError
from safetensors import SafetensorError
from scipy import sparse

from svmd_solver.errors import ModelFileError
from svmd_solver.inputs import MAX_CLASSES, as_matrix
from svmd_solver.kernels import LINEAR, PRECOMPUTED, Kernel
from svmd_solver.models import Correction, Decision, LogOddsCurve, Model, count_problems
from svmd_solver.options import Finite, NonNegative, Positive, parse_options
from svmd_solver.runtime import Array, Matrix
from svmd_table.errors import InvalidInput

MODEL_FORMAT = 3  # The format that is written. Every earlier one is read.
_FEATURES = "features"  # The tensor that holds long features as JSON, and the prefix of those that hold their arrays.
_TENSOR_KEY = "$tensor"  # In the features, {"$tensor": NAME} stands for an array.
_MAX_HEADER_FEATURES_LENGTH = 1 << 20  # In characters. Longer features leave the header, which is limited to 100 MB.
_FLOATS = (np.float32, np.float64)
_INTEGERS = (np.int32, np.int64)
_Int64 = Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)]
_Size = Annotated[StrictInt, Field(ge=0, lt=2**62)]


class _StoredDecision(BaseModel):
    model_config = ConfigDict(extra="forbid")

    class_weights: tuple[Positive, ...]
    positive: _Size | None
    threshold: Annotated[float, Field(gt=0, lt=1)] | None


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int
    options: dict[str, Any]
    gamma: NonNegative
    classes: list[StrictBool] | list[_Int64] | list[StrictStr] | list[Finite]
    shape: tuple[_Size, _Size]
    kkt_gap: NonNegative
    open_width: StrictBool
    libsvm_lines: tuple[Annotated[str, Field(pattern=r"^(probA|prob_density_marks)( [-+.0-9e]+)+$")], ...]
    features: dict[str, Any] | None
    decision: _StoredDecision | None = None
    sigmoids_by_class: StrictBool = False
    budgeted: StrictBool = False
    probability_exponent: Positive = 1.0


def _compute_checksum(header: str, tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(f"\n{name} {tensors[name].dtype} {list(tensors[name].shape)}\n".encode())
        digest.update(tensors[name].ravel().data)
    return digest.hexdigest()


def _to_tensors(name: str, matrix: Matrix | None) -> dict[str, Array]:
    """Return a matrix's tensors: one if it is dense, three if it is sparse, and none if it is None."""
    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix).sorted_indices()
        return {f"{name}.values": matrix.data, f"{name}.columns": matrix.indices, f"{name}.starts": matrix.indptr}
    return {} if matrix is None else {name: matrix}


def _encode_features(features: dict[str, Any] | None) -> tuple[dict[str, Any] | None, dict[str, Array]]:
    """Split the features into the part for the header, and tensors for the rest."""
    tensors: dict[str, Array] = {}

    def add_tensor(array: Array) -> dict[str, str]:
        name = f"{_FEATURES}.{len(tensors)}"
        tensors[name] = array
        return {_TENSOR_KEY: name}

    text = json.dumps(features, default=add_tensor)
    if len(text) <= _MAX_HEADER_FEATURES_LENGTH:
        return json.loads(text), tensors
    return None, tensors | {_FEATURES: np.frombuffer(text.encode(), np.uint8)}


def _read_features(header_features: dict[str, Any] | None, tensors: dict[str, Array]) -> Any:
    """Decode the features, and remove their arrays from `tensors`."""

    def resolve_tensor(json_object: dict[str, Any]) -> Any:
        if _TENSOR_KEY not in json_object:
            return json_object
        return _pop_tensor(tensors, str(json_object[_TENSOR_KEY]), None, _FLOATS + _INTEGERS)

    is_in_tensor = header_features is None and _FEATURES in tensors
    text = tensors.pop(_FEATURES).tobytes() if is_in_tensor else json.dumps(header_features)
    features = json.loads(text, object_hook=resolve_tensor)
    if not isinstance(features, dict | None):
        raise ValueError("its features are not an object")
    return features


def write_model_file(model: Model, features: dict[str, Any] | None = None) -> bytes:
    """Serialize a model. `features` describes the preprocessing, if any, as JSON values and flat numeric arrays."""
    features, tensors = _encode_features(features)
    header = json.dumps(
        {
            "format": MODEL_FORMAT,
            "options": model.options.to_dict(),
            "gamma": model.kernel.gamma,
            "classes": model.classes.tolist(),
            "shape": model.vectors.shape,
            "kkt_gap": model.kkt_gap,
            "open_width": model.open_width,
            "libsvm_lines": model.libsvm_lines,
            "features": features,
            **({} if model.decision == Decision() else {"decision": model.decision._asdict()}),
            **{flag: True for flag in ("sigmoids_by_class", "budgeted") if getattr(model, flag)},
            **({} if model.correction.exponent == 1 else {"probability_exponent": model.correction.exponent}),
        }
    )
    if (curve := model.correction.curve) is not None:
        tensors |= {"curve.knots": curve.knots, "curve.offsets": curve.offsets}
    for name in ("vectors", "coefs", "intercepts", "sigmoids"):
        tensors |= _to_tensors(name, getattr(model, name))
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    # One entry, because safetensors writes several in an order that changes from run to run.
    return safetensors.numpy.save(tensors, {"svmd": f"{_compute_checksum(header, tensors)} {header}"})


def _pop_tensor(tensors: dict[str, Array], name: str, shape: tuple[int, ...] | None, dtypes: tuple[type, ...]) -> Array:
    """Remove a tensor and validate it. If `shape` is None, it must be one-dimensional."""
    if name not in tensors:
        raise ValueError(f"it has no {name}")
    tensor = tensors.pop(name)
    if tensor.dtype not in dtypes or (tensor.ndim != 1 if shape is None else tensor.shape != shape):
        raise ValueError(f"{name} has the wrong type or shape: {tensor.dtype} {tensor.shape}")
    if not np.isfinite(tensor).all():
        raise ValueError(f"{name} is not finite")
    return tensor


def _read_matrix(tensors: dict[str, Array], name: str, shape: tuple[int, int], dtypes: tuple[type, ...]) -> Matrix:
    if name == "vectors" and name in tensors:
        return as_matrix(_pop_tensor(tensors, name, shape, dtypes))
    values = _pop_tensor(tensors, f"{name}.values", None, dtypes)
    columns = _pop_tensor(tensors, f"{name}.columns", values.shape, _INTEGERS)
    starts = _pop_tensor(tensors, f"{name}.starts", (shape[0] + 1,), _INTEGERS)
    return as_matrix(sparse.csr_array((values, columns, starts), shape))


def to_label_array(labels: list[Any]) -> Array:
    """Convert labels to the array type that a loaded model uses."""
    return np.array(labels, object if labels and isinstance(labels[0], str) else None)


def _read_decision(stored: _StoredDecision | None, class_count: int) -> Decision:
    if stored is None:
        return Decision()
    has_positive = stored.positive is not None and stored.positive < class_count
    if len(stored.class_weights) not in (0, class_count) or has_positive != (stored.threshold is not None):
        raise ValueError("its decision does not match its classes")
    return Decision(class_weights=stored.class_weights, positive=stored.positive, threshold=stored.threshold)


def _read_correction(exponent: float, tensors: dict[str, Array], class_count: int) -> Correction:
    if exponent != 1 and class_count <= 2:
        raise ValueError(f"probability_exponent needs more than 2 classes, but the model has {class_count}")
    if class_count != 2 or "curve.knots" not in tensors:
        return Correction(exponent=exponent)
    knots = _pop_tensor(tensors, "curve.knots", None, (np.float64,))
    offsets = _pop_tensor(tensors, "curve.offsets", knots.shape, (np.float64,))
    if len(knots) < 2 or (np.diff(knots) <= 0).any() or (np.diff(knots + offsets) <= 0).any():
        raise ValueError("curve.knots, and their sums with curve.offsets, must be 2 or more increasing values")
    return Correction(curve=LogOddsCurve(knots=knots, offsets=offsets))


def _read_model(header: _Header, tensors: dict[str, Array]) -> Model:
    options = parse_options(header.options)
    classes = to_label_array(header.classes)
    if not options.is_classification:
        if header.classes != ([] if options.is_regression else [-1, 1]):
            raise ValueError(f"its classes do not match the algorithm {options.algorithm}")
    elif not 2 <= len(classes) <= MAX_CLASSES or not (classes[:-1] < classes[1:]).all():
        raise ValueError(f"its classes must be sorted, distinct, and from 2 to {MAX_CLASSES} in number")
    problem_count = count_problems(len(classes), options.multiclass)
    vector_count, width = header.shape
    vectors = _read_matrix(tensors, "vectors", header.shape, _FLOATS)
    coefs = None
    if "coefs.values" in tensors and not options.is_precomputed:
        coefs = _read_matrix(tensors, "coefs", (problem_count, vector_count), (np.float64,))
    elif vector_count != problem_count or options.family.kind not in (LINEAR, PRECOMPUTED):
        raise ValueError("it has no coefs, and its vectors are not a linear model's weights")
    intercepts = _pop_tensor(tensors, "intercepts", (problem_count,), (np.float64,))
    sigmoid_count = count_problems(len(classes), "ovr") if header.sigmoids_by_class else problem_count
    sigmoids = _pop_tensor(tensors, "sigmoids", (sigmoid_count, 2), (np.float64,)) if options.probability else None
    correction = _read_correction(header.probability_exponent, tensors, len(classes))
    if tensors:
        raise ValueError(f"it has an unexpected tensor, {next(iter(tensors))!r:.40}")
    if not width:
        raise ValueError("it has no features")
    return Model(
        options=options,
        kernel=Kernel(kind=options.family.kind, gamma=header.gamma, coef0=options.coef0, degree=options.degree),
        classes=classes,
        vectors=vectors,
        coefs=coefs,
        intercepts=intercepts,
        sigmoids=sigmoids,
        kkt_gap=header.kkt_gap,
        decision=_read_decision(header.decision, len(classes)),
        correction=correction,
        sigmoids_by_class=header.sigmoids_by_class,
        budgeted=header.budgeted,
        open_width=header.open_width,
        libsvm_lines=header.libsvm_lines,
    )


def _read_metadata(data: bytes) -> str:
    """Return the checksum and the JSON header, separated by a space."""
    return str(json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["svmd"])


def read_format_number(data: bytes) -> int:
    """Read the format number of a file that `read_model_file` has accepted."""
    return int(json.loads(_read_metadata(data).split(" ", 1)[1])["format"])


def read_model_file(data: bytes) -> tuple[Model, dict[str, Any] | None]:
    """Return the model and its features. Everything is validated, so `data` may be untrusted."""
    try:
        tensors = safetensors.numpy.load(data)
        checksum, text = _read_metadata(data).split(" ", 1)
        version = json.loads(text)["format"]
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ModelFileError(f"this is not a complete svmd model file ({error!s:.200})") from None
    if version not in range(1, MODEL_FORMAT + 1):
        raise ModelFileError(
            f"the model file has format {version!r:.20}, but this svmd reads up to {MODEL_FORMAT}; upgrade svmd"
        )
    if checksum != _compute_checksum(text, tensors):
        raise ModelFileError("the model file is damaged: its checksum does not match its contents")
    try:
        header = _Header.model_validate_json(text)
        features = _read_features(header.features, tensors)
        return _read_model(header, tensors), features
    except ValidationError as error:
        detail = error.errors()[0]
        raise ModelFileError(f"the model file's header is invalid: {detail['loc'][:1]}: {detail['msg']}") from None
    except (InvalidInput, ValueError, RecursionError) as error:
        raise ModelFileError(f"the model file is inconsistent: {error}") from None
