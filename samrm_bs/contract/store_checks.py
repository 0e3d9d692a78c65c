"""What the station relies on in every store. The checks only read."""

import asyncio
import filecmp
import os
import tempfile
import time
from collections.abc import Awaitable, Callable

from samrm_bs import checksums
from samrm_bs.contract.store_trial import StoreSite, StoreTrial, require
from samrm_bs.contract.suite import Verdict
from samrm_bs.contract.trial import NotApplicable
from samrm_bs.errors import SamError, cause, shown
from samrm_bs.quantities import format_duration
from samrm_bs.stores.base import Facts
from samrm_bs.stores.errors import FetchError, StoreDown

CANCELLED_AFTER = (0.0, 0.01, 0.2)
GLANCE, SETTLING, CLOSING = 0.05, 0.3, 30.0


async def inspect(trial: StoreTrial) -> None:
    """Each file has the same facts alone as in a list, and a missing one has an error of its own."""
    if not trial.is_remote:
        raise NotApplicable("its root is not a URL")
    told = await trial.store.inspect([*trial.sources, trial.missing])
    if not told:
        raise NotApplicable("it tells nothing, so datasets must give sizes")
    require(isinstance(told.get(trial.missing), FetchError), "a missing file gets no FetchError")
    for source in trial.sources:
        if not isinstance(facts := told.get(source), Facts):
            raise SamError(f"it cannot tell of {shown(source)}: {facts}")
        is_tidy = facts.checksum is None or checksums.normalised(facts.checksum) == facts.checksum
        require(is_tidy, f"the checksum {facts.checksum} is not in lower case with all its digits")
    first = trial.sources[0]
    require((await trial.store.inspect([first]))[first] == told[first], f"the facts of {shown(first)} change")


async def fetch(trial: StoreTrial) -> None:
    """All files arrive whole, the same each time, and nothing else is left."""
    first, second = await trial.fetch(trial.sources), await trial.fetch(trial.sources[:1] * 2)
    if first[0].dest:
        are_same = [filecmp.cmp(first[0].dest, again.dest or "", shallow=False) for again in second]
        require(all(are_same), f"two copies of {shown(first[0].source)} differ")
        require(len(os.listdir(trial.folder)) == len(first + second), "it leaves other files beside its copies")


async def missing(trial: StoreTrial) -> None:
    """A missing file fails by itself, with a cause, and spoils no other."""
    absent = asyncio.create_task(trial.store.fetch(await trial.request(trial.missing)))
    await trial.fetch(trial.sources)
    try:
        await absent
    except FetchError as error:
        require(str(error), "a missing file fails with no words")
    else:
        raise SamError("a missing file is fetched with no error")


async def online(trial: StoreTrial) -> None:
    """It tells only of what it is asked, and a recalled file is online."""
    before = await trial.store.online(trial.sources)
    if not before:
        raise NotApplicable("it does not tell which files are online")
    require(set(before) <= set(trial.sources), "`online` tells of files that it was not asked about")
    await trial.store.recall(request := await trial.request(trial.sources[0]))
    try:
        after = await trial.store.online([request.source, trial.missing])
    finally:
        await trial.store.release(request.source)
    require(after.get(request.source) or not trial.store.recalls, "a recalled file is not said to be online")


async def priorities(trial: StoreTrial) -> None:
    """It takes each priority that it gives."""
    modes = [("", 0), ("", 1), ("", 100), *((mode, 0) for mode in trial.site.settings.priorities)]
    if not (given := {trial.store.priority(*mode) for mode in modes} - {""}):
        raise NotApplicable("it has none")
    for priority in sorted(given):
        await trial.fetch(trial.sources[:1], priority)


async def elsewhere(trial: StoreTrial) -> None:
    """What one store has recalled, another can copy that has only the same settings, as a transfer job does."""
    if trial.site.settings.in_place:
        raise NotApplicable("it copies nothing")
    await trial.fetch(trial.sources, copy=trial.new_store().copy)


