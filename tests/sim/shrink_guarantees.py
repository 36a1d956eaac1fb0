"""What must hold whenever the bridge takes a node out of a job. It shares no code with it."""

RANK = "slurm-bridge/rank"
SIZE = "fluence.group-size"
GROUP = "scheduling.x-k8s.io/pod-group"


class ShrinkGuarantees:
    def __init__(self, world, guarantees):
        self._world, self._guarantees, self._check = world, guarantees, guarantees.check
        world.slurm.on_drop = self._on_drop

    def _holders(self, job):
        """The last pod that was bound in each of the job's slots, as it was last seen."""
        pods = {}
        for kind, _, pod, _ in self._world.kube.history:
            if kind == "pods" and RANK in pod["metadata"].get("annotations", {}):
                pods[pod["metadata"]["uid"]] = pod
        own = (pod for pod in pods.values() if self._guarantees.job_of(pod) is job)
        return [*{pod["metadata"]["annotations"][RANK]: pod for pod in own}.values()]

    def _is_owed(self, job, node, running):
        holders, uids = self._holders(job), {pod["metadata"]["uid"] for pod in running}
        alive = [pod for pod in holders if pod["metadata"]["uid"] in uids]
        lost = [p for p in holders if p not in alive and p["status"]["phase"] != "Succeeded"]
        elsewhere = {  # the ranks of members that run on jobs of their own
            (pod["metadata"]["labels"].get(GROUP), pod["metadata"]["annotations"].get(RANK))
            for pod in self._world.containers.values()
            if self._guarantees.job_of(pod) is not job
        }
        unreplaced = [
            pod["spec"]["nodeName"]
            for pod in lost
            if (pod["metadata"]["labels"][GROUP], pod["metadata"]["annotations"][RANK])
            not in elsewhere
        ]
        size = max((int(pod["metadata"]["labels"][SIZE]) for pod in alive), default=0)
        return len(holders) - len(lost) < size and node in unreplaced

    def _on_drop(self, job, node):
        """Called just before Slurm takes the node from the job, or ends the job for it."""
        world = self._world
        world.note(f"job {job.id} loses {node}")
        running = [pod for pod in world.containers.values() if self._guarantees.job_of(pod) is job]
        here = [pod for pod in running if pod["spec"]["nodeName"] == node]
        self._check(not here, "4. No node is released under a running or stopping member")
        self._check(not self._is_owed(job, node, running), "4. A replacement is owed the node")
        held = [gpus for *_, gpus in job.shares.values()]
        later = held[[*job.shares].index(node) :]
        self._check(len({*later}) == 1, "A restart of slurmctld would miscount the job's GPUs")
        world.later(0, lambda: self._check(job.state != "NODE_FAIL", "5. A shrink kills a job"))

    def at_rest(self):
        slurm = self._world.slurm
        draining = any("shrinks" in reason for reason in slurm.drains.values())
        self._check(not (slurm.down or slurm.not_responding or draining), "3. A node is stranded")
