"""Lets a pod be bound in one write, by carrying the record of its job in the Binding."""

from dataclasses import dataclass, field, replace

from bridge.formats import provisional_record
from bridge.formats.names import RECORD_ANNOTATION
from bridge.k8s import job_condition
from bridge.k8s.api import Json
from bridge.model.job import JobRef
from bridge.model.pod import Pod


@dataclass
class ProvisionalRecords:
    key: bytes | None = field(default=None, repr=False)  # without one, none is written or read
    # By UID, the records whose conditions we are about to write. No user can remove these.
    in_flight: dict[str, JobRef] = field(default_factory=dict)

    def annotation(self, pod: Pod, node: str, job_ref: JobRef) -> str:
        message = job_condition.write(job_ref)
        return provisional_record.encode(self.key or b"", pod.uid, node, message)

    def fill_in(self, pod: Pod, raw: Json) -> Pod:
        """Gives a bound pod that has no condition the job that it was bound on."""
        if pod.node is None or pod.job_ref or pod.unreadable_record or not self.key:
            return pod
        if job_ref := self.in_flight.get(pod.uid):
            return replace(pod, job_ref=job_ref)
        text = (raw["metadata"].get("annotations") or {}).get(RECORD_ANNOTATION)
        message = text and provisional_record.decode(self.key, pod.uid, pod.node, text)
        job_ref = job_condition.read(message) if message else None
        return replace(pod, job_ref=job_ref, lacks_condition=True) if job_ref else pod
