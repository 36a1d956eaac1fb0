"""The choices that must be made before Slurm is asked, since its request cannot say "or".

They depend on what the nodes have, and not on what is free or Ready, so that they hold while a
pod waits in Slurm's queue. A group's own choice of subrequests comes first.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, TypeVar

from cachetools import LRUCache

from bridge.formats.names import TAINT
from bridge.model.devices import ClaimSpec, DeviceRequest, Devices, combination_digest
from bridge.model.node import Node
from bridge.model.pod import Needs
from bridge.model.reasons.base import Rejection
from bridge.model.selector import admits
from bridge.placement.device_search import Offer, pick_devices, search_key

T = TypeVar("T")
_Subrequests = Sequence[DeviceRequest]


def _by_size(several: _Subrequests) -> list[_Subrequests]:
    """Subrequests of one class and count ask the same of Slurm, so they can stay open."""
    sizes = dict.fromkeys((each.device_class, each.count) for each in several)
    return [[r for r in several if (r.device_class, r.count) == size] for size in sizes]


def count_combinations(claims: Iterable[ClaimSpec]) -> int:
    return prod(len(_by_size(several)) for claim in claims for several in claim.alternatives)


def _narrowed(claim: ClaimSpec) -> Iterator[ClaimSpec]:
    for chosen in product(*map(_by_size, claim.alternatives)):
        yield replace(claim, requests=tuple(each for several in chosen for each in several))


def combinations(claims: Iterable[ClaimSpec]) -> list[tuple[ClaimSpec, ...]]:
    """Each narrows every `firstAvailable` to one class and count. The most wanted is first."""
    return [*product(*map(_narrowed, claims))]


def first_combination(claims: Iterable[ClaimSpec]) -> tuple[ClaimSpec, ...]:
    return tuple(next(_narrowed(claim)) for claim in claims)


class DeviceChoices:
    """It caches its answers, so make a new one when the nodes or their devices change."""

    def __init__(self, nodes: Iterable[Node], devices: Devices) -> None:
        self.devices = devices
        self._nodes = [*nodes]
        self._answers: LRUCache[Hashable, Any] = LRUCache(4096)

    @property
    def has_answered(self) -> bool:
        return bool(self._answers)

    def _selected(self, needs: Needs) -> Iterator[Node]:
        return (
            node
            for node in self._nodes
            if any(taint.key == TAINT for taint in node.taints)  # Slurm has it
            and all(node.labels.get(label) == value for label, value in needs.node_selector)
            and admits(needs.affinity, node)
        )

    def _cached(self, needs: Needs, question: Hashable, work_out: Callable[[], T]) -> T:
        if (key := (needs.node_selector, needs.affinity, question)) not in self._answers:
            self._answers[key] = work_out()
        answer: T = self._answers[key]
        return answer

    def is_by_dra(self, needs: Needs, resource: str, device_class: str) -> bool:
        """Whether a class's `extendedResourceName` means the class. A device plugin comes first."""

        def work_out() -> bool:
            nodes = [*self._selected(needs)]
            return not any(each.allocatable.get(resource) for each in nodes) and any(
                self.devices.of_class(each.name, device_class) for each in nodes
            )

        return self._cached(needs, (resource, device_class), work_out)

    def first_available(
        self, needs: Needs, claims: Sequence[ClaimSpec], chosen: Collection[str] = ()
    ) -> tuple[ClaimSpec, ...]:
        """The first combination that some node can serve, of the `chosen` ones if possible."""
        every = combinations(claims)
        order = sorted(range(len(every)), key=lambda n: combination_digest(every[n]) not in chosen)

        def offer(node: Node) -> Offer:
            return lambda request: self.devices.of_class(node.name, request.device_class)

        def work_out() -> int:
            offers = {search_key(claims, each): each for each in map(offer, self._selected(needs))}
            for at in order:
                found = (pick_devices(every[at], each) for each in offers.values())
                if not all(isinstance(each, Rejection) for each in found):
                    return at
            return order[0]

        return every[self._cached(needs, (*claims, *order), work_out)]
