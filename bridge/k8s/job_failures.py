"""How many of a Job's pods the bridge could delete without making the Job fail."""

from pydantic import AliasPath, Field

from bridge.k8s.api import Json
from bridge.k8s.wire import Wire

_SIGNALLED = {137, 143}  # the exit codes after SIGKILL and SIGTERM
_DEFAULT_LIMIT = 6


class _Condition(Wire):
    type: str = ""
    status: str = "True"


class _Rule(Wire):
    action: str = ""
    on_pod_conditions: tuple[_Condition, ...] | None = None
    operator: str = Field("In", validation_alias=AliasPath("onExitCodes", "operator"))
    codes: frozenset[int] = Field(frozenset(), validation_alias=AliasPath("onExitCodes", "values"))

    @property
    def matches_disruption(self) -> bool:
        return any(
            (each.type, each.status) == ("DisruptionTarget", "True")
            for each in self.on_pod_conditions or ()
        )

    @property
    def may_match_signal(self) -> bool:
        return bool(_SIGNALLED & self.codes if self.operator == "In" else _SIGNALLED - self.codes)


class _Job(Wire):
    limit: int = Field(_DEFAULT_LIMIT, validation_alias=AliasPath("spec", "backoffLimit"))
    limit_per_index: int | None = Field(
        None, validation_alias=AliasPath("spec", "backoffLimitPerIndex")
    )
    rules: tuple[_Rule, ...] = Field(
        (), validation_alias=AliasPath("spec", "podFailurePolicy", "rules")
    )
    failed: int = Field(0, validation_alias=AliasPath("status", "failed"))
    uncounted: tuple[str, ...] = Field(
        (), validation_alias=AliasPath("status", "uncountedTerminatedPods", "failed")
    )


def retries_left(raw: Json, most: int) -> int:
    """Never above `most`, so that a failure rarely changes the Job as the caches keep it."""
    job = _Job.model_validate(raw)
    for rule in job.rules:
        if rule.matches_disruption and rule.action == "Ignore":
            return most
        if rule.action.startswith("Fail") and (rule.matches_disruption or rule.may_match_signal):
            return 0
        if rule.matches_disruption:
            break
    failed = job.failed + len(job.uncounted)
    if job.limit_per_index is not None and failed >= job.limit_per_index:
        return 0  # the Job does not say which indexes have had those failures
    return max(0, min(job.limit - failed, most))
