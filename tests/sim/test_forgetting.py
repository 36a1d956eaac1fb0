"""Deleted pods are forgotten soon, unless their job still needs them."""

import asyncio

from bridge.k8s.store import Store
from bridge.reconcile.groups.departures import Departures
from tests.sim import clock
from tests.unit.samples import pod


def test_a_deleted_pod_is_remembered_only_while_it_may_run_or_its_job_is_live():
    async def main():
        pods, live = Store(), {"held"}

        def sweep_after(seconds):
            asyncio.get_running_loop().call_later(seconds, departures.sweep)

        departures = Departures(pods, lambda _: [], lambda each: each.name in live, sweep_after)
        for name, stopped in {"done": True, "held": True, "forced": False}.items():
            pods.set(f"uid-{name}", pod(name, node="n1", stopped=stopped))
            pods.set(f"uid-{name}", None)

        async def remembered_after(seconds):
            await asyncio.sleep(seconds)
            return [n for n in ("done", "held", "forced") if departures.gone_by(f"uid-{n}")]

        assert await remembered_after(11) == ["held", "forced"]
        assert await remembered_after(1000) == ["held"]
        live.clear()
        assert await remembered_after(70) == []
        assert not any(table for table in vars(departures).values() if type(table) in (dict, list))

    clock.run(main, 0)
