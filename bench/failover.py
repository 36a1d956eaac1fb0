"""How long a standby takes to lead, and how long a preempted job overlaps its successor."""

import asyncio
import signal
import time
from pathlib import Path

from bench.pods import on_hybrid_node
from bench.report import Report, seconds
from bench.site import OPTIONS, Site, is_leader
from lab.shell import wait_for

_RUNS = 3
_GRACE = 10
_PROLOG = Path(__file__).parent.parent / "examples/slurm/prolog.sh"
_TIERS = """
    PreemptType=preempt/partition_prio
    PreemptMode=CANCEL
    PartitionName=low Nodes=h1 PriorityTier=1 GraceTime={grace_time}
    PartitionName=high Nodes=h1 PriorityTier=5 PreemptMode=OFF
    {prolog}
"""
# Both jobs run this. It prints the time ten times a second until it is killed.
_TICKING = "trap '' TERM; while :; do cut -d' ' -f1 /proc/uptime; sleep 0.1; done"


async def takeover(site: Site) -> Report:
    report = Report(("The leader is", "A standby leads after"))
    for how, number, target in (("stopped", signal.SIGTERM, 3), ("killed", signal.SIGKILL, 20)):
        times = []
        for _ in range(_RUNS):
            leader = await site.start_bridge(8080)
            await asyncio.to_thread(wait_for, "a leader", lambda: is_leader(site.lab, 8080))
            standby = await site.start_bridge(8081)
            await asyncio.sleep(2)
            leader.send_signal(number)
            began = time.monotonic()
            await asyncio.to_thread(wait_for, "the standby", lambda: is_leader(site.lab, 8081))
            times.append(time.monotonic() - began)
            standby.terminate()
            await asyncio.gather(leader.wait(), standby.wait())
        report.rows.append((how, seconds(times)))
        report.targets[f"within {target} s of being {how}"] = max(times) <= target
    return report


def _ticks(text: str) -> list[float]:
    # Skips slurmd's messages.
    return [float(line) for line in text.splitlines() if line[:1].isdigit()]


async def _overlap(site: Site, victim: str) -> float:
    """Seconds from the successor's first tick to the victim's last. A negative value is a gap."""
    lab, output = site.lab, site.lab.directory / "etc/native.out"
    output.write_text("")

    def sbatch(partition: str) -> None:
        options = (f"-p{partition}", "--exclusive", "-o/etc/slurm/native.out", f"--wrap={_TICKING}")
        lab.slurm.run("sbatch", *options)

    async def pod(partition: str) -> asyncio.Task[str]:
        await site.create(on_hybrid_node(partition, _TICKING, _GRACE, partition=partition))
        return await site.follow_log(partition)

    if victim == "pod":
        log = await pod("low")
        sbatch("high")
        await asyncio.to_thread(wait_for, "the native job", output.read_text, 120)
        overlap = _ticks(await log)[-1] - _ticks(output.read_text())[0]
    else:
        sbatch("low")
        await asyncio.to_thread(wait_for, "the native job", output.read_text)
        log = await pod("high")
        await site.kube("DELETE", "/api/v1/namespaces/default/pods/high")
        overlap = _ticks(output.read_text())[-1] - _ticks(await log)[0]
    lab.slurm.run("scancel", "--name=wrap", "--signal=KILL", "--full")
    await site.until(lambda: not site.present)
    await site.clear()
    return overlap


async def overlap(site: Site) -> Report:
    prolog = site.lab.directory / "etc/prolog"
    prolog.write_text(_PROLOG.read_text().replace("slurm-bridge.example.org", "127.0.0.1"))
    prolog.chmod(0o755)
    report = Report(("Preempted", "GraceTime", "Prolog", "Overlap"))
    bridge = await site.start_bridge(8080)
    for victim, grace_time, guarded in (
        ("pod", 0, False),
        ("pod", 30, False),
        ("pod", 0, True),
        ("native job", 0, False),
    ):
        line = "Prolog=/etc/slurm/prolog" if guarded else "KillWait=5"
        site.lab.slurm.configure(
            _TIERS.format(grace_time=grace_time, prolog=line), tuned=OPTIONS.tuned
        )
        for daemon in ("slurmctld", "slurmd"):
            await asyncio.to_thread(site.lab.daemons[daemon].restart)
        value = await _overlap(site, victim)
        shown = f"{value:.1f} s" if value > 0 else f"none; a gap of {-value:.1f} s"
        report.rows.append((victim, f"{grace_time} s", "yes" if guarded else "no", shown))
    bridge.terminate()
    await bridge.wait()
    return report
