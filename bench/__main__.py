"""The command behind `scripts/bench`."""

import asyncio
import os
import secrets
import sys
from typing import TextIO

import click

from bench import clogging, crowd, failover, large_gang, latency, mixed_gang, plot, soak, throughput
from bench.report import Report
from bench.site import Site
from lab import host, install
from lab.cluster import Lab
from lab.shell import reporting

_CASES = {
    "idle": latency.idle,
    "backlog": throughput.backlog,
    "queued": latency.from_the_queue,
    "saturated": latency.saturated,
    "crowd": crowd.run,
    "scale": throughput.scale,
    "clogging": clogging.run,
    "large-gang": large_gang.run,
    "mixed-gang": mixed_gang.run,
    "takeover": failover.takeover,
    "overlap": failover.overlap,
    "soak": soak.run,
}


async def _measure(lab: Lab, case: str) -> Report:
    async with Site.of(lab) as site:
        return await _CASES[case](site)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("cases", nargs=-1, type=click.Choice(list(_CASES)))
@click.option("--plot", "target", type=click.File("w"), help="Write the comparisons here, as SVG.")
def main(cases: tuple[str, ...], target: TextIO | None) -> None:
    """Run the given cases, or all, each in a new lab. Exit with 1 if one misses its target."""
    host.require()
    install.install(click.echo)
    missed, charts = False, []
    for case in cases or _CASES:
        click.echo(f"\n## {case}, on {os.cpu_count()} cores\n")
        lab = Lab(f"bench-{secrets.token_hex(3)}")
        lab.up()
        try:
            with lab.sandbox.network():
                report = asyncio.run(_measure(lab, case))
        finally:
            lab.down()
        click.echo(report)
        missed |= not all(report.targets.values())
        charts += [report.bars] if report.bars else []
    if target:
        target.write(plot.svg(charts))
    sys.exit(missed)


if __name__ == "__main__":
    with reporting():
        main(prog_name="scripts/bench")
