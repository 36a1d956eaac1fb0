"""Keeps a trusted certificate in use. The leader also renews it, and writes the rules."""

import asyncio
import ssl
import tempfile
from collections.abc import Callable
from urllib.parse import urlsplit

import structlog

from bridge.admission import certificate, rules
from bridge.admission.certificate import Keys
from bridge.k8s import webhooks
from bridge.k8s.api import Api, ConflictError, KubeError
from bridge.model.policy import Policy
from bridge.model.webhook import Webhook
from bridge.observe import metrics

log = structlog.get_logger()

_TICK, _TICKS = 0.5, 10
_TRUST_SECONDS = 2  # for each API server to learn of a new authority


def _context(keys: Keys) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # ssl reads only files
        file.write(keys.chain + b"\n" + keys.key)
        file.flush()
        context.load_cert_chain(file.name, password="")
    return context


class Keeper:
    def __init__(
        self, api: Api, settings: Webhook, policy: Policy, leads: Callable[[], bool]
    ) -> None:
        self._settings = settings
        self._wanted = [
            (webhooks.Configuration(api, kind, settings.name), wanted)
            for kind, wanted in rules.webhooks(settings, policy).items()
        ]
        self._leads = leads
        self._secret = webhooks.Secret(api, settings.namespace, settings.secret)
        self._host = (
            urlsplit(settings.url or "").hostname or f"{settings.name}.{settings.namespace}.svc"
        )
        self._keys: Keys | None = None
        self._current: ssl.SSLContext | None = None
        self._error = ""
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.sni_callback = self._choose

    @property
    def trouble(self) -> str | None:
        return None if self._current else self._error or "no certificate yet"

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        """Called in each handshake, so that a new certificate needs no new listener."""
        if self._current:
            connection.context = self._current

    async def run(self) -> None:
        while True:
            error, led = "", self._leads()
            try:
                await self._tend()
            except ConflictError:
                pass  # another replica was first
            except KubeError as cause:
                error = str(cause)
            except (ValueError, OSError) as cause:
                error = (
                    f"the Secret {self._settings.secret} must hold a PEM certificate in tls.crt "
                    f"and its key in tls.key ({type(cause).__name__})"
                )
            if error and error != self._error:
                log.error("cannot keep up the webhook; will keep trying", error=error)
            self._error = error
            for _ in range(_TICKS if self._current else 1):
                if self._leads() == led:  # a new leader writes its rules at once
                    await asyncio.sleep(_TICK)

    async def _publish(self, keys: Keys) -> None:
        for configuration, wanted in self._wanted:
            await configuration.read()
            await configuration.write(
                wanted if self._leads() else configuration.webhooks,
                certificate.trusting(keys, configuration.authorities),
            )

    async def _tend(self) -> None:
        keys = Keys.of(await self._secret.read())
        # Any replica makes the first: a rollout may bring the webhook, and the leader lack it.
        if keys is None or (self._leads() and keys == self._keys and keys.is_due(self._host)):
            await self._secret.write((keys := certificate.make(self._host)).data)
        if keys != self._keys:
            context, expiry = _context(keys), keys.leaf.not_valid_after_utc
            await self._publish(keys)  # it is trusted before it is shown
            await asyncio.sleep(_TRUST_SECONDS if self._keys else 0)
            self._current, self._keys = context, keys
            metrics.CERTIFICATE_EXPIRY.set(expiry.timestamp())
            log.info("the webhook has a certificate", expires=f"{expiry:%Y-%m-%d}")
        elif self._leads():
            await self._publish(keys)
