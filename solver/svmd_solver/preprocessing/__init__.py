"""Preprocessing: type inference, and the encoders that turn a table into a feature matrix.

1. `choose_columns` (type_inference.py) assigns each column a type, which is a subclass of `Column` (base.py).
2. `fit_preprocessor` (preprocessor.py) fits the columns and the scaling, and returns the state to store.
3. `Encoder` (encoder.py) applies that state to rows.
"""

from svmd_solver.preprocessing.base import USER_IGNORED_REASONS, Column, EncodedBatch, IgnoredColumn, PreprocessingMode
from svmd_solver.preprocessing.categorical import CategoricalColumn
from svmd_solver.preprocessing.encoder import Encoder, RecordReader, TableEncoder, find_all_missing_rows, find_cells
from svmd_solver.preprocessing.numeric import NumericColumn, get_missing_mask
from svmd_solver.preprocessing.piecewise_linear import PiecewiseLinearEncoder, get_max_added_features
from svmd_solver.preprocessing.preprocessor import (
    HISTOGRAM_BIN_COUNT,
    HISTOGRAM_EDGE_COUNT,
    MAX_BACKGROUND_ROWS,
    Preprocessor,
    TrainingSummary,
    fit_preprocessor,
)
from svmd_solver.preprocessing.scaling import Scale, Scaling, compute_column_ranges, fit_scaling, needs_scaling
from svmd_solver.preprocessing.targets import (
    check_labels,
    infer_target_format,
    is_continuous_target,
    merge_equivalent_labels,
    parse_targets,
)
from svmd_solver.preprocessing.text import TextColumn, TokenizedTexts
from svmd_solver.preprocessing.type_inference import (
    ColumnChoices,
    choose_columns,
    parse_row_times,
    restore_as_short_text,
)

__all__ = [
    "HISTOGRAM_BIN_COUNT",
    "HISTOGRAM_EDGE_COUNT",
    "MAX_BACKGROUND_ROWS",
    "USER_IGNORED_REASONS",
    "CategoricalColumn",
    "Column",
    "ColumnChoices",
    "EncodedBatch",
    "Encoder",
    "IgnoredColumn",
    "NumericColumn",
    "PiecewiseLinearEncoder",
    "PreprocessingMode",
    "Preprocessor",
    "RecordReader",
    "Scale",
    "Scaling",
    "TableEncoder",
    "TextColumn",
    "TokenizedTexts",
    "TrainingSummary",
    "check_labels",
    "choose_columns",
    "compute_column_ranges",
    "find_all_missing_rows",
    "find_cells",
    "fit_preprocessor",
    "fit_scaling",
    "get_max_added_features",
    "get_missing_mask",
    "infer_target_format",
    "is_continuous_target",
    "merge_equivalent_labels",
    "needs_scaling",
    "parse_row_times",
    "parse_targets",
    "restore_as_short_text",
]
