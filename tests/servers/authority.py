"""A private certificate authority, with a certificate for a server on loopback."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
# RFC 3820's proxyCertInfo, with the policy "inherit all".
PROXY = x509.UnrecognizedExtension(
    x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), bytes.fromhex("300c300a06082b06010505071501")
)


class Identity:
    def __init__(self, name, issuer=None, extension=None, hours=1):
        self.key, self.issuer = ec.generate_private_key(ec.SECP256R1()), issuer
        above = issuer.subject if extension is PROXY else ()
        self.subject = x509.Name([*above, x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        signer, end = issuer or self, datetime.now(UTC) + timedelta(hours=hours)
        usage = x509.KeyUsage(True, False, False, False, False, issuer is None, False, False, False)
        draft = (
            x509.CertificateBuilder(
                signer.subject,
                self.subject,
                self.key.public_key(),
                x509.random_serial_number(),
                end - timedelta(1),
                end,
            )
            .add_extension(x509.BasicConstraints(issuer is None, None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(self.key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.key.public_key()), critical=False)
        )
        draft = draft.add_extension(extension, critical=extension is PROXY) if extension else draft
        self.certificate = draft.sign(signer.key, hashes.SHA256()).public_bytes(PEM)

    def proxy(self, name, hours=1):
        return Identity(name, self, PROXY, hours)

    def write(self, path):
        """In the order of a grid proxy's file: the certificate, its key, and the user's certificate."""
        key = self.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        path.write_bytes(self.certificate + key + (self.issuer.certificate if self.issuer.issuer else b""))


def new_authority(folder):
    """Write ca.pem and server.pem."""
    folder.mkdir()
    authority = Identity(folder.name)
    (folder / "ca.pem").write_bytes(authority.certificate)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    Identity("server", authority, loopback).write(folder / "server.pem")
    return authority
