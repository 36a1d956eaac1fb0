"""The table that maps Kubernetes' extended resources to Slurm's generic ones."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.model.device_profiles import BUILT_IN, DeviceProfile
from bridge.model.resources import Amounts, Gres, Size

CPU = "cpu"  # no GRES: each device is one of the job's CPUs
UNMAPPED = "none"
SHARD = "shard"  # a share of a GPU
SHARED_GPU = "shared"  # the type of a GPU that Kubernetes offers only as shards
DEFAULTS = {
    "nvidia.com/gpu": "gpu",
    "amd.com/gpu": "gpu",
    "nvidia.com/mig-*": "gpu:*",
    f"{DEVICE_CLASS_PREFIX}gpu.nvidia.com": "gpu",
    f"{DEVICE_CLASS_PREFIX}gpu.example.com": "gpu",
    f"{DEVICE_CLASS_PREFIX}dra.cpu": CPU,
}


def merged(items: Iterable[Gres]) -> tuple[Gres, ...]:
    counts: Counter[tuple[str, str | None]] = Counter()
    for item in items:
        counts[item.name, item.type] += item.count
    return tuple(Gres(name, kind, count) for (name, kind), count in counts.items() if count > 0)


def count_of(items: Iterable[Gres], name: str) -> int:
    return sum(item.count for item in items if item.name == name)


@dataclass(frozen=True, slots=True)
class GresTable:
    rules: tuple[tuple[str, str], ...]  # the most exact first
    profiles: tuple[DeviceProfile, ...] = ()
    device_order: str = "auto"

    @classmethod
    def of(
        cls,
        changes: Mapping[str, str],
        profiles: tuple[DeviceProfile, ...] = BUILT_IN,
        device_order: str = "auto",
    ) -> Self:
        by_profile = {DEVICE_CLASS_PREFIX + each.device_class: each.target for each in profiles}
        rules = (DEFAULTS | dict(changes) | by_profile).items()
        ordered = sorted(rules, key=lambda rule: ("*" in rule[0], -len(rule[0])))
        return cls(tuple(ordered), profiles, device_order)

    def has_rule(self, resource: str) -> bool:
        """One that maps it to `none` counts too."""
        return any(fnmatchcase(resource, pattern) for pattern, _ in self.rules)

    def find(self, resource: str, count: int = 1) -> Gres | None:
        for pattern, target in self.rules if "/" in resource else ():
            stem = pattern.removesuffix("*")
            if resource == pattern or (stem != pattern and resource.startswith(stem)):
                name, _, kind = target.replace("*", resource.removeprefix(stem)).partition(":")
                return None if target == UNMAPPED else Gres(name, kind or None, count)
        return None

    def own_type(self, resource: str) -> str:
        """The type that a registered node gives it: the table's, its class or its vendor."""
        if (item := self.find(resource)) and item.type:
            return item.type
        if resource.startswith(DEVICE_CLASS_PREFIX):
            return resource.removeprefix(DEVICE_CLASS_PREFIX)
        return resource.partition("/")[0].partition(".")[0]

    def measure(self, amounts: Amounts) -> tuple[Size, tuple[Gres, ...]]:
        found = merged(filter(None, (self.find(*pair) for pair in sorted(amounts.items()))))
        size = Size.of(amounts) | Size(count_of(found, CPU), 0, count_of(found, "gpu"))
        return size, tuple(item for item in found if item.name != CPU)


DEFAULT_TABLE = GresTable.of({})
