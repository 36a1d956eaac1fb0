"""Loads the webhook's certificate from its Secret, and has the API server trust it.

The leader also renews the certificate, and writes the webhook configurations.
"""

import asyncio
import ssl
import tempfile
from collections.abc import Callable
from urllib.parse import urlsplit

import structlog

from bridge.admission import certificate, webhook_configuration
from bridge.admission.certificate import TlsKeys
from bridge.k8s import webhooks
from bridge.k8s.api import Api, ConflictError, KubeError
from bridge.model.policy import Policy
from bridge.model.webhook import Webhook
from bridge.observe import metrics

log = structlog.get_logger()

_TICK, _TICKS = 0.5, 10
_TRUST_SECONDS = 2  # for each API server to learn of a new authority


def _context(keys: TlsKeys) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # ssl reads only files
        file.write(keys.chain + b"\n" + keys.key)
        file.flush()
        context.load_cert_chain(file.name, password="")
    return context


class CertificateRotator:
    def __init__(
        self, api: Api, settings: Webhook, policy: Policy, is_leader: Callable[[], bool]
    ) -> None:
        self._settings = settings
        self._wanted = [
            (webhooks.Configuration(api, kind, settings.name), wanted)
            for kind, wanted in webhook_configuration.webhooks(settings, policy).items()
        ]
        self._is_leader = is_leader
        self._secret = webhooks.Secret(api, settings.namespace, settings.secret)
        self._host = (
            urlsplit(settings.url or "").hostname or f"{settings.name}.{settings.namespace}.svc"
        )
        self._keys: TlsKeys | None = None
        self._current: ssl.SSLContext | None = None
        self._last_error = ""
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.sni_callback = self._use_current_certificate

    @property
    def error(self) -> str | None:
        return None if self._current else self._last_error or "no certificate yet"

    def _use_current_certificate(
        self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object
    ) -> None:
        """Called in each handshake, so that a new certificate needs no new listener."""
        if self._current:
            connection.context = self._current

    async def run(self) -> None:
        while True:
            error, was_leader = "", self._is_leader()
            try:
                await self._sync()
            except ConflictError:
                pass  # another replica was first
            except KubeError as cause:
                error = str(cause)
            except (ValueError, OSError) as cause:
                error = (
                    f"the Secret {self._settings.secret} must hold a PEM certificate in tls.crt "
                    f"and its key in tls.key ({type(cause).__name__})"
                )
            if error and error != self._last_error:
                log.error(
                    "cannot update the webhook's certificate or rules; will keep trying",
                    error=error,
                )
            self._last_error = error
            for _ in range(_TICKS if self._current else 1):
                if self._is_leader() == was_leader:  # a new leader writes its rules at once
                    await asyncio.sleep(_TICK)

    async def _publish(self, keys: TlsKeys) -> None:
        for configuration, wanted in self._wanted:
            await configuration.read()
            await configuration.write(
                wanted if self._is_leader() else configuration.webhooks,
                certificate.ca_bundle(keys, configuration.authorities),
            )

    async def _sync(self) -> None:
        keys = TlsKeys.of(await self._secret.read())
        # Any replica may create the first certificate, because during the rollout that turns the
        # webhook on, the leader may not have a webhook yet.
        if keys is None or (
            self._is_leader() and keys == self._keys and keys.needs_renewal(self._host)
        ):
            await self._secret.write((keys := certificate.self_signed(self._host)).data)
        if keys != self._keys:
            context, expiry = _context(keys), keys.leaf.not_valid_after_utc
            await self._publish(keys)  # the API server must trust it before it is served
            await asyncio.sleep(_TRUST_SECONDS if self._keys else 0)
            self._current, self._keys = context, keys
            metrics.CERTIFICATE_EXPIRY.set(expiry.timestamp())
            log.info("the webhook has a certificate", expires=f"{expiry:%Y-%m-%d}")
        elif self._is_leader():
            await self._publish(keys)
