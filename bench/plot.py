"""The figures that compare the two schedulers, as one SVG of bar charts."""

from collections.abc import Mapping, Sequence
from html import escape

_WIDTH, _LABELS, _BARS, _ROW = 640, 200, 380, 22


def svg(charts: Sequence[tuple[str, Mapping[str, float]]]) -> str:
    parts, y = [], 4
    for title, bars in charts:
        y += _ROW
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{escape(title)}</text>')
        for label, value in bars.items():
            y += _ROW
            width = round(_BARS * value / max(bars.values()))
            colour = "#1f6fb2" if label.startswith("slurm-bridge") else "#9aa0a6"
            parts += [
                f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(label)}</text>',
                f'<rect x="{_LABELS}" y="{y - 13}" width="{width}" height="17" fill="{colour}"/>',
                f'<text x="{_LABELS + width + 6}" y="{y}">{value:.0f}</text>',
            ]
        y += _ROW // 2
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" font-size="13"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'{head} font-family="sans-serif">', background, *parts, "</svg>\n"])
