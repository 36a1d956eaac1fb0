"""`slurm-bridge explain`."""

import sys
from typing import IO, TYPE_CHECKING

import click

from bridge.cli import to_json
from bridge.cli.shared import FAILED, CommonOptions, common_options, read_file

if TYPE_CHECKING:
    from bridge.client.access import Access
    from bridge.client.explainer import Explanation
    from bridge.client.queue_rows import Row


def _status_text(row: "Row") -> str:
    from bridge.client.terms import job_name, terms_of

    with_jobs = [(r.cluster, r.job_id, r.backend) for r in row.clusters or [row] if r.job_id]
    jobs, is_one = " and ".join(job_name(*each) for each in with_jobs), len(with_jobs) <= 1
    kinds = " and ".join(dict.fromkeys(terms_of(backend).name for _, _, backend in with_jobs))
    facts = (
        f"is {row.state}",
        jobs and f"{'in' if row.pool else 'as'} {kinds} job{'' if is_one else 's'} {jobs}",
        row.pool and f"{'of' if row.job_id else 'for'} the pool {row.pool}",
        is_one and row.partition and f"in {row.partition}",
        row.nodes and f"on {', '.join(row.nodes[:8])}{' and more' if row.nodes[8:] else ''}",
        row.state == "RUNNING" and row.end_time and f"until {row.end_time}",
        is_one and row.user and f"for the user {row.user}",
        is_one and row.account and f"and the account {row.account}",
        is_one and row.qos and f"with the QOS {row.qos}",
    )
    return " ".join(str(fact) for fact in facts if fact)


def _show_requests(found: "Explanation") -> None:
    """Clusters that get the same request share a table."""
    from bridge.cli.output import paragraph, show_table

    parts = [each for each in found.clusters or [found] if each.request]
    requests = dict.fromkeys(tuple(each.request) for each in parts)
    for request in requests:
        click.echo()
        if len(requests) > 1:
            names = (str(each.cluster) for each in parts if tuple(each.request) == request)
            paragraph(f"In {' and '.join(names)}:")
        rows = [(each.name, each.value, each.origin) for each in request]
        show_table(("REQUEST", "VALUE", "FROM"), rows, wrap=True)


def _fit_rows(found: "Explanation") -> list[tuple[str | None, ...]]:
    """One more row stands for a cluster as a whole, if its partitions do not tell all."""
    rows: list[tuple[str | None, ...]] = [
        (found.cluster, fit.partition + "*" * fit.requested, fit.fits, fit.why)
        for fit in found.partitions
    ]
    requested = [fit.fits for fit in found.partitions if fit.requested]
    if found.cluster and found.problem and {*requested} != {"never"}:
        rows.insert(0, (found.cluster, None, "never", found.problem))
    elif found.unknown:
        rows.append((found.cluster, None, "unknown", found.unknown))
    return rows


def _show_fits(found: "Explanation") -> None:
    from bridge.cli.output import show_table
    from bridge.client.terms import shared_terms

    parts, first = found.clusters or [found], 0 if found.clusters else 1
    if rows := [row[first:] for each in parts for row in _fit_rows(each)]:
        click.echo()
        partition = shared_terms(each.backend for each in parts).partition.upper()
        show_table(("CLUSTER", partition, "FITS", "WHY")[first:], rows, wrap=True)
    if found.partitions:
        in_slurm = (each for each in parts if not each.backend)  # no other takes a list
        several = any(sum(fit.requested for fit in each.partitions) > 1 for each in in_slurm)
        click.echo(f"* is requested{'; Slurm uses the first that has room' if several else ''}.")


def _show(found: "Explanation") -> None:
    from bridge.cli.native_jobs import show_holders
    from bridge.cli.output import note, paragraph
    from bridge.cli.pool_jobs import show_pool_jobs

    status = found.status
    paragraph(f"{found.name} {_status_text(status) if status else 'has not been created'}.")
    if status and status.message and status.message != found.problem:
        paragraph(status.message)
    _show_requests(found)
    if found.pool_jobs:
        click.echo()
        show_pool_jobs(found.pool_jobs)
    _show_fits(found)
    if found.holders:
        click.echo()
        show_holders(found.holders)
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

    POD is a pod's name, a Job's name, a Slurm or Flux job's id, pool/NAME, or
    KIND/NAME of any owner, such as deploy/web.
    With several clusters, an id may be CLUSTER/JOBID, and each cluster is shown.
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
