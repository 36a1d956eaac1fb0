"""A promise that this process has made, and that the caches do not show yet."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from bridge.model.pod import HostPort, Pod
from bridge.model.pod_rules import PodTerm
from bridge.model.resources import Size


@dataclass(frozen=True, slots=True)
class NodeRoom:
    """Room for a pod whose bind is on its way."""

    node: str  # by Kubernetes' name


@dataclass(frozen=True, slots=True)
class ClaimDevices:
    """The devices for a claim whose allocation is on its way."""

    claim: str  # its UID


@dataclass(frozen=True, slots=True)
class JobRecord:
    """One of the job records under `maxJobRecords`, for a request that is due or on its way."""

    namespace: str


@dataclass(frozen=True, slots=True)
class ExpectedNode:
    """Where a pod whose job has just been requested is likely to be bound."""

    node: str  # by Kubernetes' name
    size: Size


@dataclass(frozen=True, slots=True)
class PoolRoom:
    """Room in a pool's job, for a pod whose record does not name that job yet."""

    group: str  # the job's


ANYWHERE = ExpectedNode("", Size())

# A pod whose job has just been requested holds its host ports and its anti-affinity terms, so that
# pods which conflict with it ask only once its node is known.
Conflict = HostPort | PodTerm
Subject = NodeRoom | ClaimDevices | JobRecord | ExpectedNode | PoolRoom | Conflict


@dataclass(frozen=True, slots=True)
class Reservation:
    holder: str  # a pod's UID; for a job record, a group's key
    subject: Subject
    deadline: float = math.inf  # monotonic


def conflicts_of(pods: Iterable[Pod]) -> dict[Conflict, Pod]:
    """What would keep pods like these off each other's nodes, each with a pod that has it."""
    found: dict[Conflict, Pod] = {}
    for pod in pods:
        terms = (
            each for each in pod.needs.anti_affinity if each.matches(pod.namespace, pod.labels)
        )
        found |= dict.fromkeys((*pod.needs.host_ports, *terms), pod)
    return found
