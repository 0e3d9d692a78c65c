"""Order the stations that qualify by when they would be done, and hand the work to the first that takes it."""

import contextlib
import sys
from collections.abc import Callable
from typing import TypeVar

from samrm_bs import wire
from samrm_bs.client.at_once import at_once
from samrm_bs.client.candidates import UNREACHED, Candidate, Entrant, Field
from samrm_bs.errors import SamError, StationDown
from samrm_bs.protocol import Bid, Forecast, Pace

UNTIMED = Pace(1.0)  # any figure will do that is the same for all stations, and lets their queues count
BIDS_FOR_EACH = 3
WHATEVER_IT_TAKES = sys.float_info.max
T = TypeVar("T")


class Ranking:
    def __init__(self, field: Field) -> None:
        """Have all stations reckon with the program's latest time, at whichever of them it was measured."""
        self.field, self._pace = field, UNTIMED
        for entrant in field.entrants:
            if (pace := entrant.offer and entrant.offer.pace) and pace.submitted > self._pace.submitted:
                self._pace = Pace(pace.file_seconds, f"{pace.project}@{entrant.name}", pace.submitted)
        quoted = {entrant.name: entrant for entrant in field.entrants if entrant.offer}
        patience = field.stations.patience(quoted)
        for name, answer in at_once(lambda name: self._bid(quoted[name], None), patience, lambda _: True).items():
            if isinstance(answer, SamError):
                field.remove(quoted[name], "station", answer)
            else:
                quoted[name].facts.forecast = answer
        self._sort()

    def place(self, hand_over: Callable[[Entrant], T], notices: list[str]) -> T:
        """A refusal leaves nothing behind, so the next is tried. A lost connection may, so it ends the attempt."""
        while entrant := self._claim():
            try:
                answer = hand_over(entrant)
            except StationDown as outage:
                raise StationDown(f"station {entrant.name}: {outage}") from None
            except SamError as error:
                self.field.remove(entrant, "submission", error)
            else:
                passed = (c for c in self.field.removed if c.requirement in (*UNREACHED, "submission"))
                notices += [f"station {c.station} was passed over: {c.reason}" for c in passed]
                return answer
            finally:
                self._withdraw(entrant)
        raise self.field.refusal()

    def _claim(self) -> Entrant | None:
        """Others may have chosen since the forecasts were made, so the best must beat the second once more."""
        entrants, bids = self.field.entrants, BIDS_FOR_EACH * len(self.field.entrants)
        while entrants and entrants[0].offer:
            best, bids = entrants[0], bids - 1
            rivals = [_end(other.facts) for other in entrants[1:2] if _tier(other.facts) == _tier(best.facts)]
            limit = rivals[0] if rivals and bids > 0 else WHATEVER_IT_TAKES
            try:
                patience = self.field.stations.listed[best.name].patience if entrants[1:] else 60
                best.facts.forecast = self._bid(best, limit, patience)
            except SamError as error:
                self.field.remove(best, "station", error)
                continue
            if _end(best.facts) <= limit:
                break
            self._sort()
        return entrants[0] if entrants else None

    def _withdraw(self, entrant: Entrant) -> None:
        """Give up the claim, unless a project has taken its place."""
        with contextlib.suppress(SamError):
            if entrant.offer:
                self._bid(entrant, None, self.field.stations.listed[entrant.name].patience)

    def _bid(self, entrant: Entrant, claim_by_s: float | None, timeout: float = 60) -> Forecast:
        asked = wire.encode(Bid(self._pace, claim_by_s))
        return wire.typed(entrant.client.call("POST", f"/v1/offers/{entrant.quote}", asked, timeout), Forecast)

    def _sort(self) -> None:
        self.field.entrants.sort(key=lambda entrant: _order(entrant.facts))


def _tier(candidate: Candidate) -> tuple[bool, bool, int]:
    """What counts before time. The number of files differs only with --on-disk."""
    return bool(candidate.trouble), not candidate.preferred, -candidate.files


def _end(candidate: Candidate) -> float:
    return candidate.forecast.end_s if candidate.forecast else 0.0


def _order(candidate: Candidate) -> tuple[object, ...]:
    return _tier(candidate), _end(candidate), candidate.forecast.rivals if candidate.forecast else 0
