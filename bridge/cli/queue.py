"""`slurm-bridge queue`."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

import click

from bridge.cli import to_json
from bridge.cli.shared import CommonOptions, common_options
from bridge.cli.times import Time

if TYPE_CHECKING:
    from bridge.client.access import Access
    from bridge.client.queue_rows import Row


def _start(row: "Row") -> str | None:
    if row.expected_start is None:
        return "never" if row.never_starts else None
    at = datetime.fromisoformat(row.expected_start).astimezone()
    return at.strftime("%H:%M" if at.date() == datetime.now().astimezone().date() else "%b %d")


def _reason(row: "Row") -> str | None:
    """As in squeue, a failure's reason takes the place of the nodes."""
    if row.outcome is None or row.outcome.succeeded:
        return row.reason
    code = row.outcome.exit_code
    return f"{row.outcome}, exit {code}" if code else str(row.outcome)


def _cells(row: "Row", *, all_namespaces: bool) -> dict[str, object]:
    from bridge.client.terms import job_name

    nodes = ",".join(row.nodes[:2]) + (f"+{len(row.nodes) - 2}" if row.nodes[2:] else "")
    return {
        "CLUSTER": row.cluster,
        "JOB": row.job_id and job_name(None, row.job_id, row.backend),
        "PARTITION": row.partition,
        "NAME": f"{row.namespace}/{row.name}" if all_namespaces else row.name,
        "POOL": row.pool,
        "PODS": len(row.pods) if len(row.pods) == row.size else f"{len(row.pods)}/{row.size}",
        "STATE": row.state,
        "START": _start(row),
        "NODES(REASON)": f"({reason})" if (reason := _reason(row)) else nodes,
    }


def _by_cluster(rows: Sequence["Row"]) -> list["Row"]:
    return [each for row in rows for each in row.clusters or (row,)]


def _lines(access: "Access", rows: Sequence["Row"]) -> list[str]:
    from bridge.cli.output import table
    from bridge.client.terms import shared_terms

    cells = [_cells(row, all_namespaces=access.target.all_namespaces) for row in rows]
    wanted = {
        "CLUSTER": bool(access.policy.clusters) or any(row.cluster for row in rows),
        "PARTITION": any(each.queries for each in access.clusters.values()),
        "POOL": any(row.pool for row in rows),
    }
    headers = [header for header in cells[0] if wanted.get(header, True)]
    terms = shared_terms(each.backend for each in access.clusters.values())
    shown = [terms.partition.upper() if each == "PARTITION" else each for each in headers]
    return table(shown, [[each[header] for header in headers] for each in cells], whole_last=True)


async def _follow(access: "Access", *, ended: bool, since: int | None, as_json: bool) -> None:
    from bridge.cli.output import note, show_json
    from bridge.client.queue import Queue

    shown: list[Row] = []  # recent rows, kept so that columns keep their width
    async for rows in Queue(access, ended=ended, since=since).changes(note):
        for row in rows if as_json else ():
            show_json(to_json.queue_item(row), one_line=True)
        if rows and not as_json:
            header, *lines = _lines(access, latest := [*shown, *_by_cluster(rows)])
            same_columns = shown and header == _lines(access, shown)[0]
            click.echo("\n".join([*([] if same_columns else [header]), *lines[len(shown) :]]))
            shown = latest[-100:]


@click.command(short_help="List pods and gangs with their Slurm jobs.")
@click.option("-w", "--watch", is_flag=True, help="Keep running, and print each row that changes.")
@click.option(
    "--ended", is_flag=True, help="Include pods and gangs that have ended or been deleted."
)
@click.option(
    "--since", type=Time(), help="As --ended, with deleted pods back to this time, such as 2d."
)
@click.option("--native", is_flag=True, help="Also list the jobs that are not pods'.")
@common_options()
def queue(
    common: CommonOptions, *, watch: bool, ended: bool, since: int | None, native: bool
) -> None:
    """List pods and gangs with their Slurm jobs.

    START is Slurm's estimate, in your time zone. A second table shows how full the jobs of pools
    are. With --watch, that table is left out, and JSON has one object per line.

    \b
    Examples:
      slurm-bridge queue -A
      slurm-bridge queue --native
      slurm-bridge queue --watch -o json
    """
    ended |= since is not None
    if watch and native:
        raise click.UsageError("To watch native jobs, use `kubectl get slurmjobs -w`.")
    from bridge.cli.native_jobs import show_native_jobs
    from bridge.cli.output import note, show_json
    from bridge.cli.pool_jobs import show_pool_jobs
    from bridge.client.native_jobs import native_jobs
    from bridge.client.queue import Queue

    async def once(access: "Access") -> None:
        rows, pool_jobs = await Queue(access, ended=ended, since=since).rows(note)
        natives = await native_jobs(access, note, ended=ended) if native else []
        if common.as_json:
            more = {"nativeJobs": [*map(to_json.native_job, natives)]} if native else {}
            show_json({**to_json.queue_output(rows, pool_jobs), **more})
            return
        if rows:
            click.echo("\n".join(_lines(access, _by_cluster(rows))))
        else:
            scheduler = access.policy.scheduler_names[0]
            where = f"{access.cluster_scope} under {scheduler}"
            text = f"No pod in {access.scope} is waiting or running{where}."
            note(text if ended else f"{text} --ended adds those that have stopped.")
        if pool_jobs:
            click.echo("\n" if rows else "", nl=False)
            show_pool_jobs(pool_jobs, all_namespaces=access.target.all_namespaces)
        if native:
            show_native_jobs(natives, below_a_table=bool(rows or pool_jobs))

    common.run(
        partial(_follow, ended=ended, since=since, as_json=common.as_json) if watch else once
    )
