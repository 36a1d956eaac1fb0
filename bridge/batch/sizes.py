"""How many nodes a script takes, and how much of each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bridge.batch import option_values
from bridge.batch.directive_reader import DirectiveReader
from bridge.model.errors import InputError
from bridge.model.gres import count_of
from bridge.model.inventory import Machine
from bridge.model.resources import Gres, Size
from bridge.model.text import counted
from bridge.workloads.annotation_values import node_count
from bridge.workloads.gangs.common import MAX_SIZE

_NO_GPUS = Gres("gpu", None, 0)
_UNSEEN = "since `submit` cannot see the nodes"


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """All but `nodes` and `tasks` are for each node."""

    nodes: int
    tasks: int
    cpus_per_task: int | None
    cpus: int
    cpus_are_explicit: bool
    memory_mib: int | None  # 0 for all of it
    gres: tuple[Gres, ...]
    depends_on_nodes: bool  # it may be otherwise once the nodes are known


class _Asked:
    """What the directives say, before a number of nodes is chosen."""

    def __init__(self, reader: DirectiveReader) -> None:
        self._reader = reader
        self.span = reader.get("nodes", option_values.node_range)
        self.tasks_per_node, self.cpus_per_task, self.cpus_per_gpu, self.min_cpus = (
            reader.get(option, node_count)
            for option in ("ntasks-per-node", "cpus-per-task", "cpus-per-gpu", "mincpus")
        )
        self.gpus, self.gpus_per_node, self.gpus_per_task = (
            reader.get(option, option_values.gpus)
            for option in ("gpus", "gpus-per-node", "gpus-per-task")
        )
        self.gres = reader.get("gres", option_values.gres) or ()
        self.tasks = reader.get("ntasks", node_count)
        if self.gpus and self.gpus_per_task and self.gpus_per_task.count:
            self.tasks = self.tasks or -(-self.gpus.count // self.gpus_per_task.count) or None
        reader.at_most_one("cpus-per-task", "cpus-per-gpu")
        memories = ("mem", "mem-per-cpu", "mem-per-gpu")
        reader.at_most_one(*memories)
        self.memory_option = next((each for each in memories if each in reader.given), "mem")
        self.memory_mib = reader.get(self.memory_option, option_values.mebibytes)

    def node_counts(self) -> range:
        tasks, each, total = self.tasks, self.tasks_per_node, (self.gpus or _NO_GPUS).count
        needed = -(-tasks // each) if tasks and each else 1
        span, share = self.span, (self.gpus_per_node or _NO_GPUS).count
        if total and (share := share or count_of(self.gres, "gpu")):
            count = max(needed, -(-total // share))
            span = (count, count) if not span or span[0] <= count <= span[1] else span
        least, most = span or (needed, max(needed, tasks or total))
        if needed > most:
            location = self._reader.given["ntasks-per-node"].location
            raise InputError(
                f"{location}: {tasks} tasks at {each} a node need {needed} nodes, not {most}."
            )
        least = min(max(least, needed), tasks or most)
        if least > MAX_SIZE:
            raise InputError(f"The script asks for {least} nodes; a gang has at most {MAX_SIZE}.")
        return range(least, min(most, tasks or most, MAX_SIZE) + 1)

    def _gres(self, nodes: int, tasks: int) -> tuple[Gres, ...]:
        if self.gpus_per_node:
            gpus = self.gpus_per_node
        elif self.gpus_per_task:
            gpus = replace(self.gpus_per_task, count=self.gpus_per_task.count * -(-tasks // nodes))
        elif self.gpus:
            gpus = replace(self.gpus, count=-(-self.gpus.count // nodes))
        else:
            return self.gres
        return (
            *(item for item in self.gres if item.name != "gpu"),
            *([gpus] if gpus.count else []),
        )

    def _memory(self, cpus: int, gpus: int) -> int | None:
        times = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}[self.memory_option]
        if self.memory_mib is not None and not times:
            raise self._reader.error(self.memory_option, "needs --gpus or --gres")
        return None if self.memory_mib is None else self.memory_mib * times

    def on(self, nodes: int) -> Sizes:
        """Every node is sized for the one that has the most tasks."""
        tasks = self.tasks or nodes * (self.tasks_per_node or 1)
        gpus = count_of(gres := self._gres(nodes, tasks), "gpu")
        by_tasks = -(-tasks // nodes) * (self.cpus_per_task or 1)
        cpus = max(by_tasks, gpus * (self.cpus_per_gpu or 0), self.min_cpus or 0)
        return Sizes(
            nodes=nodes,
            tasks=tasks,
            cpus_per_task=self.cpus_per_task,
            cpus=cpus,
            cpus_are_explicit=cpus > 1
            or bool(self.cpus_per_task or self.cpus_per_gpu or self.min_cpus),
            memory_mib=self._memory(cpus, gpus),
            gres=gres,
            depends_on_nodes=False,
        )

    def check_gpus(self, sizes: Sizes) -> None:
        each, nodes = count_of(sizes.gres, "gpu"), sizes.nodes
        by_tasks = (self.gpus_per_task or _NO_GPUS).count * sizes.tasks
        stated = {
            "gres": count_of(self.gres, "gpu") * nodes,
            "gpus": (self.gpus or _NO_GPUS).count,
            "gpus-per-task": by_tasks,
        }
        for option, count in stated.items():
            is_of_tasks = count == by_tasks and not self.gpus_per_node
            if count and -(-count // nodes) != each and not is_of_tasks:
                raise self._reader.error(
                    option,
                    f"makes {counted(count, 'GPU')} in all, and another option "
                    f"{each * nodes}; make them agree",
                )


def _capacity(machine: Machine, gres: Sequence[Gres]) -> Size:
    """Only the GPUs of the type that is asked for count."""
    kind = next((item.type for item in gres if item.name == "gpu"), None)
    if kind is None or not machine.partitions:  # Kubernetes does not tell the type
        return machine.size
    gpus = count_of((item for item in machine.gres if item.type == kind), "gpu")
    return replace(machine.size, gpus=gpus)


def _fitting(sizes: Sizes, capacities: Counter[Size]) -> list[Size]:
    """The sizes of the nodes that could take a pod. None unless there are enough such nodes."""
    wanted = Size(sizes.cpus, sizes.memory_mib or 0, count_of(sizes.gres, "gpu"))
    found = [each for each in capacities if wanted.fits(each)]
    return found if sum(capacities[each] for each in found) >= sizes.nodes else []


def _of_whole_node(
    reader: DirectiveReader, asked: _Asked, sizes: Sizes, nodes: Sequence[Size] | None
) -> Sizes:
    """A pod's GPUs are fixed before it has a node, so it goes by the node that has the fewest."""
    if asked.memory_option != "mem":  # Slurm would multiply it by all that the node has
        sizes = replace(sizes, memory_mib=0)
    if not (gpus := count_of(sizes.gres, "gpu")):
        return sizes
    if nodes is None:
        reader.note("exclusive", f"gives the pod only the GPUs that it asks for, {_UNSEEN}")
    gpus = min((each.gpus for each in nodes or ()), default=gpus)
    gres = (replace(item, count=gpus) if item.name == "gpu" else item for item in sizes.gres)
    return replace(sizes, gres=(*gres,), depends_on_nodes=True)


