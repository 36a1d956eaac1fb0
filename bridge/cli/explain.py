"""`slurm-bridge explain`."""

import sys
from typing import IO, TYPE_CHECKING

import click

from bridge.cli import to_json
from bridge.cli.shared import FAILED, CommonOptions, common_options, read_file

if TYPE_CHECKING:
    from bridge.client.access import Access
    from bridge.client.explain import Explanation
    from bridge.client.queue import Row


def _status_text(row: "Row") -> str:
    facts = (
        f"is {row.state}",
        row.job_id and f"{'in' if row.pool else 'as'} Slurm job {row.job_id}",
        row.pool and f"{'of' if row.job_id else 'for'} the pool {row.pool}",
        row.partition and f"in {row.partition}",
        row.nodes and f"on {', '.join(row.nodes[:8])}{' and more' if row.nodes[8:] else ''}",
        row.state == "RUNNING" and row.end_time and f"until {row.end_time}",
        row.user and f"for the user {row.user}",
        row.account and f"and the account {row.account}",
    )
    return " ".join(str(fact) for fact in facts if fact)


def _show(found: "Explanation") -> None:
    from bridge.cli.output import note, paragraph, show_table
    from bridge.cli.pool_jobs import show_pool_jobs

    status = found.status
    paragraph(f"{found.name} {_status_text(status) if status else 'has not been created'}.")
    if status and status.message and status.message != found.problem:
        paragraph(status.message)
    if found.request:
        click.echo()
        rows = [(each.name, each.value, each.origin) for each in found.request]
        show_table(("REQUEST", "VALUE", "FROM"), rows, wrap=True)
    if found.pool_jobs:
        click.echo()
        show_pool_jobs(found.pool_jobs)
    if found.partitions:
        click.echo()
        rows = [(f.partition + "*" * f.requested, f.fits, f.why) for f in found.partitions]
        show_table(("PARTITION", "FITS", "WHY"), rows, wrap=True)
        several = sum(each.requested for each in found.partitions) > 1
        click.echo(f"* is requested{'; Slurm uses the first that has room' if several else ''}.")
    if found.problem:
        click.echo()
        paragraph(f"It cannot be scheduled as it is. {found.problem}")
    for text in found.notes:
        note(text)


@click.command(short_help="Show what a pod asks of Slurm, and where that fits.")
@click.argument("pod", required=False)
@click.option("-f", "--filename", type=click.File("rb"), help="A manifest; - is standard input.")
@common_options()
def explain(common: CommonOptions, pod: str | None, filename: IO[bytes] | None) -> None:
    """Show what a pod or a manifest asks of Slurm, and where that fits.

    POD is a pod's name, a Job's name, a Slurm job's id, or pool/NAME.
    It creates nothing. It exits with 1 if the pod cannot be scheduled as it is.

    \b
    Examples:
      slurm-bridge explain train-0
      slurm-bridge explain -f job.yaml --config bridge.yaml
    """
    if (pod is None) == (filename is None):
        raise click.UsageError("Name one POD, or a manifest with -f.")
    from bridge.cli.output import show_items
    from bridge.client.explain import explain_file, explain_pod

    async def work(access: "Access") -> list["Explanation"]:
        if filename:
            return await explain_file(access, *read_file(filename))
        return [await explain_pod(access, pod or "")]

    found = common.run(work)
    if common.as_json:
        show_items(map(to_json.explain_item, found))
    for number, each in enumerate(() if common.as_json else found):
        click.echo("\n" if number else "", nl=False)
        _show(each)
    sys.exit(FAILED if any(each.problem for each in found) else 0)
