"""The record of ownership in a job's `admin_comment`, which only Slurm's admins can write.

Every version begins with the keys `slurmBridge`, `instance`, `cluster` and `group`. So any release
can tell whose job it is, and which pods to leave alone, even if it cannot read the rest.
"""

import json
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from bridge.formats.versions import Unreadable, leading_fields, unreadable

_START = '{"slurmBridge"'
# slurmdbd cuts a comment at 64 KiB, and every read of the job carries it.
_MEMBER_BYTES = 32_000
_BYTES_BESIDE_THE_NAMES = 60


class MemberV1(BaseModel):
    namespace: str
    name: str
    uid: str
    grace: int


class CommentV1(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: Literal[1] = Field(alias="slurmBridge")
    instance: str
    cluster: str
    group: str
    nonce: str
    # Not `pods`: SchedMD's slurm-bridge would take the job for its own.
    members: tuple[MemberV1, ...]
    terms: dict[str, str | int]
    owner: str = ""
    no_kill: bool = False  # the job has Slurm's option of that name, which no reply shows
    backend_cluster: str = ""  # the name that the bridge has for this Slurm, if any
    # The pods' outcome, which is added just before the release:
    exit_code: int | None = Field(default=None, alias="exitCode")
    reason: str = ""
    failed_pod: str = Field(default="", alias="failedPod")


@dataclass(frozen=True, slots=True)
class UnreadableComment:
    """The keys that every version has. Each is None if even that cannot be read."""

    why: Unreadable
    instance: str | None
    cluster: str | None
    group: str | None

    def may_belong_to(self, instance: str, cluster: str) -> bool:
        return self.instance in (None, instance) and self.cluster in (None, cluster)


def encode(comment: CommentV1) -> str:
    """Of a large gang, only the first members are listed."""
    sizes = accumulate(
        len(each.namespace + each.name + each.uid) + _BYTES_BESIDE_THE_NAMES
        for each in comment.members
    )
    listed = comment.members[: sum(size <= _MEMBER_BYTES for size in sizes)]
    return comment.model_copy(update={"members": listed}).model_dump_json(exclude_defaults=True)


def surroundings(text: str) -> tuple[str, str]:
    """What stands before and after a record that `decode` has read."""
    start = text.index(_START)
    return text[:start], text[json.JSONDecoder().raw_decode(text, start)[1] :]


def decode(text: str) -> CommentV1 | UnreadableComment | None:
    """None if there is no record in it. Text that a site adds before or after is ignored."""
    if (start := text.find(_START)) < 0:
        return None
    try:
        return CommentV1.model_validate(json.JSONDecoder().raw_decode(text, start)[0])
    except (ValueError, RecursionError):
        found = leading_fields(text[start:])
    texts = {key: value for key, value in found.items() if isinstance(value, str)}
    return UnreadableComment(
        unreadable(found.get("slurmBridge"), latest=1),
        instance=texts.get("instance"),
        cluster=texts.get("cluster"),
        group=texts.get("group"),
    )
