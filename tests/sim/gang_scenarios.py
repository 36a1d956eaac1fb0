"""Gangs whose members have a controller, and an admin who drains their nodes."""

from unittest import mock

from tests.sim.gang_guarantees import INDEX
from tests.sim.slurmctld import Shape
from tests.sim.world import Site

FOUR_NODES = Site({f"n{number}": Shape(4, 4000) for number in range(1, 5)}, {})
SPREAD = {"slurm-bridge/spread": "true"}


def create(world, name, cpus=1, *, gang=None, labels=(), annotations=(), owner=None, **options):
    plain = world.kube.create

    def amended(kind, pod):
        pod["metadata"]["labels"].update(labels)
        pod["metadata"]["annotations"].update(annotations)
        pod["metadata"] |= {"ownerReferences": [owner]} if owner else {}
        return plain(kind, pod)

    with mock.patch.object(world.kube, "create", amended):
        world.pod(name, cpus, gang=gang, **options)


def serve(world, group, version, *kinds):
    """Have the API server list these kinds."""
    resources = [{"name": f"{kind.lower()}s", "kind": kind, "namespaced": True} for kind in kinds]
    found = {
        f"/apis/{group}": {"versions": [{"groupVersion": f"{group}/{version}"}]},
        f"/apis/{group}/{version}": {"resources": resources},
    }
    handle = world.kube.handle
    world.kube.handle = lambda method, path, *rest: found.get(path) or handle(method, path, *rest)


class Controller:
    """Keeps a pod for each index. As a Job does, it replaces one as soon as that is deleted."""

    def __init__(self, world, count=3, *, size=None, owned=True, annotations=SPREAD, **job):
        """`owned` may also be an owner reference, for pods of another kind of controller."""
        self._world, self._made = world, 0
        self._options = {"gang": ("s", size or count), "annotations": annotations}
        self._names = {}
        if isinstance(owned, dict):
            self._options["owner"] = {**owned, "name": "s", "uid": "uid-s", "controller": True}
        elif owned:
            serve(world, "batch", "v1", "Job")
            spec = {"parallelism": count, **job}
            made = world.kube.create("jobs", {"metadata": {"name": "s"}, "spec": spec})
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "s", "controller": True}
            self._options["owner"] = {**owner, "uid": made["metadata"]["uid"]}
        for index in range(count):
            self._add(index)
        world.kube.listeners.append(self._on_change)

    def _add(self, index):
        self._made += 1
        self._names[index] = name = f"s-{index}-{self._made}"
        create(self._world, name, 2, labels={INDEX: str(index)}, **self._options)

    def _on_change(self, kind, before, after):
        if kind == "pods" and (after is None or "deletionTimestamp" in after["metadata"]):
            name = before["metadata"]["name"]
            for index in [index for index, each in self._names.items() if each == name]:
                del self._names[index]
                self._world.later(1, self._add, index)

    @property
    def pods(self):
        return [self._world.kube.objects["pods", name] for _, name in sorted(self._names.items())]

    @property
    def nodes(self):
        return [pod["spec"].get("nodeName") for pod in self.pods]


def drain(world, node):
    world.cordon(node, on=True)
    for pod in world.kube.all("pods"):
        if pod["spec"].get("nodeName") == node:
            world.delete(pod["metadata"]["name"])


def a_drained_member(world, **options):
    world.controller = Controller(world, **options)
    world.later(12, drain, world, "n2")


def random_drains(world):
    rng, nodes = world.rng, [*world.slurm.nodes]
    choice = rng.choice(({}, {}, {"slurm-bridge/restart-gang": rng.choice(("true", "false"))}))
    annotations = {**choice, **rng.choice((SPREAD, {}))}
    world.controller = controller = Controller(
        world, owned=rng.random() < 0.8, annotations=annotations
    )

    def drain_for_a_while():
        drain(world, node := rng.choice(nodes))
        world.later(rng.uniform(1, 40), lambda: world.cordon(node, on=False))

    def delete():
        for pod in rng.sample(pods := controller.pods, min(1, len(pods))):
            world.delete(pod["metadata"]["name"], force=rng.random() < 0.3)

    steps = {drain_for_a_while: 4, delete: 2, lambda: world.crash(rng.choice((1, 30))): 1}
    for step in rng.choices(list(steps), list(steps.values()), k=4):
        world.later(rng.uniform(5, 55), step)


def record_events(world, reason):
    """Returns a list that gets the pod's name and the message of each such event."""
    found, handle = [], world.kube.handle

    def recording(method, path, body, *rest):
        if path.endswith("/events") and body["reason"] == reason:
            found.append((body["involvedObject"]["name"], body["message"]))
        return handle(method, path, body, *rest)

    world.kube.handle = recording
    return found
