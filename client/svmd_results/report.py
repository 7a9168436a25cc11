"""A report's structure, and its rendering as terminal text or as HTML.

Reports contain users' text, such as labels and column names. Both renderers escape it.
"""

import html
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

_MIN_WRAP_WIDTH = 40  # In characters. Narrower lines are harder to read than unwrapped ones.
_INDENT = "  "
_COLUMN_SEPARATOR = "  "


def format_value(value: Any) -> str:
    """Format a value for display, with backslash escapes for control characters, which a terminal would interpret."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    text = str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_mapping(mapping: Mapping[str, Any]) -> str:
    """Format a mapping as in "C=10 kernel=rbf"."""
    return " ".join(f"{key}={format_value(value)}" for key, value in mapping.items())


def format_list(values: Sequence[Any], max_count: int) -> str:
    """Format the first `max_count` values as in "a, b and 3 more"."""
    text = ", ".join(map(str, values[:max_count]))
    return f"{text} and {len(values) - max_count} more" if len(values) > max_count else text


def _format_cell(value: Any) -> str:
    return "" if value is None else format_value(value)


def _render_html_row(header_cells: Iterable[Any], data_cells: Iterable[Any]) -> str:
    cells = [
        f'<{tag} style="text-align: left">{html.escape(_format_cell(value))}</{tag}>'
        for tag, values in (("th", header_cells), ("td", data_cells))
        for value in values
    ]
    return f"<tr>{''.join(cells)}</tr>"


@dataclass(frozen=True)
class FieldList:
    """A report section of (heading, text) pairs. Pairs with empty text are omitted."""

    fields: Sequence[tuple[str, str]]

    def render_text(self, wrap: bool = False) -> str:
        """Render one indented line per field. If `wrap` is true, wrap long lines to the terminal's width."""
        fields = [(f"{_INDENT}{heading}{_COLUMN_SEPARATOR}", text) for heading, text in self.fields if text]
        text_column = max((len(heading) for heading, _ in fields), default=0)
        width = max(shutil.get_terminal_size().columns - text_column, _MIN_WRAP_WIDTH)
        lines = []
        for heading, text in fields:
            escaped = format_value(text)
            first, *rest = (wrap and textwrap.wrap(escaped, width, break_on_hyphens=False)) or [escaped]
            lines += [heading.ljust(text_column) + first, *(" " * text_column + line for line in rest)]
        return "\n".join(lines)

    def render_html_rows(self) -> list[str]:
        return [_render_html_row([heading], [text]) for heading, text in self.fields if text]


@dataclass(frozen=True)
class Grid:
    """A report section of aligned columns. A cell of None is empty."""

    header: Sequence[Any] | None
    rows: Sequence[Sequence[Any]]
    indented: bool = False

    def render_text(self, wrap: bool = False) -> str:
        """Render one line per row. Rows are never wrapped."""
        rows = [self.header, *self.rows] if self.header else self.rows
        cells = [[_format_cell(value) for value in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        indent = _INDENT if self.indented else ""
        lines = (indent + _COLUMN_SEPARATOR.join(map(str.ljust, row, widths, strict=True)) for row in cells)
        return "\n".join(line.rstrip() for line in lines)

    def render_html_rows(self) -> list[str]:
        header_rows = [_render_html_row(self.header, [])] if self.header else []
        return header_rows + [_render_html_row([], row) for row in self.rows]


@dataclass(frozen=True)
class Report:
    """A one-line title followed by sections."""

    title: str
    sections: Sequence[FieldList | Grid] = ()

    def render_text(self, wrap: bool = False) -> str:
        """Render the title, then the non-empty sections with blank lines between them."""
        body = "\n\n".join(filter(None, (section.render_text(wrap) for section in self.sections)))
        return format_value(self.title) + (f"\n{body}" if body else "")

    def render_html(self) -> str:
        section_rows = (section.render_html_rows() for section in self.sections)
        tables = "".join(f"<table>{''.join(rows)}</table>" for rows in section_rows if rows)
        # The classes stop MathJax from typesetting the text between two dollar signs.
        title = html.escape(format_value(self.title))
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{title}</strong></p>{tables}</div>'


class Reportable:
    """A result that prints as a text report and displays as HTML in a notebook."""

    def build_report(self) -> Report:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.build_report().render_text()

    def _repr_html_(self) -> str:
        return self.build_report().render_html()
