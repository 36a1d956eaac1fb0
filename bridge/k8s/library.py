"""What we use of kubernetes_asyncio, without its 900 generated modules.

Its packages import them all, which would take a quarter of our start-up. So a package's own code
runs only once somebody asks it for a name that it lacks.
"""

import importlib
import importlib.util
import sys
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


__all__ = [
    "ApiClient", "ConfigException", "Configuration", "load_incluster_config", "load_kube_config",
    "remove_temporary_file",
]  # fmt: skip
