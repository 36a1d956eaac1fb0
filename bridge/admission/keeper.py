"""Keeps the certificate in use, and as the leader, keeps it fresh and the API server informed."""

import asyncio
import ssl
import tempfile
from collections.abc import Callable
from urllib.parse import urlsplit

import structlog

from bridge.admission import certificate, rules
from bridge.admission.certificate import Keys
from bridge.k8s import webhooks
from bridge.k8s.api import Api, KubeError
from bridge.model.policy import Policy
from bridge.model.webhook import Webhook
from bridge.observe import metrics

log = structlog.get_logger()

_PERIOD, _PERIOD_UNTIL_READY = 5, 0.5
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
        self._api = api
        self._settings = settings
        self._policy = policy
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
            error = ""
            try:
                await self._tend()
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
            await asyncio.sleep(_PERIOD if self._current else _PERIOD_UNTIL_READY)

    def _use(self, keys: Keys) -> None:
        if keys != self._keys:
            expiry = keys.leaf.not_valid_after_utc
            self._current, self._keys = _context(keys), keys
            metrics.CERTIFICATE_EXPIRY.set(expiry.timestamp())
            log.info("the webhook has a certificate", expires=f"{expiry:%Y-%m-%d}")

    async def _publish(self, keys: Keys) -> None:
        wanted = rules.webhooks(self._settings, self._policy, keys.authorities)
        await webhooks.configure(self._api, self._settings.name, wanted)

    async def _tend(self) -> None:
        keys = Keys.of(await self._secret.read())
        if self._leads() and (keys is None or keys.is_due(self._host)):
            if keys:
                self._use(keys)
            keys = certificate.make(self._host, self._keys)
            if self._keys:  # it is trusted before any replica shows it
                await self._publish(keys)
                await asyncio.sleep(_TRUST_SECONDS)
            await self._secret.write(keys.data)
        if keys:
            self._use(keys)
            if self._leads():
                await self._publish(keys)
