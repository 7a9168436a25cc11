"""A preprocessor and a model together: training, prediction, evaluation, explanation and drift."""

from svmd_solver.pipeline.config import SearchConfig, TrainingConfig, TrainingPlan
from svmd_solver.pipeline.drift import DriftMonitor, ParsedRows
from svmd_solver.pipeline.evaluation import StreamingDriftCheck, StreamingEvaluator
from svmd_solver.pipeline.explanation import explain
from svmd_solver.pipeline.onnx_export import to_onnx
from svmd_solver.pipeline.pipeline import Pipeline, serialize_pipeline, to_solver_rows
from svmd_solver.pipeline.report import describe_model
from svmd_solver.pipeline.training import (
    STAGE_START,
    ProgressCallback,
    convert_inputs,
    cross_validate_pipeline,
    train_pipeline,
)

__all__ = [
    "STAGE_START",
    "DriftMonitor",
    "ParsedRows",
    "Pipeline",
    "ProgressCallback",
    "SearchConfig",
    "StreamingDriftCheck",
    "StreamingEvaluator",
    "TrainingConfig",
    "TrainingPlan",
    "convert_inputs",
    "cross_validate_pipeline",
    "describe_model",
    "explain",
    "serialize_pipeline",
    "to_onnx",
    "to_solver_rows",
    "train_pipeline",
]
