"""Start a project that only brings files to disk and keeps them there."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from samrm_bs import wire
from samrm_bs.client.gathering import Inputs
from samrm_bs.client.station import StationClient
from samrm_bs.protocol import CHECKING_SECONDS, Inquiry, Pinning, Prospect

if TYPE_CHECKING:
    from samrm_bs.client.stations import Stations


def pin(station: StationClient, asked: Pinning) -> dict[str, Any]:
    return dict(station.connect().call("POST", "/v1/pins", wire.encode(asked), CHECKING_SECONDS))


def pin_where_soonest(
    stations: "Stations", named: str | None, asked: Pinning, notices: list[str]
) -> tuple[StationClient, dict[str, Any]]:
    from samrm_bs.client.candidates import Entrant, Field
    from samrm_bs.client.ranking import Ranking

    def hand_over(entrant: Entrant) -> tuple[StationClient, dict[str, Any]]:
        return entrant.client, pin(entrant.client, replace(asked, units=entrant.inputs.units, quote=entrant.quote))

    field, prospect = Field(stations, named, asked.group, asked.mode), Prospect("", "", 1, asked.group, asked.mode)
    field.require_stores(Inputs(asked.units, [], []))
    field.require_answer(field.entrants)
    field.require_offer(lambda entrant: Inquiry(entrant.inputs.units, [], prospect))
    return Ranking(field).place(hand_over, notices)
