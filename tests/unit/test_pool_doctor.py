"""Doctor and its smoke test with pools."""

from dataclasses import replace
from types import SimpleNamespace

from bridge.doctor import smoke
from bridge.doctor.pools import check_namespace_pools
from bridge.k8s import decode
from bridge.model.policy import Policy
from bridge.workloads.pools import pool_of
from tests.unit.pool_samples import namespace


def test_doctor_names_the_namespaces_whose_pool_is_invalid():
    namespaces = [namespace("web", "a"), namespace("", "b"), namespace("my pool", "c")]

    (finding,) = check_namespace_pools(namespaces)

    assert (finding.status, finding.text[-4:]) == ("WARN", ": c.")


def test_the_smoke_test_stays_out_of_its_namespaces_pool():
    raw = smoke._pod(SimpleNamespace(namespace="ns", policy=Policy()), "image")
    pod = decode.unsaved_pod(raw, "ns", Policy().gres)

    assert pool_of(replace(pod, workload=replace(pod.workload, namespace_pool="web"))) is None
