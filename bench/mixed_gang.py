"""A CPU head with two GPU workers: what each form of job is charged, and how soon it is bound."""

import time

from bench.pods import BRIDGE, gang_member
from bench.report import Report, seconds
from bench.site import Site

_RUNS = 5
_HEAD = {"cpu": 2, "memory": "2Gi"}
_FORMS = (  # a worker's CPUs decide whether the head fits beside it
    ("Head beside a worker", 6, "true"),
    ("Heterogeneous job", 8, "true"),
    ("Sized for the largest", 8, "false"),
)


async def _charged(site: Site, job_id: int) -> str:
    totals = {"cpu": 0, "gres/gpu": 0}
    for job in (await site.slurm("GET", f"job/{job_id}"))["jobs"]:
        granted = dict(each.split("=") for each in job["tres_alloc_str"].split(","))
        totals = {name: total + int(granted.get(name, 0)) for name, total in totals.items()}
    return f"{totals['cpu']} CPUs, {totals['gres/gpu']} GPUs"


async def run(site: Site) -> Report:
    site.lab.add_nodes(["g1", "g2", "g3"], gpus=4)
    site.lab.add_nodes(["c1"], cpus=4)
    report = Report(("Form", "Asked for", "Charged", "Created to bound"))
    for form, cpus, heterogeneous in _FORMS:
        worker, times = {"cpu": cpus, "memory": "8Gi", "nvidia.com/gpu": 4}, []
        async with site.scheduler(BRIDGE, heterogeneous_jobs=heterogeneous):
            for _ in range(_RUNS):
                await site.clear()
                began = time.monotonic()
                for number, limits in enumerate((_HEAD, worker, worker)):
                    name = await site.create(gang_member(BRIDGE, "gang", 3, number, limits))
                await site.until(lambda: len(site.bound_at) == 3)
                times.append(max(site.bound_at.values()) - began)
                charged = await _charged(site, site.job_of[name])
        report.rows.append((form, f"{2 + 2 * cpus} CPUs, 8 GPUs", charged, seconds(times)))
    return report
