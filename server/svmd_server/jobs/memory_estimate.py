"""Estimation of a job's peak memory from the sizes of its data, before the job is queued.

The peak is the maximum over the job's phases: decoding the upload, searching, fitting, saving the model, and loading it
in each serving process. The constants are derived from the arrays that each phase allocates, and are validated by
`python -m benchmarks admission`.

For a table, `TableProfile` predicts the size after preprocessing, from the chunks as they arrive. It infers the type of
a string column, and the vocabulary size of a text column, from a sample of the cells.
"""

import math
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from svmd.v1.job_pb2 import ColumnChoices, JobSpec
from svmd_server.jobs.messages import MemoryEstimate
from svmd_server.limits import MB
from svmd_solver import preprocessing
from svmd_solver.model_selection import MAX_SEARCH_ROWS, MAX_TEXT_SEARCH_ROWS, OptionScales, get_text_defaults
from svmd_solver.models import count_problems
from svmd_solver.options import Options, parse_options
from svmd_solver.pipeline import TrainingPlan
from svmd_solver.preprocessing import PreprocessingMode, TextColumn, choose_columns, get_max_added_features
from svmd_solver.runtime import count_available_threads
from svmd_solver.training import MAX_CENTERS, MAX_SPARSE_WEIGHTS_RATIO
from svmd_table import NESTED_PLACEHOLDER, Array, ColumnLookup, Table, to_text_column
from svmd_table.errors import InvalidInput

_SAFETY_FACTOR = 1.1
_FIXED_BYTES = 16 * MB  # For buffers whose size does not depend on the data.

# Bytes per value of the data.
_FLOAT_BYTES = 8
_SPARSE_BYTES = 12  # A float and its column index.
_SPARSE_DECODING_BYTES = 32  # The chunks, the concatenated matrix, and the 64-bit indices that are hashed.
_CELL_BYTES = 24  # Per table cell: the chunks, the concatenated columns, and the parsed numbers.
_TERM_BYTES = 20  # Per term of a text: its hash and count, and later its weight and index.
_SOLVER_BYTES = 12  # The solver's copies in float64 and float32.
_SPARSE_SOLVER_BYTES = 16  # The same, with column indices.
_FOLD_BYTES = 40  # A fold's subset of the rows, its scaled copy, and the solver's copies.
_SUMMARY_BYTES = 24  # Applies to the rows that are sampled for the model's summary.
_BUDGETED_BYTES = 12  # Applies to the sample from which a budgeted fit selects its centers.
_MAX_BUDGETED_SAMPLE_BYTES = 256 * MB

# Bytes per row.
_LINEAR_ROW_BYTES = 250
_KERNEL_ROW_BYTES = 500  # Per dual variable of the row.
_BUDGETED_ROW_BYTES = 100
_CALIBRATION_ROW_BYTES = 250
_COEFFICIENT_BYTES = 24  # Per class.

# Bytes per value of the model.
SCORER_BYTES = 38  # The model's array, and the scorer's copies in both float types, packed and unpacked.
_WEIGHT_BYTES = 56  # A linear model's weights are gathered with their indices, concatenated, and serialized.

_SCRATCH_COLUMN_BYTES = 512  # Per column of a kernel model: the panels in which rows are packed.
_HESSIAN_COPIES = 24  # The maximum number of Hessian-sized matrices in a budgeted fit.
_PROBLEM_BYTES = 1500
_SUMMARY_ROWS = 2000
_MAX_DENSE_SUMMARY_WIDTH = 2048  # The summary densifies sparse rows up to this width.

# These mirror the preprocessing thresholds. tests/server/jobs/test_memory_estimate.py checks them against real jobs.
_MAX_DENSE_CATEGORIES = 64  # Summed over all columns. Above this, each column adds one sparse value per row.
_MIN_TEXT_DISTINCT_COUNT = 30  # A column with fewer distinct values counts as categorical.
_MAX_SHORT_TEXT_LENGTH = 400  # The mean length in characters. Shorter texts also have character n-grams.
_MAX_VOCABULARY_SIZE = 400_000
_NGRAMS_PER_CHARACTER = 4
_WORD_TERMS_PER_BYTE = 0.5  # Word unigrams and bigrams per byte of UTF-8.
_DATETIME_INPUTS = 7  # A trend, and the sine and cosine of three periods.

