"""Reports an object that our code fails on, so that its caller can go on with the others."""

import structlog

from bridge.observe import metrics

log = structlog.get_logger()


class Failures:
    """Each failure is counted. It is logged once for each object and step."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._logged: dict[object, set[str]] = {}

    def report(self, key: object, name: str, step: str, error: Exception) -> None:
        """Call this while handling `error`, and `forget` once the object has gone."""
        metrics.UNREADABLE.labels(self._kind).inc()
        logged = self._logged.setdefault(key, set())
        if step in logged:
            return
        logged.add(step)
        with structlog.contextvars.bound_contextvars(kind=self._kind, name=name, step=step):
            if step == "decode" and isinstance(error, ValueError):  # a decoder's way to refuse
                log.warning("skipped an unreadable object", error=str(error)[:500])
            else:
                log.exception("unexpected error; skipped an object")

    def forget(self, key: object) -> None:
        self._logged.pop(key, None)


def step_of(callback: object) -> str:
    return getattr(callback, "__qualname__", "listener")
