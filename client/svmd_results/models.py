"""The description of a trained model: its options, columns and cross-validation results, and their reports."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from svmd_results.report import FieldList, Grid, Report, Reportable, format_list, format_mapping, format_value

NEGATED_METRIC_PREFIX = "neg_"  # As in scikit-learn: searches maximize, so error metrics are negated.

_MAX_LISTED_CLASSES = 20  # More would make a line too long to read.
_MAX_LISTED_COLUMNS = 5
_MIN_LISTED_IMPORTANCE = 0.005  # A smaller importance would print as 0%.
# The start of a dropped column's treatment. Versions stored by earlier releases have the second form.
_DROPPED_PREFIX = re.compile(r"^(dropped|left out): ")
_KERNELS_BY_OPTION = {
    "gamma": ("rbf", "poly", "exponential", "laplacian", "sigmoid"),
    "degree": ("poly",),
    "coef0": ("poly", "sigmoid"),
}


@dataclass(frozen=True)
class SearchPoint:
    """One candidate of a hyperparameter search.

    Attributes:
        options: the candidate's values for the options that the search varies.
        score: the mean of `fold_scores`, or None if the candidate was eliminated.
        fold_scores: the score on each fold.
        note: the reason why the candidate was eliminated.
    """

    options: dict[str, Any]
    score: float | None
    fold_scores: list[float]
    note: str


@dataclass(frozen=True)
class SearchReport(Reportable):
    """The cross-validation results of one or more candidates.

    Attributes:
        metric: the metric of `score` and `baseline`. Higher is better.
        score: the best candidate's cross-validated score, with its decision threshold if it has one.
        baseline: the score of always predicting the most frequent class, or the mean target.
        folds: the number of folds.
        best: the best candidate.
        cut_short: whether the search stopped early because it reached `time_budget`.
        points: every candidate that was evaluated.
        points_metric: the metric of the candidates' scores. It differs from `metric` if a decision threshold is
            tuned after the search.
        rows: the number of rows used, which is a subsample for a large table. 0 if it was not recorded.
        precision, recall: the out-of-fold precision and recall of the positive class, or None if there is none.
    """

    metric: str
    score: float
    baseline: float
    folds: int
    best: SearchPoint
    cut_short: bool
    points: list[SearchPoint] = field(repr=False)
    points_metric: str = ""
    rows: int = 0
    precision: float | None = None
    recall: float | None = None

    def build_report(self) -> Report:
        summary = f"{self.metric} {self.score:.4f} in {self.folds}-fold cross-validation (baseline {self.baseline:.4f})"
        if len(self.points) > 1:
            summary += f"; best of {len(self.points)} candidates: {format_mapping(self.best.options)}"
        if self.cut_short:
            summary += "; stopped early by the time budget"
        if self.precision is not None and self.recall is not None:
            summary += f"; precision {self.precision:.4f}, recall {self.recall:.4f}"
        return Report(summary)


@dataclass(frozen=True)
class Feature:
    """How a model preprocesses one column of a table.

    Attributes:
        name: the column's name.
        kind: the column's type.
        treatment: a description of how the column is imputed, scaled or encoded, or of why it is dropped.
        fill: the value imputed for a numeric column's missing values. None for other columns, for a version that did
            not record it, and for a token with the `predict` role.
        importance: the column's fraction, from 0 to 1, of the variation in the model's scores. It is 0 for every
            column if importances were not computed.
        strongest_words: for a text column, the most predictive terms of each class. For regression, the keys are
            "lower" and "higher". Empty for a token with the `predict` role.
    """

    name: str
    kind: Literal["numeric", "categorical", "time", "text", "vector", "ignored"]
    treatment: str
    fill: float | None = None
    importance: float = 0.0
    strongest_words: dict[Any, list[str]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelInfo(Reportable):
    """The description of a trained model. It prints as a short report, and displays as HTML in a notebook.

    Attributes:
        classes: the sorted class labels, in the column order of scores and probabilities. Empty for regression.
        kkt_gap: the largest KKT violation, computed in float64 over all rows. For a `budgeted` model, it is the root
            mean square change of the training margins in the solver's last iteration.
        options: the options that the model was trained with.
        gamma: the numeric value of the kernel coefficient, however it was specified.
        width: the number of columns of an input matrix, or 0 if the model accepts only tables.
        features: the preprocessing of each column, if the model accepts tables.
        support_vectors: the number of distinct support vectors, or 0 if the model stores weight vectors.
        rows: the number of training rows, or 0 if the model was imported.
        train_seconds: the training time.
        hints: warnings to act on, such as that the model is no better than the baseline.
        search: the cross-validation that selected the options and scored the model, if there was one.
        chosen: the names of the `options` that svmd selected automatically for a table.
        positive: the class that `threshold` and the search's precision and recall refer to, or None.
        threshold: the minimum probability at which `positive` is predicted, or None if no threshold was set.
        metric: the metric of `score` and `baseline`. Empty if the model has no score.
        score, baseline: the cross-validated scores of the model and of a constant prediction, or None.
        budgeted: whether the model is an approximation that was limited to `max_support_vectors`.
    """

    classes: list[Any]
    kkt_gap: float
    options: dict[str, Any]
    gamma: float
    width: int
    features: list[Feature]
    support_vectors: int
    rows: int = 0
    train_seconds: float = 0.0
    hints: list[str] = field(default_factory=list)
    search: SearchReport | None = None
    chosen: list[str] = field(default_factory=list)
    positive: Any = None
    threshold: float | None = None
    metric: str = ""
    score: float | None = None
    baseline: float | None = None
    budgeted: bool = False

    def __repr__(self) -> str:
        score = "" if self.score is None else f", {format_value(self.metric)} {self.score:.4g}"
        return f"<{type(self).__name__} {self._format_title_prefix()}{self._describe_task()}{score}>"

    def build_report(self) -> Report:
        """Build the short report shown after training, or the detailed one for a model without named columns."""
        if not self.features:
            return self.build_detailed_report()
        fields = []
        if self.search:
            fields += [("score", self._describe_score(self.search)), ("validation", self._describe_folds(self.search))]
        fields += [
            self._build_positive_class_field(),
            ("importance", self._describe_importances()),
            ("budget", f"{self.support_vectors:,} support vectors" if self.budgeted else ""),
            *self._build_dropped_column_fields(),
            *self._build_hint_fields(),
        ]
        title = self._format_title_prefix() + self._describe_task()
        if self.classes and not self._is_outlier_detector():
            title += f" ({format_list(self.classes, _MAX_LISTED_CLASSES)})"
        if self.rows:
            title += f", trained on {self.rows:,} rows"
        if self.train_seconds:
            title += f" in {self.train_seconds:.1f} s"
        return Report(title, [FieldList(fields)])

    def build_detailed_report(self) -> Report:
        """Build the report that `svmd describe` shows. Hints come last, where they are most visible."""
        options = self._get_effective_options()
        fields = [
            ("classes", format_list(self.classes, _MAX_LISTED_CLASSES)),
            ("selected", format_mapping({name: value for name, value in options.items() if name in self.chosen})),
            ("options", format_mapping({name: value for name, value in options.items() if name not in self.chosen})),
            ("threshold", self._describe_threshold()),
            ("trained", self._describe_training() if self.rows else ""),
            *self._build_storage_fields(),
            ("search", self.search.build_report().title if self.search else ""),
            ("columns", str(self.width or "")),
        ]
        sections: list[FieldList | Grid] = [FieldList(fields), *self._build_column_grids()]
        return Report(self._format_detailed_title(), [*sections, FieldList(self._build_hint_fields())])

    # `Version` extends these four methods with what the registry knows.

    def _format_title_prefix(self) -> str:
        return ""

    def _format_detailed_title(self) -> str:
        return self._describe_task()

    def _build_storage_fields(self) -> list[tuple[str, str]]:
        return [("size", self._describe_parameters())]

    def _describe_splitting(self) -> str:
        return ""

    def _is_outlier_detector(self) -> bool:
        return self.options.get("algorithm") == "one_class"

    def _describe_task(self) -> str:
        if self._is_outlier_detector():
            return "outlier detector (-1 for outliers, 1 for inliers)"
        return f"classifier, {len(self.classes)} classes" if self.classes else "regressor"

    def _describe_parameters(self) -> str:
        return f"{self.support_vectors:,} support vectors" if self.support_vectors else "linear weights"

    def _describe_training(self) -> str:
        if self.budgeted:
            convergence = f"with a support vector budget; the last iteration changed the margins by {self.kkt_gap:.2g}"
        else:
            convergence = f"KKT gap {self.kkt_gap:.2g}"
        return f"on {self.rows:,} rows in {self.train_seconds:.2f} s, {convergence}"

    def _describe_score(self, search: SearchReport) -> str:
        if search.metric.startswith(NEGATED_METRIC_PREFIX):
            score = f"{-search.score:,.5g}"
            baseline = f"{-search.baseline:,.5g}"
        else:
            score = f"{search.score:z.3f}"
            baseline = f"{search.baseline:z.3f}"
        metric = search.metric.removeprefix(NEGATED_METRIC_PREFIX)
        return f"{metric} {score} (baseline {baseline}: {describe_baseline(self)})"

    def _describe_folds(self, search: SearchReport) -> str:
        row_count = search.rows or self.rows
        subsample = "a subsample of " if row_count < self.rows else ""
        text = f"{search.folds}-fold cross-validation on {subsample}{row_count:,} rows{self._describe_splitting()}"
        return f"{text}; the time budget stopped the search early" if search.cut_short else text

    def _describe_threshold(self) -> str:
        return "" if self.threshold is None else f"predicts {self.positive} at probability >= {self.threshold:.3g}"

    def _describe_importances(self) -> str:
        ranked = sorted(self.features, key=lambda feature: -feature.importance)
        listed = [feature for feature in ranked if feature.importance >= _MIN_LISTED_IMPORTANCE]
        return format_list([f"{feature.name} {feature.importance:.0%}" for feature in listed], _MAX_LISTED_COLUMNS)

    def _get_effective_options(self) -> dict[str, Any]:
        """Return the options without those that the kernel ignores."""
        kernel = self.options.get("kernel")
        unused = {name for name, kernels in _KERNELS_BY_OPTION.items() if kernel not in kernels}
        if "sigma" in self.options:
            unused.add("gamma")
        return {name: value for name, value in self.options.items() if name not in unused}

    def _build_positive_class_field(self) -> tuple[str, str]:
        """Build the field with the positive class's threshold, precision and recall."""
        rates = ""
        if self.search and self.search.recall is not None:
            if self.search.recall and self.search.precision is not None:
                rates = f"precision {self.search.precision:.2f}, recall {self.search.recall:.2f}"
            else:
                rates = "recall 0"
        if self.threshold is not None:
            return "threshold", self._describe_threshold() + (f": {rates}" if rates else "")
        return "positive", f"{rates} for class {self.positive}" if rates else ""

    def _build_dropped_column_fields(self) -> list[tuple[str, str]]:
        """Build one field for each reason why columns were dropped."""
        names_by_reason: dict[str, list[str]] = {}
        for feature in self.features:
            if feature.kind == "ignored":
                names_by_reason.setdefault(_DROPPED_PREFIX.sub("", feature.treatment), []).append(feature.name)
        return [
            ("dropped", f"{format_list(names, _MAX_LISTED_COLUMNS)}: {reason}")
            for reason, names in names_by_reason.items()
        ]

    def _build_hint_fields(self) -> list[tuple[str, str]]:
        return [("hint", hint) for hint in self.hints]

    def _build_column_grids(self) -> list[Grid]:
        """Build the grid of column treatments, and a grid of top terms for each text column."""
        if not self.features:
            return []
        if any(feature.importance for feature in self.features):
            rows = [
                (feature.name, "" if feature.kind == "ignored" else f"{feature.importance:.0%}", feature.treatment)
                for feature in self.features
            ]
            grids = [Grid(("column", "importance", "treatment"), rows)]
        else:
            grids = [Grid(("column", "treatment"), [(feature.name, feature.treatment) for feature in self.features])]
        for feature in self.features:
            if feature.strongest_words:
                header = ("class" if self.classes else "prediction", f"top terms in {feature.name}")
                grids.append(Grid(header, [(key, ", ".join(terms)) for key, terms in feature.strongest_words.items()]))
        return grids


def describe_baseline(model: ModelInfo) -> str:
    """Describe the constant prediction that a model's baseline score refers to."""
    return f"always predicting {'the most frequent class' if model.classes else 'the mean'}"
