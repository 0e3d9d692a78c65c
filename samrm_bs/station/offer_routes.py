"""The routes that tell where a dataset lies, and when the station would be done with it."""

import asyncio
import time

from aiohttp import web

from samrm_bs.errors import Forbidden, SamError
from samrm_bs.policy.messages import Owner
from samrm_bs.protocol import Bid, Forecast, Inquiry, Inventory, Offer, Refusal
from samrm_bs.station import charging, estimate, experience, intake
from samrm_bs.station.access import Access
from samrm_bs.station.core import Station
from samrm_bs.station.edge import body, reply
from samrm_bs.station.quotes import CLAIM_SECONDS, Quote
from samrm_bs.station.sources import TooLarge


class OfferRoutes:
    def __init__(self, station: Station, access: Access) -> None:
        self._station = station
        self._books = station.books
        self._access = access

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/inventory", self.inventory),
            web.post("/v1/offers", self.offer),
            web.post("/v1/offers/{quote}", self.bid),
        ]

    async def inventory(self, request: web.Request) -> web.Response:
        found, _ = await self._survey(self._access.user(request).uid, await body(request, Inquiry))
        return reply(found)

    async def offer(self, request: web.Request) -> web.Response:
        uid, asked = self._access.user(request).uid, await body(request, Inquiry)
        if asked.prospect is None:
            raise SamError("an offer needs a prospect")
        requirement = "group"
        try:
            charging.checked(self._station.config, uid, asked.prospect.group, None)
            requirement = "mode"
            charging.checked(self._station.config, uid, asked.prospect.group, asked.prospect.mode)
            requirement = "files"
            found, quote = await self._survey(uid, asked)
        except TooLarge as error:
            return reply(Refusal("cache", str(error)))
        except SamError as error:
            is_unreadable = requirement == "files" and isinstance(error, Forbidden)
            return reply(Refusal("permission" if is_unreadable else requirement, str(error)))
        assert quote and quote.expectation
        down = [
            n for n, store in self._station.stores.items() if n in quote.expectation.readings and store.outage.cause
        ]
        trouble = f"its store {down[0]} is down" if down else ""
        return reply(Offer(self._books.quotes.add(uid, quote), found, quote.pace, trouble))

    async def bid(self, request: web.Request) -> web.Response:
        """Nothing is awaited between the forecast and the claim, so of two users the second sees the first."""
        uid, asked = self._access.user(request).uid, await body(request, Bid)
        quote = self._books.quotes.find(uid, request.match_info["quote"])
        quote.pace, quote.claimed_until = asked.pace, 0.0
        forecast = self._forecast(quote)
        if asked.claim_by_s is not None and forecast.end_s <= asked.claim_by_s:
            quote.claimed_until = time.monotonic() + CLAIM_SECONDS
        return reply(forecast)

    async def _survey(self, uid: int, asked: Inquiry) -> tuple[Inventory, Quote | None]:
        station, census, prospect = self._station, self._station.new_census(), asked.prospect
        units, shared = await intake.checked_files(station, uid, asked.units, asked.shared, must_fit=bool(prospect))
        files = [*shared, *(file for unit in units for file in unit.files)]
        await asyncio.gather(census.ask_about(files), station.drop_purged(files))

        def count() -> Inventory:
            on_disk = [unit.index for unit in units if all(map(census.needs_no_tape, unit.files))]
            notices = [
                f"the store {name} does not tell what is on disk: {why}" for name, why in census.troubles.items()
            ]
            return Inventory(estimate.holdings(files, census), on_disk, notices)

        found = await asyncio.to_thread(count)
        if prospect is None:
            return found, None
        quote = Quote(
            owner=self._owner(uid, prospect.group, prospect.mode),
            prospect=prospect,
            places=found.places,
            units=len(units),
            files=sum(unit.weight for unit in units),
            ready=len(found.on_disk) * all(map(census.needs_no_tape, shared)),
            coming=await asyncio.to_thread(estimate.coming, self._books, station.policy, files),
            pace=experience.pace(self._books, uid, prospect.title),
        )
        found.forecast = self._forecast(quote)
        return found, quote

    def _owner(self, uid: int, group: str | None, mode: str | None) -> Owner:
        config = self._station.config
        group = group or charging.checked(config, uid, None, None)[0]
        return Owner(
            mode if mode and mode in config.modes else charging.DEFAULT,
            group if group and group in config.groups else charging.DEFAULT,
            str(uid),
        )

    def _forecast(self, quote: Quote) -> Forecast:
        return estimate.forecast(self._books, self._station.policy, quote, self._allowance)

    def _allowance(self, store: str, owner: Owner) -> estimate.Allowance:
        permits, route = self._station.permits, tuple(self._books.config.stores[store].uses)
        routes = (tuple(peer.uses) for peer in self._books.config.peers.values() if store in peer.stores)
        peer_rate = min(filter(None, (permits.expected("rate", way, owner) for way in routes)), default=None)
        return estimate.Allowance(
            permits.expected("rate", route, owner),
            permits.expected("drives", route, owner),
            peer_rate,
            permits.expected("mounts", route, owner),
        )
