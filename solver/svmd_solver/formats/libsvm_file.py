"""Reads and writes LIBSVM's model files, and converts its array layout, which scikit-learn's estimators share.

A file has header lines, a line "SV", and then one line for each support vector.
"""

from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from svmd_solver.errors import ModelFileError
from svmd_solver.inputs import MAX_CLASSES, as_matrix
from svmd_solver.kernels import LINEAR
from svmd_solver.models import Model
from svmd_solver.options import Options, parse_options
from svmd_solver.runtime import Array, Matrix
from svmd_table.errors import InvalidInput

# A linear model is converted to weight vectors, which score faster, if they are at most this many times as large.
_MAX_WEIGHTS_SIZE_RATIO = 4

# From LIBSVM's names to svmd's.
_ALGORITHMS = {"c_svc": "svc", "nu_svc": "nu_svc", "one_class": "one_class", "epsilon_svr": "svr", "nu_svr": "nu_svr"}
_KERNELS = {"linear": "linear", "polynomial": "poly", "rbf": "rbf", "sigmoid": "sigmoid", "precomputed": "precomputed"}
_PARAMETERS = {"poly": ("degree", "gamma", "coef0"), "rbf": ("gamma",), "sigmoid": ("gamma", "coef0")}
_KEYS = {"svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho", "label", "nr_sv"}
_KEYS |= {"probA", "probB", "prob_density_marks"}
_INT_BITS = 31  # LIBSVM's labels and indices are C ints.


class LibsvmArrays(NamedTuple):
    """A model as LIBSVM holds it. Pair (i, j), i < j, is positive for labels[i]."""

    labels: Array  # In any order. Empty unless the model is a classifier.
    counts: Array  # The number of vectors of each label.
    vectors: Matrix  # Grouped by label. With a precomputed kernel, each has a 1 in its training row's column.
    coefs: Array  # (labels - 1, vectors) A vector's row r is its coefficient against the r-th other label.
    rho: Array  # Minus the intercepts.
    sigmoids: Array | None  # (pairs, 2): A and B of 1 / (1 + exp(A margin + B)).


class _PairMapping(NamedTuple):
    """The mapping from LIBSVM's pairs to svmd's problems."""

    classes: Array
    coef_pairs: Array  # The pair of each coefficient that is not zero.
    problems: Array  # svmd's problem for each pair.
    signs: Array  # For each pair, -1 if svmd's problem has the opposite positive class, else 1.


def _validate_arrays(options: Options, arrays: LibsvmArrays) -> None:
    labels = arrays.labels
    vector_count = arrays.vectors.shape[0]
    has_valid_labels = 2 <= len(np.unique(labels)) == len(labels) == len(arrays.counts) <= MAX_CLASSES
    if options.is_classification and not has_valid_labels:
        raise InvalidInput(f"a classifier needs from 2 to {MAX_CLASSES} distinct labels, and a count for each")
    opponent_count = len(labels) - 1 if options.is_classification else 1
    pair_count = opponent_count * (opponent_count + 1) // 2
    sigmoids_match = arrays.sigmoids is None or arrays.sigmoids.shape == (pair_count, 2)
    if arrays.coefs.shape != (opponent_count, vector_count) or arrays.rho.shape != (pair_count,) or not sigmoids_match:
        raise InvalidInput(
            f"{vector_count} support vectors and {pair_count} problems do not match the coefficients, rho or probA"
        )
    if options.is_classification and (arrays.counts.min() < 0 or sum(arrays.counts.tolist()) != vector_count):
        raise InvalidInput(f"the classes' counts of support vectors do not add up to {vector_count}")


def _map_pairs(options: Options, arrays: LibsvmArrays, rows: Array, vectors: Array) -> _PairMapping:
    """Map the pairs. `rows` and `vectors` are the indices of the nonzero coefficients."""
    if not options.is_classification:
        classes = np.array([] if options.is_regression else [-1, 1])
        return _PairMapping(classes, coef_pairs=np.zeros_like(rows), problems=np.zeros(1, int), signs=np.ones(1))
    class_count = len(arrays.labels)
    classes, ranks = np.unique(arrays.labels, return_inverse=True)
    first, second = np.triu_indices(class_count, 1)
    pair_indices = np.zeros((class_count, class_count), np.int64)
    pair_indices[first, second] = pair_indices[second, first] = np.arange(len(first))
    label_indices = np.repeat(np.arange(class_count), arrays.counts)[vectors]
    opponents = rows + (rows >= label_indices)
    # In svmd, a pair's positive class is the lower one, but a binary model's is the higher one.
    has_same_sign = (ranks[first] < ranks[second]) == (class_count > 2)
    return _PairMapping(
        classes=classes,
        coef_pairs=pair_indices[label_indices, opponents],
        problems=pair_indices[ranks[first], ranks[second]],
        signs=np.where(has_same_sign, 1.0, -1.0),
    )


