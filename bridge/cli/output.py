"""Tables, paragraphs and JSON."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import click
from tabulate import tabulate

from bridge.formats.json_output import Items
from bridge.model.text import printable

_MIN_COLUMN_WIDTH = 12
_WHOLE_COLUMN_WIDTH = 32  # the most that the others are shortened for


def width() -> int:
    return max(40, shutil.get_terminal_size((80, 24)).columns)


def paragraph(text: str, prefix: str = "", *, err: bool = False) -> None:
    lines = textwrap.wrap(
        printable(text), width(), initial_indent=prefix, subsequent_indent=" " * len(prefix),
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip
    click.echo("\n".join(lines), err=err)


def note(text: str) -> None:
    paragraph(text, "note: ", err=True)


def table(
    headers: Sequence[str],
    rows: Sequence[Sequence[object]],
    *,
    wrap: bool = False,
    whole_last: bool = False,
) -> list[str]:
    """To fit the terminal, the widest columns are wrapped, or shortened in the middle.

    Nothing is shortened for a pipe. With `whole_last`, the last column runs past the edge instead.
    """
    cells = [["-" if each in (None, "") else printable(str(each)) for each in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(headers, *cells, strict=True)]
    room = width() if wrap or sys.stdout.isatty() else sys.maxsize
    whole = [widths.pop()] if whole_last else []
    room -= sum(min(each, _WHOLE_COLUMN_WIDTH) + 2 for each in whole)
    while sum(widths) + 2 * (len(widths) - 1) > room and max(widths) > _MIN_COLUMN_WIDTH:
        widths[widths.index(max(widths))] -= 1

    def fitted(text: str, limit: int) -> str:
        if wrap:
            return "\n".join(textwrap.wrap(text, limit, break_on_hyphens=False))
        return (
            text
            if len(text) <= limit
            else f"{text[: limit // 2 - 1]}..{text[-(limit - 1) // 2 + 1 :]}"
        )

    body = [[*map(fitted, row, widths + whole)] for row in cells]
    return tabulate([headers, *body], tablefmt="plain", disable_numparse=True).splitlines()


def show_table(
    headers: Sequence[str], rows: Sequence[Sequence[object]], *, wrap: bool = False
) -> None:
    click.echo("\n".join(table(headers, rows, wrap=wrap)))


def show_json(value: Mapping[str, object], *, one_line: bool = False) -> None:
    click.echo(json.dumps(value, indent=None if one_line else 2))


def show_items(items: Iterable[Mapping[str, object]]) -> None:
    show_json(Items(items=list(items)))
