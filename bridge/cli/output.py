"""Tables, paragraphs and JSON."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import click
from tabulate import tabulate

from bridge.formats.json_output import Items

_LEAST = 12


def width() -> int:
    return max(40, shutil.get_terminal_size((80, 24)).columns)


def _printable(text: object) -> str:
    """Names and messages are other people's text, and must not steer a terminal."""
    return "".join(each if each.isprintable() else " " for each in str(text))


def paragraph(text: str, lead: str = "", *, err: bool = False) -> None:
    lines = textwrap.wrap(
        _printable(text), width(), initial_indent=lead, subsequent_indent=" " * len(lead),
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip
    click.echo("\n".join(lines), err=err)


def note(text: str) -> None:
    paragraph(text, "note: ", err=True)


def table(
    heads: Sequence[str], rows: Sequence[Sequence[object]], *, wrap: bool = False
) -> list[str]:
    """The widest columns give way, by wrapping or by a cut in the middle."""
    cells = [["-" if each in (None, "") else _printable(each) for each in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(heads, *cells, strict=True)]
    while sum(widths) + 2 * (len(widths) - 1) > width() and max(widths) > _LEAST:
        widths[widths.index(max(widths))] -= 1

    def fitted(text: str, most: int) -> str:
        if wrap:
            return "\n".join(textwrap.wrap(text, most, break_on_hyphens=False))
        return (
            text
            if len(text) <= most
            else f"{text[: most // 2 - 1]}..{text[-(most - 1) // 2 + 1 :]}"
        )

    body = [[*map(fitted, row, widths)] for row in cells]
    return tabulate([heads, *body], tablefmt="plain", disable_numparse=True).splitlines()


def show_table(
    heads: Sequence[str], rows: Sequence[Sequence[object]], *, wrap: bool = False
) -> None:
    click.echo("\n".join(table(heads, rows, wrap=wrap)))


def show_json(value: Mapping[str, object], *, one_line: bool = False) -> None:
    click.echo(json.dumps(value, indent=None if one_line else 2))


def show_items(items: Iterable[Mapping[str, object]]) -> None:
    show_json(Items(items=list(items)))
