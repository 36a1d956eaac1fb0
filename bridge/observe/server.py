"""Serves metrics, probes and the Prolog's route.

It runs on the scheduler's event loop, so the probes fail if that loop stalls.
"""

import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from bridge.model.errors import ConfigError


def application(
    errors: Callable[[], Mapping[str, str | None]],
    pods_without_job: Callable[[str, str | None], Awaitable[int | None]],
) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        excluded = {each.lower() for each in request.query.getall("exclude", ())}
        found = [f"{k}: {v}" for k, v in errors().items() if v and k.lower() not in excluded]
        return web.Response(text="\n".join(found or ["ok"]) + "\n", status=503 if found else 200)

    async def clear(request: web.Request) -> web.Response:
        cluster = request.query.get("cluster", "").lower() or None
        if (count := await pods_without_job(request.match_info["name"], cluster)) is None:
            return web.Response(text="not the leader, or Slurm is out of reach\n", status=503)
        return web.Response(text=f"{count} stopping\n", status=409 if count else 200)

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    app.router.add_get("/nodes/{name}/clear", clear)
    app.router.add_get("/metrics", make_aiohttp_handler())
    return app


@asynccontextmanager
async def serve(
    app: web.Application, address: str, setting: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[int]:
    """Yields the port. Raises ConfigError."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    host, _, port = address.rpartition(":")
    try:
        try:
            await web.TCPSite(runner, host.strip("[]") or None, int(port), ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ConfigError(
                f"Cannot listen on {address}: {cause}. Choose another `{setting}`."
            ) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
