"""`slurm-bridge nodes`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from bridge.cli import to_json
from bridge.cli.shared import CommonOptions, common_options

if TYPE_CHECKING:
    from bridge.client.nodes import Amount


def _free_of_total(amount: "Amount", unit: int = 1) -> str:
    return f"{'?' if amount.free is None else amount.free // unit}/{amount.total // unit}"


def _gpus(amounts: Mapping[str, "Amount"]) -> str:
    return " ".join(f"{kind}:{_free_of_total(amount)}" for kind, amount in amounts.items())


@click.command(short_help="Show nodes and partitions in Slurm and Kubernetes.")
@common_options(all_namespaces=False)
def nodes(common: CommonOptions) -> None:
    """Show nodes and partitions in Slurm and Kubernetes.

    Amounts are free/total, as Slurm counts them. Without Slurm, this shows what the bridge last
    wrote on the nodes.

    \b
    Example:
      slurm-bridge nodes --config bridge.yaml
    """
    from bridge.cli.output import note, paragraph, show_json, show_table
    from bridge.client import nodes as work

    found = common.run(work.nodes)
    if common.as_json:
        show_json(to_json.nodes_output(found))
        return
    rows = [
        (
            each.name, " ".join(each.partitions), each.slurm, each.kubernetes,
            _free_of_total(each.cpus), _free_of_total(each.memory_mib, 1024), _gpus(each.gpus),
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
        partition_rows = [
            (
                p.name, p.state, "yes" if p.open_to_pods else "no", f"{p.usable_nodes}/{p.nodes}",
                _free_of_total(p.cpus), _gpus(p.gpus),
            )
            for p in found.partitions
        ]  # fmt: skip
        show_table(
            ("PARTITION", "STATE", "PODS", "USABLE", "CPUS", "GPUS"), partition_rows, wrap=True
        )
    for text in found.notes:
        note(text)
