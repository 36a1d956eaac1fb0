"""What to ask of each node, for a job that is to hold more than its first members need."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple

from bridge.model.gres import count_of
from bridge.model.inventory import Machine
from bridge.model.pod import Needs
from bridge.model.quantity import MIB
from bridge.model.resources import Gres, Size
from bridge.placement.cluster import ClusterSnapshot


def node_counts(room: Size, machines: Sequence[Machine], least: int, most: int) -> Iterator[int]:
    """From the fewest that might do, in growing steps, so that a hopeless job costs little."""
    largest = (max(each) for each in zip(*(astuple(m.size) for m in machines), strict=True))
    fewest = (-(-total // (one or 1)) for total, one in zip(astuple(room), largest, strict=False))
    nodes = least = max(least, *fewest, 1)
    while nodes <= most:
        yield nodes
        nodes = min(nodes + 1 + (nodes - least) // 4, max(most, nodes + 1))


def _in_proportion(stated: Size, machine: Size) -> Size:
    """As large a part of the node's CPUs and memory as the stated amounts take of theirs."""
    pairs = [pair for pair in zip(astuple(stated), astuple(machine), strict=True) if pair[0]]
    cpus, memory = (
        max(total * part // whole for part, whole in pairs)
        for total in (machine.cpus, machine.memory_mib)
    )
    return Size(0 if stated.cpus else cpus, 0 if stated.memory_mib else memory)


def share_of(
    room: Size, nodes: int, members: Size, names: Collection[str], cluster: ClusterSnapshot
) -> tuple[Size, list[str]]:
    """What each of so many nodes is to give, and those among `names` that have it.

    A job must ask for both CPUs and memory, and later members need both. So one that `room` does
    not state follows the others.
    """
    stated = Size(*(-(-total // nodes) for total in astuple(room)))
    size, machines = stated | members, cluster.inventory.machines
    needs = Needs(requests=(("cpu", stated.cpus * 1000), ("memory", stated.memory_mib * MIB)))
    fitting = [
        name
        for name in names
        if size.fits(machines[name].size) and not cluster.room(name).shortage(needs)
    ]
    parts = [_in_proportion(stated, machines[name].size) for name in fitting]
    parts += [cluster.room_in_slurm(machines[name]) for name in fitting]
    cpus = min((each.cpus for each in parts), default=0)
    return size | Size(cpus, min((each.memory_mib for each in parts), default=0)), fitting


def with_gpus(gres: tuple[Gres, ...], gpus: int) -> tuple[Gres, ...]:
    """Further GPUs are of the type that the members have."""
    if (more := gpus - count_of(gres, "gpu")) <= 0:
        return gres
    first = next((each for each in gres if each.name == "gpu"), Gres("gpu", None, 0))
    return (*(each for each in gres if each != first), Gres("gpu", first.type, first.count + more))
