"""A gang's minResources and its restart, on a real Flux."""

import pytest

from tests.e2e.harness.commands import Cli
from tests.e2e.harness.gangs import VOLCANO, Gang, bound, shared_job_id, size
from tests.e2e.harness.waiting import until
from tests.e2e.test_gang_roles import member

pytestmark = pytest.mark.flux


def test_later_members_use_the_room_that_the_job_holds(flux_site, bridge, pods, crds):
    flux = flux_site({}, {})
    crds.install(*VOLCANO)
    bridge.start()
    pods.object(VOLCANO, "app", {"minMember": 1, "minResources": {"cpu": 6}})
    driver = member(pods, "app", "driver", 1)
    until(driver.node)

    executors = [member(pods, "app", f"exec-{number}", 2) for number in range(2)]

    assert len(bound(executors)) == 2
    assert flux.ids() == [shared_job_id([driver, *executors])]


def test_a_restart_makes_the_node_safe_to_turn_off(flux_site, bridge, pods, kube, cluster_env):
    flux_site({}, {}, {})
    bridge.start(gangHoldSeconds=0)
    admin = Cli(cluster_env[0], f"--config={bridge.config}")
    gang = Gang(pods, 2)
    options = {"resources": size(4), "annotations": {"slurm-bridge/restart-gang": "true"}}
    kept, lost = gang.fill(**options)
    bound([kept, lost])
    kube.kubectl("cordon", node := lost.node())
    lost.remove()
    until(lambda: kube.node_annotation(node, "safe-to-turn-off").startswith("no: Flux job ƒ"))
    assert "Flux job ƒ" in admin.text("nodes", "--safe-to-turn-off", node, code=1)

    replacement = gang.add(1, **options)

    assert "Flux job ƒ" in kept.event("SlurmJobRestarted")
    kept.remove()
    assert node not in bound([replacement, gang.add(0, **options)])
    until(lambda: kube.node_annotation(node, "safe-to-turn-off") == "yes")
    assert admin.text("nodes", "--safe-to-turn-off", node) == f"{node}: safe to turn off"
    assert "did you mean" in admin.text("nodes", f"{node}x", code=None)
