"""Parsers for the values of settings. Each raises ValueError that says what to write instead."""

import re
from collections.abc import Collection
from urllib.parse import urlsplit

from bridge.model.text import quoted, suggestion
from bridge.workloads import annotation_values

_JWT = re.compile(r"eyJ[\w-]*\.eyJ")  # its first two parts are JSON objects in base64


def may_hold_secret(value: str) -> bool:
    """Whether an error must not quote it: it has a token, or a URL's password or query."""
    return bool(_JWT.search(value) or re.search(r"@|\?.*=", value))


def unknown_key(key: str) -> str:
    """In `{key:value}`, YAML takes the value for a part of the key."""
    name, colon, _ = key.partition(":")
    shown = "that looks like a secret" if may_hold_secret(name) else quoted(name + colon)
    return f"unknown key {shown}{'; put a space after the colon' if colon else ''}"


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("write one value, not a list or a mapping")
    return value.strip()


def file_path(value: object) -> str:
    if _JWT.search(path := text(value)):
        raise ValueError("write the path of a file, not the token")
    if not path or "\0" in path:
        raise ValueError("write the path of a file")
    return path


def items(value: object) -> tuple[str, ...]:
    """A YAML list, or names with commas between them."""
    found = value.split(",") if isinstance(value, str) else value
    if not isinstance(found, list | tuple) or not all(isinstance(i, str | None) for i in found):
        raise ValueError("write a name, or a list of names")
    return tuple(dict.fromkeys(filter(None, (item and item.strip() for item in found))))


def choice(choices: Collection[str], value: object) -> str:
    for each in choices:
        if text(value).lower() == each.lower():
            return each
    raise ValueError(f"write one of {', '.join(choices)}{suggestion(text(value), choices)}")


def label(value: str) -> str:
    """The value must be valid both as a scheduler's name and as a taint's value."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", value):
        raise ValueError("write up to 63 lower-case letters, digits, `-` and `.`")
    return value


def url(value: str) -> str:
    if socket := re.fullmatch(r"(?i)unix:(?://)?(/[^\0]*)", value):
        return f"unix://{socket[1]}"
    try:
        parts = urlsplit(value)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", value) or parts.query or parts.fragment:
        raise ValueError("write http://HOST:PORT, https://HOST:PORT or unix:///PATH")
    if "@" in parts.netloc:
        raise ValueError(
            "leave out the user and password; the token goes in SLURM_JWT or `tokenFile`"
        )
    return parts.geturl().rstrip("/")


def flux_uri(value: str) -> str:
    if not (socket := re.fullmatch(r"(?i)local://(/[^\0]*)", value)):
        raise ValueError("write local:///PATH, the socket of a broker or of a relay to one")
    return f"local://{socket[1]}"


def https_url(value: str) -> str:
    if not value.lower().startswith("https://"):
        raise ValueError("write https://HOST:PORT")
    return url(value)


def address(value: str) -> str:
    match = re.fullmatch(
        r"(?:([\w-]{1,63}(?:\.[\w-]{1,63})*|\[[\w:.]+\]|):)?(\d{1,5})", value, re.ASCII
    )
    if not match or int(match[2]) >= 2**16:
        raise ValueError("write HOST:PORT, or :PORT for every address")
    return f"{match[1] or ''}:{match[2]}"


def boolean(value: object) -> bool:
    return annotation_values.boolean(text(value))


def exclusive(value: object) -> bool | None:
    try:
        return None if text(value).lower() == "auto" else boolean(value)
    except ValueError:
        raise ValueError("write auto, true or false") from None


def gres_table(value: object) -> dict[str, str]:
    """A mapping, or RESOURCE=GRES pairs with commas between them."""
    if isinstance(value, str):
        value = dict(pair.partition("=")[::2] for pair in items(value))
    if not isinstance(value, dict):
        raise ValueError("write a mapping, such as {example.com/fpga: fpga}")
    table = {}
    for key, target in value.items():
        resource, name = (
            text(key),
            re.sub(r"(?i)^gres/|\s*(?=:)|(?<=:)\s*", "", text(target or "")),
        )
        name = re.sub(r"(?i)^(gpu|cpu|shard|none)(?=:|$)", lambda match: match[0].lower(), name)
        if not re.fullmatch(r"[a-z0-9.-]+/[\w.-]*[\w*]", resource, re.ASCII):
            raise ValueError(f"{quoted(resource)} is not an extended resource; write DOMAIN/NAME")
        wild = r"|[\w.-]*\*" if resource.endswith("*") else ""
        if not re.fullmatch(rf"[A-Za-z]\w*(:(\w[\w.-]*{wild}))?", name, re.ASCII):
            raise ValueError(f"for {resource}, write NAME, NAME:TYPE or none, not {quoted(name)}")
        table[resource] = name
    return table
