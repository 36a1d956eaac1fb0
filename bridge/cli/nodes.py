"""`slurm-bridge nodes`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from bridge.cli import to_json
from bridge.cli.shared import CommonOptions, common_options

if TYPE_CHECKING:
    from bridge.client.nodes import Amount, NodeRow, Nodes


def _free_of_total(amount: "Amount", unit: int = 1) -> str:
    return f"{'?' if amount.free is None else amount.free // unit}/{amount.total // unit}"


def _gpus(amounts: Mapping[str, "Amount"]) -> str:
    return " ".join(f"{kind}:{_free_of_total(amount)}" for kind, amount in amounts.items())


def _name(row: "NodeRow") -> str:
    return f"{row.cluster}/{row.name}" if row.cluster else row.name


def _maintenance(row: "NodeRow") -> str | None:
    return row.maintenance and f"maintenance reservation {row.maintenance}"


def _verdict(row: "NodeRow") -> str | None:
    if row.safe_to_turn_off == "yes":
        return "safe to turn off"
    return row.safe_to_turn_off and f"NOT safe to turn off{row.safe_to_turn_off.removeprefix('no')}"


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
    for each in found.nodes:
        for text in filter(None, (each.reason, _maintenance(each), _verdict(each))):
            paragraph(f"{_name(each)}: {text}")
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
@click.argument("names", metavar="[NODE]...", nargs=-1)
@click.option(
    "--safe-to-turn-off",
    is_flag=True,
    help="Say only whether each NODE is safe to turn off, and exit with 1 unless all are.",
)
@common_options(all_namespaces=False)
def nodes(common: CommonOptions, names: tuple[str, ...], *, safe_to_turn_off: bool) -> None:
    """Show nodes and partitions in Slurm and Kubernetes.

    Amounts are free/total, as Slurm counts them. Without Slurm, this shows what the bridge last
    wrote on the nodes. The last table has the free GPUs by type, cluster and partition.

    \b
    Examples:
      slurm-bridge nodes --config bridge.yaml
      slurm-bridge nodes --config bridge.yaml --safe-to-turn-off n2
    """
    from bridge.cli.output import note, paragraph, show_json
    from bridge.client import nodes as work

    if safe_to_turn_off and not names:
        raise click.UsageError("Name the nodes to turn off, as in `--safe-to-turn-off n2`.")
    found = common.run(lambda access: work.nodes(access, names))
    if safe_to_turn_off:  # what the bridge last wrote may be old, so both systems must answer
        found = work.without_old_verdicts(found)
    if common.as_json:
        show_json(to_json.nodes_output(found))
    elif safe_to_turn_off:
        for each in found.nodes:
            unknown = "NOT known to be safe to turn off, since a system could not be asked"
            paragraph(f"{_name(each)}: {_verdict(each) or unknown}")
    else:
        _show(found)
    for text in () if common.as_json else found.notes:
        note(text)
    if safe_to_turn_off and any(each.safe_to_turn_off != "yes" for each in found.nodes):
        raise SystemExit(1)
