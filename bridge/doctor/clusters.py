"""Checks that several clusters are apart, and that nothing is left of one that was removed."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from bridge.client.node_clusters import NodeClaims
from bridge.client.pod_clusters import job_refs
from bridge.client.terms import job_name
from bridge.doctor.finding import Finding, name_list
from bridge.formats.names import CLUSTER_LABEL, TAINT
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.reasons.clusters import InSeveralClusters, InUnknownCluster
from bridge.model.text import suggestion

CHECK = "clusters"
# By the kind of back end, what two entries have in common, and the fix.
_SAME = {
    "": (
        "Slurm: they have the same ClusterName, controllers and nodes",
        "Correct their `slurmRestApi`, or keep one entry. A pod can name several partitions.",
    ),
    "flux": (
        "Flux: their brokers started at the same time, and have the same hosts",
        "Correct their `fluxUri`, or keep one entry.",
    ),
}


def check_distinct(fingerprints: Mapping[str, tuple[str, Hashable]]) -> Iterator[Finding]:
    """Each comes after the kind of its back end."""
    entries = defaultdict(list)
    for name, fingerprint in fingerprints.items():
        entries[fingerprint].append(name)
    for (backend, _), names in entries.items():
        if len(names) > 1:
            same, fix = _SAME[backend]
            text = f"The entries {' and '.join(names)} lead to one {same}."
            yield Finding(CHECK, "FAIL", text, fix)


def check_claims(claims: NodeClaims, policy: Policy) -> Iterator[Finding]:
    disputed = defaultdict(list)
    for node, claim in claims.all:
        disputed[claim.dispute].append(node.name)
    for dispute, nodes in disputed.items():
        if isinstance(dispute, InSeveralClusters):
            text = (
                f"The clusters {' and '.join(dispute.clusters)} each claim {name_list(nodes)}, "
                "so no pod goes there."
            )
            fix = f"Run `kubectl label node NODE {CLUSTER_LABEL}=CLUSTER` for each."
            yield Finding(CHECK, "FAIL", text, fix)
        elif isinstance(dispute, InUnknownCluster):
            hint = suggestion(dispute.cluster, policy.clusters)
            text = (
                f"The label {CLUSTER_LABEL} of {name_list(nodes)} names {dispute.cluster}, which "
                f"is not one of `clusters`{hint}, so no pod goes there."
            )
            fix = f"Remove the label, or write one of {name_list(policy.clusters, 16)}."
            yield Finding(CHECK, "FAIL", text, fix)


def check_removed(claims: NodeClaims, pods: Iterable[Pod], policy: Policy) -> Iterator[Finding]:
    """A record with no cluster is from before the site had `clusters`, and is not a fault."""
    jobs, nodes = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for pod in (each for each in pods if not each.done):
        for ref in (each for each in job_refs(pod) if each.stage != "returned"):
            jobs[ref.cluster].append(
                f"{pod.path} ({job_name(ref.cluster, ref.job_id, ref.backend)})"
            )
    for node, claim in claims.all:
        if node.tainted_by == policy.instance and claim.cluster not in policy.clusters:
            nodes[node.tainted_for or ""].append(node.name)
    for name in sorted({*jobs, *nodes} - {"", *policy.clusters}):
        text = f"The cluster {name} is no longer in the settings."
        if jobs[name]:
            text += f" Nothing releases the jobs of its pods: {name_list(jobs[name])}."
        if nodes[name]:
            text += f" Its nodes keep the taint {TAINT}: {name_list(nodes[name])}."
        fix = (
            "Put its entry back, let its pods end, and run "
            f"`slurm-bridge uninstall --cluster {name}`: see docs/clusters.md."
        )
        yield Finding(CHECK, "WARN", text, fix)
