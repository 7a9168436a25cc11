"""Imports and exports models: svmd and LIBSVM model files, ONNX files, and the arrays of a fitted estimator."""

from dataclasses import replace

import numpy as np
from google.protobuf.message import DecodeError

from svmd.v1.model_pb2 import FittedArrays, Version
from svmd.wire.arrays import read_array
from svmd.wire.options import read_options
from svmd.wire.rows import read_rows
from svmd_server.converters import to_version_message
from svmd_server.registry import compute_file_digest
from svmd_solver.formats import (
    LibsvmArrays,
    from_libsvm_arrays,
    is_liblinear_file,
    read_format_number,
    read_libsvm_file,
    read_model_file,
    write_libsvm_file,
)
from svmd_solver.inputs import as_matrix
from svmd_solver.models import NO_CORRECTION, Decision, Model
from svmd_solver.options import parse_options
from svmd_solver.pipeline import Pipeline, serialize_pipeline, to_onnx, to_solver_rows
from svmd_solver.preprocessing import Preprocessor, Scaling
from svmd_table import Array, Table
from svmd_table.errors import InvalidInput

# Tags that tell the command how to read LIBSVM files for a model.
_FIRST_INDEX_TAG = "file.first_index"
_ORIGIN_TAG = "file.model"


def _read_floats(message: FittedArrays, name: str) -> Array:
    return read_array(getattr(message, name), name).astype(np.float64)


def _build_model(message: FittedArrays) -> Model:
    """Build the model of a scikit-learn estimator, whose arrays have LIBSVM's layout."""
    options = parse_options(read_options(message.options))
    rows = read_rows(message.vectors)
    if isinstance(rows, Table):
        raise ValueError("vectors must be a matrix, not a table")
    classes = read_array(message.classes, "classes")
    vectors = to_solver_rows(rows)
    intercepts = _read_floats(message, "intercepts")
    if options.is_liblinear_algorithm:
        return Model(
            options=options,
            kernel=options.create_kernel(1, 1.0),
            classes=classes,
            vectors=as_matrix(vectors),
            coefs=None,
            intercepts=intercepts,
            sigmoids=None,
            kkt_gap=0.0,
        )
    coefs = _read_floats(message, "coefs").reshape(max(1, len(classes) - 1), -1)
    sigmoids = _read_floats(message, "sigmoids")
    counts = read_array(message.counts, "counts").astype(np.int64)
    arrays = LibsvmArrays(
        labels=classes,
        counts=counts,
        vectors=vectors,
        coefs=coefs,
        rho=-intercepts,
        sigmoids=sigmoids.reshape(2, -1).T if len(sigmoids) and options.is_classification else None,
    )
    return from_libsvm_arrays(options, arrays)


def _add_calibration(model: Model, sigmoids: Array) -> Model:
    """Return `model` with the sigmoids of a CalibratedClassifierCV."""
    return replace(
        model,
        options=model.options.model_copy(update={"probability": True}),
        sigmoids=-sigmoids.reshape(-1, 2),
        sigmoids_by_class=len(model.classes) > 2 and model.options.multiclass == "ovo",
        correction=NO_CORRECTION,
        decision=Decision(),
    )


def _convert_fitted_arrays(data: bytes) -> bytes:
    """Convert a serialized FittedArrays message to the contents of a model file."""
    try:
        message = FittedArrays.FromString(data)
        preprocessor = Preprocessor()
        model = read_model_file(message.svmd_file)[0] if message.svmd_file else _build_model(message)
        if message.HasField("class_sigmoids"):
            model = _add_calibration(model, _read_floats(message, "class_sigmoids"))
        if message.HasField("factor"):
            scaling = Scaling(shift=_read_floats(message, "shift"), factor=_read_floats(message, "factor"))
            preprocessor = Preprocessor(scale="given", scaling=scaling)
        return serialize_pipeline(model, preprocessor.model_copy(update={"names": message.names[:]}))
    except (DecodeError, ValueError) as error:
        raise InvalidInput(f"the estimator's arrays do not form a valid model: {error!s:.300}") from None


def import_model_file(data: bytes, format: str) -> tuple[bytes, Version]:
    """Convert `data` from `format` to an svmd model file, validate that, and return it with its description."""
    if is_liblinear_file(data):
        raise InvalidInput(
            'this is a LIBLINEAR model file, which svmd does not read; train it again with algorithm="linear_svc"'
        )
    if format == "libsvm":
        model, first_index = read_libsvm_file(data)
        data = serialize_pipeline(model, Preprocessor(tags={_FIRST_INDEX_TAG: str(first_index), _ORIGIN_TAG: "libsvm"}))
    elif format == "arrays":
        data = _convert_fitted_arrays(data)
    elif format not in ("", "svmd"):
        raise InvalidInput(f'the format is {format!r:.40}, but must be "svmd" or "libsvm"')
    elif data.lstrip().startswith(b"svm_type"):
        raise InvalidInput('this is a LIBSVM model file; import it with the format "libsvm"')
    pipeline = Pipeline.from_bytes(data)
    pipeline.warm_up()
    version = to_version_message(pipeline.model, pipeline.preprocessor, len(data))
    version.file_digest = compute_file_digest(data)
    version.format = read_format_number(data)
    if pipeline.model.libsvm_lines:
        version.hints.append(
            "svmd predicts probabilities only for classifiers; this model's probability parameters are kept for export"
        )
    return data, version


def _describe_preprocessing(preprocessor: Preprocessor) -> str:
    if preprocessor.columns is not None:
        return "table preprocessing"
    return "scaling" if preprocessor.scaling else "column names"


def export_model_file(data: bytes, format: str) -> bytes:
    """Validate the contents of a stored model file, and return them converted to `format`."""
    if format not in ("", "svmd", "libsvm", "onnx"):
        raise InvalidInput(f'the format is {format!r:.40}, but must be "svmd", "libsvm" or "onnx"')
    pipeline = Pipeline.from_bytes(data)
    if format == "onnx":
        return to_onnx(pipeline.model, pipeline.preprocessor)
    if format != "libsvm":
        return data
    preprocessor = pipeline.preprocessor
    if preprocessor.transforms_input:
        preprocessing = _describe_preprocessing(preprocessor)
        raise InvalidInput(f"a LIBSVM file cannot hold this model's {preprocessing}; export it in the svmd format")
    # Feature indices start where they did in the file that the model was trained on or imported from.
    is_zero_based = preprocessor.tags.get(_FIRST_INDEX_TAG) == "0"
    return write_libsvm_file(pipeline.model, first_index=0 if is_zero_based else 1)
