"""What we use of kubernetes_asyncio, without its 900 generated modules.

Its packages import them all. With version 37 on Python 3.11, that takes the scheduler's imports
from 66 MB of memory to 101 MB, and a command's from 62 MB to 97 MB. It also adds 0.2 to 0.5 s to
the 0.9 s of CPU time that either needs to start.

So a package's own code runs only once somebody asks it for a name that it lacks. The standard
LazyLoader cannot do that, since it runs a package as soon as one of its modules is imported.
"""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path


def _defer(name: str) -> None:
    if name in sys.modules or not (spec := importlib.util.find_spec(name)):
        return
    package = sys.modules[name] = importlib.util.module_from_spec(spec)

    def complete(attribute: str) -> object:
        del vars(package)["__getattr__"]
        if spec.loader:
            spec.loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = complete
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)


_CLIENT = "kubernetes_asyncio.client"
for _name in ("kubernetes_asyncio", _CLIENT, f"{_CLIENT}.models"):
    _defer(_name)
importlib.import_module(f"{_CLIENT}.rest")  # the next module asks its package for this one

from kubernetes_asyncio.client.api_client import ApiClient  # noqa: E402
from kubernetes_asyncio.client.configuration import Configuration  # noqa: E402

vars(sys.modules[_CLIENT]).update(ApiClient=ApiClient, Configuration=Configuration)

from kubernetes_asyncio.config import (  # noqa: E402
    ConfigException,
    kube_config,
    load_incluster_config,
    load_kube_config,
)


def remove_temporary_file(name: str) -> None:
    """If it is one of the library's, which keeps each key from an exec plugin until we exit."""
    files = kube_config._temp_files
    for content in [content for content, each in files.items() if each == name]:
        Path(files.pop(content)).unlink(missing_ok=True)


@functools.lru_cache(maxsize=1024)
def fields_of(model: str) -> Mapping[str, str]:
    """The type of each field of a model such as V1Pod. The first call imports all the models."""
    found = getattr(sys.modules[f"{_CLIENT}.models"], model, None) if model[:2] == "V1" else None
    names = found.attribute_map if found else {}
    return {field: found.openapi_types[name] for name, field in names.items() if found}


__all__ = [
    "ApiClient", "ConfigException", "Configuration", "fields_of", "load_incluster_config",
    "load_kube_config", "remove_temporary_file",
]  # fmt: skip
