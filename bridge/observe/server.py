"""Serves metrics, probes and the Prolog from the scheduler's own loop, so a stall shows."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog
from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from bridge.model.errors import ConfigError

log = structlog.get_logger()


@asynccontextmanager
async def serve(
    address: str,
    troubles: Callable[[], list[str]],
    stragglers: Callable[[str], Awaitable[int | None]],
) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        found = troubles()
        return web.Response(text="\n".join(found or ["ok"]) + "\n", status=503 if found else 200)

    async def clear(request: web.Request) -> web.Response:
        if (count := await stragglers(request.match_info["name"])) is None:
            return web.Response(text="not the leader, or Slurm is out of reach\n", status=503)
        return web.Response(text=f"{count} stopping\n", status=409 if count else 200)

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    app.router.add_get("/nodes/{name}/clear", clear)
    app.router.add_get("/metrics", make_aiohttp_handler())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    host, _, port = address.rpartition(":")
    try:
        try:
            await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ConfigError(
                f"Cannot listen on {address}: {cause}. Choose another `listenAddress`."
            ) from None
        log.info("serving metrics and probes", port=runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
