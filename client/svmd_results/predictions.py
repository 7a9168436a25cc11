"""The results of applying a model to rows: predictions, explanations, drift reports and evaluations.

The `name` and `version` of a result identify a version in the registry. They are "" and 0 for an in-process model.
"""

from dataclasses import dataclass, field
from typing import Any

from svmd_results.report import Grid, Report, Reportable
from svmd_table import Array

# Limits on the size of a report. The dataclasses have all the values.
_MAX_CONFUSION_COLUMNS = 30
_MAX_DRIFT_COLUMNS = 30


def _format_subject(name: str, version: int, row_count: int) -> str:
    return f"{f'{name}:{version}' if name else 'model'} on {row_count:,} rows"


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """A model's predictions for a batch of rows.

    Attributes:
        name, version: the version that made every prediction.
        classes: the sorted class labels, in the column order of `scores` and `probabilities`.
        labels: the predicted label or target of each row.
        scores: the output of `decision_function`, if it was requested.
        probabilities: an array of shape (n_rows, n_classes), if it was requested.
        drift: for a table, the nonzero counts of missing values ("gaps"), "unseen_categories" and "out_of_range"
            values.
    """

    name: str = ""
    version: int = 0
    classes: list[Any]
    labels: Array
    scores: Array | None
    probabilities: Array | None
    drift: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Per-column contributions to predictions. A row's `base` and `contributions` sum to its score.

    Attributes:
        name, version: the version that made the predictions.
        columns: the names of the columns that the model uses. A matrix's columns are numbered from "0".
        contributions: an array of shape (n_rows, n_columns).
        base: for each row, the mean of the same score over a sample of the training rows.
        scores: the explained score of each row. For binary classification it is the margin, which is positive for
            the second class. For multiclass it is the predicted class's margin over the runner-up. For regression it
            is the prediction.
        labels: the output of `predict`.
        rivals: the runner-up class of each row, or None unless there are more than two classes.
        words: for each row and text column, up to ten terms of the text with their parts of the column's
            contribution, largest magnitude first.
    """

    name: str = ""
    version: int = 0
    columns: list[str]
    contributions: Array
    base: Array
    scores: Array
    labels: Array
    rivals: Array | None
    words: list[dict[str, dict[str, float]]]


@dataclass(frozen=True, kw_only=True)
class DriftReport(Reportable):
    """A comparison of the distribution of some rows with that of a model's training data.

    Attributes:
        name, version: the version whose training data is the reference.
        rows: the number of rows compared.
        shift: for each column, from 0 to 1, the largest difference in the fraction of rows that have a given value,
            or that are below it.
        shifted: the columns whose shift is statistically significant, largest first.
        score_shift: the mean shift of the model's scores, as a fraction of their range, from 0 to 1.
    """

    name: str = ""
    version: int = 0
    rows: int
    shift: dict[str, float]
    shifted: list[str]
    score_shift: float

    def build_report(self) -> Report:
        summary = "no significant drift"
        if self.shifted:
            summary = f"significant drift in {len(self.shifted)} of {len(self.shift)} columns"
        columns = sorted(self.shift, key=lambda name: -self.shift[name])[:_MAX_DRIFT_COLUMNS]
        rows = [(name, f"{self.shift[name]:.2f}", "drifted" if name in self.shifted else "") for name in columns]
        rows.append(("(model scores)", f"{self.score_shift:.2f}", ""))
        title = f"{_format_subject(self.name, self.version, self.rows)}: {summary}"
        return Report(title, [Grid(("column", "shift", ""), rows, indented=True)])


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """The precision and recall of the positive class at up to 500 decision thresholds.

    Attributes:
        thresholds: the minimum probability at which the positive class is predicted, in decreasing order. For a
            model without probabilities, the minimum score.
        precision, recall: the values at each threshold.
    """

    thresholds: Array
    precision: Array
    recall: Array


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Reportable):
    """A model's metrics on labeled rows. It prints as a short report, and displays as HTML in a notebook.

    Attributes:
        name, version: the version that was evaluated.
        rows: the number of rows.
        metrics: the value of each metric, by name. Rows are weighted by `sample_weight`.
        classes: the model's classes, followed by any other labels in the data.
        precision: the precision of each class. NaN for a class that was never predicted.
        recall: the recall of each class. NaN for a class that is not in the data.
        confusion: the confusion matrix, with true classes as rows and predicted classes as columns.
        baselines: for each metric, the score of always predicting these rows' most frequent class, or their mean
            target.
        positive: the class that roc_auc, average_precision and `curve` refer to, or None if they are macro averages.
        f1_is_mean: whether f1 is the macro average. It refers to `positive` if the call or the model specifies that.
        curve: the precision-recall curve, or None if there is no positive class or the rows have only one class.
        drift: the comparison with the training data, or None if the model has no summary of its training data.
    """

    name: str = ""
    version: int = 0
    rows: int
    metrics: dict[str, float]
    classes: list[Any]
    precision: list[float]
    recall: list[float]
    confusion: Array
    baselines: dict[str, float] = field(default_factory=dict)
    positive: Any = None
    f1_is_mean: bool = True
    curve: PrecisionRecallCurve | None = None
    drift: DriftReport | None = None

    @property
    def accuracy(self) -> float:
        """The fraction of rows that a classifier labeled correctly."""
        return self.metrics["accuracy"]

    @property
    def roc_auc(self) -> float | None:
        """The area under the ROC curve, or None for regression or for rows of only one class."""
        return self.metrics.get("roc_auc")

    @property
    def average_precision(self) -> float | None:
        """The area under the precision-recall curve, or None for regression or for rows of only one class."""
        return self.metrics.get("average_precision")

    @property
    def log_loss(self) -> float | None:
        """The mean negative log probability of the true class, or None for a model without probabilities."""
        return self.metrics.get("log_loss")

    def __repr__(self) -> str:
        metrics = ", ".join(f"{name} {value:.4g}" for name, value in self.metrics.items())
        return f"<Evaluation {_format_subject(self.name, self.version, self.rows)}: {metrics}>"

    def build_report(self) -> Report:
        metric_rows = [(name, f"{value:.4f}", self._describe_averaging(name)) for name, value in self.metrics.items()]
        sections = [Grid(None, metric_rows, indented=True)]
        if self.classes:
            sections.append(self._build_class_grid())
        return Report(_format_subject(self.name, self.version, self.rows), sections)

    def _describe_averaging(self, metric: str) -> str:
        """Describe which classes a metric refers to, if it can refer to a single class."""
        if metric not in ("f1", "roc_auc", "average_precision"):
            return ""
        is_macro_average = self.f1_is_mean if metric == "f1" else self.positive is None
        return "macro average" if is_macro_average else f"for class {self.positive}"

    def _build_class_grid(self) -> Grid:
        """Build the grid of each class's precision and recall, with the confusion matrix unless it is too wide."""
        predicted_labels = self.classes if len(self.classes) <= _MAX_CONFUSION_COLUMNS else []
        rows = []
        for index, label in enumerate(self.classes):
            counts = [f"{count:g}" for count in self.confusion[index, : len(predicted_labels)]]
            rows.append([label, self.precision[index], self.recall[index], *counts])
        return Grid(["true class", "precision", "recall", *(f"as {label}" for label in predicted_labels)], rows)
