"""How each source declares a gang, and whose annotations count."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.formats.names import JOB_ANNOTATION_PREFIX as PREFIX
from bridge.k8s import parents, pod_groups
from bridge.k8s.api import KubeError, RejectedError
from bridge.k8s.discovery import Resource
from bridge.k8s.owner_cache import OwnerCache
from bridge.model import workload as kinds
from bridge.model.workload import Lookup, Progress, Ref, WorkloadRef
from bridge.workloads.annotations import options_of
from bridge.workloads.owners import describe
from bridge.workloads.ranks import in_rank_order
from tests.unit.samples import pod

OPT_IN = {"slurm-bridge/gang": "True"}
PLUGINS_LABEL = {"scheduling.x-k8s.io/pod-group": "g"}
JOB_REF = Ref(kinds.JOB, "ns", "job", "uid-job")


def raw(name, spec=None, status=None, owner=None, **metadata):
    if owner:
        reference = {"apiVersion": f"{owner[0].group}/v1", "kind": owner[0].name, "name": owner[1]}
        metadata["ownerReferences"] = [{**reference, "uid": f"uid-{owner[1]}", "controller": True}]
    identity = {"name": name, "namespace": "ns", "uid": f"uid-{name}", "resourceVersion": "1"}
    return {"metadata": {**identity, **metadata}, "spec": spec or {}, "status": status or {}}


def described(objects=(), precedence="owner", **fields):
    known = {(kind, each["metadata"]["name"]): parents.parent(kind, each) for kind, each in objects}
    found, _ = describe(
        pod(**fields),
        lambda ref: Lookup(known.get((ref.kind, ref.name)), "does not exist"),
        precedence,
    )
    return pod(**fields, workload=found)


def gang(objects=(), **fields):
    return described(objects, **fields).workload.gang


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"pod_group": "g"}, "podgroup/ns/g"),
        ({"workload_ref": WorkloadRef("w", "g", "0")}, "workload/ns/w/g/0"),
        ({"labels": PLUGINS_LABEL}, "coscheduling/ns/g"),
        ({"labels": {"kueue.x-k8s.io/pod-group-name": "g"}}, "kueue/ns/g"),
        ({"annotations": {"scheduling.k8s.io/group-name": "g"}}, "volcano/ns/g"),
        ({"labels": {"leaderworkerset.sigs.k8s.io/group-key": "g"}}, "lws/ns/g"),
        ({"annotations": OPT_IN, "controller": JOB_REF}, "job/ns/job/uid-job"),
    ],
)
def test_each_source_keeps_the_key_that_releases_have_stored(fields, key):
    assert gang(**fields).key == key


def test_a_job_set_keeps_the_key_that_releases_have_stored():
    job = raw("job", owner=(kinds.JOB_SET, "set"))
    objects = [(kinds.JOB, job), (kinds.JOB_SET, raw("set", annotations=OPT_IN))]
    assert gang(objects, controller=JOB_REF).key == "jobset/ns/set/uid-set"


def kueue(count):
    return gang(
        labels={"kueue.x-k8s.io/pod-group-name": "g"},
        annotations={"kueue.x-k8s.io/pod-group-total-count": count},
    )


@given(st.integers(1, 4096), st.sampled_from(["{}", " {} ", "\ufeff{}\r\n", "0{}", "+{}"]))
def test_a_size_may_be_spelt_in_ordinary_ways(size, form):
    assert kueue(form.format(size)).size == size


@given(st.text(max_size=12) | st.sampled_from(["0", "-1", "2.5", "4097", "9" * 5000, "\u0663"]))
def test_any_other_size_is_refused_with_the_fix(text):
    found = kueue(text)
    if found.size is None:
        assert found.invalid
        assert "pod-group-total-count" in found.problem
        assert "4096" in found.problem
    else:
        assert found.size == int(text.lstrip("\ufeff").strip()) <= 4096


def test_a_pod_group_wins_over_fluences_label():
    labels = {**PLUGINS_LABEL, "fluence.group-size": "2"}
    assert gang(labels=labels).size == 2
    assert gang([(kinds.PLUGINS_POD_GROUP, raw("g", {"minMember": 5}))], labels=labels).size == 5
    assert "or in the pods' label fluence.group-size" in gang(labels=PLUGINS_LABEL).problem


@pytest.mark.parametrize(
    ("spec", "status", "size"),
    [
        ({}, {}, 1),
        ({"parallelism": 4}, {}, 4),
        ({"parallelism": 4, "completions": 3}, {}, 3),
        ({"parallelism": 4, "completions": 10}, {"succeeded": 8}, 2),
        ({"parallelism": 4, "completions": 6}, {"succeeded": 1, "failedIndexes": "0,2-3"}, 2),
    ],
)
def test_a_jobs_gang_is_the_lesser_of_parallelism_and_what_is_owed(spec, status, size):
    job = raw("job", spec, status, annotations=OPT_IN)
    assert gang([(kinds.JOB, job)], controller=JOB_REF).size == size
    assert gang([(kinds.JOB, raw("job", spec, status))], controller=JOB_REF) is None


def test_a_job_tells_a_pod_group_how_many_places_are_done():
    job = raw("job", {"parallelism": 3, "completions": 5}, {"succeeded": 3})
    labels = {**PLUGINS_LABEL, "fluence.group-size": "3"}
    assert gang([(kinds.JOB, job)], controller=JOB_REF, labels=labels).done == 1


def test_each_run_of_a_cron_job_has_an_owner_of_its_own():
    objects = [(kinds.JOB, raw("job", owner=(kinds.CRON_JOB, "cron")))]
    assert described(objects, controller=JOB_REF).workload.owner == "uid-job"


def test_kueues_pods_that_may_come_one_by_one_are_no_gang():
    fast = {"kueue.x-k8s.io/pod-group-fast-admission": "true"}
    assert gang(labels={"kueue.x-k8s.io/pod-group-name": "g"}, annotations=fast) is None


@pytest.mark.parametrize(("policy", "sizes"), [("LeaderCreated", [3, 3]), ("LeaderReady", [1, 3])])
def test_a_leader_that_must_be_ready_first_starts_alone(policy, sizes):
    lws = "leaderworkerset.sigs.k8s.io"
    objects = [(kinds.LEADER_WORKER_SET, raw("set", {"startupPolicy": policy}))]
    fields = {
        "controller": Ref(kinds.LEADER_WORKER_SET, "ns", "set"),
        "annotations": {f"{lws}/size": "3"},
    }
    labels = ({f"{lws}/group-key": "k", f"{lws}/worker-index": index} for index in "01")
    assert [gang(objects, labels=each, **fields).size for each in labels] == sizes


async def test_an_owner_is_awaited_while_the_api_server_fails_and_skipped_if_it_refuses():
    class Failing:
        async def call(self, *_, **__):
            raise self.error

    api, answers = Failing(), []
    owner_cache = OwnerCache(api)
    for api.error in (KubeError("429"), KubeError("429"), RejectedError("403")):
        owner_cache.find(JOB_REF)
        await owner_cache.read(JOB_REF)
        answers.append(describe(pod(controller=JOB_REF), owner_cache.find)[0].owner_error)
    assert answers == ["The Job job cannot be read at present (429)."] * 2 + [""]


def test_an_opt_in_whose_job_cannot_be_read_waits():
    found = gang(controller=JOB_REF, annotations=OPT_IN)
    assert (found.size, found.invalid) == (None, False)
    assert "Job job, which does not exist" in found.problem


def test_an_opt_in_with_no_job_draws_a_warning():
    (warning,) = described(annotations=OPT_IN).workload.warnings
    assert "only for a Job or a JobSet" in warning


@pytest.mark.parametrize(("order", "sizes"), [("AnyOrder", [7, 7]), ("InOrder", [1, 6])])
def test_a_job_set_that_starts_in_order_has_a_gang_for_each_step(order, sizes):
    jobs = [{"name": "a"}, {"name": "b", "replicas": 2, "template": {"spec": {"parallelism": 3}}}]
    spec = {"replicatedJobs": jobs, "startupPolicy": {"startupPolicyOrder": order}}
    objects = [
        (kinds.JOB, raw("job", owner=(kinds.JOB_SET, "set"))),
        (kinds.JOB_SET, raw("set", spec, annotations=OPT_IN)),
    ]
    labels = ({"jobset.sigs.k8s.io/replicatedjob-name": name} for name in "ab")
    assert [gang(objects, controller=JOB_REF, labels=each).size for each in labels] == sizes


def test_owners_that_form_a_cycle_do_no_harm():
    circle = [(kinds.JOB, raw("job", owner=(kinds.JOB, "job"), annotations={f"{PREFIX}qos": "q"}))]
    assert options_of(described(circle, controller=JOB_REF)).qos == "q"


@pytest.mark.parametrize(
    "link",
    [
        {"podGroupTemplateRef": {"workload": {"workloadName": "w"}}},
        {"workloadRef": {"workloadName": "w"}},
    ],
)
def test_kubernetes_own_pod_group_ranks_workload_then_job_then_pod_group(link):
    def saying(name, *keys):
        return {"annotations": {PREFIX + key: name for key in keys}}

    spec = {"schedulingPolicy": {"gang": {"minCount": 3}}, **link}
    objects = [
        (kinds.NATIVE_POD_GROUP, raw("g", spec, **saying("group", "qos", "wckey", "account"))),
        (kinds.JOB, raw("job", **saying("job", "qos", "wckey"))),
        (kinds.WORKLOAD, raw("w", **saying("workload", "qos"))),
    ]
    member = described(
        objects,
        controller=JOB_REF,
        spec={"schedulingGroup": {"podGroupName": "g"}},
        job={"account": "pod", "reservation": "pod"},
    )
    said = options_of(member)
    assert member.workload.gang.size == 3
    assert (said.qos, said.wckey, said.account, said.reservation) == (
        "workload",
        "job",
        "group",
        "pod",
    )


@pytest.mark.parametrize(
    ("spec", "size", "problem"),
    [
        ({"schedulingPolicy": {"basic": {}}}, 1, ""),
        (
            {"schedulingConstraints": {"topology": [{"key": "a"}, {"key": "b"}]}},
            None,
            "one topology",
        ),
        ({"resourceClaims": [{"name": "c"}]}, None, "resourceClaims"),
    ],
)
def test_kubernetes_own_pod_group_with_no_gang_or_with_a_constraint(spec, size, problem):
    found = gang([(kinds.NATIVE_POD_GROUP, raw("g", spec))], pod_group="g")
    assert found.size == size
    assert problem in found.problem


@pytest.mark.parametrize(
    ("version", "condition", "latches"),
    [("v1alpha2", "PodGroupScheduled", False), ("v1beta1", "PodGroupInitiallyScheduled", True)],
)
def test_the_condition_of_kubernetes_own_pod_group(version, condition, latches):
    def changes(status, phase):
        resource = Resource(f"/apis/scheduling.k8s.io/{version}", "podgroups", True, True)
        group = parents.parent(kinds.NATIVE_POD_GROUP, raw("g", status=status))
        ref = Ref(kinds.NATIVE_POD_GROUP, "ns", "g")
        return pod_groups.changes(ref, resource, group, Progress(phase=phase, message="why"))

    waiting = changes({"conditions": [{"type": "Other"}]}, "queued")
    placed = changes(waiting, "bound")
    assert [(c["type"], c.get("status")) for c in waiting["conditions"]] == [
        ("Other", None),
        (condition, "False"),
    ]
    assert placed["conditions"][1]["status"] == "True"
    assert changes(placed, "running") == {}
    assert (changes(placed, "waiting") == {}) == latches


def test_a_leader_ranks_first_and_the_rest_by_index_or_name():
    index = "batch.kubernetes.io/job-completion-index"
    by_name = [pod("z", labels={"spark-role": "driver"}), pod("w-2"), pod("w-10")]
    by_index = [pod("b", labels={index: "9"}), pod("a", labels={index: "10"})]
    for order in (by_name, by_index):
        assert in_rank_order(order[::-1]) == order
