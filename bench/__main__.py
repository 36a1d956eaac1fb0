"""The command behind `scripts/bench`."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import TextIO

import click

from bench import (
    clusters,
    competing_gangs,
    failover,
    flux,
    foreign_pods,
    large_gang,
    large_queue,
    latency,
    mirror,
    mixed_gang,
    outcomes,
    plot,
    pools,
    soak,
    throughput,
    turnover,
)
from bench.report import Report
from bench.site import OPTIONS, in_a_new_lab
from lab import host, install
from lab.shell import exit_on_error

_CASES: dict[str, Callable[[], Report]] = {
    "idle": partial(in_a_new_lab, latency.idle),
    "backlog": throughput.backlog,
    "pool-warm": partial(in_a_new_lab, pools.warm),
    "pool-backlog": pools.backlog,
    "pool-steady": partial(in_a_new_lab, pools.steady, "spec.nodeName!="),
    "successor": partial(in_a_new_lab, latency.successor),
    "successor-no-arrivals": partial(in_a_new_lab, partial(latency.successor, arrivals=False)),
    "foreign": foreign_pods.run,
    "release": partial(in_a_new_lab, turnover.release),
    "turnover": partial(in_a_new_lab, turnover.memory),
    "outcomes": partial(in_a_new_lab, outcomes.run),
    "queued": partial(in_a_new_lab, latency.from_the_queue),
    "saturated": partial(in_a_new_lab, latency.saturated),
    "crowd": partial(in_a_new_lab, large_queue.run),
    "mirror": partial(in_a_new_lab, mirror.run),
    "scale": throughput.scale,
    "clogging": partial(in_a_new_lab, competing_gangs.run),
    "clogging-no-arrivals": partial(in_a_new_lab, partial(competing_gangs.run, arrivals=False)),
    "large-gang": partial(in_a_new_lab, large_gang.run),
    "mixed-gang": partial(in_a_new_lab, mixed_gang.run),
    "takeover": partial(in_a_new_lab, failover.takeover),
    "overlap": partial(in_a_new_lab, failover.overlap),
    "first-cluster-hangs": partial(in_a_new_lab, partial(clusters.hanging, first=True)),
    "second-cluster-hangs": partial(in_a_new_lab, partial(clusters.hanging, first=False)),
    "cluster-failover": partial(in_a_new_lab, clusters.failover),
    **flux.CASES,
    "soak": partial(in_a_new_lab, soak.run),
}


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("cases", nargs=-1, type=click.Choice(list(_CASES)))
@click.option("--plot", "target", type=click.File("w"), help="Write the comparisons here, as SVG.")
@click.option("--tuned", is_flag=True, help="With shorter scheduling delays than the defaults.")
def main(cases: tuple[str, ...], target: TextIO | None, *, tuned: bool) -> None:
    """Run the given cases, or all, each in a new lab. Exit with 1 if one misses its target."""
    host.require()
    install.install(click.echo, [install.INTERPRETER])
    OPTIONS.tuned = tuned
    missed, charts = False, []
    for case in cases or _CASES:
        click.echo(
            f"\n## {case}, on {os.cpu_count()} cores, {'tuned' if tuned else 'stock'} settings\n"
        )
        report = _CASES[case]()
        click.echo(report)
        missed |= not all(report.targets.values())
        charts += [report.bars] if report.bars else []
    if target:
        target.write(plot.svg(charts))
    sys.exit(missed)


if __name__ == "__main__":
    with exit_on_error():
        main(prog_name="scripts/bench")
