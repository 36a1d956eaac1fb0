"""Whether both sides agree on the nodes."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from bridge.doctor.finding import Finding, or_ok, some
from bridge.formats import names
from bridge.model.inventory import Inventory, Machine
from bridge.model.node import Node
from bridge.model.policy import Policy
from bridge.model.quantity import MIB
from bridge.model.text import counted

_WASTE = 0.5


class NodeChecks:
    def __init__(
        self, inventory: Inventory, nodes: Sequence[Node], policy: Policy, with_dra: Collection[str]
    ) -> None:
        self._with_dra = with_dra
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
            yield Finding("nodes", "ok", f"Both sides know {counted(len(self._pairs), 'node')}.")
        else:
            mend = f"{rename} Or register nodes: see docs/nodes.md."
            yield Finding("nodes", "FAIL", "No node is known to both sides.", mend)
        if lonely := self._machines.keys() - counts:
            mend = f"{rename} If it is for native jobs only, leave it out of `allowedPartitions`."
            yield Finding("nodes", "WARN", f"Only Slurm knows {some(lonely)}.", mend)
        strangers = [node for node in self._nodes if node.slurm_name not in self._known]
        if asking := [node.name for node in strangers if node.wants_registration]:
            mend = f"See the annotation {names.REASON_ANNOTATION}, and that the bridge runs."
            yield Finding("nodes", "WARN", f"Not registered in Slurm yet: {some(asking)}.", mend)
        if others := [node.name for node in strangers if not node.wants_registration]:
            text = f"Only Kubernetes knows {some(others)}, where no pod of the bridge will go."
            yield Finding("nodes", "ok", text)
        if doubled := [name for name in self._machines if counts[name] > 1]:
            text = f"Several Kubernetes nodes go by the name {some(doubled)}."
            yield Finding("nodes", "FAIL", text, f"Mend their label {names.NODE_NAME_LABEL}.")

    def _amounts(self, machine: Machine, node: Node) -> Iterator[tuple[str, int, int]]:
        yield "CPUs", machine.size.cpus, node.allocatable.get("cpu", 0) // 1000
        yield "MiB", machine.size.memory_mib, node.allocatable.get("memory", 0) // MIB
        gpus = self._policy.gres.measure(node.allocatable)[0].gpus
        if gpus or node.name not in self._with_dra:  # DRA's do not show here
            yield "GPUs", machine.size.gpus, gpus

    def sizes(self) -> list[Finding]:
        over, under = [], []
        for machine, node in self._pairs:
            for unit, slurm, kubelet in self._amounts(machine, node):
                text = f"{machine.name} ({slurm} {unit} against {kubelet})"
                over += [text] if slurm > kubelet else []
                under += [text] if slurm < kubelet * (1 if unit == "GPUs" else _WASTE) else []
        findings = []
        if over:
            text = f"Slurm can grant more than kubelet allows on {some(over)}."
            mend = (
                "In slurm.conf, set the difference aside with CoreSpecCount and MemSpecLimit. "
                "For GPUs, check the device plugin."
            )
            findings.append(Finding("sizes", "WARN", text, mend))
        if under:
            text = f"Slurm knows much less than kubelet has on {some(under)}."
            mend = "In slurm.conf, raise the node's CPUs, RealMemory or Gres."
            findings.append(Finding("sizes", "WARN", text, mend))
        return or_ok(findings, "sizes", "Both sides agree on CPUs, memory and GPUs.")

    def taints(self) -> list[Finding]:
        policy, findings = self._policy, []
        nodes = [node for _, node in self._pairs]
        foreign = [node for node in nodes if node.tainted_by not in (None, policy.instance)]
        ours = [node for node in nodes if node not in foreign]
        if foreign:
            text = f"Another instance holds {some(f'{n.name} ({n.tainted_by})' for n in foreign)}."
            mend = "Give each instance its own `allowedPartitions`, or uninstall the other."
            findings.append(Finding("taints", "WARN", text, mend))
        if bare := [node.name for node in ours if not any(map(policy.reserves, node.taints))]:
            text = f"Our taint is not on {some(bare)}, so other schedulers can put pods there."
            findings.append(Finding("taints", "WARN", text, "The bridge sets it, once it runs."))
        if barred := [
            f"{node.name} ({taint.key})"
            for node in ours
            for taint in node.taints
            if taint.effect != "PreferNoSchedule" and not policy.reserves(taint)
        ]:
            text = f"Other taints keep pods off {some(barred)}."
            findings.append(
                Finding("taints", "WARN", text, "Remove them, or have pods tolerate them.")
            )
        return or_ok(findings, "taints", "Each node is kept for the bridge.")
