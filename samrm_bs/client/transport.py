"""JSON over HTTP to a station. Every job loads this, so it uses the standard library alone."""

from __future__ import annotations

import contextlib
import hashlib
import http.client
import json
import socket
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from samrm_bs import places
from samrm_bs.errors import Forbidden, NotFound, SamError, StationDown, cause

CONNECT_SECONDS = 3.0
BLOCK_BYTES = 1 << 20
_ERRORS = {403: Forbidden, 404: NotFound}


class Connection:
    """One kept-alive connection, for one thread at a time. After a failure it finds the station anew."""

    def __init__(self, address_files: list[str], token: str | None, socket_path: str | None = None) -> None:
        self._address_files = address_files
        self._socket_path = socket_path
        self._token = token
        self._http = http.client.HTTPConnection("station")

    def another(self) -> Connection:
        return Connection(self._address_files, self._token, self._socket_path)

    def call(self, method: str, path: str, body: str | None = None, timeout: float = 60) -> Any:
        return json.loads(b"".join(self._answer(method, path, body, timeout)))

    def download(self, path: str, body: str, destination: str) -> None:
        try:
            with open(destination, "wb") as file:
                file.writelines(self._answer("POST", path, body, 600))
        except OSError:
            self.close()  # the rest of the answer is unread
            raise

    def _answer(self, method: str, path: str, body: str | None, timeout: float) -> Iterator[bytes]:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        try:
            if self._http.sock is None:
                self._http.sock = self._connect()
            self._http.sock.settimeout(timeout)
            self._http.request(method, path, body and body.encode(), headers)
            response = self._http.getresponse()
            if response.status == 200:
                yield from iter(partial(response.read, BLOCK_BYTES), b"")
                if response.length:
                    raise http.client.IncompleteRead(b"", response.length)
                return
            content = response.read()
        except (OSError, http.client.HTTPException) as error:
            self.close()
            raise StationDown(f"the connection to the station was lost: {error}") from None
        is_ours = response.headers.get_content_type() == "application/json"
        message = json.loads(content)["error"] if is_ours else f"the station answered: {response.reason}"
        raise (StationDown if response.status >= 500 else _ERRORS.get(response.status, SamError))(message)

    def close(self) -> None:
        self._http.close()

    def _connect(self) -> socket.socket:
        failures = []
        for where, connect in self._ways():
            try:
                return connect()
            except OSError as error:
                failures.append(f"{where}: {error.strerror or cause(error)}")
        raise StationDown(f"the station cannot be reached ({'; '.join(dict.fromkeys(failures)) or 'no address'})")

    def _ways(self) -> Iterator[tuple[str, Callable[[], socket.socket]]]:
        if self._socket_path:
            yield self._socket_path, partial(_unix, self._socket_path)
        for path in self._address_files if self._token else []:
            with contextlib.suppress(OSError, ValueError), open(path) as file:
                address = json.load(file)
                break
        else:
            return
        if not self._socket_path:
            yield address["socket"], partial(_unix, address["socket"])
        # A user's token is worth too much to show to whoever has taken a dead station's port.
        for host in address["hosts"] if address.get("fingerprint") or not self._socket_path else []:
            yield f"{host}:{address['port']}", partial(_tcp, host, address["port"], address["fingerprint"])


def _unix(path: str) -> socket.socket:
    with contextlib.ExitStack() as on_failure, places.short_name(path) as name:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(name)
        on_failure.pop_all()
    return connection


def _tcp(host: str, port: int, fingerprint: str | None) -> socket.socket:
    connection = socket.create_connection((host, port), CONNECT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if fingerprint is None:
        return connection
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # the fingerprint is checked instead
    secured = context.wrap_socket(connection)
    if hashlib.sha256(secured.getpeercert(binary_form=True) or b"").hexdigest() != fingerprint:
        secured.close()
        raise OSError("its certificate is not the station's")
    return secured