def from_libsvm_arrays(options: Options, arrays: LibsvmArrays) -> Model:
    """Validate the arrays, and convert them to a model. `options.gamma` must be a number."""
    _validate_arrays(options, arrays)
    rows, columns = np.nonzero(arrays.coefs)
    pairs = _map_pairs(options, arrays, rows, columns)
    values = arrays.coefs[rows, columns] * pairs.signs[pairs.coef_pairs]
    shape = len(arrays.rho), arrays.vectors.shape[0]
    vectors = as_matrix(arrays.vectors)
    coefs = as_matrix(sparse.csr_array((values, (pairs.problems[pairs.coef_pairs], columns)), shape))
    has_small_weights = len(arrays.rho) * vectors.shape[1] <= _MAX_WEIGHTS_SIZE_RATIO * vectors.size
    if options.is_precomputed or (options.family.kind == LINEAR and has_small_weights):
        vectors = coefs @ vectors
        coefs = None
    order = np.argsort(pairs.problems)
    sigmoids = None
    if arrays.sigmoids is not None:
        sigmoids = np.column_stack([-arrays.sigmoids[:, 0], -arrays.sigmoids[:, 1] * pairs.signs])[order]
    return Model(
        options=options.model_copy(update={"probability": sigmoids is not None}),
        kernel=options.create_kernel(width=1, variance=1.0),
        classes=pairs.classes,
        vectors=vectors,
        coefs=coefs,
        intercepts=(-arrays.rho * pairs.signs)[order],
        sigmoids=sigmoids,
        kkt_gap=0.0,
    )


class LibsvmFile(NamedTuple):
    """A LIBSVM model file's contents."""

    model: Model
    first_index: int  # The file's index for the model's first column.


class _Header(NamedTuple):
    words: dict[str, list[str]]  # Each line's values, keyed by its first word.
    line_count: int  # Including the line "SV".

    def parse_numbers(self, key: str, dtype: type = float) -> Array:
        values: Array = np.array([dtype(word) for word in self.words[key]], dtype)
        if not np.isfinite(values).all():
            raise ValueError(f"{key} is not finite")
        return values


def _read_header(lines: list[str]) -> _Header:
    header: dict[str, list[str]] = {}
    for line_number, line in enumerate(lines, 1):
        key, *words = line.split() or [""]
        if key == "SV":
            return _Header(words=header, line_count=line_number)
        if key and (key not in _KEYS or not words):
            raise ValueError(f"line {line_number} begins with {key!r:.40}")
        header[key] = words
    raise ValueError("it has no SV line")


def _read_body(lines: list[str], first_line: int, coefs_per_line: int, precomputed: bool) -> tuple[Array, Matrix, int]:
    """Return the coefficients, the vectors, and the first column's index: 0 if any vector has that index, else 1."""
    coefs: list[float] = []
    values: list[float] = []
    columns: list[int] = []
    starts = [0]
    min_index = 1 if precomputed else 0
    for line_number, line in enumerate(lines, first_line):
        words = line.replace(":", " ").split()
        try:
            if len(words) != coefs_per_line + 2 * line.count(":"):
                raise ValueError(f"it should have {coefs_per_line} coefficients, then index:value pairs")
            coefs += map(float, words[:coefs_per_line])
            if precomputed:  # Its one pair is 0:n, for the n-th training row.
                indices = [int(float(words[-1]))]
                values.append(1.0)
            else:
                indices = list(map(int, words[coefs_per_line::2]))
                values += map(float, words[coefs_per_line + 1 :: 2])
            if indices and not min_index <= min(indices) <= max(indices) < 2**_INT_BITS:
                raise ValueError("an index is negative or too large, or a serial number is below 1")
        except (ValueError, OverflowError) as error:
            raise ValueError(f"line {line_number}: {error!s:.120}") from None
        columns += indices
        starts.append(len(columns))
    first_index = min(1, min(columns, default=1))
    shape = len(lines), max(columns, default=1) + 1 - first_index
    vectors = sparse.csr_array((np.array(values), np.array(columns, np.int64) - first_index, starts), shape)
    return np.reshape(coefs, (len(lines), coefs_per_line)).T, vectors, first_index


