"""Reads the settings from a YAML file and the environment, and explains what is wrong with them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from bridge import plain_yaml
from bridge.config import ENV_PREFIX, Settings, problem_of
from bridge.model.errors import ConfigError
from bridge.model.text import nearest, plain_key, quoted, suggestion
from bridge.workloads.setting_values import may_hold_secret, unknown_key

MAX_BYTES = 256 * 1024

KEYS = {to_camel(field): field for field in Settings.model_fields}
# SchedMD's slurm-bridge limits the rate of its calls to Kubernetes with these. We need no limit.
_IGNORED = ("clientqps", "clientburst")
_VARIABLES = [f"{ENV_PREFIX}{field.upper()}" for field in Settings.model_fields]
_ADDRESS = f"{ENV_PREFIX}SLURM_REST_API"
NO_ADDRESS = (
    f"`slurmRestApi` is not set. Give slurmrestd's address in the config file or in {_ADDRESS}."
)


def _field(key: str) -> str | None:
    return next((field for name, field in KEYS.items() if name.lower() == plain_key(key)), None)


def _parse(path: Path) -> list[tuple[int, str, object]]:
    """Returns the line number, key and value of each setting."""
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES // 1024} KiB. Is it the right file?")
    with plain_yaml.parse_errors(path, ConfigError, data):
        # No setting has a use for a no-break space or a trailing tab, and YAML skips neither.
        lines = plain_yaml.decode(data).replace("\xa0", " ").splitlines()
        root = plain_yaml.compose("".join(f"{line.rstrip()}\n" for line in lines))
        if root is None or root.value == "":
            return []
        if not isinstance(root, yaml.MappingNode):
            raise ConfigError(f"{path} must hold `key: value` lines, such as `partition: batch`.")
        return [
            (key.start_mark.line + 1, str(key.value), plain_yaml.value(value))
            for key, value in root.value
        ]


def _explain(error: Mapping[str, Any], locations: Mapping[str, str]) -> str:
    fix = problem_of(error)
    if not error["loc"]:
        return f"{fix}."
    field = str(error["loc"][0])
    key, variable = to_camel(field), f"{ENV_PREFIX}{field.upper()}"
    location = (
        variable if os.environ.get(variable) else f"{locations.get(field, 'the config')}: `{key}`"
    )
    value = error["input"]
    # In a variable, `clusters` is one text, in which someone may have put a credential.
    safe = isinstance(value, str) and field != "clusters" and not may_hold_secret(value)
    shown = quoted(value) if safe else "not valid"
    return f"{location} is {shown}: {fix}."


def _read(path: Path | None) -> tuple[dict[str, Any], dict[str, str], list[str]]:
    """Returns the file's values and their locations, by field, and what is wrong with its keys."""
    found: dict[str, Any] = {}
    locations: dict[str, str] = {}
    problems = []
    for line, key, value in _parse(path) if path else ():
        location = f"{path}, line {line}"
        if plain_key(key) in _IGNORED:
            continue
        if (field := _field(key)) is None:
            problems.append(f"{location}: {unknown_key(key)}{suggestion(key, KEYS)}.")
        elif field in locations:
            problems.append(f"{location}: `{to_camel(field)}` is set a second time; keep one.")
        else:
            locations[field] = location
            if value is not None:
                found[field] = value
    return found, locations, problems


def load_settings(path: Path | None, *, needs_slurm: bool = True) -> Settings:
    """Raise ConfigError with every problem, one a line."""
    found, locations, problems = _read(path)
    stated = {name.upper() for name, value in os.environ.items() if value}
    stated |= {f"{ENV_PREFIX}{field.upper()}" for field, value in found.items() if value != []}
    if needs_slurm and stated.isdisjoint(
        (_ADDRESS, f"{ENV_PREFIX}FLUX_URI", f"{ENV_PREFIX}CLUSTERS")
    ):
        problems.append(NO_ADDRESS)
    try:
        settings = Settings(**found)
    except ValidationError as error:
        # One bad item makes its list too short as well.
        by_field = {each["loc"][:1]: each for each in reversed(error.errors())}
        problems += [_explain(each, locations) for each in reversed(by_field.values())]
    else:
        if needs_slurm and not (problems or settings.address or settings.clusters):
            problems.append(NO_ADDRESS)  # a variable holds an empty list
        if not problems:
            return settings
    raise ConfigError("\n".join(problems[:20]))


def misspelt_variables() -> list[str]:
    """Warnings about SLURM_BRIDGE_* variables that are close to the name of a setting.

    They are not errors, since Kubernetes sets SLURM_BRIDGE_PORT and the like for a Service.
    """
    fields = [variable.removeprefix(ENV_PREFIX) for variable in _VARIABLES]
    return [
        f"{name} has no effect (did you mean {ENV_PREFIX}{near}?)"
        for name in sorted(os.environ)
        if name.startswith(ENV_PREFIX) and name.upper() not in _VARIABLES
        if not re.search(r"_(SERVICE_HOST|PORT)(_|$)", name)
        if (near := nearest(name.removeprefix(ENV_PREFIX), fields))
    ]


def dump_settings(settings: Settings) -> str:
    """YAML that loads as the same settings."""
    found = {**settings.model_dump(mode="json"), "default_memory": f"{settings.default_memory}Mi"}
    return yaml.safe_dump({key: found[field] for key, field in KEYS.items()}, sort_keys=False)
