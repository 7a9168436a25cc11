"""The result dataclasses that both the SDK and the solver return. This package depends only on NumPy."""

from svmd_results.models import Feature, ModelInfo, SearchPoint, SearchReport
from svmd_results.predictions import DriftReport, Evaluation, Explanation, PrecisionRecallCurve, Prediction
from svmd_results.registry import AliasMove, HoldoutScores, JobStatus, Model, Version

__all__ = [
    "AliasMove",
    "DriftReport",
    "Evaluation",
    "Explanation",
    "Feature",
    "HoldoutScores",
    "JobStatus",
    "Model",
    "ModelInfo",
    "PrecisionRecallCurve",
    "Prediction",
    "SearchPoint",
    "SearchReport",
    "Version",
]
