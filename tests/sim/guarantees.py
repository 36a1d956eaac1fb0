"""Checks the guarantees from the two clusters' state alone. It shares no code with the bridge."""

import json
import operator
import time
import traceback
from collections import Counter, defaultdict
from fractions import Fraction

from tests.sim.gang_guarantees import RANK, GangGuarantees
from tests.sim.shrink_guarantees import ShrinkGuarantees

READ_AGE = 2.2  # a bind may follow a read of its job by this long
NO_GANGS = ("pod/", "node/", "pool/")
RECORD = "slurm-bridge/provisional-record"
GPU = "nvidia.com/gpu"


def condition(pod, kind):
    return next((c for c in pod["status"].get("conditions", []) if c["type"] == kind), {})


def provisional_ref(metadata):
    return json.loads(metadata.get("annotations", {}).get(RECORD, "//{}").split("/", 2)[2])


def job_ref(pod):
    message = condition(pod, "slurm-bridge/Job").get("message")
    return json.loads(message) if message else provisional_ref(pod["metadata"])


def job_meta(job):
    found = json.loads(job.comment or "{}")
    return found if found.get("instance") == "slurm-bridge" else {}


def is_ours(job):
    """A tenant's allocation has no comment at first. Only the bridge calls slurmrestd."""
    return bool(job.route or job_meta(job))


def foreign_pods_node(job):
    """If this job accounts for a node's foreign pods, that node's name."""
    kind, _, node = job_meta(job).get("group", "").partition("/")
    return node if kind == "node" else None


def pool_of_job(job):
    """Its namespace and its name."""
    kind, *rest = job_meta(job).get("group", "").split("/")
    return tuple(rest[:2]) if kind == "pool" else None


def pool_of_pod(pod, by_namespace=None):
    meta = pod["metadata"]
    default = (by_namespace or {}).get(meta["namespace"], "")
    name = meta.get("annotations", {}).get("slurm-bridge/pool", default).strip().lower()
    alone = name == "none" or needs(pod)[2] or "fluence.group-size" in meta.get("labels", {})
    return (meta["namespace"], name) if name and not alone else None


def is_foreign(pod):
    return pod["spec"].get("schedulerName") != "slurm-bridge"


def amounts(resources):
    """CPUs, MiB and GPUs."""
    texts = (resources.get(key, "0").removesuffix("Mi") for key in ("cpu", "memory", GPU))
    return [Fraction(int(each[:-1]), 1000) if each.endswith("m") else int(each) for each in texts]


def needs(pod):
    return amounts(pod["spec"]["containers"][0]["resources"]["requests"])


def total(sizes):
    return [*map(sum, zip((0, 0, 0), *sizes, strict=True))]


def within(size, limit):
    return all(map(operator.le, size, limit))


def fits(world, node, pods):
    """Would kubelet admit all of these pods that are on the node, or on none yet?"""
    here = [each for each in pods if each["spec"].get("nodeName", node) == node]
    allocatable = world.kube.objects["nodes", node]["status"]["allocatable"]
    enough = within(total(map(needs, here)), amounts(allocatable))
    return enough and len(here) <= int(allocatable["pods"])


