"""The corners of a group's life that real daemons seldom reach on cue."""

from dataclasses import replace

import pytest

from bridge.formats.names import TAINT
from bridge.model.errors import OutcomeUnknownError, RefusedError
from bridge.model.job import JobRef, Phase
from bridge.model.node import Taint
from bridge.model.resources import Size
from bridge.model.storage import VolumeClaim
from bridge.reconcile.groups import actions as do
from bridge.reconcile.groups.allocation import Occupant
from bridge.reconcile.groups.retries import Attempt, BindFailure, Since, VolumeWait
from tests.unit.deciding import kinds, queued, run
from tests.unit.samples import NOW, inventory, job, machine, node, pod, request, storage

STALE = NOW - 60


def on(of, stage="queued", **fields):
    return pod(job_ref=JobRef.of(of, stage), **fields)


def bound(of, **fields):
    return on(of, "granted", node="n1", **fields)


def test_the_job_is_recorded_before_the_bind():
    assert run([pod()], [job()]) == [do.SetStatus(pod(), JobRef.of(job(), "granted"), None)]
    assert run([on(job(), "granted")], [job()]) == [
        do.Bind(job(), (do.Binding(on(job(), "granted"), node(), 0),))
    ]


def test_a_running_pod_needs_nothing():
    assert run([bound(job())], [job(read_at=STALE)]) == []


def test_no_bind_no_delete_and_no_adoption_on_an_old_read():
    reading = [do.ReadJob(7, "nonce7")]
    assert run([on(job(), "granted")], [job(read_at=STALE)]) == reading
    assert run([bound(job())], [job(Phase.SUSPENDED, read_at=STALE)]) == reading
    assert run([pod()], [job(Phase.PENDING, read_at=STALE)]) == reading


def test_a_job_that_reuses_the_id_is_not_the_pods_job():
    reused = job(Phase.ENDED, state="CANCELLED")
    reused = replace(reused, meta=replace(reused.meta, nonce="later"))
    assert run([bound(job())], [reused]) == [do.ReadJob(7, "nonce7")]
    assert kinds(run([bound(job())], [reused], lost_jobs={"nonce7"})) == [do.ReadAccounting]


def test_a_vanished_job_is_requested_again_for_an_unbound_pod():
    assert kinds(run([on(job(Phase.PENDING))], [], lost_jobs={"nonce7"})) == [do.Submit]


def test_the_recorded_job_wins_over_a_running_duplicate():
    recorded, duplicate = job(Phase.PENDING, 9), job()
    assert run([on(recorded)], [duplicate, recorded]) == [do.Release(duplicate, "duplicate")]
    assert run([pod()], [recorded, duplicate]) == [do.Release(recorded, "duplicate")]


def test_a_cancel_in_the_queue_deletes_the_pod_unless_it_was_ours_or_the_partitions():
    cancelled = job(Phase.ENDED, state="CANCELLED", shares={})
    assert kinds(run([on(cancelled)], [cancelled])) == [do.Evict]
    assert kinds(run([on(cancelled, "returned")], [cancelled])) == [do.Submit]
    assert kinds(run([pod()], [cancelled])) == [do.Submit]
    (spared,) = run([on(cancelled)], [replace(cancelled, partition="gone")])
    assert spared.job_ref.stage == "returned"  # so it is safe if the partition comes back
    assert run([on(cancelled)], [cancelled], known=inventory(read_at=STALE)) == [do.ReadInventory()]


def test_a_release_cut_short_by_a_crash_is_finished():
    assert run([on(job(), "returned")], [job()]) == [do.Release(job(), "returned")]


def test_a_pod_that_someone_else_bound_is_never_deleted():
    pending, ended = job(Phase.PENDING), job(Phase.ENDED, state="CANCELLED")
    assert kinds(run([on(pending, node="n1")], [pending])) == [do.Notify, do.Release]
    assert kinds(run([on(pending, node="n1")], [ended])) == [do.Notify]


def test_a_bound_pod_that_lost_its_record_keeps_its_job():
    assert kinds(run([pod(node="n1")], [job()])) == [do.SetStatus]


def test_a_terminating_pod_holds_its_job_and_a_stopped_one_does_not():
    assert run([bound(job(), terminating=True)], [job()]) == [do.Wait(330)]
    assert run([bound(job(), stopped=True)], [job()]) == [do.Release(job(), "finished")]


def test_a_missing_pod_is_looked_up_and_waited_out():
    assert run([], [job()]) == [do.ReadPod(pod().member)]
    assert run([], [job()], gone_by=NOW + 9) == [do.Wait(9)]
    assert kinds(run([], [job()], gone_by=NOW)) == [do.Release]


def test_after_a_lost_reply_even_a_changed_request_waits_for_the_search():
    attempt = Attempt(request(cpus=2), STALE, error=OutcomeUnknownError("no answer"))
    assert kinds(run([pod()], [], attempt=attempt, searched_at=STALE)) == [do.SetStatus, do.Wait]
    assert kinds(run([pod()], [], attempt=attempt)) == [do.Submit]


@pytest.mark.parametrize(
    ("error", "count", "seconds"),
    [
        (None, 1, 1),
        (None, 4, 8),
        (None, 9999, 120),
        (RefusedError("no"), 1, 10),
        (RefusedError("no"), 9, 300),
    ],
)
def test_requests_back_off(error, count, seconds):
    assert run([pod()], [], attempt=Attempt(request(), NOW, count, error))[-1] == do.Wait(seconds)


