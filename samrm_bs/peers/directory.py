"""How peers find and know each other: by the cards that the brokers pass on for stations that they have let in."""

import contextlib
import hmac
import time

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from samrm_bs import wire
from samrm_bs.broker.uplink import Uplink
from samrm_bs.errors import suggestion
from samrm_bs.peers.messages import Card

PART = "cache"  # of a station's card
REMEMBERED_FOR = 5.0  # a broker that has restarted knows no card until its children are back


class Directory:
    def __init__(self, uplink: Uplink) -> None:
        self.own_name = uplink.name
        self._uplink = uplink
        self._key = X25519PrivateKey.generate()
        self._seen: dict[str, tuple[object, Card, bytes]] = {}  # as it came, checked, and the secret that we share
        self._missed_since: dict[str, float] = {}

    def publish(self, address: dict[str, object]) -> None:
        wallet = self._uplink.wallet
        card = wire.typed({**address, "key": self._key.public_key().public_bytes_raw().hex()}, Card)
        wallet.cards = {self.own_name: wallet.cards.get(self.own_name, {}) | {PART: wire.plain(card)}}
        self._uplink.wake()

    def card(self, name: str) -> Card | None:
        given = self._uplink.wallet.directory.get(name, {}).get(PART)
        if given is None:
            if time.monotonic() - self._missed_since.setdefault(name, time.monotonic()) > REMEMBERED_FOR:
                self._seen.pop(name, None)
        else:
            self._missed_since.pop(name, None)
            if name not in self._seen or self._seen[name][0] != given:
                self._seen.pop(name, None)
                with contextlib.suppress(ValueError):
                    card = wire.typed(given, Card)
                    secret = self._key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(card.key)))
                    self._seen[name] = given, card, secret
        return self._seen[name][1] if name in self._seen else None

    def credential_for(self, peer: str) -> str:
        return f"{self.own_name} {self._proof(peer, self.own_name, peer)}"

    def is_proof_of(self, peer: str, given: str) -> bool:
        proof = self._proof(peer, peer, self.own_name)
        return bool(proof) and hmac.compare_digest(given.encode(errors="replace"), proof.encode())

    def _proof(self, peer: str, caller: str, called: str) -> str:
        """Only these two can make it, and it is good in one direction, until either restarts."""
        if self.card(peer) is None:
            return ""
        return hmac.new(self._seen[peer][2], f"{caller} calls {called}".encode(), "sha256").hexdigest()

    def fault_of(self, route: list[str]) -> str:
        federation = self._uplink.wallet.federation
        links = [name for name, limit in federation.limits.items() if limit.kind == "rate"]
        for name in route if federation.is_complete else ():
            if name not in links:
                return f"uses {name!r}, which is no link of any broker{suggestion(name, links)}"
        return ""