async def release(trial: StoreTrial) -> None:
    """A file can be released after the station's restart, twice, and then be fetched again."""
    if not trial.site.settings.in_place:
        raise NotApplicable("it releases each file as it is copied")
    (request,) = await trial.fetch(trial.sources[:1])
    await trial.restart()
    trial.store.keep(request.source)
    await asyncio.sleep(SETTLING)
    await trial.verify(request)
    for _ in range(2):
        await trial.store.release(request.source)
    await trial.fetch(trial.sources[:1])


async def cancel(trial: StoreTrial) -> None:
    """A fetch can be cancelled at any point. It then writes no more, and the file can be fetched again."""
    for delay in CANCELLED_AFTER:
        request = await trial.request(trial.sources[-1])
        fetching = asyncio.create_task(trial.store.fetch(request))
        await asyncio.sleep(delay)
        fetching.cancel()
        await asyncio.wait([fetching])
        if not fetching.cancelled():
            fetching.result()
        if request.dest is None:
            await trial.store.release(request.source)
        elif os.path.lexists(request.dest):
            os.unlink(request.dest)
    (again,) = await trial.fetch(trial.sources[-1:])
    await asyncio.sleep(SETTLING)
    require(
        all(f"{trial.folder}/{name}" == again.dest for name in os.listdir(trial.folder)), "a cancelled copy goes on"
    )


async def store_down(trial: StoreTrial) -> None:
    """While the store is down a fetch waits, and says why."""
    if not (trial.site.stop and trial.site.start):
        raise NotApplicable("it needs --stop and --start")
    request = await trial.request(trial.sources[0])
    await trial.run(trial.site.stop)
    try:
        fetching = asyncio.create_task(trial.store.fetch(request))
        while not (trial.store.outage.cause or fetching.done()):
            await asyncio.sleep(GLANCE)
        if fetching.done():
            require(not fetching.exception(), f"a fetch did not wait for the store: {fetching.exception()}")
            await trial.verify(request)
            raise NotApplicable("the file came although the store was stopped")
    finally:
        await trial.run(trial.site.start)
    await fetching
    await trial.verify(request)


CHECKS: dict[str, Callable[[StoreTrial], Awaitable[None]]] = {
    check.__name__.replace("_", "-"): check
    for check in (inspect, online, fetch, missing, priorities, elsewhere, release, cancel, store_down)
}


def run_store_check(name: str, site: StoreSite, folder: str | None = None) -> Verdict:
    """Copies go into a temporary folder below `folder`."""
    began = time.monotonic()

    def seconds() -> float:
        return round(time.monotonic() - began, 1)

    with tempfile.TemporaryDirectory(prefix="samrm-check-", dir=folder) as own:
        try:
            asyncio.run(_run(name, site, own))
        except NotApplicable as error:
            return Verdict(name, "skipped", str(error), seconds())
        except Exception as error:  # whatever a third party's store raises is a finding
            is_ours = isinstance(error, SamError | FetchError | StoreDown)
            words = cause(error) if isinstance(error, OSError) else str(error) if is_ours else f"it raised {error!r}"
            return Verdict(name, "failed", words, seconds())
    return Verdict(name, "passed", "", seconds())


async def _run(name: str, site: StoreSite, folder: str) -> None:
    trial = StoreTrial(site, folder)
    checking = asyncio.ensure_future(CHECKS[name](trial))
    try:
        deadline = time.monotonic() + site.patience
        while not (await asyncio.wait([checking], timeout=GLANCE))[0]:
            down = trial.store.outage.cause and f"; the store is down: {trial.store.outage.cause}"
            require(time.monotonic() < deadline, f"it was not done within {format_duration(site.patience)}{down}")
        checking.result()
    finally:
        checking.cancel()
        await asyncio.wait([checking], timeout=CLOSING)
        await asyncio.wait([closing := asyncio.create_task(trial.close())], timeout=CLOSING)
    require(closing.done(), "it does not close")
    closing.result()
