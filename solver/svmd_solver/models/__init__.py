"""Trained models, and prediction with them. Start reading at scorer.py."""

from svmd_solver.models.attribution import Attribution, Contributions, get_lead_weights
from svmd_solver.models.evaluators import Evaluator
from svmd_solver.models.margins import MARGIN_ERROR, estimate_margin_error
from svmd_solver.models.model import REST, ClassPair, Model, count_problems, list_class_pairs
from svmd_solver.models.probabilities import (
    MIN_PAIR_PROBABILITY,
    NO_CORRECTION,
    Correction,
    Decision,
    LogOddsCurve,
    apply_exponent,
    compute_class_probabilities,
)
from svmd_solver.models.scorer import Prediction, Scorer

__all__ = [
    "MARGIN_ERROR",
    "MIN_PAIR_PROBABILITY",
    "NO_CORRECTION",
    "REST",
    "Attribution",
    "ClassPair",
    "Contributions",
    "Correction",
    "Decision",
    "Evaluator",
    "LogOddsCurve",
    "Model",
    "Prediction",
    "Scorer",
    "apply_exponent",
    "compute_class_probabilities",
    "count_problems",
    "estimate_margin_error",
    "get_lead_weights",
    "list_class_pairs",
]