def _read_options(header: _Header) -> Options:
    kernel = _KERNELS[header.words["kernel_type"][0]]
    parameters = {
        name: header.parse_numbers(name, int if name == "degree" else float)[0] for name in _PARAMETERS.get(kernel, ())
    }
    return parse_options({"algorithm": _ALGORITHMS[header.words["svm_type"][0]], "kernel": kernel, **parameters})


def _is_last_line_truncated(lines: list[str]) -> bool:
    """Whether the last vector has fewer pairs than all the others, which have equally many."""
    counts = [line.count(":") for line in lines]
    return len(set(counts[:-1])) == 1 and len(counts) > 2 and counts[-1] < counts[0]


def _parse_file(text: str) -> LibsvmFile:
    lines = text.rstrip().splitlines()
    header = _read_header(lines)
    options = _read_options(header)
    lines = lines[header.line_count :]
    if len(lines) != header.parse_numbers("total_sv", int)[0]:
        raise ValueError(f"total_sv is {header.words['total_sv'][0]}, but it has {len(lines)} support vector lines")
    if not text.endswith("\n") and _is_last_line_truncated(lines):
        raise ValueError("its last line is truncated")
    labels = counts = np.empty(0)
    sigmoids = None
    libsvm_lines = []
    if options.is_classification:
        labels = header.parse_numbers("label", int)
        counts = header.parse_numbers("nr_sv", int)
        if len(labels) != header.parse_numbers("nr_class", int)[0]:
            raise ValueError("nr_class does not match the labels")
        if "probA" in header.words:
            sigmoids = np.column_stack([header.parse_numbers("probA"), header.parse_numbers("probB")])
    else:
        for key in ("probA", "prob_density_marks"):
            if key in header.words:
                libsvm_lines.append(" ".join([key, *map(repr, header.parse_numbers(key).tolist())]))
    coefs_per_line = max(1, len(labels) - 1)
    coefs, vectors, first_index = _read_body(lines, header.line_count + 1, coefs_per_line, options.is_precomputed)
    rho = header.parse_numbers("rho")
    arrays = LibsvmArrays(labels=labels, counts=counts, vectors=vectors, coefs=coefs, rho=rho, sigmoids=sigmoids)
    model = replace(from_libsvm_arrays(options, arrays), open_width=True, libsvm_lines=tuple(libsvm_lines))
    return LibsvmFile(model=model, first_index=first_index)


def is_liblinear_file(data: bytes) -> bool:
    """Return whether this is a LIBLINEAR model file."""
    return data[:100].removeprefix(BOM_UTF8).lstrip().startswith(b"solver_type")


def read_libsvm_file(data: bytes) -> LibsvmFile:
    """Parse a model file. Everything is validated, so `data` may be untrusted."""
    try:
        return _parse_file(data.decode("utf-8-sig"))
    except KeyError as error:
        reason = f"{error!s:.60} is missing, or unknown to LIBSVM"
        raise ModelFileError(f"this is not a LIBSVM model file: {reason}") from None
    except (ValueError, OverflowError) as error:
        raise ModelFileError(f"this is not a complete LIBSVM model file: {error!s:.300}") from None


def _check_exportable(model: Model) -> None:
    labels = model.classes
    if model.options.kernel not in _KERNELS.values():
        raise InvalidInput(f"LIBSVM has no {model.options.kernel} kernel")
    if len(labels) > 2 and model.options.multiclass == "ovr":
        raise InvalidInput("LIBSVM files hold only one-vs-one models, and this one is one-vs-rest")
    if model.decision.threshold is not None:
        raise InvalidInput("a LIBSVM file cannot hold this model's threshold")
    if model.correction.curve is not None or model.correction.exponent != 1:
        raise InvalidInput(
            "a LIBSVM file cannot hold the correction of this model's probabilities, so LIBSVM would give different "
            "ones; train the model with probability=False, or export it as ONNX"
        )
    if model.sigmoids_by_class:
        raise InvalidInput(
            "a LIBSVM file holds a sigmoid for each pair of classes, but this model has one for each class"
        )
    if labels.dtype.kind not in "if" or np.abs(labels).max(initial=0) >= 2**_INT_BITS:
        raise InvalidInput(f"LIBSVM's labels are 32-bit integers, but this model has {labels.tolist()[-1]!r:.40}")
    if model.width >= 2**_INT_BITS:
        raise InvalidInput(f"LIBSVM's indices are 32-bit integers, but this model has {model.width} columns")


