"""Answers one AdmissionReview."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus

from bridge.admission import mutation, validation
from bridge.admission.clusters import Cluster, problem_everywhere
from bridge.formats.names import JOB_ID_LABEL
from bridge.k8s.api import Json
from bridge.model.cluster_status import measured_by
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.text import MAX_MESSAGE, shortened
from bridge.model.wording import SLURM
from bridge.workloads.annotations import warnings_of

_MAX_WARNING = 512  # the API server passes on 4,096 characters in all


class Reviewer:
    """The API server calls only for what `rules` selects, so every object here is the bridge's."""

    def __init__(self, policy: Policy, clusters: Mapping[str, Cluster]) -> None:
        self._policy = policy
        self._clusters = clusters
        wordings = {each.wording for each in clusters.values()}
        self._wording = wordings.pop() if len(wordings) == 1 else SLURM  # for no one cluster

    def _warnings(self, warnings: Iterable[str]) -> list[str]:
        return [shortened(self._wording.of(each), _MAX_WARNING) for each in warnings]

    def _pod(self, request: Json, which: str) -> Pod:
        return validation.as_pod(request[which], request["namespace"], self._policy)

    async def mutate(self, request: Json) -> Json:
        pod = self._pod(request, "object")
        patch, warnings = mutation.changes(request["object"], pod, self._policy)
        return {**mutation.as_response(patch), "warnings": self._warnings(warnings)}

    async def validate(self, request: Json) -> Json:
        pod = self._pod(request, "object")
        before = self._pod(request, "oldObject") if request.get("oldObject") else None
        refusals: list[str | None] = []
        is_pod = request["object"].get("kind") == "Pod"
        if not is_pod and JOB_ID_LABEL in pod.labels.keys() - (before.labels if before else ()):
            refusals.append(f"Only slurm-bridge writes the label {JOB_ID_LABEL}. Remove it.")
        if is_pod:
            refusals += validation.protected_key_changes(
                request.get("oldObject"), request["object"]
            )
            if before:
                refusals.append(self._resize_problem(before, pod))
            elif pod.node:
                name = self._wording.name
                refusals.append(f"nodeName would bypass {name}. Use a nodeSelector instead.")
        # An owner's annotations override the object's, so an object with an owner is left to the
        # scheduler, which reports any problem on the pod.
        owned = request["object"]["metadata"].get("ownerReferences")
        should_validate = not owned and (pod.unbound or not is_pod)
        if should_validate and (found := await self._problem(pod)):
            # A problem that was already there must not block another edit, or a deletion.
            refusals.append(None if before and found == await self._problem(before) else found)
        if message := shortened(" ".join(filter(None, refusals)), MAX_MESSAGE):
            return {"allowed": False, "status": {"code": HTTPStatus.FORBIDDEN, "message": message}}
        known = warnings_of(before) if before else []
        return {
            "allowed": True,
            "warnings": self._warnings(w for w in warnings_of(pod) if w not in known),
        }

    async def _problem(self, pod: Pod) -> str | None:
        return await problem_everywhere(pod, self._clusters)

    def _resize_problem(self, before: Pod, after: Pod) -> str | None:
        cluster = self._clusters.get(before.job_ref.cluster) if before.job_ref else None
        policy = cluster.policy if cluster else self._policy
        before, after = (measured_by(policy.gres, each) for each in (before, after))
        found = validation.resize_problem(before, after, policy)
        return found and (cluster.wording if cluster else self._wording).of(found)
