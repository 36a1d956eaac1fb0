"""The mark on a job that we allocate as a tenant, until it has our `admin_comment`.

It stands in the job's command, which no update can change. A user can copy one but cannot make one.
A signature of another version is not ours, so its job is never cancelled.
"""

import hmac
import re
from dataclasses import dataclass

_FORMAT = re.compile(r"/slurm-bridge/1/([0-9]{1,12})/([0-9a-f]{1,64})/([0-9a-f]{32})")


def is_signature(command: str) -> bool:
    """By its form alone, whoever wrote it."""
    return bool(_FORMAT.fullmatch(command))


@dataclass(frozen=True)
class Signature:
    text: str
    at: int  # Unix time, by the signer's clock
    nonce: str


@dataclass(frozen=True, repr=False)
class Signer:
    key: bytes

    def sign(self, at: int, nonce: str) -> Signature:
        digest = hmac.new(self.key, f"{at}/{nonce}".encode(), "sha256").hexdigest()[:32]
        return Signature(f"/slurm-bridge/1/{at}/{nonce}/{digest}", at, nonce)

    def read(self, command: str) -> Signature | None:
        """None unless this signer wrote it."""
        if not (match := _FORMAT.fullmatch(command)):
            return None
        signature = self.sign(int(match[1]), match[2])
        return signature if hmac.compare_digest(signature.text, command) else None
