"""The record of ownership in a job's `admin_comment`, which only Slurm's admins can write.

This is a stored format: every later release must read version 1.
"""

import hashlib
import json
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from bridge.model.job import Claim, Member

# slurmdbd cuts a comment at 64 KiB, and every read of the job carries it.
_MEMBER_BYTES = 32_000
_BYTES_BESIDE_THE_NAMES = 60


class _Record(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: Literal[1] = Field(alias="slurmBridge")
    instance: str
    cluster: str
    group: str
    nonce: str
    members: tuple[Member, ...]  # not `pods`: SchedMD's slurm-bridge would take the job for its own
    terms: dict[str, str | int]
    owner: str = ""


def _parse(comment: str) -> _Record | None:
    if (start := comment.find('{"slurmBridge"')) < 0:
        return None
    try:
        return _Record.model_validate(json.JSONDecoder().raw_decode(comment, start)[0])
    except ValueError:
        return None


def namespace_in(comment: str) -> str | None:
    """Of the job's pods, whichever instance has it."""
    record = _parse(comment)
    return record.members[0].namespace if record and record.members else None


@dataclass(frozen=True)
class Owner:
    """One instance in one Kubernetes cluster."""

    instance: str
    cluster: str

    @property
    def mark(self) -> str:
        """A short name, for our nodes and drains. It is stored too, so it must never change."""
        digest = hashlib.sha256(f"{self.cluster}/{self.instance}".encode()).hexdigest()
        return f"slurm-bridge-{digest[:8]}"

    def write(self, claim: Claim) -> str:
        sizes = accumulate(
            len(each.namespace + each.name + each.uid) + _BYTES_BESIDE_THE_NAMES
            for each in claim.members
        )
        return _Record(
            version=1,
            instance=self.instance,
            cluster=self.cluster,
            group=claim.group,
            nonce=claim.nonce,
            members=claim.members[: sum(size <= _MEMBER_BYTES for size in sizes)],
            terms=dict(claim.terms),
            owner=claim.owner,
        ).model_dump_json(exclude_defaults=True)

    def read(self, comment: str) -> Claim | None:
        """The claim in a comment, if this owner wrote it. Text that a site adds is ignored."""
        record = _parse(comment)
        if record is None or (record.instance, record.cluster) != (self.instance, self.cluster):
            return None
        return Claim(record.group, record.nonce, record.members, record.terms, record.owner)
