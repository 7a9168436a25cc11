"""Helpers that several plots use."""

from typing import Any

import numpy as np

from svmd_table import Array, NumberFormatError, factorize, infer_number_format, parse_number

MAX_SCATTER_POINTS = 5000  # More points would only overlap and hide the background.
_MAX_ANNOTATED_SIDE = 15  # With more cells per side, a heatmap's annotations would overlap.
_LUMA_WEIGHTS = (0.3, 0.6, 0.1)  # For red, green and blue: ITU-R BT.601, rounded.


def parse_coordinates(column: Array, name: str) -> Array:
    """Parse a column in any number format. Missing values and non-numeric text become NaN."""
    if column.dtype != object:
        return column.astype(np.float64)
    cells, indices = factorize(column)
    try:
        number_format = infer_number_format(cells)
        return np.array([parse_number(cell, number_format) for cell in cells], np.float64)[indices]
    except NumberFormatError as error:
        raise error.to_invalid_input(f"column {name!r:.80}", column) from None


def _format_ticks(ticks: list[Any]) -> list[Any]:
    return [f"{tick:.3g}" if isinstance(tick, float) else tick for tick in ticks]


def draw_heatmap(
    axes: Any, values: Array, x_ticks: list[Any], y_ticks: list[Any], format_spec: str, **imshow_options: Any
) -> Any:
    """Draw a matrix, annotating its cells with their values if they fit. Return the image, for a color bar."""
    image = axes.imshow(values, aspect="auto", **imshow_options)
    axes.set_xticks(range(len(x_ticks)), _format_ticks(x_ticks), rotation=45, ha="right")
    axes.set_yticks(range(len(y_ticks)), _format_ticks(y_ticks))
    if max(values.shape) > _MAX_ANNOTATED_SIDE:
        return image
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            is_dark = np.dot(image.to_rgba(value)[:3], _LUMA_WEIGHTS) < 0.5
            text_color = "white" if is_dark else "black"
            axes.text(column, row, format(value, format_spec), ha="center", va="center", size=7, color=text_color)
    return image
