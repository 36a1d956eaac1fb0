"""What a pod's options and size become on a real Flux broker."""

import json

import pytest

from tests.e2e.harness.bridge import TRUSTED
from tests.e2e.harness.flux import MEMORY_MIB, placed
from tests.e2e.harness.waiting import until

pytestmark = pytest.mark.flux


def test_options_become_the_queue_bank_duration_and_urgency(flux_site, bridge, pods):
    queues = ("batch", "debug")
    flux = flux_site(*({"properties": (each,)} for each in queues), queues=queues)
    bridge.start(tenants=TRUSTED)
    options = {"partition": "debug", "account": "physics", "timelimit": "90", "priority": "20"}

    plain, chosen = pods.create("plain"), pods.create("chosen", job=options)

    assert [until(pod.node) for pod in (plain, chosen)] == flux.nodes
    keys = ("queue", "bank", "duration", "urgency")
    assert [*map(flux.job(placed(chosen)).get, keys)] == ["debug", "physics", 5400, 20]
    assert [*map(flux.job(placed(plain)).get, keys)] == ["batch", None, 0, 16]

    held = pods.create("held", job={"priority": "0"})
    command = f"flux job urgency {flux.f58(until(held.job_id))} default"
    held.waits(f"`{command}`")
    flux.run(*command.split()[1:])
    until(held.node)


def test_a_new_queue_is_found_by_its_first_job(flux_site, bridge, pods):
    flux = flux_site({"properties": ("batch",)}, queues=("batch",))
    bridge.start()
    pod = pods.create(job={"partition": "new"})
    pod.waits("Flux has no queue 'new'")
    config = json.loads(flux.run("config", "get"))

    config["queues"]["new"] = {}
    flux.run("config", "load", stdin=json.dumps(config))
    flux.instance.reload_fluxion()
    flux.run("queue", "start", "--all")
    flux.submit("--queue=new")

    assert flux.job(placed(pod))["queue"] == "new"


def test_what_flux_cannot_honour_is_refused_by_name(flux, bridge, pods):
    bridge.start(tenants={"*": {**TRUSTED["*"], "reservation": {"allowed": "*"}}})
    cases = {
        "qos": ("high", "QOS"),
        "reservation": ("r", "reservation"),
        "licenses": ("solver:1", "licenses"),
        "wckey": ("w", "wckey"),
        "group-id": ("2001", "group-id"),
        "gres": ("fpga:1", "fpga"),
        "priority": ("32", "priority 32"),
        "partition": ("none", "queue"),
        "constraints": ("[a*2]", "constraints"),
        "user-id": ("nobody-at-all", "nobody-at-all"),
    }

    made = {key: pods.create(key, job={key: value}) for key, (value, _) in cases.items()}

    for key, pod in made.items():
        message = until(lambda pod=pod: pod.condition("PodScheduled"))["message"]
        assert (cases[key][1] in message, "Slurm" in message) == (True, False), message
    assert flux.ids(live=False) == []
    made["qos"].annotate({"qos": None})
    until(made["qos"].node)


def test_a_job_that_flux_finds_unsatisfiable_is_not_submitted_in_a_loop(flux, bridge, pods):
    bridge.start()

    pod = pods.create(job={"constraints": "nowhere"})

    pod.waits("unsatisfiable")
    placed(pods.create("next"))
    assert (pod.untouched(), pod.node()) == (True, None)
    assert len(flux.ids(live=False)) <= 4


@pytest.mark.parametrize("share", [0.3, 0.5, 0.51])
def test_memory_is_never_overcommitted(flux, bridge, pods, share):
    resources = {"requests": {"cpu": "100m", "memory": f"{int(MEMORY_MIB * share)}Mi"}}
    made = [pods.create(f"p{number}", resources=resources) for number in range(4)]
    bridge.start()
    until(lambda: all(pod.job_id() for pod in made))

    for _ in range(4):
        running = until(lambda: [pod for pod in made if pod.node()])
        states = [flux.job(pod.job_id())["state"] for pod in made]
        assert max(len(running), states.count("RUN")) * share <= 1
        running[0].finish()
        made.remove(running[0])
