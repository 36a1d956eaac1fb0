"""Reads and writes the record on a job, which says whose job it is."""

from dataclasses import dataclass

from bridge.formats import admin_comment
from bridge.formats.admin_comment import CommentV1, MemberV1, UnreadableComment
from bridge.formats.nodes import owner_mark
from bridge.model.job import DEFAULT_CLUSTER, JobMeta, Member
from bridge.model.outcome import Outcome


def has_record(comment: str) -> bool:
    """Of any instance, whether or not it can be read."""
    return admin_comment.decode(comment) is not None


def namespace_in(comment: str) -> str | None:
    """Of the job's pods, whichever instance has it."""
    found = admin_comment.decode(comment)
    return found.members[0].namespace if isinstance(found, CommentV1) and found.members else None


def outcome_in(comment: str) -> Outcome | None:
    found = admin_comment.decode(comment)
    if not (isinstance(found, CommentV1) and found.reason):
        return None
    return Outcome(found.reason, found.exit_code, found.failed_pod)


@dataclass(frozen=True)
class Owner:
    """One instance in one Kubernetes cluster."""

    instance: str
    cluster: str
    backend_cluster: str = DEFAULT_CLUSTER
    backend_clusters: tuple[str, ...] = ()  # all that the instance serves

    @property
    def mark(self) -> str:
        """A short name, for our nodes and drains."""
        return owner_mark(self.instance, self.cluster)

    def write(self, meta: JobMeta, outcome: Outcome | None = None) -> str:
        members = (
            MemberV1(namespace=each.namespace, name=each.name, uid=each.uid, grace=each.grace)
            for each in meta.members
        )
        stored = CommentV1(
            version=1,
            instance=self.instance,
            cluster=self.cluster,
            group=meta.group,
            nonce=meta.nonce,
            members=tuple(members),
            terms=dict(meta.spec),
            owner=meta.owner,
            no_kill=meta.no_kill,
            backend_cluster=self.backend_cluster,
        )
        if outcome is None:
            return admin_comment.encode(stored)
        stored.exit_code, stored.reason = outcome.exit_code, outcome.reason
        stored.failed_pod = outcome.pod
        before, after = meta.site_text  # this is the comment that accounting keeps
        return before + admin_comment.encode(stored) + after

    def read(self, comment: str) -> JobMeta | None:
        """The record in a comment, if this owner wrote it. If None, ask `unreadable` next."""
        stored = admin_comment.decode(comment)
        if not isinstance(stored, CommentV1):
            return None
        if (stored.instance, stored.cluster) != (self.instance, self.cluster):
            return None
        # If two entries of `clusters` lead to one Slurm, neither may release the other's jobs.
        if stored.backend_cluster in {*self.backend_clusters} - {self.backend_cluster}:
            return None
        members = (Member(m.namespace, m.name, m.uid, m.grace) for m in stored.members)
        return JobMeta(
            stored.group,
            stored.nonce,
            tuple(members),
            stored.terms,
            stored.owner,
            stored.no_kill,
            admin_comment.surroundings(comment),
        )

    def unreadable(self, comment: str) -> UnreadableComment | None:
        """A record that is of a later version or is damaged, unless it names another owner."""
        stored = admin_comment.decode(comment)
        if not isinstance(stored, UnreadableComment):
            return None
        return stored if stored.may_belong_to(self.instance, self.cluster) else None

    def is_named_in(self, record: UnreadableComment | None) -> bool:
        """If not, the record may be any text that a site's script has copied from a user."""
        return bool(record and (record.instance, record.cluster) == (self.instance, self.cluster))
