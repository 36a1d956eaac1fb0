"""Whose annotation applies when a pod and the objects above it set the same one."""

import pytest

from bridge.admission.validation import as_pod
from bridge.config import Settings
from bridge.formats.names import JOB_ANNOTATION_PREFIX as PREFIX
from bridge.model import workload as kinds
from bridge.workloads.annotations import annotation_hash, options_of, sources_of, warnings_of
from tests.unit.test_gangs import JOB_REF, OPT_IN, described, raw


def saying(values):
    return {"annotations": {PREFIX + key: value for key, value in values.items()}}


def of_job(own, jobs, precedence="owner"):
    job = [(kinds.JOB, raw("job", **saying(jobs)))]
    return described(job, precedence, controller=JOB_REF, job=own)


@pytest.mark.parametrize(
    ("precedence", "qos", "source"), [("owner", "high", "Job job"), ("pod", "low", "pod")]
)
def test_the_setting_chooses_and_a_warning_names_both(precedence, qos, source):
    pod = of_job({"QOS": "low", "wckey": "own"}, {"qos": "high", "account": "jobs"}, precedence)
    options = options_of(pod)
    assert (options.qos, options.wckey, options.account) == (qos, "own", "jobs")
    assert sources_of(pod) == {"qos": source, "wckey": "pod", "account": "Job job"}
    assert warnings_of(pod) == [
        f"The annotation {PREFIX}qos is 'low' on the pod, and 'high' on the Job job. "
        f"The value on the {source} applies."
    ]


@pytest.mark.parametrize("precedence", ["owner", "pod"])
@pytest.mark.parametrize(("own", "jobs"), [("2h", "120"), ("", "120"), ("120", " ")])
def test_values_that_do_not_differ_draw_no_warning(own, jobs, precedence):
    pod = of_job({"timelimit": own}, {"timelimit": jobs}, precedence)
    assert (options_of(pod).timelimit, warnings_of(pod)) == (120, [])


def test_a_bad_value_that_loses_is_no_error():
    assert options_of(of_job({"timelimit": "5"}, {"timelimit": "soon"}, "pod")).timelimit == 5


def test_the_setting_changes_no_job_whose_annotations_agree():
    pods = (of_job({"qos": "q"}, {"account": "a"}, each) for each in ("owner", "pod"))
    assert len({annotation_hash([pod]) for pod in pods}) == 1


def test_with_the_pod_first_kubernetes_own_pod_group_wins_over_the_job():
    def setting(name, *keys):
        return saying(dict.fromkeys(keys, name))

    spec = {"workloadRef": {"workloadName": "w"}}
    objects = [
        (kinds.JOB, raw("job", **setting("job", "qos", "wckey", "account", "reservation"))),
        (kinds.NATIVE_POD_GROUP, raw("g", spec, **setting("group", "qos", "wckey", "account"))),
        (kinds.WORKLOAD, raw("w", **setting("workload", "qos", "wckey"))),
    ]
    said = options_of(
        described(objects, "pod", controller=JOB_REF, pod_group="g", job={"qos": "pod"})
    )
    assert (said.qos, said.wckey, said.account, said.reservation) == (
        "pod", "workload", "group", "job",
    )  # fmt: skip


@pytest.mark.parametrize(("precedence", "is_gang"), [("owner", True), ("pod", False)])
def test_the_gang_annotation_follows_the_setting(precedence, is_gang):
    job = [(kinds.JOB, raw("job", annotations=OPT_IN))]
    pod = described(job, precedence, controller=JOB_REF, annotations={"slurm-bridge/gang": "no"})
    assert (pod.workload.gang is not None) == is_gang


def test_the_webhook_judges_a_job_as_the_scheduler_will():
    template = {"metadata": saying({"qos": "low"}), "spec": {"containers": [{}]}}
    job = {"kind": "Job", **raw("job", {"template": template}, **saying({"qos": "high"}))}
    policies = (Settings().policy, Settings(annotation_precedence="Pod").policy)
    pods = [as_pod(job, "ns", policy) for policy in policies]
    assert [(options_of(pod).qos, len(warnings_of(pod))) for pod in pods] == [
        ("high", 1), ("low", 1),
    ]  # fmt: skip
