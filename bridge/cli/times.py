"""A point in time, as an option."""

import re
import time
from datetime import datetime

import click

from bridge.model.text import quoted

_AGO = re.compile(r"([0-9]{1,9}) ?([smhdw])", re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_EARLIEST, _LATEST = 946_684_800, 2**32 - 1  # from the year 2000, to the end of Slurm's time


class Time(click.ParamType[int]):
    """Gives a Unix time. A date or time with no zone is in the user's, as it is for sacct."""

    name = "date"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            if ago := _AGO.fullmatch(text := value.strip()):
                at = time.time() - int(ago[1]) * _SECONDS[ago[2].lower()]
            else:
                at = datetime.fromisoformat(text.upper()).timestamp()
        except (ValueError, OverflowError):
            self.fail(
                f"{quoted(value)} is not a time. Write a date such as 2026-09-01, a time such as "
                "2026-09-01T08:00, or an age such as 30m, 12h or 7d.",
                param,
                ctx,
            )
        if not _EARLIEST <= at <= _LATEST:
            self.fail(f"{quoted(value)} is not between the years 2000 and 2105.", param, ctx)
        return int(at)
