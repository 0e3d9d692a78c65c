"""A store's X.509 identity and the authorities that it trusts."""

import os
import ssl
from datetime import UTC, datetime

from samrm_bs.errors import cause
from samrm_bs.stores.errors import StoreDown


class Tls:
    def __init__(self, certificate: str | None, authorities: str | None) -> None:
        self._certificate, self._authorities = certificate, authorities
        self._made: tuple[object, ssl.SSLContext] | None = None
        self._expiry = datetime.max.replace(tzinfo=UTC)

    def context(self) -> ssl.SSLContext:
        """A renewed certificate gets a new context, and so new connections."""
        try:
            facts = os.stat(self._certificate) if self._certificate else None
            stamp = facts and (facts.st_ino, facts.st_ctime_ns, facts.st_size)
            if self._made is None or self._made[0] != stamp:
                self._made = (stamp, self._new_context())
        except (OSError, ValueError) as error:
            parts = {"the certificate and key in": self._certificate, "the authorities in": self._authorities}
            named = " or ".join(f"{part} {path}" for part, path in parts.items() if path)
            raise StoreDown(f"cannot use {named}: {cause(error) if isinstance(error, OSError) else error}") from None
        if self._expiry < datetime.now(UTC):
            raise StoreDown(f"the certificate in {self._certificate} expired at {self._expiry:%Y-%m-%d %H:%M} UTC")
        return self._made[1]

    def _new_context(self) -> ssl.SSLContext:
        is_folder = self._authorities is not None and os.path.isdir(self._authorities)
        file, folder = (None, self._authorities) if is_folder else (self._authorities, None)
        context = ssl.create_default_context(cafile=file, capath=folder)
        if self._certificate:
            from cryptography import x509

            context.load_cert_chain(self._certificate, password="")
            with open(self._certificate, "rb") as chain:
                self._expiry = min(link.not_valid_after_utc for link in x509.load_pem_x509_certificates(chain.read()))
        return context

    def why_not(self, error: OSError) -> str:
        """Say why a connection could not be made."""
        if isinstance(error, ssl.SSLCertVerificationError):
            known = self._authorities or "the system's authorities; name others with `authorities`"
            return f"its certificate is not trusted ({error.verify_message}), as checked against {known}"
        if isinstance(error, ConnectionResetError) or "ALERT" in str(error):
            return f"it breaks off the handshake; {self.advice(error)}"
        return cause(error)

    def advice(self, error: Exception) -> str:
        """Say what it can mean that the server hung up before it answered. Not every server says why."""
        if self._certificate:
            return f"it may not accept the certificate in {self._certificate}"
        wants = "wants" if "CERTIFICATE_REQUIRED" in str(error) else "may want"
        return f"it {wants} a client certificate, and the store's section has no `certificate`"
