"""Deleted pods are forgotten soon, unless their job still needs them."""

import asyncio
from types import SimpleNamespace

from bridge.k8s.store import Store
from bridge.model.job import JobRef
from bridge.reconcile.groups.caches.terminations import TerminationCache
from tests.sim import clock
from tests.unit.samples import job, pod


def test_a_deleted_pod_is_remembered_only_while_it_may_run_or_its_job_is_live():
    async def main():
        pods, live = Store(), {"held"}

        def forget_after(seconds):
            asyncio.get_running_loop().call_later(seconds, terminations.forget_old)

        backend = SimpleNamespace(jobs=lambda key: [job()] if key.split("/")[2] in live else [])
        terminations = TerminationCache(SimpleNamespace(pods=pods), backend, forget_after)
        for name, stopped in {"done": True, "held": True, "forced": False}.items():
            pods.set(
                f"uid-{name}",
                pod(name, node="n1", stopped=stopped, job_ref=JobRef.of(job(), "granted")),
            )
            pods.set(f"uid-{name}", None)

        async def remembered_after(seconds):
            await asyncio.sleep(seconds)
            return [n for n in ("done", "held", "forced") if terminations.gone_by(f"uid-{n}")]

        assert await remembered_after(11) == ["held", "forced"]
        assert await remembered_after(1000) == ["held"]
        live.clear()
        assert await remembered_after(70) == []
        assert not any(
            table for table in vars(terminations).values() if type(table) in (dict, list)
        )

    clock.run(main, 0)
