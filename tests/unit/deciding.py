"""Calls `decide` on a scene that a test sets."""

from dataclasses import dataclass

from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.placement.claims import equipped
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups.decide import decide
from bridge.reconcile.groups.observed import Memory, Observed
from tests.unit.samples import NOW, inventory, node, stock


@dataclass
class Census:
    pods: list
    others: list
    gone: list
    gone_at: float | None
    exit_at: float | None

    def exists(self, uid):
        return any(pod.uid == uid for pod in self.pods)

    def recording(self, nonce):
        return [pod for pod in self.pods if pod.job_ref and pod.job_ref.nonce == nonce]

    def departed(self, nonce):
        return [each for each in self.gone if each.pod.job_ref.nonce == nonce]

    def last_exit(self, nonce):
        return self.exit_at

    def gone_by(self, uid):
        return next((each.stops_by for each in self.gone if each.pod.uid == uid), self.gone_at)

    def neighbours(self, name):
        return [each for each in self.others if each.pod.node in (None, name)]


def observe(
    pods, jobs, *, key="pod/ns/p/uid-p", latecomers=(), known=None, nodes=None, neighbours=(),
    departed=(), gone_by=None, last_exit=None, searched_at=NOW, trouble=None,
    stocked=None, braked=False, native=None, ours=None, **memory,
):  # fmt: skip
    stocked = stocked or stock()

    def equip(pod):
        return equipped(pod, stocked, Policy().gres)

    return Observed(
        key=key,
        policy=Policy(),
        pods=[*map(equip, pods)],
        latecomers=latecomers,
        jobs=jobs,
        memory=Memory(**memory),
        cluster=ClusterSnapshot(
            known or inventory(), nodes or [node()], lambda _: [], Policy(), stocked
        ),
        stock=stocked,
        equip=equip,
        native_use=lambda _: native or Size(),
        our_use=lambda _: ours or Size(),
        wall=NOW,
        braked=braked,
        must_wait=lambda _: False,
        census=Census([*pods, *latecomers], neighbours, departed, gone_by, last_exit),
        searched_at=searched_at,
        slurm_trouble=trouble,
    )


def run(pods, jobs, **scene):
    return decide(observe(pods, jobs, **scene), NOW)


def kinds(actions):
    return [type(action) for action in actions]
