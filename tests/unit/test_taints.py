from bridge.formats.names import TAINT
from bridge.model.job import JobRef
from bridge.model.node import Taint
from bridge.model.policy import Policy
from bridge.reconcile.nodes.taints import decide
from tests.unit.samples import machine, node, pod

OURS = Taint(TAINT, "slurm-bridge", "NoSchedule")


def test_a_taint_that_we_did_not_set_is_neither_changed_nor_removed():
    theirs = (Taint(TAINT, "slurm-bridge", "NoExecute"),)
    for known in (machine(), None):
        assert decide(node(taints=theirs), known, [], Policy()) == (theirs, None)
        assert decide(node(taints=theirs, tainted_by="x"), known, [], Policy()) == (theirs, "x")


def test_our_taint_comes_back_if_it_is_removed():
    assert decide(node(tainted_by="slurm-bridge"), machine(), [], Policy()) == (
        (OURS,),
        "slurm-bridge",
    )


def test_a_node_in_no_partition_of_ours_is_untainted():
    tainted = node(taints=(OURS,), tainted_by="slurm-bridge")
    assert decide(tainted, machine(), [], Policy(allowed_partitions=("other",))) == ((), None)
    assert decide(tainted, machine(partitions=()), [], Policy()) == ((), None)


def test_a_node_that_leaves_our_partitions_keeps_its_taint_until_our_pods_have_gone():
    tainted, narrowed = (
        node(taints=(OURS,), tainted_by="slurm-bridge"),
        Policy(allowed_partitions=("other",)),
    )
    running = pod(job_ref=JobRef(1, "n"))
    for known in (machine(), None):
        assert decide(tainted, known, [running], narrowed) == ((OURS,), "slurm-bridge")
        assert decide(node(), known, [running], narrowed) == ((), None)
    assert decide(tainted, machine(), [pod()], narrowed) == ((), None)


def test_no_execute_waits_for_our_pods_tolerations():
    policy, running = Policy(taint_effect="NoExecute"), pod(job_ref=JobRef(1, "n"))
    assert decide(node(), machine(), [running], policy)[0] == (OURS,)
    assert decide(node(), machine(), [], policy)[0] == (policy.taint,)