_MAX_SAMPLE_CELLS = 2000
_MAX_SAMPLE_CHARACTERS = 1 << 19
_MAX_SAMPLED_CELL_LENGTH = 1 << 14


class EncodedSize(NamedTuple):
    """The predicted size of a table after preprocessing."""

    feature_values: int  # The number of stored values in all rows, excluding text terms.
    feature_count: int  # The number of features, excluding text terms.
    term_values: int  # The number of nonzero text terms in all rows.
    vocabulary_size: int  # Summed over all text columns.
    string_bytes: int  # The size of the cells' Python string objects.


@dataclass
class _ColumnProfile:
    """Running totals of one column, and a sample of every `stride`-th non-empty string."""

    vector_length: int = 1
    has_strings: bool = False
    distinct_hashes: set[int] = field(default_factory=set)  # Updated until it exceeds _MAX_DENSE_CATEGORIES.
    non_empty_count: int = 0
    character_count: int = 0
    utf8_bytes: int = 0
    string_bytes: int = 0
    sample: list[str] = field(default_factory=list)
    stride: int = 1

    def add_cells(self, cells: Array) -> None:
        if cells.ndim > 1:
            self.vector_length = max(self.vector_length, cells.shape[1])
        if cells.dtype != object:
            return
        strings = list(filter(None, cells.tolist()))
        distinct = set(strings)
        self.has_strings = True
        if len(self.distinct_hashes) <= _MAX_DENSE_CATEGORIES:
            self.distinct_hashes.update(map(hash, islice(distinct, _MAX_DENSE_CATEGORIES + 1)))
        self._extend_sample(strings)
        self.non_empty_count += len(strings)
        self.character_count += sum(map(len, strings))
        self.utf8_bytes += sum(len(string) if string.isascii() else len(string.encode()) for string in strings)
        self.string_bytes += sum(map(sys.getsizeof, distinct))

    def _extend_sample(self, strings: list[str]) -> None:
        first_index = -self.non_empty_count % self.stride
        self.sample += [string[:_MAX_SAMPLED_CELL_LENGTH] for string in strings[first_index :: self.stride]]
        while len(self.sample) > _MAX_SAMPLE_CELLS or sum(map(len, self.sample)) > _MAX_SAMPLE_CHARACTERS:
            self.sample = self.sample[::2]
            self.stride *= 2

    def infer_kind(self, name: str) -> str:
        """Infer the `kind` of a string column. One that looks like ids in the sample may be categorical overall."""
        if len(self.distinct_hashes) < _MIN_TEXT_DISTINCT_COUNT:
            return "categorical"
        try:
            (column,) = choose_columns(
                Table({name: to_text_column(self.sample)}), preprocessing.ColumnChoices(), PreprocessingMode.AUTOMATIC
            )
        except InvalidInput:
            return "categorical"
        return column.kind

    @property
    def _has_short_texts(self) -> bool:
        return self.character_count <= _MAX_SHORT_TEXT_LENGTH * self.non_empty_count

    def count_terms(self) -> int:
        ngram_count = self._has_short_texts * _NGRAMS_PER_CHARACTER * self.character_count
        return int(_WORD_TERMS_PER_BYTE * self.utf8_bytes + ngram_count)

    def estimate_vocabulary_size(self, name: str) -> int:
        """Extrapolate by Heaps' law, with the growth per doubling measured between half of the sample and all of it."""
        column = TextColumn(name=name, runs=self._has_short_texts)
        # The worker reports nested cells.
        sample = ["" if cell == NESTED_PLACEHOLDER else cell for cell in self.sample]
        half_size, size = (
            column.fit(to_text_column(cells)).column.count_sparse_features() for cells in (sample[::2], sample)
        )
        growth = min(size / half_size, 2) if len(self.sample) > 1 and half_size else 2
        doubling_count = math.log2(self.character_count / sum(map(len, self.sample)))
        return min(int(size * growth**doubling_count), _MAX_VOCABULARY_SIZE)


