"""Finds the namespace of the tenant that a native job belongs to. Pure."""

from collections import defaultdict
from collections.abc import Iterable

from cachetools import LRUCache

from bridge.model.native_job import NativeJob
from bridge.model.tenancy import Tenancy
from bridge.workloads.tenancy import Rules

_MAX_ANSWERS = 10_000  # where Slurm enforces no associations, any text is an account

_Identity = tuple[str, int | None, str]  # a user's name and UID, and an account


def _claim(rules: Rules, identity: _Identity) -> tuple[int, int]:
    """How strongly the rules name the job's account, and then its user. (0, 0) is no claim."""
    name, uid, account = identity
    by_user = max(rules.names("user", each) or 0 for each in (name, str(uid)))
    by_account = rules.names("account", account) if account else None
    # A user may work for several projects, and the job is for one that the tenant does not have.
    return (0, 0) if by_account == 0 else (by_account or 0, by_user)


class Owners:
    """For one cluster, and one set of namespaces."""

    def __init__(self, tenancy: Tenancy, cluster: str, namespaces: Iterable[str]) -> None:
        alike = defaultdict(list)
        for name in namespaces:
            if patterns := tuple(each.pattern for each in tenancy.covering(name)):
                alike[patterns].append(name)
        rules = ((Rules(tenancy, names[0]), names) for names in alike.values())
        self._rules = [each for each in rules if not cluster or each[0].allows_cluster(cluster)]
        self._answers = LRUCache[_Identity, str | None](_MAX_ANSWERS)

    def of(self, job: NativeJob) -> str | None:
        """None if no namespace claims it, or several do equally: it may be no business of one."""
        if (identity := (job.user, job.uid, job.account)) not in self._answers:
            claims = [(_claim(rules, identity), names) for rules, names in self._rules]
            best = max((claim for claim, _ in claims), default=(0, 0))
            found = [name for claim, names in claims if claim == best for name in names]
            self._answers[identity] = found[0] if any(best) and len(found) == 1 else None
        return self._answers[identity]
