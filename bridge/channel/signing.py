"""Expiring tokens that prove a link or a cookie came from this bridge."""

import hmac
import time


class Signer:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def sign(self, purpose: str, subject: str, lifetime: float) -> str:
        """`subject` stays readable in the token, so it must be safe in a URL."""
        claim = f"{subject}.{int(time.time() + lifetime)}"
        return f"{claim}.{self._digest(purpose, claim)}"

    def verify(self, purpose: str, token: str) -> str | None:
        """The subject, if the token was signed for this purpose and has not expired."""
        claim, _, digest = token.rpartition(".")
        if not token.isascii() or not hmac.compare_digest(digest, self._digest(purpose, claim)):
            return None
        subject, _, expiry = claim.rpartition(".")
        return subject if int(expiry) > time.time() else None

    def _digest(self, purpose: str, claim: str) -> str:
        return hmac.digest(self._key, f"{purpose}\n{claim}".encode(), "sha256")[:20].hex()
