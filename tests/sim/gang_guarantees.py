"""What must hold of a gang's ranks and restarts. It shares no code with the bridge."""

RANK = "slurm-bridge/rank"
INDEX = "batch.kubernetes.io/job-completion-index"


def _gang(pod):
    meta = pod["metadata"]
    name = meta.get("labels", {}).get("scheduling.x-k8s.io/pod-group")
    name = name or meta.get("annotations", {}).get("scheduling.k8s.io/group-name")
    return name and (meta["namespace"], name)


def _is_live(pod):
    stopping = "deletionTimestamp" in pod["metadata"]
    return not stopping and pod["status"]["phase"] in ("Pending", "Running")


class GangGuarantees:
    def __init__(self, world, guarantees):
        self._world, self._guarantees, self._check = world, guarantees, guarantees.check

    def _running_with(self, pod):
        pods = (each for each in self._world.kube.all("pods") if _gang(each) == _gang(pod))
        return [each for each in pods if each["spec"].get("nodeName") and _is_live(each)]

    def on_bind(self, pod, rank):
        if _gang(pod):
            taken = [each["metadata"]["annotations"].get(RANK) for each in self._running_with(pod)]
            self._check(rank not in taken, "7. Two members of a gang have one rank")
            index = pod["metadata"]["labels"].get(INDEX, rank)
            self._check(rank == index, "7. A rank differs from the member's index")

    def on_restart(self, pod):
        """The bridge deletes this pod so that its gang restarts."""
        meta, job = pod["metadata"], self._guarantees.job_of(pod)
        asked = meta["annotations"].get("slurm-bridge/restart-gang")
        comes_back = asked is None and meta.get("ownerReferences")
        self._check(asked == "true" or comes_back, "5. A restart deletes a pod for good")
        history = (each for kind, _, each, _ in self._world.kube.history if kind == "pods")
        latest = {each["metadata"]["uid"]: each for each in history}
        members = (p for p in latest.values() if p["spec"].get("nodeName") and _gang(p))
        lost = [
            each
            for each in members
            if self._guarantees.job_of(each) is job
            and each["status"]["phase"] != "Succeeded"
            and "SlurmJobRestarted" not in str(each["status"].get("conditions"))
            and not (_is_live(each) and each in self._world.kube.all("pods"))
        ]
        self._check(lost, "5. A gang that has all of its members is restarted")
