"""`slurm-bridge nodes`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from bridge.cli import to_json
from bridge.cli.shared import Usual, usual_options

if TYPE_CHECKING:
    from bridge.client.nodes import Amount


def _share(amount: "Amount", unit: int = 1) -> str:
    return f"{'?' if amount.free is None else amount.free // unit}/{amount.total // unit}"


def _gpus(amounts: Mapping[str, "Amount"]) -> str:
    return " ".join(f"{kind}:{_share(amount)}" for kind, amount in amounts.items())


@click.command(short_help="Show both sides' view of each node and partition.")
@usual_options(everywhere=False)
def nodes(usual: Usual) -> None:
    """Show both sides' view of each node and partition.

    Amounts are free/total, as Slurm counts them. Without Slurm, this shows what the bridge last
    wrote on the nodes.

    \b
    Example:
      slurm-bridge nodes --config bridge.yaml
    """
    from bridge.cli.output import note, paragraph, show_json, show_table
    from bridge.client import nodes as work

    found = usual.run(work.nodes)
    if usual.as_json:
        show_json(to_json.nodes_output(found))
        return
    rows = [
        (
            each.name, " ".join(each.partitions), each.slurm, each.kubernetes, _share(each.cpus),
            _share(each.memory_mib, 1024), _gpus(each.gpus),
        )
        for each in found.nodes
    ]  # fmt: skip
    show_table(
        ("NODE", "PARTITIONS", "SLURM", "KUBERNETES", "CPUS", "GIB", "GPUS"), rows, wrap=True
    )
    for each in (each for each in found.nodes if each.reason):
        paragraph(f"{each.name}: {each.reason}")
    if found.partitions:
        click.echo()
        sums = [
            (
                p.name, p.state, "yes" if p.open_to_pods else "no", f"{p.usable_nodes}/{p.nodes}",
                _share(p.cpus), _gpus(p.gpus),
            )
            for p in found.partitions
        ]  # fmt: skip
        show_table(("PARTITION", "STATE", "PODS", "USABLE", "CPUS", "GPUS"), sums, wrap=True)
    for text in found.notes:
        note(text)
