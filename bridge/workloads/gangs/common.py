"""What the gang sources share: their input, and the functions that build a Gang."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.formats.group_keys import gang_key
from bridge.model.pod import Pod
from bridge.model.text import quoted
from bridge.model.workload import Gang, Kind, Lookup, Precedence, Ref

MAX_SIZE = 4096


@dataclass(frozen=True)
class OwnerChain:
    """A pod and its owners. `find` looks up any other object, such as a PodGroup."""

    pod: Pod
    owners: Sequence[tuple[Ref, Lookup]]  # the nearest first
    find: Callable[[Ref], Lookup]
    precedence: Precedence = "owner"

    def with_own(self, layers: Iterable[Mapping[str, str]]) -> list[Mapping[str, str]]:
        """These annotations of its owners, and the pod's, from the weakest to the strongest."""
        own = self.pod.annotations
        return [*layers, own] if self.precedence == "pod" else [own, *layers]


def named_gang(source: str, pod: Pod, name: str) -> Gang:
    """A gang with no size yet. `source` begins its stored key, so it must never change."""
    return Gang(key=gang_key(source, pod.namespace, name), name=f"{pod.namespace}/{name}")


def invalid(gang: Gang, problem: str) -> Gang:
    """Marks a gang that cannot be scheduled until its declaration is corrected."""
    return replace(gang, problem=problem, invalid=True)


def with_size(gang: Gang, size: int, where: str) -> Gang:
    """`where` names what stated the size, for the error message."""
    if size > MAX_SIZE:
        return invalid(gang, f"{where} asks for {size} pods; a gang has at most {MAX_SIZE}.")
    return replace(gang, size=max(size, 1))


def with_size_from(gang: Gang, what: str, metadata: Mapping[str, str], key: str) -> Gang:
    """Reads the size from a label or an annotation. `what` says which of the two it is."""
    text = metadata.get(key, "").lstrip("\ufeff").strip()
    if not (match := re.fullmatch(r"\+?0*([1-9][0-9]{0,9})", text)):
        state = f"is {quoted(text)}" if text else "is missing"
        fix = f"write the number of pods in the gang, from 1 to {MAX_SIZE}"
        return invalid(gang, f"The {what} {key} {state}: {fix}.")
    return with_size(gang, int(match[1]), f"The {what} {key}")


def held_up_by(gang: Gang, ref: Ref, found: Lookup) -> Gang | None:
    """The gang with its problem, if this group of its pods is missing or cannot be honoured."""
    if found.parent is None:
        name = f"{ref.kind.name} {quoted(ref.name)} ({ref.kind.group})"
        return replace(gang, problem=f"The {name} {found.absence}.")
    if found.parent.unsupported:
        fields = " or ".join(found.parent.unsupported)
        return invalid(gang, f"slurm-bridge cannot honour {fields} in the {ref}. Remove that.")
    return None


def from_pod_group(chain: OwnerChain, source: str, kind: Kind, name: str) -> Gang:
    """A gang whose size is in the PodGroup of that kind and name."""
    ref = Ref(kind, chain.pod.namespace, name)
    gang, found = replace(named_gang(source, chain.pod, name), pod_group=ref), chain.find(ref)
    size = found.parent and found.parent.size
    if found.parent:
        gang = replace(gang, tasks=found.parent.tasks, min_resources=found.parent.min_resources)
    return held_up_by(gang, ref, found) or with_size(gang, size or 1, f"The {ref}")


def annotation(pod: Pod, key: str) -> str:
    return pod.annotations.get(key, "").lstrip("\ufeff").strip()[:253]
