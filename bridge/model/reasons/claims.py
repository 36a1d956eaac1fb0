"""Why a pod's volume or device claims cannot be used at present."""

from dataclasses import dataclass

from bridge.model.reasons.base import ClaimProblem

VOLUME_CLAIM = "PersistentVolumeClaim"
DEVICE_CLAIM = "ResourceClaim"
DEVICE_CLASS = "DeviceClass"


@dataclass(frozen=True)
class _OfObject(ClaimProblem):
    kind: str
    name: str


class Missing(_OfObject):
    template = "The {kind} {name} does not exist."


class BeingDeleted(_OfObject):
    template = "The {kind} {name} is being deleted."


class NotOwned(_OfObject):
    template = "The {kind} {name} was not made for this pod; delete it."


class InUse(_OfObject):
    template = "The {kind} {name} is in use. Here a claim serves one pod at a time."


class MountedElsewhere(_OfObject):
    template = "The {kind} {name} is ReadWriteOncePod, and another pod has it."


class NotBound(_OfObject):
    template = "The {kind} {name} is not bound to a volume yet."


class Provisioning(_OfObject):
    template = "The {kind} {name} is waiting for its volume."


@dataclass(frozen=True)
class VolumeMissing(_OfObject):
    volume: str
    template = "The {kind} {name} is bound to the volume {volume}, which does not exist."


@dataclass(frozen=True)
class Unreadable(_OfObject):
    error: str
    template = "The {kind} {name} cannot be read: {error}."


@dataclass(frozen=True)
class BadSelector(_OfObject):
    error: str
    template = "A CEL selector of the {kind} {name} cannot be evaluated: {error}."


class SelectorsPending(ClaimProblem):
    template = "The CEL selectors of a ResourceClaim have not been evaluated yet."


class NotCreatedYet(ClaimProblem):
    template = "A ResourceClaim has not been made from its template yet. Does that exist?"


@dataclass(frozen=True)
class DevicesUnreadable(ClaimProblem):
    error: str
    template = "The pod's devices cannot be allocated: {error}."


@dataclass(frozen=True)
class TooFewFreeVolumes(ClaimProblem):
    storage_class: str
    claims: int
    free: int
    template = "{claims} claims of the class {storage_class} have only {free} free volumes."