class TableProfile:
    """The per-column statistics of an upload that the memory estimate needs."""

    def __init__(self) -> None:
        self._row_count = 0
        self._columns = defaultdict[str, _ColumnProfile](_ColumnProfile)

    def add_chunk(self, table: Table) -> None:
        self._row_count += table.shape[0]
        for name, cells in table.columns.items():
            self._columns[name].add_cells(cells)

    def estimate_encoded_size(self, choices: ColumnChoices, is_piecewise_linear: bool) -> EncodedSize:
        """Predict the encoded size. `is_piecewise_linear` is whether numbers get piecewise-linear features."""
        column_names = ColumnLookup(self._columns)
        user_kinds = {
            column_names.find(name): kind
            for kind, names in (
                ("categorical", choices.categorical),
                ("numeric", choices.numeric),
                ("text", choices.text),
                ("time", choices.times),
                ("ignored", choices.ignore),
            )
            for name in names
        }
        number_count = 0
        category_counts = []
        term_values = 0
        vocabulary_size = 0
        for name, column in self._columns.items():
            match user_kinds.get(name) or (column.infer_kind(name) if column.has_strings else "numeric"):
                case "categorical":
                    category_counts.append(
                        len(column.distinct_hashes) + 1 if column.has_strings else _MAX_DENSE_CATEGORIES
                    )
                case "text" if column.sample:
                    term_values += column.count_terms()
                    vocabulary_size += column.estimate_vocabulary_size(name)
                case "time":
                    number_count += _DATETIME_INPUTS
                case "numeric":
                    number_count += column.vector_length
        number_count += get_max_added_features(number_count) if is_piecewise_linear else 0
        feature_count = number_count + max(min(sum(category_counts), _MAX_DENSE_CATEGORIES), 2 * len(category_counts))
        return EncodedSize(
            feature_values=self._row_count * feature_count,
            feature_count=feature_count,
            term_values=term_values,
            vocabulary_size=vocabulary_size,
            string_bytes=sum(column.string_bytes for column in self._columns.values()),
        )


class DataSize(NamedTuple):
    """The size of a data set in the worker."""

    row_count: int
    width: int
    value_count: int  # The number of stored values in the model's input, including text terms.
    term_count: int  # The number of those values that are text terms.
    is_sparse: bool
    decoding_bytes: int  # The peak while the upload is decoded.
    retained_bytes: int  # Held until the job ends: the upload, and its decoded and encoded copies.


def measure_matrix(spec: JobSpec, plan: TrainingPlan, is_sparse: bool, is_mapped: bool) -> DataSize:
    """Return the size of a matrix upload. `is_mapped` is whether the worker uses the stored array without a copy."""
    shape = spec.shape
    scale = plan.settings.points[0].values.get("scale", "none")
    may_scale = scale != "none" or spec.search.fill_grid or "scale" in spec.search.grid
    copy_bytes = shape.entries * (_SPARSE_BYTES if is_sparse else _FLOAT_BYTES)
    return DataSize(
        row_count=shape.rows,
        width=shape.width,
        value_count=shape.entries,
        term_count=0,
        is_sparse=is_sparse,
        decoding_bytes=shape.size_bytes + (shape.entries * _SPARSE_DECODING_BYTES if is_sparse else 0),
        retained_bytes=shape.size_bytes + copy_bytes * ((not is_mapped) + may_scale),
    )


def measure_table(spec: JobSpec, encoded: EncodedSize) -> DataSize:
    shape = spec.shape
    cell_bytes = shape.size_bytes + encoded.string_bytes + shape.entries * _CELL_BYTES
    return DataSize(
        row_count=shape.rows,
        width=encoded.feature_count + encoded.vocabulary_size,
        value_count=encoded.feature_values + encoded.term_values,
        term_count=encoded.term_values,
        is_sparse=encoded.term_values > 0,
        decoding_bytes=cell_bytes + encoded.string_bytes,
        retained_bytes=cell_bytes + encoded.feature_values * _FLOAT_BYTES + encoded.term_values * _TERM_BYTES,
    )


