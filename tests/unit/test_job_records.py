from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

from bridge.model.job import Member
from bridge.model.policy import Policy
from bridge.reconcile.groups.limits.job_records import JobRecordLimit
from bridge.reconcile.reservations import Reservations
from tests.unit.samples import job


class Slurm:
    nodes = SimpleNamespace(inventory=None)

    def __init__(self, cap):
        self.groups, self.listeners = {}, []
        self.limit = JobRecordLimit(Policy(max_job_records=cap), self, Reservations())

    @property
    def records(self):
        return len(self.groups)

    def on_group(self, listener):
        self.listeners.append(listener)

    def jobs(self, key):
        return self.groups.get(key, [])

    def ask(self, key):
        namespace = key.partition("/")[0]
        if not self.limit.admits(key, namespace):
            self.limit.enqueue(key, namespace)
            return False
        with self.limit.spending(key, namespace):
            meta = replace(job().meta, members=(Member(namespace, key, key, 0),))
            self.groups[key] = [replace(job(), meta=meta)]
            self.listeners[0](key)
        return True

    def forget(self, key):
        del self.groups[key]
        self.listeners[0](key)


def test_a_flood_leaves_a_reserve_that_no_one_namespace_can_take_either():
    slurm = Slurm(200)

    taken = [sum(slurm.ask(f"{name}/{n}") for n in range(300)) for name in ("a", "b", "c")]

    assert taken == [180, 10, 5]
    assert slurm.limit.grant() == []
    assert slurm.ask("lone/pod")


def test_free_records_go_to_the_namespace_that_has_fewest():
    slurm = Slurm(9)
    for key in (f"{name}/{n}" for name in "abc" for n in range(12)):
        slurm.ask(key)
    slurm.limit.withdraw("b/0")
    for number in range(6):
        slurm.forget(f"a/{number}")

    granted = slurm.limit.grant()

    assert Counter(key[0] for key in granted) == {"b": 3, "c": 3}
    assert granted[:2] == ["b/1", "c/0"]
    assert all(map(slurm.ask, granted))
    assert not slurm.ask("d/0")
