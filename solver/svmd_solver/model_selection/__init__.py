"""Hyperparameter search by cross-validation, probability calibration and threshold tuning.

The entry points are `search.search_grid`, `auto_search.select_model` and `calibration.calibrate`.
"""

from svmd_solver.model_selection.auto_search import (
    MAX_TEXT_SEARCH_ROWS,
    OptionScales,
    Selection,
    get_text_defaults,
    prepare_selection,
    select_model,
    select_support_vector_budget,
)
from svmd_solver.model_selection.calibration import calibrate, fit_calibrated_model
from svmd_solver.model_selection.cross_validation import (
    DEFAULT_TIME_BUDGET,
    MAX_SEARCH_ROWS,
    CrossValidation,
    Hyperparameters,
    OptionValues,
    SearchSettings,
    create_cross_validation,
    has_enough_rows,
)
from svmd_solver.model_selection.dataset import EncodedTable, MatrixFeatures, RawFeatures, TableFeatures, TrainingData
from svmd_solver.model_selection.feature_weights import apply_feature_weights, to_dense
from svmd_solver.model_selection.metrics import (
    CLASSIFICATION_METRICS,
    REGRESSION_METRICS,
    THRESHOLD_METRICS,
    Metric,
    OutOfFold,
    ThresholdCurve,
    compute_confusion_matrix,
    compute_constant_prediction,
    compute_precision_recall_f1,
)
from svmd_solver.model_selection.search import (
    DEFAULT_GRID_OPTIONS,
    KERNEL_WIDTH_OPTIONS,
    Candidate,
    SearchResult,
    expand_grid,
    run_race,
    search_grid,
)
from svmd_solver.model_selection.splitters import assign_folds, merge_groups, subsample_rows
from svmd_solver.model_selection.thresholds import Goal

__all__ = [
    "CLASSIFICATION_METRICS",
    "DEFAULT_GRID_OPTIONS",
    "DEFAULT_TIME_BUDGET",
    "KERNEL_WIDTH_OPTIONS",
    "MAX_SEARCH_ROWS",
    "MAX_TEXT_SEARCH_ROWS",
    "REGRESSION_METRICS",
    "THRESHOLD_METRICS",
    "Candidate",
    "CrossValidation",
    "EncodedTable",
    "Goal",
    "Hyperparameters",
    "MatrixFeatures",
    "Metric",
    "OptionScales",
    "OptionValues",
    "OutOfFold",
    "RawFeatures",
    "SearchResult",
    "SearchSettings",
    "Selection",
    "TableFeatures",
    "ThresholdCurve",
    "TrainingData",
    "apply_feature_weights",
    "assign_folds",
    "calibrate",
    "compute_confusion_matrix",
    "compute_constant_prediction",
    "compute_precision_recall_f1",
    "create_cross_validation",
    "expand_grid",
    "fit_calibrated_model",
    "get_text_defaults",
    "has_enough_rows",
    "merge_groups",
    "prepare_selection",
    "run_race",
    "search_grid",
    "select_model",
    "select_support_vector_budget",
    "subsample_rows",
    "to_dense",
]
