"""DRA objects as the API server gives them, and the real cache filled with them."""

from bridge.k8s import devices
from bridge.k8s.device_cache import DeviceCache
from bridge.model.gres import DEFAULT_TABLE

GPU = "gpu.nvidia.com"


def _metadata(name, **more):
    return {"name": name, "namespace": "ns", "uid": f"uid-{name}", "resourceVersion": "1", **more}


def cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device(name, **attributes):
    kinds = {bool: "bool", int: "int", str: "string"}
    return {"name": name, "attributes": {k: {kinds[type(v)]: v} for k, v in attributes.items()}}


def resource_slice(node, listed, driver=GPU):
    spec = {"driver": driver, "nodeName": node, "pool": {"name": node}, "devices": listed}
    return devices.resource_slice({"metadata": _metadata(f"{node}-{driver}"), "spec": spec})


def device_class(name=GPU, selector=f"device.driver == '{GPU}'", created=None, **spec):
    metadata = _metadata(name, creationTimestamp=created)
    return devices.device_class(
        {"metadata": metadata, "spec": {"selectors": cel(selector), **spec}}
    )


def wanting(count=1, selector=None, device_class=GPU, **more):
    selectors = cel(selector) if selector else []
    return {"deviceClassName": device_class, "count": count, "selectors": selectors, **more}


def claim(*requests, name="c", namespace="ns", constraints=()):
    """A request that is a list is one with `firstAvailable`."""
    listed = [
        {"name": f"r{at}", "exactly": each}
        if isinstance(each, dict)
        else {
            "name": f"r{at}",
            "firstAvailable": [{"name": f"s{n}", **s} for n, s in enumerate(each)],
        }
        for at, each in enumerate(requests)
    ]
    spec = {"devices": {"requests": listed, "constraints": constraints}}
    return devices.device_claim({"metadata": _metadata(name, namespace=namespace), "spec": spec})


async def filled(slices, classes, claims=(), table=DEFAULT_TABLE):
    cache = DeviceCache(None, table)
    stores = (cache.watched_slices, cache.watched_classes, cache.claims)
    for store, items in zip(stores, (slices, classes, claims), strict=True):
        for each in items:
            store.set(each.uid, each)
    await cache.evaluate()
    return cache
