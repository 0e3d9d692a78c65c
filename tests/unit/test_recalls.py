"""Whenever files are asked for and let go, the service is left with no pin and is polled no more."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samrm_bs.stores import recalls
from samrm_bs.stores.errors import StoreDown
from samrm_bs.stores.outage import Outage
from samrm_bs.stores.recalls import Recalls, RecallSettings, Tape, Unconfirmed

TICK = 0.001
SETTINGS = RecallSettings(kind="test", root="/", batch=2, poll=TICK)


class Service(Tape):
    """Every call takes a moment. A file whose name begins with "slow" never comes."""

    def __init__(self, pins_by_request):
        self.pins_by_request, self.pins, self.requests = pins_by_request, set(), 0

    def _pins(self, request, sources):
        return {(request if self.pins_by_request else "", source) for source in sources}

    async def stage(self, sources, priority):
        self.requests += 1
        request = str(self.requests)
        self.pins |= self._pins(request, sources)
        await asyncio.sleep(TICK)
        return request

    async def query(self, request, sources):
        await asyncio.sleep(TICK)
        return {source: None for source in sources if not source.startswith("slow")}

    async def unpin(self, request, sources):
        self.pins -= self._pins(request, sources)
        await asyncio.sleep(TICK)


@pytest.fixture(autouse=True, scope="module")
def quick():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recalls, "FIRST_POLL", TICK)
        patch.setattr(recalls, "GATHERING_FOR_EACH_OPEN", TICK)
        yield


async def all_tasks_end():
    async with asyncio.timeout(20):
        while len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(TICK)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.booleans(), st.lists(st.tuples(st.sampled_from(["a", "b", "slow", "slower"]), st.integers(0, 3))))
def test_nothing_is_left_behind(pins_by_request, steps):
    async def run():
        service, fetches = Service(pins_by_request), {}
        bulk = Recalls(service, SETTINGS, Outage())
        for source, ticks in steps:
            if source in fetches:
                fetches.pop(source).cancel()
                bulk.let_go(source)
            else:
                fetches[source] = asyncio.create_task(bulk.bring(source))
            await asyncio.sleep(ticks * TICK)
        for source, fetch in fetches.items():
            if not source.startswith("slow"):
                await fetch
                assert source in {pinned for _, pinned in service.pins}
            fetch.cancel()
            bulk.let_go(source)
        await all_tasks_end()
        assert not service.pins

    asyncio.run(run())


def test_a_recall_that_another_fetch_waits_for_is_not_withdrawn():
    async def run():
        bulk = Recalls(Service(True), SETTINGS, Outage())
        first, second = (asyncio.create_task(bulk.bring("a")) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        bulk.let_go("a")
        await asyncio.wait([second], timeout=20)
        assert second.done() and not second.cancelled()

    asyncio.run(run())


def test_any_answer_to_a_poll_ends_an_outage():
    class Restarted(Service):
        async def query(self, request, sources):
            raise troubles.pop() if troubles else Unconfirmed

    async def run():
        outage = Outage()
        Recalls(Restarted(False), SETTINGS, outage).ask_for("a")
        async with asyncio.timeout(20):
            while troubles or outage.cause:
                await asyncio.sleep(TICK)

    troubles = [StoreDown("refused")]
    asyncio.run(run())
