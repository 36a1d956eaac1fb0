"""The table of promises in flight, and what a step makes of it."""

import asyncio
import time

from bridge.model.pod import HostPort, Needs
from bridge.model.reservation import JobRecord, NodeRoom, Reservation
from bridge.reconcile.groups import actions as do
from bridge.reconcile.reservations import Reservations
from tests.sim import clock
from tests.unit.deciding import kinds, run
from tests.unit.samples import pod

ROOM = Reservation("uid-p", NodeRoom("n1"))


def is_empty(table):
    return not any(table.count(kind) for kind in (NodeRoom, JobRecord, HostPort)) and not any(
        (table._undo, table._by_subject, table._by_holder)
    )


def test_an_assumption_is_undone_once_unless_its_write_was_confirmed():
    table, undone = Reservations(), []
    table.reserve(ROOM, lambda: undone.append("failed"))
    assert (list(table.of(NodeRoom("n1"))), list(table.held_by("uid-p"))) == ([ROOM], [ROOM])
    table.unreserve(ROOM)
    table.unreserve(ROOM)

    table.reserve(ROOM, lambda: undone.append("succeeded"))
    table.confirm(ROOM)
    table.unreserve(ROOM)

    assert undone == ["failed"]
    assert is_empty(table)


def test_a_reservation_counts_once_however_often_it_is_made():
    table = Reservations()
    for holder, namespace in ("ax", "ax", "bx", "cy"):
        table.reserve(Reservation(holder, JobRecord(namespace)))
    assert (table.count(JobRecord), len(table.of(JobRecord("x")))) == (3, 2)


def test_a_reservation_ends_at_its_deadline():
    async def main():
        table = Reservations()
        table.reserve(Reservation("uid-p", HostPort(80), time.monotonic() + 3))
        await asyncio.sleep(2.9)
        assert table.count(HostPort) == 1
        await asyncio.sleep(0.2)
        assert is_empty(table)

    clock.run(main, 0)


def test_a_pod_waits_for_another_that_has_reserved_its_host_port():
    server = pod(needs=Needs(host_ports=(HostPort(80),)))

    def with_reservation(holder, port):
        return kinds(run([server], [], reservations=(Reservation(holder, HostPort(port)),)))

    assert with_reservation("uid-other", 80) == [do.SetStatus, do.Wait]
    assert with_reservation("uid-other", 81) == with_reservation(server.uid, 80) == [do.Submit]
