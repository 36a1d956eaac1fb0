"""Reads the setting `deviceProfiles`. Raises ValueError that names the place and the fix."""

import re

from bridge.model.device_profiles import BUILT_IN, DeviceProfile
from bridge.model.gres import CPU, UNMAPPED
from bridge.model.text import quoted, suggestion

_MAX_PROFILES = 256
_NAME = r"[A-Za-z0-9]([\w.-]{0,251}[A-Za-z0-9])?"
_FORMS = {
    "name": (_NAME, "letters, digits, `.`, `_` and `-`"),
    "driver": (_NAME, "the name of a DRA driver"),
    "selector": (r"(?s).{1,10240}", "a CEL expression of up to 10,240 characters"),
    "type": (r"indexed-gres|core-bitmap", "indexed-gres or core-bitmap"),
    "gresName": (rf"(?!({CPU}|{UNMAPPED})$)[A-Za-z0-9][\w-]{{0,59}}", "the name of a GRES"),
}


def _mapping(value: object, where: str, *keys: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise ValueError(f"at {where}, write a mapping with {', '.join(keys)}")
    if unknown := next((key for key in value if key not in keys), None):
        raise ValueError(
            f"{where} has the unknown key {quoted(unknown)}{suggestion(unknown, keys)}"
        )
    return value


def _text(fields: dict[str, object], key: str, where: str) -> str:
    value, (pattern, fix) = fields.get(key), _FORMS[key]
    if not (isinstance(value, str) and re.fullmatch(pattern, value.strip(), re.ASCII)):
        raise ValueError(f"at {where}, set `{key}` to {fix}")
    return value.strip()


def _profile(value: object, where: str) -> DeviceProfile:
    fields = _mapping(value, where, "name", "driver", "selector", "backend")
    name, driver, selector = (_text(fields, key, where) for key in ("name", "driver", "selector"))
    where = f"the backend of {name}"
    backend = _mapping(fields.get("backend"), where, "type", "gresName")
    if _text(backend, "type", where) == "core-bitmap":
        return DeviceProfile(name, driver, selector, CPU)
    return DeviceProfile(name, driver, selector, f"{_text(backend, 'gresName', where)}:{name}")


def read_profiles(value: object) -> tuple[DeviceProfile, ...]:
    if value is None:
        return BUILT_IN
    if not isinstance(value, list) or len(value) > _MAX_PROFILES:
        raise ValueError(f"write a list of up to {_MAX_PROFILES} profiles")
    profiles = tuple(_profile(each, f"profile {at}") for at, each in enumerate(value, 1))
    for field in ("name", "selector"):
        values = [getattr(each, field) for each in profiles]
        if twice := next((each for each in values if values.count(each) > 1), None):
            raise ValueError(f"two profiles have the {field} {quoted(twice)}; keep one")
    return profiles
