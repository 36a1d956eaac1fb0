"""Ten minutes of pods, pools, gangs and native jobs, while the daemons are killed and paused.

The guarantees are checked against Slurm and the API server, and never against the bridge.
"""

import asyncio
import itertools
import shutil
import signal
import tempfile
import time
from pathlib import Path

import click

from bench import metrics
from bench.report import Report
from bench.site import PARTITION, Site
from bench.soak_guarantees import SACCT_FIELDS, UNRECORDED, History, Judge, ended_jobs
from bench.soak_load import CPUS, NODES, Load

_SECONDS = 600
_SETTLE_SECONDS = 60  # for the pools' empty jobs to be released, and for that to reach accounting
_EXTERNAL = "scheduler.slinky.slurm.net/external-node"


async def _add_nodes(site: Site) -> None:
    """For the bridge to register, since no other external node can leave a running job."""
    names = [f"n{number}" for number in range(NODES)]
    site.lab.kubernetes.add_nodes(names, {"cpu": str(CPUS), "memory": "16000Mi", "pods": "110"})
    metadata = {
        "labels": {_EXTERNAL: "true"},
        "annotations": {f"{_EXTERNAL}-partitions": PARTITION},
    }
    for name in names:
        await site.kube("PATCH", f"/api/v1/nodes/{name}", {"metadata": metadata})


async def _inject_faults(site: Site, load: Load) -> list[float]:
    """Returns the memory of the replica that is never killed, in MB, before each fault."""
    memory, deadline = [], time.monotonic() + _SECONDS
    killed_replica = await site.start_bridge(8080)
    paused_replica = await site.start_bridge(8081)
    faults = itertools.product(
        ("kill", "pause"), ("bridge", "slurmctld", "slurmrestd", "kube-apiserver")
    )
    for how, name in itertools.takewhile(
        lambda _: time.monotonic() < deadline, itertools.cycle(faults)
    ):
        await asyncio.sleep(15)
        memory.append(site.process_stats(paused_replica).resident_mb)
        if (how, name) == ("kill", "bridge"):
            killed_replica.kill()
            await killed_replica.wait()
            killed_replica = await site.start_bridge(8080)
        elif name == "bridge":  # so the two take turns to lead
            paused_replica.send_signal(signal.SIGSTOP)
            await asyncio.sleep(20)
            paused_replica.send_signal(signal.SIGCONT)
        elif how == "kill":
            load.history.crashes += [time.time()] if name == "slurmctld" else []
            await asyncio.to_thread(site.lab.daemons[name].restart, kill=True)
        else:
            site.lab.daemons[name].pause()
            await asyncio.sleep(12)
            site.lab.daemons[name].resume()
    load.busy = False
    return memory


def _left_over(site: Site) -> dict[str, list[str]]:
    jobs = site.lab.slurm.run("squeue", "-ho%i", f"-p{PARTITION}")
    nodes = site.lab.slurm.run("sinfo", "-hN", "-o%N %T %E", f"-p{PARTITION}").splitlines()
    return {
        "Jobs leaked": jobs.split(),
        "Nodes left out of service": [
            each for each in nodes if each.split()[1] not in ("idle", "mixed", "allocated")
        ],
    }


def _accounting(site: Site) -> str:
    """Without -D, sacct would show only the last record of a job that has shrunk."""
    args = ("sacct", "-nPXD", "-Snow-1hour", f"-r{PARTITION}", f"-o{SACCT_FIELDS}")
    return site.lab.slurm.run("env", "SLURM_TIME_FORMAT=%s", *args)


async def run(site: Site) -> Report:
    site.stop_watching()
    await _add_nodes(site)
    history = History()
    load = Load(site, history)
    users = (load.users(), load.pool_users(), load.staggered_gangs(), load.batch_users())
    memory, _ = await asyncio.gather(
        _inject_faults(site, load), asyncio.gather(*users, load.kubelets(_SECONDS + 600))
    )
    await load.scancel()
    await asyncio.sleep(_SETTLE_SECONDS)
    accounting = _accounting(site)
    judge = Judge(history, ended_jobs(accounting))
    found = _left_over(site) | judge.violations(CPUS, metrics.cancellations(site.lab))
    third = len(memory) // 3
    middle, last = max(memory[third : 2 * third]), max(memory[2 * third :])
    failures = [
        f"{key}: {each}" for key, some in found.items() for each in some if key != UNRECORDED
    ]
    if failures or not (judge.pooled_pods and judge.released_nodes):
        kept = Path(tempfile.mkdtemp(prefix="soak-"))
        shutil.copytree(site.lab.directory / "log", kept, dirs_exist_ok=True)
        (kept / "sacct.txt").write_text(accounting)
        click.echo("\n".join([*failures, f"The logs are kept in {kept}", ""]))
    return Report(
        ("Measure", "Value"),
        [
            (
                "Load",
                f"{len(history.created)} pods, {load.natives} native jobs, {len(memory)} faults",
            ),
            ("Pods that were pooled", f"{judge.pooled_pods}, in {judge.pool_jobs} jobs"),
            ("Nodes that gangs released", judge.released_nodes),
            *((measure, len(some)) for measure, some in found.items()),
            ("Peak memory in the second and last third", f"{middle:.0f} MB, {last:.0f} MB"),
        ],
        {
            "no guarantee is violated": not failures,
            "some pods were pooled": judge.pooled_pods > 0,
            "gangs released some nodes": judge.released_nodes > 0,
            "memory is flat": last <= 1.05 * middle,
        },
    )
