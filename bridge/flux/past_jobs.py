"""The ended jobs that Flux still lists, for the commands."""

import re

from pydantic import AliasPath, BaseModel, Field

from bridge.flux.eventlog import DEFAULT_QUEUE, state_of_result
from bridge.model.outcome import COMPLETED, Outcome
from bridge.model.past_jobs import PastJob, PastJobQuery

_ATTRIBUTES = [
    "name", "cwd", "queue", "bank", "userid", "result", "waitstatus", "t_run", "t_cleanup",
    "annotations",
]  # fmt: skip
_MEMO = re.compile(r"(\w+)(?: in (\S+))?")  # an Outcome's text


def request(query: PastJobQuery) -> dict[str, object]:
    ended = {"states": ["inactive"]}
    return {
        "max_entries": 0,
        "attrs": _ATTRIBUTES,
        "since": float(query.since),
        "constraint": ended,
    }


class EndedJob(BaseModel):
    id: int
    name: str = ""
    cwd: str = ""
    queue: str = DEFAULT_QUEUE
    bank: str = ""
    userid: int | None = None
    result: int = 0
    waitstatus: int = 0
    t_run: float = 0
    t_cleanup: float = 0
    memo: object = Field(None, validation_alias=AliasPath("annotations", "user", "outcome"))

    def may_match(self, query: PastJobQuery) -> bool:
        """Only a job in the directory / can be a placeholder."""
        is_meant = query.job_id in (None, self.id) and query.name in (None, self.name)
        return is_meant and self.cwd == "/" and self.t_run > 0

    def read(self, record: str, user: str) -> PastJob:
        state = state_of_result(self.result)
        code = self.waitstatus >> 8 if state == "FAILED" else None
        outcome = Outcome(COMPLETED, 0) if state == "COMPLETED" else None
        if not outcome and isinstance(self.memo, str) and (match := _MEMO.fullmatch(self.memo)):
            outcome = Outcome(match[1], code, match[2] or "")
        return PastJob(
            id=self.id, name=self.name, record=record, state=state, ended=True,
            start=int(self.t_run), end=int(self.t_cleanup), outcome=outcome, partition=self.queue,
            account=self.bank, user=user,
        )  # fmt: skip


class EndedJobs(BaseModel):
    jobs: list[EndedJob]
