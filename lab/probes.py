"""Ways to tell that a daemon answers."""

import http.client
import socket
import ssl
from collections.abc import Mapping

from lab.sandbox import Sandbox


def listens(sandbox: Sandbox, port: int) -> bool:
    with sandbox.network(), socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def serves(
    sandbox: Sandbox,
    port: int,
    path: str,
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
    *,
    address: str = "127.0.0.1",
) -> bool:
    connection = (
        http.client.HTTPSConnection(address, port, timeout=5, context=tls)
        if tls
        else http.client.HTTPConnection(address, port, timeout=5)
    )
    try:
        with sandbox.network():
            connection.request("GET", path, headers=dict(headers or {}))
            response = connection.getresponse()
            response.read()
            return response.status == http.HTTPStatus.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