def _add_notes(reader: DirectiveReader, asked: _Asked, sizes: Sizes, *, is_guess: bool) -> None:
    """`is_guess` is true if it could take more nodes, and their sizes are unknown."""
    nodes, total = sizes.nodes, (asked.gpus or _NO_GPUS).count
    if asked.span and asked.span != (nodes, nodes):
        reader.note("nodes", f"becomes {nodes}" + (f", {_UNSEEN}" if is_guess else ""))
    elif is_guess and nodes == 1 and (option := "gpus" if total > 1 else "ntasks") in reader.given:
        what = "GPUs" if option == "gpus" else "tasks"
        reader.note(option, f"puts all {what} on one node, {_UNSEEN}; add --nodes to spread them")
    elif not asked.span and nodes > asked.node_counts()[0]:
        reader.note(
            "gpus" if total else "ntasks", f"takes {nodes} nodes, since fewer lack the room"
        )
    if total % nodes and not (asked.gpus_per_node or asked.gpus_per_task):
        reader.note("gpus", f"becomes {counted(-(-total // nodes), 'GPU')} on each node")
    if others := [item.name for item in asked.gres if item.name != "gpu"]:
        reader.note("gres", f"reserves {others[0]} in Slurm; only a --template gives it to the pod")


def _note_unseen_partitions(reader: DirectiveReader, machines: Sequence[Machine]) -> None:
    """Nodes that come from Kubernetes count even if Slurm would not give them to this job."""
    sizes = {(each.size.cpus, each.size.gpus) for each in machines if not each.partitions}
    if len(sizes) > 1:
        reader.notes.append(
            "The job is sized by all nodes, since `submit` cannot see their partitions, features "
            "or GPU types. They differ in size, so check it with --dry-run, or state --nodes and "
            "each node's GPUs."
        )


def sizes_of(reader: DirectiveReader, machines: Sequence[Machine] | None) -> Sizes:
    """Takes the fewest nodes that have the room. `machines` are those that the script may use."""
    asked = _Asked(reader)
    counts = asked.node_counts()
    sizes = asked.on(counts[0])
    capacities = Counter(_capacity(each, sizes.gres) for each in machines or ())
    choices = (asked.on(count) for count in counts if count <= capacities.total())
    sizes = next((each for each in choices if _fitting(each, capacities)), sizes)
    asked.check_gpus(sizes)
    _add_notes(reader, asked, sizes, is_guess=machines is None and len(counts) > 1)
    sizes, nodes = replace(sizes, depends_on_nodes=len(counts) > 1), _fitting(sizes, capacities)
    if machines is not None and not nodes:
        reader.notes.append(
            "Too few nodes are large enough for this job, so it will wait for more."
        )
    if "exclusive" in reader.given:
        sizes = _of_whole_node(reader, asked, sizes, None if machines is None else nodes)
    if sizes.depends_on_nodes:
        _note_unseen_partitions(reader, machines or ())
    return sizes
