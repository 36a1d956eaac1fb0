"""What `submit` knows of the time and of the cluster's nodes, on which some directives depend."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from bridge.model.inventory import Machine

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Site:
    now: datetime = _EPOCH
    # None if they cannot be read. Those that come from Kubernetes have no partition or feature.
    machines: Sequence[Machine] | None = None
    default_partitions: Collection[str] = ()  # one for each cluster
    names_are_all: bool = False  # every cluster has listed its nodes

    def candidates(
        self, partition: str, constraint: str, excluded: Collection[str]
    ) -> list[Machine] | None:
        """Of a constraint, only features that are joined by `&` count."""
        if self.machines is None:
            return None
        partitions = partition.split(",") if partition else self.default_partitions
        is_plain = re.fullmatch(r"[\w.&,-]+", constraint)
        features = set(re.split("[&,]", constraint) if is_plain else ())
        return [
            each
            for each in self.machines
            if each.name not in excluded
            if not each.partitions or (each.serves(partitions) and features <= each.features)
        ]


UNKNOWN_SITE = Site()
