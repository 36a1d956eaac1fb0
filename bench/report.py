"""A case's figures, as Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median, quantiles


@dataclass
class Report:
    columns: Sequence[str]
    rows: list[Sequence[object]] = field(default_factory=list)
    targets: dict[str, bool] = field(default_factory=dict)
    bars: tuple[str, Mapping[str, float]] | None = None  # a chart for the plot: title and bars

    def __str__(self) -> str:
        table = (self.columns, ["---"] * len(self.columns), *self.rows)
        lines = [f"| {' | '.join(map(str, row))} |" for row in table]
        results = [f"{'Met' if met else 'MISSED'}: {what}" for what, met in self.targets.items()]
        return "\n".join([*lines, "", *results])


def seconds(samples: Sequence[float]) -> str:
    """The median, and the range."""
    return f"{median(samples):.2f} s ({min(samples):.2f} to {max(samples):.2f})"


def milliseconds(samples: Sequence[float]) -> str:
    """The median, and the quartiles."""
    low, middle, high = (each * 1000 for each in quantiles(samples))
    return f"{middle:.0f} ms ({low:.0f} to {high:.0f})"
