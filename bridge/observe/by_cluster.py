"""Says in the logs and the metrics which of several clusters some work is for.

The name is in a context variable, which the cluster's tasks inherit.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

import structlog
from prometheus_client import REGISTRY, Metric
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.registry import Collector

LABEL = "slurm_cluster"  # Prometheus set-ups commonly have an external label `cluster`

M = TypeVar("M", bound=MetricWrapperBase)
Overall = Callable[[Iterable[float]], float]

_cluster = ContextVar("cluster", default="")


@contextmanager
def working_for(cluster: str) -> Iterator[None]:
    token = _cluster.set(cluster)
    try:
        with structlog.contextvars.bound_contextvars(**({"cluster": cluster} if cluster else {})):
            yield
    finally:
        _cluster.reset(token)


class ByCluster(Collector, Generic[M]):
    """Stands for the current cluster's copy of a metric. One with no name gets no label.

    With `overall`, named clusters also share a series with no label, whose value it gives.
    """

    def __init__(self, make: Callable[[], M], overall: Overall | None = None) -> None:
        self._make = make
        self._overall = overall
        self.copies = {"": make()}
        REGISTRY.register(self)

    def serve(self, clusters: Iterable[str]) -> None:
        self.copies = {name: self.copies.get(name) or self._make() for name in clusters}

    def __getattr__(self, attribute: str) -> object:
        if (name := _cluster.get()) not in self.copies:
            self.copies[name] = self._make()
        return getattr(self.copies[name], attribute)

    def describe(self) -> Iterable[Metric]:
        return self._make().describe()

    def collect(self) -> Iterable[Metric]:
        [family] = self.describe()
        for name, copy in self.copies.items():
            label = {LABEL: name} if name else {}
            samples = (sample for each in copy.collect() for sample in each.samples)
            family.samples += [each._replace(labels=each.labels | label) for each in samples]
        if self._overall and "" not in self.copies:
            family.add_sample(family.name, {}, self._overall(each.value for each in family.samples))
        return [family]
