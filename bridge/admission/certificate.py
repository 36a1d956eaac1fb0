"""Creates the webhook's self-signed certificate, and says when it needs renewal."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_SUBJECT = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "slurm-bridge self-signed")])
_LIFETIME = timedelta(days=365)
_RENEW_BEFORE_EXPIRY = _LIFETIME / 3
_CLOCK_SKEW = timedelta(hours=1)
_EARLIER_AUTHORITIES = 3
_PEM_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_PEM = serialization.Encoding.PEM


def _subject_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


@dataclass(frozen=True, repr=False)
class TlsKeys:
    """What a TLS Secret holds."""

    chain: bytes
    key: bytes
    authorities: bytes

    @classmethod
    def of(cls, data: Mapping[str, bytes]) -> Self | None:
        chain = data.get("tls.crt", b"")
        return cls(chain, data.get("tls.key", b""), data.get("ca.crt") or chain) if chain else None

    @property
    def data(self) -> dict[str, bytes]:
        return {"tls.crt": self.chain, "tls.key": self.key, "ca.crt": self.authorities}

    @property
    def leaf(self) -> x509.Certificate:
        """Raises ValueError."""
        return x509.load_pem_x509_certificate(self.chain)

    def needs_renewal(self, host: str) -> bool:
        """A certificate that the bridge did not create is never renewed."""
        if (leaf := self.leaf).subject != _SUBJECT:
            return False
        names = (
            e.value for e in leaf.extensions if isinstance(e.value, x509.SubjectAlternativeName)
        )
        old = leaf.not_valid_after_utc - datetime.now(UTC) < _RENEW_BEFORE_EXPIRY
        return old or _subject_name(host) not in next(names, ())


def ca_bundle(keys: TlsKeys, published: bytes) -> bytes:
    """The `caBundle` to publish. It keeps the last few CAs, since another replica may use one."""
    ours, earlier = (_PEM_BLOCK.findall(each) for each in (keys.authorities, published))
    if {*ours} <= {*earlier}:
        return published
    others = [each for each in earlier if each not in ours]
    return b"\n".join([*ours, *others[:_EARLIER_AUTHORITIES], b""])


def self_signed(host: str) -> TlsKeys:
    """A self-signed certificate, which serves as its own CA."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    chain = (
        x509.CertificateBuilder(_SUBJECT, _SUBJECT, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName([_subject_name(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(_PEM)
    )
    secret = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return TlsKeys(chain, secret, chain)
