"""Plots a two-feature classifier's decision regions, boundaries and margins, with a file's rows as points."""

from itertools import combinations
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np

from svmd import Client, InvalidInput, Version
from svmd.options import Scheme
from svmd_cli.plots.common import MAX_SCATTER_POINTS, parse_coordinates
from svmd_cli.readers.dataset import Dataset, to_dense
from svmd_results.report import format_value
from svmd_table import Array, Csr, Table, normalize_column_name

_GRID_RESOLUTION = 300  # Nodes per side, about two pixels apart.
_PADDING_FRACTION = 0.08  # Of each feature's range.
_MIN_PADDING = 1e-9  # For a constant feature.
_SUPPORT_MARGIN = 1.005  # The margin of 1, plus room for the solver's tolerance and score rounding (1e-3 each).


class _BinaryProblem(NamedTuple):
    """The two sides of one decision boundary, as indices into the model's classes."""

    positive: int
    negative: int | None  # None means all other classes.


class _Grid(NamedTuple):
    """The model's outputs on a grid that covers the plot."""

    xs: Array
    ys: Array
    class_indices: Array  # The predicted class at each node.
    scores: Array  # Shape (binary problems, *xs.shape).


def can_draw_regions(model: Version) -> bool:
    """Return whether the model is a classifier with exactly two numeric features."""
    kinds = [feature.kind for feature in model.features if feature.kind != "ignored"]
    return bool(model.classes) and (model.width == 2 or kinds == ["numeric", "numeric"])


def _get_feature_names(model: Version) -> list[str]:
    return [feature.name for feature in model.features if feature.kind != "ignored"] or ["feature 1", "feature 2"]


def _extract_points(model: Version, dataset: Dataset) -> Array:
    if not isinstance(dataset.rows, Table):
        return to_dense(dataset.rows) if isinstance(dataset.rows, Csr) else dataset.rows
    columns = {normalize_column_name(name): column for name, column in dataset.rows.columns.items()}
    return np.column_stack(
        [parse_coordinates(columns[normalize_column_name(name)], name) for name in _get_feature_names(model)]
    )


def _list_binary_problems(class_count: int, scheme: Scheme) -> list[_BinaryProblem]:
    """Return the problems in the order of the decision function's columns."""
    if class_count == 2:
        return [_BinaryProblem(positive=1, negative=0)]
    if scheme == "ovo":
        return [_BinaryProblem(*pair) for pair in combinations(range(class_count), 2)]
    return [_BinaryProblem(positive=index, negative=None) for index in range(class_count)]


def _select_colormap(class_count: int) -> Any:
    qualitative = mpl.colormaps["tab10"]
    return qualitative if class_count <= qualitative.N else mpl.colormaps["hsv"].resampled(class_count + 1)


def _predict_grid(client: Client, model: Version, points: Array, scheme: Scheme) -> _Grid:
    low = np.nanmin(points, axis=0)
    high = np.nanmax(points, axis=0)
    padding = _PADDING_FRACTION * (high - low)
    ticks = np.linspace(low - padding - _MIN_PADDING, high + padding + _MIN_PADDING, _GRID_RESOLUTION)
    xs, ys = np.meshgrid(*ticks.T)
    nodes = np.column_stack([xs.ravel(), ys.ravel()])
    rows = dict(zip(_get_feature_names(model), nodes.T, strict=True)) if model.features else nodes
    prediction = client.infer(model.ref, rows, scores=True, decision_function_shape=scheme)
    class_indices = np.searchsorted(model.classes, prediction.labels).reshape(xs.shape)
    return _Grid(xs, ys, class_indices, scores=np.asarray(prediction.scores).T.reshape(-1, *xs.shape))


def _draw_boundaries(axes: Any, grid: _Grid, problems: list[_BinaryProblem], colormap: Any, is_linear: bool) -> None:
    """Draw the contours. A class pair's margins and nonlinear boundary appear only where either class is predicted."""
    for problem, scores in zip(problems, grid.scores, strict=True):
        if problem.negative is None:
            color = colormap(problem.positive)
            masked = scores
        else:
            color = "black"
            masked = np.ma.masked_where(~np.isin(grid.class_indices, [problem.positive, problem.negative]), scores)
        axes.contour(grid.xs, grid.ys, scores if is_linear else masked, [0], colors=[color], linewidths=1.2)
        axes.contour(grid.xs, grid.ys, masked, [-1, 1], colors=[color], linewidths=0.6, linestyles="dashed", alpha=0.6)


def _find_support_vectors(class_indices: Array, scores: Array, problems: list[_BinaryProblem]) -> Array:
    """Return a mask of the points that lie on or violate the margin in any binary problem."""
    is_support = np.zeros(len(class_indices), bool)
    for problem, problem_scores in zip(problems, scores.reshape(len(class_indices), -1).T, strict=True):
        is_positive = class_indices == problem.positive
        is_negative = ~is_positive if problem.negative is None else class_indices == problem.negative
        is_support |= is_positive & (problem_scores < _SUPPORT_MARGIN)
        is_support |= is_negative & (problem_scores > -_SUPPORT_MARGIN)
    return is_support


def _draw_points(
    axes: Any, classes: list[Any], points: Array, class_indices: Array, is_support: Array, colormap: Any
) -> None:
    stride = 1 + len(points) // MAX_SCATTER_POINTS
    is_sampled = np.arange(len(points)) % stride == 0
    handles = [
        axes.scatter(*points[is_sampled & (class_indices == index)].T, s=14, color=colormap(index), zorder=3)
        for index in range(len(classes))
    ]
    support_vectors = points[is_sampled & is_support]
    handles.append(axes.scatter(*support_vectors.T, s=55, facecolors="none", edgecolors="black", lw=0.6, zorder=3))
    # The leading space prevents Matplotlib from hiding a label that starts with an underscore.
    names = [f" {format_value(str(label))}" for label in [*classes, "support vector"]]
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def draw_regions(axes: Any, client: Client, model: Version, dataset: Dataset) -> None:
    if not can_draw_regions(model):
        raise InvalidInput("decision regions need a classifier with exactly two numeric features")
    scheme: Scheme = "ovo" if model.options.get("multiclass") == "ovo" else "ovr"
    kernel = model.options.get("kernel", "linear")
    problems = _list_binary_problems(len(model.classes), scheme)
    colormap = _select_colormap(len(model.classes))

    scores = client.decision_function(model.ref, dataset.rows, decision_function_shape=scheme)
    points = _extract_points(model, dataset)
    labels = client.predict(model.ref, dataset.rows) if dataset.labels is None else dataset.labels
    classes = model.classes
    class_indices = np.array([classes.index(label) if label in classes else -1 for label in labels.tolist()])
    is_support = _find_support_vectors(class_indices, scores, problems)
    grid = _predict_grid(client, model, points, scheme)

    extent = (grid.xs.min(), grid.xs.max(), grid.ys.min(), grid.ys.max())
    axes.imshow(colormap(grid.class_indices), extent=extent, origin="lower", aspect="auto", alpha=0.2)
    _draw_boundaries(axes, grid, problems, colormap, is_linear=kernel == "linear")
    _draw_points(axes, model.classes, points, class_indices, is_support, colormap)

    title = f"{model.ref}: {kernel}"
    if len(model.classes) > 2:
        title += ", one-vs-one" if scheme == "ovo" else ", one-vs-rest"
    names = _get_feature_names(model)
    axes.set(xlabel=format_value(names[0]), ylabel=format_value(names[1]), title=title)
