"""Checks that a back end and Kubernetes agree on the nodes."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from bridge.client.terms import terms_of
from bridge.doctor.finding import Finding, name_list, or_ok
from bridge.formats import names
from bridge.model.gres import SHARD, count_of
from bridge.model.inventory import Inventory, Machine
from bridge.model.node import Node
from bridge.model.policy import Policy
from bridge.model.quantity import MIB
from bridge.model.text import counted

_MIN_SHARE_IN_SLURM = 0.5
# By the kind of back end, the fixes for a node that it counts as too large, and as too small.
_RESIZE = {
    "": (
        "In slurm.conf, reserve the difference with CoreSpecCount and MemSpecLimit.",
        "In slurm.conf, raise the node's CPUs, RealMemory or Gres.",
    ),
    "flux": (
        "In Flux's `resource.config`, leave out the cores that kubelet reserves.",
        "In Flux's `resource.config`, give the host more cores or GPUs.",
    ),
}


class NodeChecks:
    def __init__(
        self,
        inventory: Inventory,
        nodes: Sequence[Node],
        policy: Policy,
        with_dra: Collection[str],
        backend: str,
    ) -> None:
        self._with_dra, self._name = with_dra, terms_of(backend).name
        self._lower, self._raise = _RESIZE[backend]
        self._registers = not backend  # the size of a Flux instance is fixed
        self._policy, self._nodes, self._known = policy, nodes, inventory.machines
        allowed = policy.allowed_partitions
        self._machines = {name: m for name, m in inventory.machines.items() if m.serves(allowed)}
        self._pairs = [
            (self._machines[node.slurm_name], node)
            for node in nodes
            if node.slurm_name in self._machines
        ]

    def presence(self) -> Iterator[Finding]:
        counts = Counter(node.slurm_name for node in self._nodes)
        rename = (
            f"If a node has another name in Slurm, put that in its label {names.NODE_NAME_LABEL}."
        )
        if self._pairs:
            yield Finding(
                "nodes", "ok", f"Slurm and Kubernetes share {counted(len(self._pairs), 'node')}."
            )
        else:
            fix = f"{rename} Or register nodes: see docs/nodes.md." if self._registers else rename
            yield Finding("nodes", "FAIL", "No node is in both Slurm and Kubernetes.", fix)
        if slurm_only := self._machines.keys() - counts:
            fix = f"{rename} If it is for native jobs only, leave it out of `allowedPartitions`."
            yield Finding("nodes", "WARN", f"Only Slurm knows {name_list(slurm_only)}.", fix)
        kubernetes_only = [node for node in self._nodes if node.slurm_name not in self._known]
        if unregistered := [node.name for node in kubernetes_only if node.wants_registration]:
            fix = f"See the annotation {names.REASON_ANNOTATION}, and that the bridge runs."
            yield Finding(
                "nodes", "WARN", f"Not registered in Slurm yet: {name_list(unregistered)}.", fix
            )
        if others := [node.name for node in kubernetes_only if not node.wants_registration]:
            text = f"Only Kubernetes knows {name_list(others)}, where no pod of the bridge will go."
            yield Finding("nodes", "ok", text)
        if duplicates := [name for name in self._machines if counts[name] > 1]:
            text = f"Several Kubernetes nodes have the Slurm name {name_list(duplicates)}."
            yield Finding("nodes", "FAIL", text, f"Correct their label {names.NODE_NAME_LABEL}.")

    def _amounts(self, machine: Machine, node: Node) -> Iterator[tuple[str, int, int]]:
        yield "CPUs", machine.size.cpus, node.allocatable.get("cpu", 0) // 1000
        yield "MiB", machine.size.memory_mib, node.allocatable.get("memory", 0) // MIB
        size, gres = self._policy.gres.measure(node.allocatable)
        if shards := count_of(gres, SHARD):  # kubelet does not count the GPUs that they are on
            yield "GPU shards", count_of(machine.gres, SHARD), shards
        elif size.gpus or node.name not in self._with_dra:  # those from DRA are not allocatable
            yield "GPUs", machine.size.gpus, size.gpus

    def sizes(self) -> list[Finding]:
        over, under = [], []
        for machine, node in self._pairs:
            for unit, slurm, kubelet in self._amounts(machine, node):
                text = f"{machine.name} ({unit}: {slurm} in {self._name}, {kubelet} in kubelet)"
                over += [text] if slurm > kubelet else []
                under += (
                    [text]
                    if slurm < kubelet * (1 if "GPU" in unit else _MIN_SHARE_IN_SLURM)
                    else []
                )
        findings = []
        if over:
            text = f"Slurm can grant more than kubelet allows on {name_list(over)}."
            fix = f"{self._lower} For GPUs, check the device plugin."
            findings.append(Finding("sizes", "WARN", text, fix))
        if under:
            text = f"Slurm counts much less than kubelet has on {name_list(under)}."
            findings.append(Finding("sizes", "WARN", text, self._raise))
        return or_ok(findings, "sizes", "Slurm and kubelet agree on CPUs, memory and GPUs.")

    def taints(self) -> list[Finding]:
        policy, findings = self._policy, []
        nodes = [node for _, node in self._pairs]
        foreign = [node for node in nodes if node.tainted_by not in (None, policy.instance)]
        ours = [node for node in nodes if node not in foreign]
        if foreign:
            held = name_list(f"{node.name} ({node.tainted_by})" for node in foreign)
            text = f"Another instance holds {held}."
            fix = "Give each instance its own `allowedPartitions`, or uninstall the other."
            findings.append(Finding("taints", "WARN", text, fix))
        if untainted := [node.name for node in ours if not any(map(policy.reserves, node.taints))]:
            text = (
                f"The bridge's taint is not on {name_list(untainted)}, "
                "so other schedulers can put pods there."
            )
            findings.append(Finding("taints", "WARN", text, "Start the bridge, which adds it."))
        if blocked := [
            f"{node.name} ({taint.key})"
            for node in ours
            for taint in node.taints
            if taint.effect != "PreferNoSchedule" and not policy.reserves(taint)
        ]:
            text = f"Other taints keep pods off {name_list(blocked)}."
            findings.append(
                Finding("taints", "WARN", text, "Remove them, or have pods tolerate them.")
            )
        return or_ok(findings, "taints", "Each node has the bridge's taint.")
