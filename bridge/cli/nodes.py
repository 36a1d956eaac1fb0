"""`slurm-bridge nodes`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from bridge.cli import to_json
from bridge.cli.shared import CommonOptions, common_options

if TYPE_CHECKING:
    from bridge.client.nodes import Amount, Nodes


def _free_of_total(amount: "Amount", unit: int = 1) -> str:
    return f"{'?' if amount.free is None else amount.free // unit}/{amount.total // unit}"


def _gpus(amounts: Mapping[str, "Amount"]) -> str:
    return " ".join(f"{kind}:{_free_of_total(amount)}" for kind, amount in amounts.items())


def _show(found: "Nodes") -> None:
    from bridge.cli.output import paragraph, show_table
    from bridge.client.terms import shared_terms, terms_of

    partition = shared_terms(found.backends).partition.upper()
    backend = "/".join(terms_of(each).name.upper() for each in sorted({*found.backends} or {""}))

    def show(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        has_clusters = found.errors or any(each.cluster for each in found.nodes)
        kept = [at for at, header in enumerate(headers) if has_clusters or header != "CLUSTER"]
        show_table(
            [headers[at] for at in kept], [[row[at] for at in kept] for row in rows], wrap=True
        )

    node_rows = [
        (
            each.cluster, each.name, " ".join(each.partitions), each.slurm, each.kubernetes,
            _free_of_total(each.cpus), _free_of_total(each.memory_mib, 1024), _gpus(each.gpus),
        )
        for each in found.nodes
    ]  # fmt: skip
    show(
        ("CLUSTER", "NODE", f"{partition}S", backend, "KUBERNETES", "CPUS", "GIB", "GPUS"),
        node_rows,
    )
    for each in (each for each in found.nodes if each.reason):
        paragraph(f"{f'{each.cluster}/' if each.cluster else ''}{each.name}: {each.reason}")
    if found.partitions:
        click.echo()
        partition_rows = [
            (
                p.cluster, p.name, p.state, "yes" if p.open_to_pods else "no",
                f"{p.usable_nodes}/{p.nodes}", _free_of_total(p.cpus), _gpus(p.gpus),
            )
            for p in found.partitions
        ]  # fmt: skip
        show(("CLUSTER", partition, "STATE", "PODS", "USABLE", "CPUS", "GPUS"), partition_rows)
    if found.gpus:
        click.echo()
        gpu_rows = [
            (
                g.type, g.cluster, g.partition, "yes" if g.open_to_pods else "no",
                _free_of_total(g.amount), g.most_on_a_node,
            )
            for g in found.gpus
        ]  # fmt: skip
        show(("GPU", "CLUSTER", partition, "PODS", "FREE", "MOST ON A NODE"), gpu_rows)


@click.command(short_help="Show nodes and partitions in Slurm and Kubernetes.")
@common_options(all_namespaces=False)
def nodes(common: CommonOptions) -> None:
    """Show nodes and partitions in Slurm and Kubernetes.

    Amounts are free/total, as Slurm counts them. Without Slurm, this shows what the bridge last
    wrote on the nodes. The last table has the free GPUs by type, cluster and partition.

    \b
    Example:
      slurm-bridge nodes --config bridge.yaml
    """
    from bridge.cli.output import note, show_json
    from bridge.client import nodes as work

    found = common.run(work.nodes)
    if common.as_json:
        show_json(to_json.nodes_output(found))
        return
    _show(found)
    for text in found.notes:
        note(text)
