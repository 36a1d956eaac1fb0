"""Learns in which partitions the jobs that are not ours wait for nodes.

The state list shows only that a job is pending. Its partition and its reason take a read of each.
"""

import re
import time
from collections.abc import Set

from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.jobs.read import fetch_job
from bridge.slurmrest.tracking.tracker import StateList, Tracker

READ_GAP = 0.5  # seconds
_INTEREST_SECONDS = 5  # so long after the last question, the reads stop
_REREAD_SECONDS = 5  # the end of a hold or of a dependency shows in no list
_ID = re.compile(r"[0-9]+")  # of an array's task, this is the array's


def _waits_for_nodes(job: wire.Job) -> bool:
    return "PENDING" in job.job_state and job.state_reason in ("None", "Resources", "Priority")


class NativeQueue:
    def __init__(self, slurm: Connection, tracker: Tracker) -> None:
        self._slurm = slurm
        self._tracker = tracker
        self._asked_at = float("-inf")
        self._states: StateList = {}
        self._read_at: dict[str, float] = {}  # of each pending job, by id
        self._waits_in: dict[str, frozenset[str]] = {}  # of those that have been read
        self._unread: set[str] = set()
        self._partitions = frozenset[str]()

    def may_wait_in(self, partitions: Set[str]) -> bool:
        """A pending job that has not been read may wait anywhere."""
        self._asked_at = time.monotonic()
        self._follow_list()
        ours = self._tracker.cache.by_name  # a list can show a job before we know it as ours
        return not self._partitions.isdisjoint(partitions) or not ours.keys() >= self._unread

    def _follow_list(self) -> None:
        if self._states is self._tracker.states:
            return
        self._states, ours = self._tracker.states, self._tracker.cache.by_name
        pending = (name for name, state in self._states.items() if "PENDING" in state)
        ids = (found[0] for name in pending if name not in ours and (found := _ID.match(name)))
        self._read_at = {each: self._read_at.get(each, float("-inf")) for each in ids}
        self._waits_in = {k: v for k, v in self._waits_in.items() if k in self._read_at}
        self._sum_up()

    def _sum_up(self) -> None:
        self._unread = self._read_at.keys() - self._waits_in.keys()
        self._partitions = frozenset[str]().union(*self._waits_in.values())

    async def read_next(self) -> None:
        """Read the one job that is most overdue, if anyone has asked of late."""
        now = time.monotonic()
        if now - self._asked_at > _INTEREST_SECONDS:
            return
        self._follow_list()
        job_id = min(self._read_at, key=self._read_at.__getitem__, default=None)
        if job_id is None or now - self._read_at[job_id] < _REREAD_SECONDS:
            return
        self._read_at[job_id] = now  # or a job that cannot be read would starve the rest
        waiting = filter(_waits_for_nodes, await fetch_job(self._slurm, int(job_id)))
        if job_id in self._read_at:
            names = (name for job in waiting for name in job.partition.split(","))
            self._waits_in[job_id] = frozenset(names)
            self._sum_up()