class _VectorTable(NamedTuple):
    """The support vectors in file order: grouped by label, each under the label that its sign indicates."""

    label_indices: Array  # Each vector's label index.
    vectors: Array  # Its row in the model's vectors; with a precomputed kernel, its training row.
    coefs: Array  # (vectors, labels - 1)


def _build_vector_table(model: Model, class_count: int) -> _VectorTable:
    if model.options.is_precomputed:
        entries = sparse.csr_array(model.vectors, dtype=np.float64).sorted_indices().tocoo()
    elif model.coefs is None:  # Each weight vector is a support vector of its own problem.
        entries = sparse.eye_array(model.vectors.shape[0]).tocoo()
    else:
        entries = model.coefs.tocoo()
    first, second = (side[entries.row] for side in np.triu_indices(class_count, 1))
    is_first_class = (entries.data > 0) | (not model.options.is_classification)
    label_indices = np.where(is_first_class, first, second)
    keys, indices = np.unique(label_indices * 2**_INT_BITS + entries.col, return_inverse=True)
    coefs = np.zeros((len(keys), class_count - 1))
    coefs[indices, np.where(is_first_class, second - 1, first)] = entries.data
    label_indices, vectors = np.divmod(keys, 2**_INT_BITS)
    return _VectorTable(label_indices=label_indices, vectors=vectors, coefs=coefs)


def _format_header_lines(model: Model, table: _VectorTable, class_count: int) -> Iterator[str]:
    options = model.options
    parameters = {"degree": options.degree, "gamma": model.kernel.gamma, "coef0": options.coef0}
    svm_types = {name: libsvm_name for libsvm_name, name in _ALGORITHMS.items()}
    kernel_types = {name: libsvm_name for libsvm_name, name in _KERNELS.items()}
    header: dict[str, Any] = {
        "svm_type": [svm_types.get(options.algorithm, "c_svc")],
        "kernel_type": [kernel_types[options.kernel]],
        **{name: [parameters[name]] for name in _PARAMETERS.get(options.kernel, ())},
        "nr_class": [class_count],
        "total_sv": [len(table.label_indices)],
        "rho": -model.intercepts,
    }
    if options.is_classification:
        classes = model.classes.astype(np.int64)
        header["label"] = classes[::-1] if class_count == 2 else classes  # A binary margin is positive for the second.
        if model.sigmoids is not None:
            header["probA"], header["probB"] = -model.sigmoids.T
        header["nr_sv"] = np.bincount(table.label_indices, minlength=class_count)
    yield from (" ".join([key, *map(str, values)]) for key, values in header.items())
    yield from model.libsvm_lines
    yield "SV"


def _format_vector_lines(model: Model, table: _VectorTable, first_index: int) -> Iterator[str]:
    vectors = sparse.csr_array(model.vectors, dtype=np.float64).sorted_indices()
    precomputed = model.options.is_precomputed
    for coefs, row in zip(table.coefs.tolist(), table.vectors.tolist(), strict=True):
        if precomputed:
            pairs = [f"0:{row + 1}"]
        else:
            span = slice(vectors.indptr[row], vectors.indptr[row + 1])
            indices = vectors.indices[span] + first_index
            pairs = list(map("{}:{}".format, indices.tolist(), vectors.data[span].tolist(), strict=True))
        yield " ".join([*map(str, coefs), *pairs])


def write_libsvm_file(model: Model, first_index: int = 1) -> bytes:
    """Serialize the model in LIBSVM's format, with column indices that start at `first_index`."""
    _check_exportable(model)
    class_count = max(2, len(model.classes))
    table = _build_vector_table(model, class_count)
    lines = [*_format_header_lines(model, table, class_count), *_format_vector_lines(model, table, first_index)]
    return "".join(f"{line}\n" for line in lines).encode()