def test_an_outage_is_told_only_to_pods_with_no_job():
    (status,) = run([pod()], [], outage="down")
    assert status.waiting.reason == "SlurmUnavailable"
    assert run([on(job(Phase.PENDING))], [job(Phase.PENDING)], outage="down") == []
    assert run([bound(job())], [], outage="down") == []


def test_a_stopping_occupant_is_waited_for_but_not_for_ever():
    ready, hog = on(job(), "granted", size=Size(1, 1024)), pod("hog", size=Size(4, 1))
    blocked = Since("nonce7", STALE)
    waiting = run([ready], [job()], occupants=[Occupant(hog, NOW + 300)], unfit_since=blocked)
    assert kinds(waiting) == [do.SetStatus, do.Wait]
    saved, status, _ = run([ready], [job()], occupants=[Occupant(hog, STALE)], unfit_since=blocked)
    assert status.job_ref.stage == "returned"
    assert list(saved.retries.avoided) == ["n1"]


def test_a_occupant_with_no_request_counts_for_what_slurm_granted_it():
    hogs = [Occupant(pod(f"hog{i}"), NOW + 9) for i in range(4)]
    assert kinds(run([on(job(), "granted")], [job()], occupants=hogs)) == [do.SetStatus, do.Wait]


def test_a_shared_job_on_a_new_hybrid_node_is_not_bound():
    known = inventory(machine(external=False))
    actions = run([on(job())], [job()], known=known, unfit_since=Since("nonce7", STALE))
    assert "open to native jobs" in str(actions[-1].event)


def test_a_pod_resized_beyond_its_job_is_not_bound():
    assert run([on(job(), size=Size(2))], [job()])[0].job_ref.stage == "returned"


def test_an_edit_after_the_start_is_reported_and_the_pod_binds():
    notice, bind = run([on(job(), "granted", job={"timelimit": "5"})], [job()])
    assert (type(bind), notice.event.reason) == (do.Bind, "EditTooLate")


@pytest.mark.parametrize(
    ("code", "reason", "text"),
    [
        ("Priority", "Unschedulable", "other jobs are ahead of it (Priority)"),
        ("QOSMaxCpuPerUserLimit", "WaitingForSlurm", "a limit of its QOS holds it back"),
        ("AssocGrpGRES", "WaitingForSlurm", "a limit on its user or account"),
        ("Novel{0}", "WaitingForSlurm", "batch (Novel{0}). Expected start: not known yet."),
    ],
)
def test_slurms_reasons_in_plain_words(code, reason, text):
    waiting = queued(job(Phase.PENDING, reason=code))
    assert waiting.reason == reason
    assert text in waiting.message


def test_a_pod_gets_the_toleration_for_a_taint_that_someone_else_set_for_us():
    taint = Taint(TAINT, "slurm-bridge", "NoExecute")
    (prepare,) = run([pod()], [job()], nodes=[node(taints=(taint,))])
    assert prepare.steps == (do.Tolerate(pod(), taint),)


def test_a_job_on_a_node_that_a_stale_list_lacks_is_not_released():
    known = inventory(machine("other"))
    actions = run([on(job())], [job()], known=known, unfit_since=Since("nonce7", STALE))
    assert kinds(actions) == [do.SetStatus, do.Wait]
    assert actions[0].job_ref.stage == "queued"


@pytest.mark.parametrize(("refused", "stage"), [(True, "returned"), (False, "queued")])
def test_a_failing_bind_is_explained_and_only_a_refusal_is_given_up_on(refused, stage):
    setback = BindFailure("nonce7", NOW, 99, {"n1": "webhook is down"}, refused)
    actions = run([on(job(), "granted")], [job()], bind_failure=setback)
    assert [each.job_ref.stage for each in actions if type(each) is do.SetStatus] == [stage]
    assert "webhook is down" in str(actions)


def test_a_pod_resized_beyond_its_running_job_draws_a_warning():
    (notice,) = run([bound(job(), size=Size(2))], [job()])
    assert notice.event.reason == "LargerThanSlurmJob"


def test_beside_native_jobs_a_pod_whose_job_has_ended_is_waited_for_whatever_its_size():
    edited = {"job": {"exclusive": "false"}}
    ready, known = on(job(), "granted", **edited), inventory(machine(external=False))
    for job_ended, last in ((True, do.Wait), (False, do.Bind)):
        dying = [Occupant(pod("dying"), NOW + 9, job_ended)]
        assert kinds(run([ready], [job()], known=known, occupants=dying))[-1] is last


def test_a_volume_that_is_slow_to_come_holds_the_node_only_for_a_while():
    claim = VolumeClaim(namespace="ns", name="c", uid="c", selected_node="n1")
    ready = on(job(), "granted", volume_claims=(("c", False),))
    values = {"storage": storage(claims=[claim])}
    assert run([ready], [job()], volume_wait=VolumeWait("nonce7", NOW - 20), **values)[
        -1
    ] == do.Wait(100)
    released = run([ready], [job()], volume_wait=VolumeWait("nonce7", NOW - 120), **values)
    assert "still without a volume for c" in str(released[-1].event)
    (status,) = run([replace(ready, job_ref=None)], [], **values)
    assert status.waiting.reason == "WaitingForClaim"