def free_slots(world, pod, counts):
    """How many such pods fit beside foreign pods and the jobs that `counts` accepts.

    CPUs are rounded up to whole cores.
    """
    found = 0
    for node in world.slurm.nodes:
        shape, size = world.slurm.shape(node), needs(pod)
        foreign = (each for each, _ in world.foreign_pods.values())
        taken = total(needs(each) for each in foreign if each["spec"]["nodeName"] == node)
        for each in (size, taken):
            each[0] += -each[0] % shape.threads
        used = total((taken, world.slurm.usage(node, counts)))
        room = ((most - a) // b for most, a, b in zip(shape, used, size, strict=False) if b)
        found += max(0, min(room))
    return found


def is_unbound(pod):
    return not pod["spec"].get("nodeName")


class Guarantees:
    def __init__(self, world):
        self._world, self._violations = world, []
        self.cancelled = set()  # the sluids of the jobs that a user cancelled
        self.lost = {}  # when Slurm lost each job, by its nonce
        self.namespace_pools = {}  # the name of the pool, by namespace
        self._vanished_at = {}
        self._job_refs = {}  # the latest of each pod, by UID
        self._shrinks = ShrinkGuarantees(world, self)
        self._gangs = GangGuarantees(world, self)
        world.kube.listeners.append(self._on_change)

    def _on_change(self, kind, before, after):
        if kind == "pods" and after:
            self._job_refs[after["metadata"]["uid"]] = job_ref(after)
        elif kind == "pods":
            self._vanished_at[before["metadata"]["uid"]] = time.time()

    def _is_unknowable(self, pod):
        """A known limitation: the pod and its job were both gone before this leader began."""
        vanished_at, job = self._vanished_at.get(pod["metadata"]["uid"]), self.job_of(pod)
        return (
            vanished_at
            and vanished_at < self._world.kube.first_listed_at
            and not (job and not job.ended)
        )

    def check(self, ok, message):
        if not ok:
            self._world.note(f"VIOLATED {message}")
            self._violations.append(message)

    def raise_first(self):
        assert not self._violations, self._violations[0]

    # It also stands in for the work queue's logger, and for the loop's handler of errors.

    def exception(self, *_):
        self.check(False, f"an unexpected error: {traceback.format_exc()}")

    def warning(self, _, error):
        self.check("does not settle" not in error, error)

    def debug(self, *_, **__):
        pass

    def on_error(self, _, context):
        self.check(False, f"an unexpected error: {context}")

    def job_of(self, pod):
        stored, slurm = self._job_refs[pod["metadata"]["uid"]], self._world.slurm
        jobs = (
            job for job in (*slurm.jobs.values(), *slurm.accounts) if job.id == stored.get("jobId")
        )
        return next((job for job in jobs if job_meta(job).get("nonce") == stored["nonce"]), None)

    def jobs_of(self, pod):
        return [self.job_of(pod)]

    def _running_on(self, job):
        return [pod for pod in self._world.containers.values() if self.job_of(pod) is job]

    def _on_bind(self, pod, node, ref):
        job, world = self.job_of(pod), self._world
        if time.time() - self.lost.get(ref.get("nonce"), 0) < READ_AGE:
            return
        granted = job and node in job.cpus and time.time() - (job.ended or time.time()) < READ_AGE
        self.check(granted, "1. No pod without an allocation")
        if granted:
            members = [each for each in self._running_on(job) if each["spec"]["nodeName"] == node]
            members = [each for each in members if pool_of_job(job) or self._still_exists(each)]
            covered = within(total(map(needs, (pod, *members))), job.shares[node])
            self.check(covered, "1. A pod takes more than its allocation")
            user = world.site.users.get(pod["metadata"]["namespace"], job.user)
            self.check(job.user == user, "1. A tenant's pod runs on another user's job")
            pool = pool_of_pod(pod, self.namespace_pools)
            self.check(pool_of_job(job) == pool, "1. A pod runs in another pool")
        ours = [pod, *(each for each in world.containers.values() if not self._is_unknowable(each))]
        self.check(fits(world, node, ours), "4. No bind into room that a dying pod still fills")
        self.check(
            fits(world, node, [*ours, *self._known_foreign_pods()]),
            "4. No bind into room that a foreign pod fills",
        )

    def _still_exists(self, pod):
        return pod["metadata"]["uid"] not in self._vanished_at

    def _known_foreign_pods(self):
        """Foreign pods that the bridge received before it decided, or should have by now."""
        now, delivered_at = time.time(), self._world.network.delivered_at
        for uid, (pod, came_at) in self._world.foreign_pods.items():
            if now - delivered_at.get(uid, now) > 1 or now - came_at > 30:
                yield pod

    def _shares_a_job(self, *pods):
        return len({self._job_refs[each["metadata"]["uid"]].get("nonce") for each in pods}) == 1

    def _on_delete(self, pod):
        job = self.job_of(pod)
        near_limit = (
            job and job.started and job.limit and time.time() > job.started + job.limit * 60 - 13
        )
        over = job and (job.sluid in self.cancelled or job.state == "TIMEOUT" or near_limit)
        over = over or (not job and time.time() > job_ref(pod).get("endTime", float("inf")))
        over = over or time.time() >= job_ref(pod).get("seat", {}).get("endTime", float("inf"))
        if condition(pod, "DisruptionTarget").get("reason") == "SlurmJobRestarted":
            self._gangs.on_restart(pod)
        displaced = condition(pod, "DisruptionTarget").get("reason") == "SlurmJobDisplaced"
        # A whole gang is deleted if any of its members has lost its node.
        members = (
            each for each in self._world.containers.values() if self._shares_a_job(each, pod)
        )
        nodes = {each["spec"].get("nodeName") for each in (pod, *members)}
        jobs = (*self._world.slurm.jobs.values(), *self._world.slurm.accounts)
        recent = (each for each in jobs if time.time() - (each.ended or time.time()) < 2 * READ_AGE)
        node_taken = any(nodes & {*each.cpus} and not is_ours(each) for each in recent)
        job_returned = job and any(
            job_ref(each).get("nonce") == job_meta(job)["nonce"]
            and job_ref(each)["stage"] == "returned"
            for each in self._world.kube.all("pods")
        )
        self.check(over or job_returned or (displaced and node_taken), "5. Doubt destroys nothing")

    def _on_job_write(self, method, name, body):
        if job := self._world.slurm.find(name):
            if not job.comment:
                self._on_submit(body or {})
            self.check(is_ours(job), "6. Only our own")
            early = method == "DELETE" and not job.ended and self._running_on(job)
            self.check(not early, "4. No early release")

    def _on_submit(self, spec):
        if "admin_comment" not in spec:  # it is checked when the comment is set
            return
        stored = json.loads(spec["admin_comment"])
        if "rescues" not in stored["terms"] and not stored["group"].startswith(NO_GANGS):
            size, gang = stored["terms"].get("members", 1), stored["group"].rpartition("/")[2]
            declared = [
                int(each["metadata"]["labels"]["fluence.group-size"])
                for _, _, each, _ in self._world.kube.history
                if each["metadata"]["name"].startswith(f"{gang}-")
            ]
            ever_bound = any(name.startswith(f"{gang}-") for name in self._ever_bound())
            self.check(size == declared[0] or ever_bound, "7. Gangs start whole")

    def _ever_bound(self):
        pods = (each for kind, _, each, _ in self._world.kube.history if kind == "pods")
        return {each["metadata"]["name"] for each in pods if not is_unbound(each)}

    def on_write(self, side, method, path, body):
        *_, kind, name = path.removesuffix("/binding").split("/")
        pod = self._world.kube.objects.get(("pods", name)) if kind == "pods" else None
        if pod and path.endswith("/binding"):
            if body["metadata"]["resourceVersion"] == pod["metadata"]["resourceVersion"]:
                self._job_refs[pod["metadata"]["uid"]] = ref = job_ref(pod) or provisional_ref(
                    body["metadata"]
                )
                self._on_bind(pod, body["target"]["name"], ref)
                self._gangs.on_bind(pod, body["metadata"]["annotations"][RANK])
        elif pod and method == "DELETE" and body["preconditions"]["uid"] == pod["metadata"]["uid"]:
            self._on_delete(pod)
        elif side == "slurm" and name in ("submit", "allocate"):
            self._on_submit(body["job"])
        elif side == "slurm" and kind == "job":
            self._on_job_write(method, name, body)
        elif side == "slurm" and (method, kind) == ("DELETE", "jobs"):
            for each in body["jobs"]:
                self._on_job_write(method, each, None)

    def _is_needed(self, placeholder, pods):
        node, world = foreign_pods_node(placeholder), self._world
        here = [pod for pod in pods if pod["spec"].get("nodeName") == node]
        most = int(world.kube.objects["nodes", node]["status"]["allocatable"]["pods"])
        others = (job for job in world.slurm.jobs.values() if job is not placeholder)
        return (any(map(is_foreign, here)) or len(here) >= most) and any(
            job.state == "RUNNING" and node in job.cpus and is_ours(job) for job in others
        )

    def _is_blocked_by_foreign_pods(self, pod):
        """Foreign pods alone leave no room for it, or for its gang.

        A gang that has had three jobs backs off for minutes, so running jobs count against it too.
        """
        world, uid = self._world, pod["metadata"]["uid"]
        members = int(pod["metadata"]["labels"].get("fluence.group-size", 1))
        metas = (job_meta(job) for job in world.slurm.history if is_ours(job))
        had = sum(each["uid"] == uid for one in metas for each in one.get("members", ()))
        pauses = members > 1 and had >= 3
        room = free_slots(world, pod, lambda job: pauses and not foreign_pods_node(job))
        return world.foreign_pods and room < members

    def at_rest(self):
        world = self._world
        pods = [
            pod
            for pod in world.kube.all("pods")
            if pod["status"]["phase"] in ("Pending", "Running")
        ]
        live = [job for job in world.slurm.jobs.values() if is_ours(job) and not job.ended]
        self.check(all(map(job_meta, live)), "3. No leak: a job has no comment")
        placeholders = [job for job in live if foreign_pods_node(job)]
        self.check(
            len({*map(foreign_pods_node, placeholders)}) == len(placeholders), "2. One job per node"
        )
        for job in placeholders:
            self.check(self._is_needed(job, pods), "3. No leak: a node's placeholder is not needed")
        live = [job for job in live if job_meta(job) and not foreign_pods_node(job)]
        pods = [pod for pod in pods if not is_foreign(pod)]
        queued = (job_meta(job) for job in live if job.state == "PENDING")
        groups = Counter((meta["group"], meta.get("backend_cluster")) for meta in queued)
        self.check(max(groups.values(), default=1) == 1, "2. One job per group")
        waiting = {pool_of_pod(pod) for pod in pods if is_unbound(pod)} - {None}
        growing = {pool_of_job(job) for job in live if job.state == "PENDING"} & waiting
        for job in live:
            wanted = job.state == "PENDING" and pool_of_job(job) in growing
            self.check(wanted or any(job in self.jobs_of(pod) for pod in pods), "3. No leak")
        by_job = defaultdict(set)
        for pod in pods:
            job, scheduled = self.job_of(pod), condition(pod, "PodScheduled")
            if is_unbound(pod):
                self.check(scheduled.get("message"), "8. A waiting pod says why")
                short = scheduled.get("reason") == "WaitingForGang"
                queued = (job and job.state == "PENDING") or pool_of_pod(pod) in growing
                self.check(
                    short or queued or self._is_blocked_by_foreign_pods(pod),
                    "A ready pod has no job",
                )
            else:
                held = job and job.state == "RUNNING" and pod["spec"]["nodeName"] in job.cpus
                self.check(held, "1. A pod runs with no allocation")
                self.check(condition(pod, "slurm-bridge/Job"), "A pod's record is not stored")
            if job and not job.ended:
                by_job[id(job)].add(is_unbound(pod))  # two clusters may use one number
        self.check(all(len(states) == 1 for states in by_job.values()), "7. A gang is partly bound")
        self._shrinks.at_rest()
        self.raise_first()
