"""The stations that might take a piece of work, and the requirement that removed each of the others."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from samrm_bs import wire
from samrm_bs.choice_settings import CandidateSettings
from samrm_bs.client.at_once import at_once
from samrm_bs.client.gathering import Inputs, within_stores
from samrm_bs.client.station import StationClient
from samrm_bs.client.stations import Stations, failed
from samrm_bs.config import Config
from samrm_bs.errors import Forbidden, SamError
from samrm_bs.protocol import CHECKING_SECONDS, Forecast, Inquiry, Inventory, Offer, Refusal
from samrm_bs.station import charging

UNREACHED = ("station", "batch system")  # the requirements that an outage fails


class Candidate(Struct, kw_only=True):
    """Plain data: all that is known of one station, as far as it got."""

    station: str
    requirement: str | None = None  # that removed it
    reason: str = ""
    group: str | None = None
    mode: str | None = None
    preferred: bool = False  # by the site's rules
    batch: str | None = None
    adapter: str | None = None
    trouble: str = ""
    files: int = 0
    on_disk_fraction: float | None = None  # of the bytes
    tapes: int = 0
    forecast: Forecast | None = None


@dataclass
class Entrant:
    """A candidate that is still in, with what it takes to deal with its station."""

    facts: Candidate
    config: Config
    client: StationClient
    inputs: Inputs = field(default_factory=lambda: Inputs([], [], []))
    offer: Offer | None = None

    @property
    def name(self) -> str:
        return self.facts.station

    @property
    def quote(self) -> str | None:
        return self.offer.quote if self.offer else None

    @property
    def inventory(self) -> Inventory | None:
        return replace(self.offer.inventory, forecast=self.facts.forecast) if self.offer else None


class Field:
    """Each step of the filter removes some. `entrants` are the rest, the best first once they are ranked."""

    def __init__(self, stations: Stations, named: str | None, group: str | None, mode: str | None) -> None:
        self.stations = stations
        self.entrants: list[Entrant] = []
        self.removed: list[Candidate] = []
        for name in stations.names(named):
            if isinstance(config := stations.config_of(name), SamError):
                self.removed.append(Candidate(station=name, requirement="configuration", reason=str(config)))
            else:
                self.entrants.append(Entrant(Candidate(station=name), config, stations.client(name)))
        self.require("mode", lambda entrant: _take_mode(entrant, stations.listed[entrant.name], mode))
        self.require("group", lambda entrant: _take_group(entrant, stations.listed[entrant.name], group))

    @property
    def candidates(self) -> list[Candidate]:
        order = self.stations.names()
        return [*(e.facts for e in self.entrants), *sorted(self.removed, key=lambda c: order.index(c.station))]

    def remove(self, entrant: Entrant, requirement: str, reason: object) -> None:
        entrant.facts.requirement, entrant.facts.reason = requirement, str(reason)
        self.entrants.remove(entrant)
        self.removed.append(entrant.facts)

    def require(self, requirement: str, check: Callable[[Entrant], object]) -> None:
        for entrant in list(self.entrants):
            try:
                check(entrant)
            except SamError as error:
                self.remove(entrant, requirement, error)

    def require_stores(self, inputs: Inputs) -> None:
        every = self.stations.with_every_store()

        def check(entrant: Entrant) -> None:
            entrant.inputs = within_stores(inputs, entrant.config, every)

        self.require("files", check)

    def require_answer(self, entrants: list[Entrant]) -> None:
        reached = self.stations.reach([entrant.name for entrant in entrants])
        for entrant in list(entrants):
            if isinstance(found := reached[entrant.name], SamError):
                self.remove(entrant, "user" if isinstance(found, Forbidden) else "station", found)
            else:
                entrant.client = found

    def require_at_once(self, requirement: str, check: Callable[[Entrant], object]) -> None:
        by_name = {entrant.name: entrant for entrant in self.entrants}
        answers = at_once(lambda name: check(by_name[name]), self.stations.patience(by_name), lambda _: True)
        for name, error in failed(answers).items():
            self.remove(by_name[name], requirement, error)

    def require_offer(self, inquiry: Callable[[Entrant], Inquiry]) -> None:
        by_name = {entrant.name: entrant for entrant in self.entrants}

        def ask(name: str) -> Offer | Refusal:
            asked = wire.encode(inquiry(by_name[name]))
            answer = by_name[name].client.call("POST", "/v1/offers", asked, CHECKING_SECONDS)
            return wire.typed(answer, Offer) if answer["type"] == "Offer" else wire.typed(answer, Refusal)

        for name, answer in at_once(ask, self.stations.patience(by_name), lambda a: isinstance(a, Offer)).items():
            if isinstance(answer, Offer):
                _take_offer(by_name[name], answer)
            elif isinstance(answer, Refusal):
                self.remove(by_name[name], answer.requirement, answer.reason)
            else:  # a plain error is about the files, as when --on-disk finds none
                self.remove(by_name[name], "files" if type(answer) is SamError else "station", answer)

    @property
    def is_hopeless(self) -> bool:
        """Whether none would qualify even if all that cannot be reached came back."""
        return not self.entrants and not any(c.requirement in UNREACHED for c in self.removed)

    def refusal(self) -> SamError:
        lines = [f"{c.station} ({c.requirement}): {c.reason}" for c in self.candidates]
        return SamError(f"station {lines[0]}" if len(lines) == 1 else "\n  ".join(["no station qualifies:", *lines]))


def _take_mode(entrant: Entrant, rules: CandidateSettings, mode: str | None) -> None:
    name = entrant.facts.mode = mode or charging.DEFAULT
    _require_among(name, rules.modes, "mode")
    charging.checked(entrant.config, os.getuid(), None, mode)
    entrant.facts.preferred |= name in rules.preferred_modes


def _take_group(entrant: Entrant, rules: CandidateSettings, group: str | None) -> None:
    name = entrant.facts.group = charging.checked(entrant.config, os.getuid(), group, None)[0] or charging.DEFAULT
    _require_among(name, rules.groups, "group")
    entrant.facts.preferred |= name in rules.preferred_groups


def _require_among(name: str, taken: list[str] | None, what: str) -> None:
    if taken is not None and name not in taken:
        raise SamError(f"the site does not send it the {what} {name!r}; it takes {', '.join(taken) or 'none'}")


def _take_offer(entrant: Entrant, offer: Offer) -> None:
    facts, places = entrant.facts, offer.inventory.places
    size = sum(place.bytes for place in places)
    entrant.offer, facts.forecast, facts.trouble = offer, offer.inventory.forecast, offer.trouble
    facts.files, facts.tapes = sum(place.files for place in places), sum(place.tapes for place in places)
    facts.on_disk_fraction = round(sum(place.bytes_on_disk for place in places) / size, 4) if size else 1.0
