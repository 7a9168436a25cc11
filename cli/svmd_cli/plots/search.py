"""Plots the scores of a hyperparameter search.

A grid search is drawn as heatmaps over two options, with one panel per combination of the other options. The automatic
search for a table varies one option at a time, so it is drawn as validation curves, with one panel per option.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from svmd import InvalidInput, SearchPoint, SearchReport, Version
from svmd_cli.plots.common import draw_heatmap
from svmd_results.report import format_mapping

type Curve = list[SearchPoint]  # Candidates that differ in only one option, sorted by it.

_ROUNDS = "rounds"  # The number of column weight updates. Only the automatic search has this option.
_CURVE_OPTIONS = (_ROUNDS, "C", "nu", "epsilon")  # In the order in which the automatic search varies them.

_MAX_PANELS_PER_ROW = 3
_PANEL_WIDTH_INCHES = 5
_PANEL_HEIGHT_INCHES = 4.5
_COLOR_BAR_WIDTH_INCHES = 1
_MIN_COLOR_PERCENTILE = 25  # Lower scores share one color, which leaves the colormap to distinguish the good ones.
_BEST_CELL_STYLE: dict[str, Any] = {"fill": False, "color": "red", "lw": 2}
_DROPPED_CELL_STYLE: dict[str, Any] = {"color": "white", "alpha": 0.45, "lw": 0}
_BEST_POINT_STYLE: dict[str, Any] = {"s": 220, "facecolors": "none", "edgecolors": "red", "linewidths": 2, "zorder": 4}


def _drop_options(options: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return the options that are not in `names`, sorted by name."""
    return {name: value for name, value in sorted(options.items()) if name not in names}


def _select_axis_options(report: SearchReport) -> tuple[str, str]:
    """Return the x and y options, preferring gamma, then C or nu, then name order. An unused axis has ""."""
    names = {name for point in report.points for name in point.options}
    ranked = sorted(names, key=lambda name: (name != "gamma", name not in ("C", "nu"), name))
    x_option, y_option, *_ = [*ranked, "", ""]
    return x_option, y_option


def _list_option_values(points: list[SearchPoint], option: str) -> list[Any]:
    """Return an option's distinct values, sorted with numbers before strings."""
    values = {point.options.get(option, "") for point in points}
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def _draw_heatmaps(figure: Figure, report: SearchReport) -> None:
    x_option, y_option = _select_axis_options(report)
    panels: dict[str, list[SearchPoint]] = {}
    for point in report.points:
        panels.setdefault(format_mapping(_drop_options(point.options, (x_option, y_option))), []).append(point)
    scores = [np.nanmean(point.fold_scores) for point in report.points if point.fold_scores]
    color_range = {"vmin": np.nanpercentile(scores, _MIN_COLOR_PERCENTILE), "vmax": np.nanmax(scores)}
    column_count = min(len(panels), _MAX_PANELS_PER_ROW)
    row_count = math.ceil(len(panels) / _MAX_PANELS_PER_ROW)
    width = _COLOR_BAR_WIDTH_INCHES + _PANEL_WIDTH_INCHES * column_count
    figure.set_size_inches(width, _PANEL_HEIGHT_INCHES * row_count)

    for panel_number, (title, points) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(row_count, column_count, panel_number)
        xs = _list_option_values(points, x_option)
        ys = _list_option_values(points, y_option)
        values = np.full((len(ys), len(xs)), np.nan)
        for point in points:
            row = ys.index(point.options.get(y_option, ""))
            column = xs.index(point.options.get(x_option, ""))
            values[row, column] = np.nanmean(point.fold_scores) if point.fold_scores else np.nan
            if point is report.best or point.score is None:
                style = _BEST_CELL_STYLE if point is report.best else _DROPPED_CELL_STYLE
                axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, **style))
        image = draw_heatmap(axes, values, xs, ys, format_spec=".3f", origin="lower", **color_range)
        axes.set(xlabel=x_option, ylabel=y_option, title=title)

    figure.colorbar(image, ax=figure.axes, label=report.points_metric, extend="min")


def _get_options(point: SearchPoint) -> dict[str, Any]:
    return {_ROUNDS: 0} | point.options


def _find_curves(report: SearchReport, option: str) -> list[Curve]:
    curves: dict[str, Curve] = {}
    for point in report.points:
        options = _get_options(point)
        if option in options and point.fold_scores:
            curves.setdefault(format_mapping(_drop_options(options, [option])), []).append(point)
    return [sorted(curve, key=lambda point: _get_options(point)[option]) for curve in curves.values() if len(curve) > 1]


def _draw_curve_panel(axes: Any, report: SearchReport, option: str, curves: list[Curve]) -> None:
    """Draw the curves for one option. The options that they share form the title, and the others the legend."""
    fixed_options = [_drop_options(_get_options(curve[0]), [option]) for curve in curves]
    shared_options = {
        name: value
        for name, value in fixed_options[0].items()
        if all(options.get(name) == value for options in fixed_options)
    }
    for curve, options in zip(curves, fixed_options, strict=True):
        xs = [_get_options(point)[option] for point in curve]
        scores = [np.nanmean(point.fold_scores) for point in curve]
        (line,) = axes.plot(xs, scores, label=format_mapping(_drop_options(options, shared_options)))
        face_colors = ["white" if point.score is None else line.get_color() for point in curve]
        axes.scatter(xs, scores, facecolors=face_colors, edgecolors=line.get_color(), zorder=3)
        for point, x, score in zip(curve, xs, scores, strict=True):
            if point is report.best:
                axes.scatter(x, score, **_BEST_POINT_STYLE)
    if option == _ROUNDS:
        axes.set_xlabel("rounds of learning the column weights")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        axes.set(xlabel=option, xscale="linear" if option == "nu" else "log")
    axes.set_title(format_mapping(shared_options), size="medium")
    axes.grid(alpha=0.2)
    if len(curves) > 1:
        axes.legend(fontsize="small")


def _draw_curves(figure: Figure, report: SearchReport, panels: dict[str, list[Curve]]) -> None:
    figure.set_size_inches(_PANEL_WIDTH_INCHES * max(len(panels), 2), _PANEL_HEIGHT_INCHES)
    panel_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (option, curves) in zip(panel_axes, panels.items(), strict=True):
        _draw_curve_panel(axes, report, option, curves)
    panel_axes[0].set_ylabel(report.points_metric)


def draw_search(figure: Figure, model: Version) -> None:
    report = model.search
    if report is None:
        raise InvalidInput(f"{model.ref} was trained without a search; train with --tune, or pass a labeled file")
    is_automatic = any(_ROUNDS in point.options for point in report.points)
    panels = {option: curves for option in _CURVE_OPTIONS if is_automatic and (curves := _find_curves(report, option))}
    if panels:
        _draw_curves(figure, report, panels)
    else:
        _draw_heatmaps(figure, report)
    summary = f"{report.metric} {report.score:.3f}, baseline {report.baseline:.3f}"
    figure.suptitle(f"{model.ref}: {summary}; faded candidates were dropped early")
