"""Model files: svmd's own, LIBSVM's, and ONNX."""

from svmd_solver.formats.libsvm_file import (
    LibsvmArrays,
    from_libsvm_arrays,
    is_liblinear_file,
    read_libsvm_file,
    write_libsvm_file,
)
from svmd_solver.formats.onnx_graph import Graph, Port, Value, add_onnx_model
from svmd_solver.formats.svmd_file import (
    MODEL_FORMAT,
    read_format_number,
    read_model_file,
    to_label_array,
    write_model_file,
)

__all__ = [
    "MODEL_FORMAT",
    "Graph",
    "LibsvmArrays",
    "Port",
    "Value",
    "add_onnx_model",
    "from_libsvm_arrays",
    "is_liblinear_file",
    "read_format_number",
    "read_libsvm_file",
    "read_model_file",
    "to_label_array",
    "write_libsvm_file",
    "write_model_file",
]
