"""Whether a node is safe to turn off, and the reading of maintenance reservations."""

import asyncio
import time

from tests.sim.network import FakeConnection
from tests.sim.scripted import play


def shown(script, node, key):
    annotations = script.kube.objects["nodes", node]["metadata"]["annotations"]
    return annotations.get(f"slurm-bridge/{key}")


def reservation(seconds, *flags):
    start, end = ({"set": True, "number": int(time.time()) + seconds + n} for n in (0, 20))
    times = {"start_time": start, "end_time": end}
    return {"name": "r", "flags": ["MAINT", *flags], "node_list": "n1", **times}


def test_another_schedulers_pod_counts_until_it_has_stopped():
    async def steps(script):
        script.world.foreign_pod("other", "n1", 0, memory=0)
        script.world.cordon("n1", on=True)
        await script.wait(20)
        assert shown(script, "n1", "safe-to-turn-off") == "no: it still has 1 pod"
        script.world.delete("other")
        await script.wait(20)
        assert shown(script, "n1", "safe-to-turn-off") == "yes"

    play(steps)


def test_reservations_that_hang_delay_no_read_of_nodes_and_outlast_no_end(monkeypatch):
    send = FakeConnection._send

    async def hanging(self, method, path, *rest):
        await asyncio.sleep(3600 * ("reservations" in path))
        return await send(self, method, path, *rest)

    async def steps(script):
        script.slurm.reservations = [reservation(40)]
        await script.wait(45)
        assert shown(script, "n1", "maintenance")
        monkeypatch.setattr(FakeConnection, "_send", hanging)
        for flag in ("RESERVED", "PLANNED") * 4:
            script.states["n1"] = [flag]
            await script.wait(12)
            assert flag.lower() in shown(script, "n1", "state")
        assert shown(script, "n1", "maintenance") is None

    play(steps)


def test_a_floating_reservation_never_begins_and_causes_no_write():
    async def steps(script):
        await script.wait(10)
        writes = script.world.writes
        for _ in range(3):
            script.slurm.reservations = [reservation(3600, "TIME_FLOAT")]
            await script.wait(40)
        assert script.world.writes == writes

    play(steps)
