"""Reads the setting `clusters`. Raises ValueError that names the place and the fix."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic.alias_generators import to_camel

from bridge.model.text import plain_key, suggestion
from bridge.workloads.annotation_values import cluster
from bridge.workloads.setting_values import unknown_key

MAX_CLUSTERS = 16
# The settings that are about Slurm. An entry may override these, and no others.
OVERRIDABLE = (
    "flux_uri", "flux_executor",
    "slurm_rest_api", "token_file", "slurm_ca_file", "slurm_api_version", "slurm_connections",
    "slurm_timeout_seconds", "slurm_requests_per_second", "max_job_records", "sweep_seconds",
    "fast_path", "partition", "allowed_partitions", "exclusive", "mcs_label", "default_memory",
    "gang_hold_seconds", "pool_idle_seconds", "pool_max_age_seconds", "shrink_gangs",
    "restart_gangs",
    "heterogeneous_jobs", "foreign_pod_jobs", "gres", "drain_nodes", "node_settle_seconds",
    "topology_labels", "dead_node_seconds", "brake_jobs", "take_over", "tenants",
    "record_outcomes",
    "mirror_jobs", "mirror_namespace",
)  # fmt: skip
_KEYS = {to_camel(field): field for field in ("name", *OVERRIDABLE)}
_FIELDS = {plain_key(key): field for key, field in _KEYS.items()}
_EXAMPLE = "{name: east, slurmRestApi: 'http://east:6820'}"


def _misplaced(key: str, settings: Collection[str]) -> str:
    for field in settings:
        if plain_key(field) == plain_key(key):
            return f"`{to_camel(field)}`, which cannot differ by cluster; move it to the top level"
    if key == "<<":
        return "a YAML merge, which is not supported; put what the clusters share at the top level"
    hint = suggestion(key, _KEYS) or "; only the settings about Slurm can differ by cluster"
    return f"the {unknown_key(key)}{'' if ':' in key else hint}"


def _entry(value: object, where: str, settings: Collection[str]) -> tuple[str, dict[str, Any]]:
    if not isinstance(value, dict):
        raise ValueError(f"at {where}, write a mapping, such as {_EXAMPLE}")
    found: dict[str, Any] = {}
    for key, item in value.items():
        if (field := _FIELDS.get(plain_key(key))) is None:
            raise ValueError(f"{where} has {_misplaced(key, settings)}")
        if field in found:
            raise ValueError(f"{where} has `{to_camel(field)}` a second time; keep one")
        found[field] = item
    if not isinstance(name := found.pop("name", None), str):
        raise ValueError(f"{where} has no `name`; write one, such as east")
    try:
        name = cluster(name.strip())
    except ValueError as error:
        raise ValueError(f"at {where}.name, {error}") from None
    if not (found.get("slurm_rest_api") or found.get("flux_uri")):
        raise ValueError(
            f"the cluster {name} has no `slurmRestApi`; give its slurmrestd's address, or `fluxUri`"
        )
    return name, {field: item for field, item in found.items() if item is not None}


def read_clusters(value: object, settings: Collection[str] = ()) -> dict[str, dict[str, Any]]:
    """By each cluster's name and in their order, the settings that it overrides, unchecked.

    `settings` names all the settings, to tell one that is misplaced from one that is misspelt.
    """
    if value is None:
        return {}
    if not isinstance(value, list):
        raise ValueError(f"write a list, such as [{_EXAMPLE}]")
    if len(value) > MAX_CLUSTERS:
        raise ValueError(f"list at most {MAX_CLUSTERS} clusters")
    entries: dict[str, dict[str, Any]] = {}
    for number, each in enumerate(value, 1):
        name, overrides = _entry(each, f"entry {number}", settings)
        if entries.setdefault(name, overrides) is not overrides:
            raise ValueError(f"two clusters have the name {name}; rename one")
    return entries


def merged_tenants(
    shared: Mapping[str, Any] | None, own: Mapping[str, Any] | None
) -> dict[str, Any]:
    """A cluster's own rule for one option of one namespace replaces the shared rule for that."""
    merged: dict[str, dict[str, Any]] = {}
    for tenants in (shared, own):
        for pattern, rules in (tenants or {}).items():
            stated = {plain_key(k): rule for k, rule in (rules or {}).items() if rule is not None}
            merged.setdefault(pattern.strip().lower(), {}).update(stated)
    return merged
