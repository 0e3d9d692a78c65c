"""Where a station or broker listens, and the file that tells clients and jobs how to reach it."""

import asyncio
import contextlib
import datetime
import hashlib
import ipaddress
import json
import logging
import os
import resource
import socket
import ssl
from collections.abc import Iterator

import psutil
from aiohttp import web

from samrm_bs import places
from samrm_bs.config import split_address
from samrm_bs.errors import AlreadyRunning, SamError, cause


class Network:
    def __init__(
        self, folder: str, listen: str | None, socket_name: str = places.SOCKET, always_tls: bool = False
    ) -> None:
        self._folder = folder
        self._listen = listen
        self._always_tls = always_tls
        self._socket_path = os.path.join(folder, socket_name)
        self._address: dict[str, object] = {"socket": self._socket_path, "hosts": []}
        self._lock = asyncio.Lock()
        self._runner: web.BaseRunner | None = None
        self._former_port = 0

    async def open_socket(self, runner: web.BaseRunner) -> None:
        self._runner = runner
        with contextlib.suppress(OSError, ValueError), open(os.path.join(self._folder, places.ADDRESS)) as file:
            self._former_port = json.load(file).get("port", 0)
        self._remove_socket()
        listener = socket.socket(socket.AF_UNIX)
        with places.short_name(self._socket_path) as name:
            listener.bind(name)
        os.chmod(self._socket_path, 0o666)  # each caller is known by the kernel's word
        await web.SockSite(runner, listener, backlog=4096).start()
        self._publish()

    async def open_port(self) -> None:
        """Listen for other hosts, unless that is done already."""
        async with self._lock:
            if self._address["hosts"] or self._runner is None:
                return
            host, port = split_address(self._listen) if self._listen else ("0.0.0.0", 0)
            listener = self._bind(host, port)
            bound = ipaddress.ip_address(listener.getsockname()[0])
            is_plain = bound.is_loopback and not self._always_tls
            context, fingerprint = (None, None) if is_plain else await asyncio.to_thread(certificate_in, self._folder)
            await web.SockSite(self._runner, listener, ssl_context=context, backlog=4096).start()
            hosts = _own_names() if bound.is_unspecified else [host]
            self._address |= {"hosts": hosts, "port": listener.getsockname()[1], "fingerprint": fingerprint}
            self._publish()

    @property
    def port_address(self) -> dict[str, object]:
        return {key: self._address[key] for key in ("hosts", "port", "fingerprint")}

    def close(self) -> None:
        self._remove_socket()
        self._address["hosts"] = []
        with contextlib.suppress(OSError):
            self._publish()

    def _remove_socket(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._socket_path)

    def _bind(self, host: str, port: int) -> socket.socket:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        if not port:
            with contextlib.suppress(OSError):  # running jobs try the former port first
                return socket.create_server((host, self._former_port), family=family)
        try:
            return socket.create_server((host, port), family=family)
        except OSError as error:
            raise SamError(f"cannot listen on {host}:{port}: {cause(error)}") from None

    def _publish(self) -> None:
        address = {"port": self._former_port} | self._address
        places.write_whole(os.path.join(self._folder, places.ADDRESS), json.dumps(address), 0o644)


@contextlib.contextmanager
def owning(folder: str, lock_name: str, what: str, mode: int = 0o755) -> Iterator[None]:
    """Be the one process that serves from a state folder."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        os.makedirs(folder, mode, exist_ok=True)
        lock = places.try_lock(os.path.join(folder, lock_name))
    except OSError as error:
        raise SamError(f"cannot use the state folder {cause(error)}") from None
    if lock is None:
        raise AlreadyRunning(f"a {what} is running on {folder} already")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # each job or child keeps a connection open
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with lock:
        yield


def certificate_in(folder: str) -> tuple[ssl.SSLContext, str]:
    path = os.path.join(folder, "tls.pem")
    if not os.path.exists(path):
        places.write_whole(path, _new_certificate_and_key())
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(path)
    with open(path) as file:
        certificate = "".join(file.read().partition("-----END CERTIFICATE-----")[:2])
    return context, hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()


def _own_names() -> list[str]:
    """We cannot know which network the workers are on, so they are given every way here."""
    addresses = [a.address for some in psutil.net_if_addrs().values() for a in some if a.family == socket.AF_INET]
    return [socket.gethostname(), *sorted(addresses, key=lambda address: address.startswith("127."))]


def _new_certificate_and_key() -> bytes:
    """Clients trust the certificate by its fingerprint, so its name and dates mean nothing."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=samrm station")
    now = datetime.datetime.now(datetime.UTC)
    until = now + datetime.timedelta(days=36500)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now, until)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem) + private
