"""A Flux job's id as people see it (RFC 19), such as ƒ326YGxf. Records hold the number."""

import re

_DIGITS = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_LIMIT = 2**64


def write(job_id: int) -> str:
    digits = ""
    while job_id or not digits:
        job_id, digit = divmod(job_id, len(_DIGITS))
        digits = _DIGITS[digit] + digits
    return f"ƒ{digits}"


def read(text: str) -> int | None:
    """From F58, hex or dotted hex. None for any other text, and for a plain number."""
    if match := re.fullmatch(rf"[ƒf]([{_DIGITS}]{{1,11}})", text):
        job_id = 0
        for digit in match[1]:
            job_id = job_id * len(_DIGITS) + _DIGITS.index(digit)
    elif re.fullmatch(r"0x[0-9a-fA-F]{1,16}|[0-9a-fA-F]{4}(\.[0-9a-fA-F]{4}){3}", text):
        job_id = int(text.replace(".", ""), 16)
    else:
        return None
    return job_id if job_id < _LIMIT else None
