"""Puts the reason of a failure in a job's memo, where `flux jobs` can show it."""

import asyncio

import structlog

from bridge.flux.connection import Connection
from bridge.model.errors import BackendError
from bridge.model.outcome import Outcome

log = structlog.get_logger()

_SECONDS = 3  # for which the job's release may wait


async def write_outcome(flux: Connection, job_id: int, outcome: Outcome) -> None:
    """It raises nothing, since the release must follow."""
    try:
        async with asyncio.timeout(_SECONDS):
            await flux.write("job-manager.memo", {"id": job_id, "memo": {"outcome": str(outcome)}})
    except (BackendError, TimeoutError) as error:
        cause = str(error) or f"no answer in {_SECONDS} s"
        log.info("cannot put an outcome in a job's memo", job=job_id, error=cause)
