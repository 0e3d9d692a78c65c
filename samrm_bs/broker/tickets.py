"""A ticket lets one child in, under one name, and tells it how to know its broker."""

import contextlib
import hashlib
import hmac
import os
import re
import secrets

from msgspec import Struct

from samrm_bs import places, wire
from samrm_bs.errors import SamError, cause, shown
from samrm_bs.station.network import certificate_in

NAME = r"\w[\w-]{0,63}"


class Ticket(Struct):
    name: str
    token: str
    fingerprint: str


class Invitation(Struct):
    name: str
    token_hash: str
    is_broker: bool


def read_ticket(path: str) -> Ticket:
    try:
        with open(path, "rb") as file:
            ticket = wire.decode(file.read(), Ticket)
        if re.fullmatch("[0-9a-f]{128}", ticket.token + ticket.fingerprint) and len(ticket.token) == 64:
            return ticket
    except OSError as error:
        raise SamError(f"cannot read the ticket {cause(error)}") from None
    except ValueError:
        pass
    raise SamError(f"{shown(path)} is not a ticket; samrm broker invite writes one")


class Register:
    """One file for each child, so that invitations need no running broker."""

    def __init__(self, state_dir: str) -> None:
        self._state_dir = state_dir
        self._folder = os.path.join(state_dir, "children")

    def invite(self, name: str, is_broker: bool) -> Ticket:
        path, token = self._path(name), secrets.token_hex(32)
        os.makedirs(self._state_dir, 0o755, exist_ok=True)
        os.makedirs(self._folder, 0o700, exist_ok=True)
        places.write_whole(path, wire.encode(Invitation(name, _hashed(token), is_broker)))
        return Ticket(name, token, certificate_in(self._state_dir)[1])

    def revoke(self, name: str) -> None:
        try:
            os.unlink(self._path(name))
        except FileNotFoundError:
            raise SamError(f"nobody named {name} has been invited") from None

    def names(self) -> set[str]:
        with contextlib.suppress(FileNotFoundError):
            return {name for name in os.listdir(self._folder) if re.fullmatch(NAME, name)}
        return set()

    def holder(self, name: str, token: str) -> Invitation | None:
        with contextlib.suppress(OSError, ValueError, SamError), open(self._path(name), "rb") as file:
            invitation = wire.decode(file.read(), Invitation)
            return invitation if hmac.compare_digest(invitation.token_hash, _hashed(token)) else None
        return None

    def _path(self, name: str) -> str:
        if not re.fullmatch(NAME, name):
            raise SamError(f"a name may hold only letters, digits, _ and -, not {shown(name)}")
        return os.path.join(self._folder, name)


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
