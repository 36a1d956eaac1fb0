"""How many of a Job's pods the bridge could delete without making the Job fail."""

from pydantic import AliasPath, Field

from bridge.k8s.api import Json
from bridge.k8s.wire import Wire

_SIGNALLED = {137, 143}  # the exit codes after SIGKILL and SIGTERM
_DEFAULT_LIMIT = 6


class _Condition(Wire):
    type: str = ""


class _Rule(Wire):
    action: str = ""
    on_pod_conditions: tuple[_Condition, ...] | None = None
    operator: str = Field("In", validation_alias=AliasPath("onExitCodes", "operator"))
    codes: frozenset[int] = Field(frozenset(), validation_alias=AliasPath("onExitCodes", "values"))

    @property
    def matches_disruption(self) -> bool:
        return any(each.type == "DisruptionTarget" for each in self.on_pod_conditions or ())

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
    left = 0 if job.limit_per_index == 0 else job.limit - job.failed - len(job.uncounted)
    return max(0, min(left, most))
