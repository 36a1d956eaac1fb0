"""Renders a terminal's output as an SVG."""

import textwrap
from collections.abc import Sequence
from html import escape

_COLUMNS, _LETTER, _ROW, _MARGIN = 80, 8.4, 19, 14


def svg(lines: Sequence[str]) -> str:
    rows = [row for line in lines for row in textwrap.wrap(line, _COLUMNS) or [""]]
    width, height = round(_COLUMNS * _LETTER) + 2 * _MARGIN, len(rows) * _ROW + 2 * _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="monospace" font-size="14">',
        '<rect width="100%" height="100%" rx="6" fill="#1d2330"/>',
    ]
    for number, row in enumerate(rows, 1):
        colour = "#7fd1ff" if row.startswith("$ ") else "#e6e6e6"
        place = f'x="{_MARGIN}" y="{_MARGIN + number * _ROW - 5}"'
        text = escape(row).replace(" ", "&#160;")
        parts.append(f'<text {place} fill="{colour}">{text}</text>')
    return "\n".join([*parts, "</svg>\n"])
