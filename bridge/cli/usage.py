"""`slurm-bridge usage`."""

import csv
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from bridge.cli.shared import CommonOptions, common_options
from bridge.cli.times import Time
from bridge.formats.json_output import UsageItem, UsageOutput
from bridge.model.text import printable, quoted, timestamp

if TYPE_CHECKING:
    from bridge.client.access import Access
    from bridge.client.usage import UsageRow

_FIELDS = ("namespace", "account", "user", "cluster")
_AMOUNTS = ("jobs", "cpu_hours", "gpu_hours", "memory_gib_hours")
_DIGITS = 4  # so that one CPU for one second is not 0


def _fields(_ctx: click.Context, _param: click.Parameter, given: Sequence[str]) -> tuple[str, ...]:
    names = [name.strip().lower() for name in ",".join(given).split(",")]
    for name in (each for each in names if each not in _FIELDS):
        raise click.BadParameter(f"{quoted(name)} is not one of {', '.join(_FIELDS)}.")
    return tuple(dict.fromkeys(names))


def _hours(row: "UsageRow") -> tuple[float, float, float]:
    return row.cpu_hours, row.gpu_hours, row.memory_gib_hours


def _item(row: "UsageRow", by: Sequence[str]) -> UsageItem:
    named = dict(zip(by, row.key, strict=True))
    return {
        "namespace": named.get("namespace"),
        "account": named.get("account"),
        "user": named.get("user"),
        "cluster": named.get("cluster"),
        "jobs": row.jobs,
        "cpuHours": round(row.cpu_hours, _DIGITS),
        "gpuHours": round(row.gpu_hours, _DIGITS),
        "memoryGibHours": round(row.memory_gib_hours, _DIGITS),
    }


def _as_text(cell: str) -> str:
    """A spreadsheet takes a cell that begins with = or the like for a formula, even in quotes."""
    cell = printable(cell).replace(";", " ")
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _show_csv(rows: Sequence["UsageRow"], by: Sequence[str]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow((*by, *_AMOUNTS))
    for row in rows:
        hours = (f"{each:.{_DIGITS}f}" for each in _hours(row))
        writer.writerow((*map(_as_text, row.key), row.jobs, *hours))


def _show_table(rows: Sequence["UsageRow"], by: Sequence[str]) -> None:
    from bridge.cli.output import show_table

    def cells(key: Sequence[str], jobs: int, hours: Sequence[float]) -> list[object]:
        return [*key, jobs, *(f"{each:.2f}" for each in hours)]

    lines = [cells(row.key, row.jobs, _hours(row)) for row in rows]
    if len(rows) > 1:
        sums = [*map(sum, zip(*map(_hours, rows), strict=True))]
        lines.append(cells(["TOTAL", *[" "] * (len(by) - 1)], sum(r.jobs for r in rows), sums))
    show_table([name.upper().replace("_", "-") for name in (*by, *_AMOUNTS)], lines, wrap=True)


@click.command(short_help="Sum the pods' CPU, GPU and memory hours.")
@click.option(
    "--since", type=Time(), required=True, help="Such as 2026-09-01, or 7d for a week ago."
)
@click.option("--until", type=Time(), help="The period ends just before this. The default is now.")
@click.option(
    "--by",
    multiple=True,
    default=["namespace"],
    callback=_fields,
    metavar="FIELD,...",
    help="Group by namespace, account, user or cluster. The default is namespace.",
)
@common_options(all_namespaces=False, csv=True, default_namespace="all of them")
def usage(common: CommonOptions, since: int, until: int | None, by: tuple[str, ...]) -> None:
    """Sum the CPU, GPU and memory hours of the pods' jobs, from Slurm's accounting.

    It counts what Slurm allocated within the period, to running jobs too. It covers every
    namespace, unless -n names one. It needs the bridge's --config and a Slurm token.

    \b
    Examples:
      slurm-bridge usage --since 7d
      slurm-bridge usage --since 2026-09-01 --until 2026-10-01 --by account -o csv
    """
    now = int(time.time())
    if since > now:
        raise click.UsageError("--since is in the future.")
    if until is not None and until <= since:
        raise click.UsageError("--until must be later than --since.")
    from bridge.cli.output import note, show_json
    from bridge.client.usage import Usage

    end = min(until or now, now)

    async def work(access: "Access") -> list["UsageRow"]:
        found = Usage(by, since, end, access.target.namespace)
        await found.read(access)
        return found.rows

    rows = common.run(work, requires_slurm=True)
    if common.as_json:
        items = [_item(row, by) for row in rows]
        show_json(UsageOutput(since=timestamp(since), until=timestamp(end), items=items))
    elif common.as_csv:
        _show_csv(rows, by)
    elif rows:
        _show_table(rows, by)
    else:
        note(f"No pod's job ran between {timestamp(since)} and {timestamp(end)}.")