@dataclass(frozen=True)
class JobSize:
    """The inputs of a job's memory estimate."""

    spec: JobSpec
    plan: TrainingPlan
    data: DataSize
    class_count: int
    reorders_rows: bool  # Whether the solver copies the rows: to sort them by class, or to drop those of weight 0.
    serving_process_count: int

    @property
    def _problem_count(self) -> int:
        return count_problems(self.class_count, self.plan.options.multiclass)

    @property
    def _is_budgeted(self) -> bool:
        return 0 < self.plan.options.budget < self.data.row_count

    @property
    def _kernel_value_count(self) -> int:
        """The number of values that a kernel may be applied to. An automatic model with text features is linear."""
        if self.plan.options.is_liblinear_algorithm:
            return 0
        is_automatic = self.plan.preprocessing_mode is PreprocessingMode.AUTOMATIC
        return self.data.value_count - is_automatic * self.data.term_count

    def _count_problems_per_row(self, options: Options) -> int:
        is_one_vs_one = options.multiclass == "ovo" and self.class_count > 2
        return self.class_count - 1 if is_one_vs_one else count_problems(self.class_count, options.multiclass)

    def _estimate_weight_bytes(self, options: Options, vector_count: int) -> int:
        """Estimate a linear model's weights. A dual model stores them only if they are smaller than its vectors."""
        data = self.data
        problems_per_row = self._count_problems_per_row(options)
        weight_count = min(
            count_problems(self.class_count, options.multiclass) * data.width, data.value_count * problems_per_row
        )
        if not options.is_liblinear_algorithm:
            value_count = data.value_count * vector_count // data.row_count + vector_count * problems_per_row
            weight_count = min(weight_count, (MAX_SPARSE_WEIGHTS_RATIO if data.is_sparse else 1) * value_count)
        return weight_count * _WEIGHT_BYTES

    def _estimate_text_model_bytes(self, vector_count: int) -> int:
        """Estimate the linear model that is selected automatically for a table with text, or 0 for other jobs."""
        if not self.data.term_count or self.plan.preprocessing_mode is not PreprocessingMode.AUTOMATIC:
            return 0
        user_options = self.plan.settings.points[0].values
        chosen = get_text_defaults(user_options, OptionScales(y=1.0, C=1.0)) | user_options
        # The other options are not checked against a linear model here, because the worker may find no text column.
        options = parse_options({name: chosen[name] for name in ("algorithm", "multiclass") if name in chosen})
        return self._estimate_weight_bytes(options, vector_count)

    def _estimate_model_bytes(self, vector_count: int) -> int:
        """Estimate the memory to save or load a model with `vector_count` support vectors."""
        options = self.plan.options
        coefficient_count = vector_count * self._count_problems_per_row(options)
        if options.is_precomputed:
            return coefficient_count * _WEIGHT_BYTES
        if options.is_liblinear_algorithm or (options.kernel == "linear" and not self.spec.HasField("search")):
            return self._estimate_weight_bytes(options, vector_count)
        value_count = self._kernel_value_count * vector_count // self.data.row_count + coefficient_count
        kernel_bytes = SCORER_BYTES * value_count + self._estimate_scratch_bytes()
        return max(kernel_bytes, self._estimate_text_model_bytes(vector_count))

    def _estimate_scratch_bytes(self) -> int:
        return min(self.data.width, self._kernel_value_count) * _SCRATCH_COLUMN_BYTES

    def _estimate_row_state_bytes(self) -> int:
        """Estimate the solver's memory per row, over all binary problems that it solves concurrently."""
        options = self.plan.options
        if self._is_budgeted:
            row_bytes = _BUDGETED_ROW_BYTES
        elif self._kernel_value_count:
            row_bytes = _KERNEL_ROW_BYTES * (2 if options.is_regression else 1)
        else:
            row_bytes = _LINEAR_ROW_BYTES
        row_bytes += _CALIBRATION_ROW_BYTES if self.plan.settings.probability or options.probability else 0
        rows_per_problem = self._count_problems_per_row(options) / self._problem_count
        row_copies = max(1, min(count_available_threads(), self._problem_count) * rows_per_problem)
        return int(row_bytes * row_copies) + (0 if self._is_budgeted else self.class_count * _COEFFICIENT_BYTES)

    def _estimate_solver_bytes(self) -> int:
        """Estimate the memory of the final fit, excluding its kernel cache."""
        data = self.data
        options = self.plan.options
        byte_count = data.row_count * self._estimate_row_state_bytes() + self._problem_count * _PROBLEM_BYTES
        byte_count += self._estimate_scratch_bytes()
        if self._is_budgeted:
            byte_count += min(data.value_count * _BUDGETED_BYTES, _MAX_BUDGETED_SAMPLE_BYTES)
            return byte_count + _HESSIAN_COPIES * _FLOAT_BYTES * min(options.budget, MAX_CENTERS) ** 2
        copy_bytes = _SPARSE_BYTES if data.is_sparse else _FLOAT_BYTES
        solver_bytes = _SPARSE_SOLVER_BYTES if data.is_sparse else _SOLVER_BYTES
        byte_count += data.value_count * (solver_bytes + self.reorders_rows * copy_bytes)
        # The support vectors are copied, or the weights gathered, while the solver still holds its copy of the rows.
        return byte_count + max(self._kernel_value_count * copy_bytes, self._estimate_model_bytes(vector_count=0))

    def _estimate_search_fit_bytes(self) -> int:
        data = self.data
        sample_rows = MAX_TEXT_SEARCH_ROWS if data.term_count else MAX_SEARCH_ROWS
        is_sampled = not self.spec.HasField("search") or self.plan.preprocessing_mode is PreprocessingMode.AUTOMATIC
        fraction = min(1, sample_rows / data.row_count) if is_sampled else 1
        byte_count = data.value_count * _FOLD_BYTES + data.row_count * self._estimate_row_state_bytes()
        byte_count = int(fraction * byte_count) + self._estimate_text_model_bytes(vector_count=0)
        return _FIXED_BYTES + byte_count + self._estimate_scratch_bytes()

    def _estimate_publishing_bytes(self, vector_count: int) -> int:
        """Estimate the larger of two peaks: the worker saving the model, and all serving processes loading it."""
        data = self.data
        row_values = data.width if data.width <= _MAX_DENSE_SUMMARY_WIDTH else data.value_count // data.row_count
        summary_bytes = min(data.row_count, _SUMMARY_ROWS) * row_values * _SUMMARY_BYTES
        model_bytes = self._estimate_model_bytes(vector_count)
        saving_bytes = data.retained_bytes + data.row_count * _BUDGETED_ROW_BYTES + summary_bytes + model_bytes
        return max(saving_bytes, self.serving_process_count * model_bytes)

    def estimate_memory(self) -> MemoryEstimate:
        data = self.data
        plan = self.plan
        search_fit_bytes = self._estimate_search_fit_bytes()
        runs_search = (
            self.spec.HasField("search")
            or self.spec.HasField("goal")
            or plan.preprocessing_mode
            or plan.settings.metric
        )
        working_bytes = max(self._estimate_solver_bytes(), search_fit_bytes if runs_search else 0)
        fit_bytes = max(data.decoding_bytes, data.retained_bytes + working_bytes)

        def estimate_peak_bytes(vector_count: int) -> int:
            publishing_bytes = self._estimate_publishing_bytes(vector_count) if self.spec.name else 0
            return _FIXED_BYTES + int(_SAFETY_FACTOR * max(fit_bytes, publishing_bytes))

        max_vectors = plan.options.budget if self._is_budgeted else data.row_count
        # If there are more features than rows, nearly every row becomes a support vector.
        min_vectors = min(max_vectors, max(data.width, _SUMMARY_ROWS))
        return MemoryEstimate(
            peak_bytes=estimate_peak_bytes(max_vectors),
            min_peak_bytes=estimate_peak_bytes(min_vectors),
            fit_bytes=_FIXED_BYTES + int(_SAFETY_FACTOR * fit_bytes),
            retained_bytes=data.retained_bytes,
            solver_row_bytes=data.value_count * _FLOAT_BYTES + data.row_count * _KERNEL_ROW_BYTES,
            search_fit_bytes=search_fit_bytes,
            kernel_matrix_bytes=_FLOAT_BYTES * data.row_count**2 if self._kernel_value_count else 0,
        )
