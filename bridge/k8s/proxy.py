"""Chooses the proxy for the API server from the environment, by the rules of Go's httpproxy."""

import ipaddress
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

_HOST_AND_PORT = re.compile(r"\[(.*)\](?::(\d*))?|([^:]*):(\d*)")


def _variable(environment: Mapping[str, str], name: str) -> str:
    return environment.get(name.upper()) or environment.get(name, "")


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _excludes(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers the server. A malformed one covers nothing."""
    address = _address(host)
    if "/" in entry:
        try:
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    name, only_port = entry, None
    if match := _HOST_AND_PORT.fullmatch(entry):
        name, only_port = match[1] or match[3], match[2] or match[4]
    if not name or (only_port and only_port != str(port)):
        return False
    if address:
        return address == _address(name)
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return f".{host}".endswith(f".{name}")


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    server = urlsplit(url)
    host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
    proxy, address = _variable(environment, f"{server.scheme}_proxy"), _address(host)
    if not proxy or host == "localhost" or (address and address.is_loopback):
        return None
    entries = [each.strip() for each in _variable(environment, "no_proxy").lower().split(",")]
    if "*" in entries or any(_excludes(each, host, port) for each in entries):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
