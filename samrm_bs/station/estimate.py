"""Sum up where a dataset lies, and when a project on it would begin and end."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from samrm_bs.peers.sharing import source_name
from samrm_bs.policy.engine import Policy
from samrm_bs.policy.messages import Owner
from samrm_bs.policy.model import FileState, Store
from samrm_bs.policy.rules import Rules
from samrm_bs.protocol import Forecast, Holding
from samrm_bs.station import experience
from samrm_bs.station.books import Books
from samrm_bs.station.census import Census
from samrm_bs.station.contention import Span, Work, span
from samrm_bs.station.load import Load, loads, reading
from samrm_bs.station.quotes import Quote
from samrm_bs.station.records import Expectation, FileRecord, Reading

PEER_RATE = 100e6  # where no link limits it


class Allowance(NamedTuple):
    """What a broker would leave one mode and group for reading from a store. None is no limit."""

    rate: float | None = None  # bytes a second
    drives: float | None = None
    peer_rate: float | None = None  # of the slowest link to a peer that shares the store
    mounts: float | None = None  # a second


def holdings(files: list[FileRecord], census: Census) -> list[Holding]:
    by_store: dict[str | None, list[FileRecord]] = defaultdict(list)
    for file in files:
        by_store[file.store].append(file)
    return [_holding(store, some, census) for store, some in by_store.items()]


def _holding(store: str | None, files: list[FileRecord], census: Census) -> Holding:
    on_tape = [file for file in files if not census.needs_no_tape(file)]
    size = sum(file.size for file in files)
    return Holding(
        store=store,
        files=len(files),
        bytes=size,
        files_on_disk=len(files) - len(on_tape),
        bytes_on_disk=size - sum(file.size for file in on_tape),
        bytes_cached=sum(file.size for file in files if store is None or census.is_cached(file)),
        bytes_on_peers=sum(f.size for f in files if census.comes_from_a_peer(f)),
        tapes=len({file.volume for file in on_tape if file.volume}),
        files_on_unknown_tapes=sum(file.volume is None for file in on_tape),
    )


def coming(books: Books, policy: Policy, files: list[FileRecord]) -> dict[str, int]:
    """Return, by store, the bytes that will be read for other projects anyway."""
    sizes: Counter[str] = Counter()
    for file in files:
        if file.store:
            copies = map(policy.cache.files.get, books.copies.keys_of(file))
            sizes[file.store] += file.size * any(c and c.units and c.state is not FileState.PRESENT for c in copies)
    return sizes


def forecast(books: Books, policy: Policy, quote: Quote, allowance: Callable[[str, Owner], Allowance]) -> Forecast:
    """Also sets the quote's expectation."""
    experience.note(books, policy)
    rivals, batch = list(loads(books, policy)), quote.prospect.batch
    caveats, readings, deliveries = [], {}, []
    for place in quote.places:
        if place.store and place.bytes_on_peers:
            rate = allowance(place.store, quote.owner).peer_rate or PEER_RATE
            readings[source_name(f"of {place.store}")] = Reading(place.bytes_on_peers / rate, 1, place.bytes_on_peers)
            deliveries.append(_from_peers(policy.rules, quote.owner, place, rate, rivals))
        if place.store and (size := place.bytes - place.bytes_cached - place.bytes_on_peers):
            store = policy.cache.stores[place.store]
            if store.name not in books.station.speeds:
                caveats.append(f"the store {store.name} has yet to be timed, so a tape drive's speed is assumed")
            own = readings[store.name] = reading(books, store, place.tapes, size, place.files_on_disk < place.files)
            allowed = allowance(store.name, quote.owner)
            deliveries.append(_delivery(books, policy.rules, store, quote, own, rivals, allowed))
            if allowed.mounts and place.tapes > 1:
                deliveries.append(Span(deliveries[-1].start, (place.tapes - 1) / allowed.mounts))
    first, last = min((d.start for d in deliveries), default=0.0), max((d.end for d in deliveries), default=0.0)
    first = 0.0 if quote.ready else last if quote.units == 1 else first

    slots, pace = experience.slots(books, policy, batch), quote.pace
    if batch and slots.wait_s is None:
        caveats.append("no wait in the batch system's queue is included, since none has been seen")
    # A forecast that rests on a guess says nothing about the next, which will have a measurement in its place.
    is_lesson = not caveats and bool(pace and pace.project)
    file_seconds = pace.file_seconds if pace and batch else 0.0
    if batch:
        caveats.append(_about_the_program(quote))
    queue, work = slots.wait_s or 0.0, quote.files * file_seconds
    alone, shared = _running(policy.rules, quote, work, slots, rivals)

    start = queue + max(first, shared.start)
    end = queue + max(first + alone.end, shared.end, last + work / quote.units)
    factor, lessons = experience.correction(books, batch, bool(readings))
    if lessons:
        caveats.append(
            f"the times are multiplied by {factor:.2f}, after comparing {lessons} earlier with what happened"
        )
    quote.expectation = Expectation(file_seconds, readings, end * factor, end if is_lesson else None)
    return Forecast(
        start_s=round(start * factor, 1),
        end_s=round(end * factor, 1),
        caveats=caveats,
        queue_s=round(queue, 1),
        reading_s=round(last, 1),
        work_s=round(alone.end, 1),
        sharing_s=round(max(0.0, shared.end - alone.end), 1),
        rivals=sum(bool(r.readings.keys() & readings.keys() or (r.batch == batch and r.slot_seconds)) for r in rivals),
        correction=round(factor, 2),
    )


def _about_the_program(quote: Quote) -> str:
    if quote.pace is None:
        return "the program's own time is left out, since no project of this name has run"
    if quote.pace.project is None:
        return f"a file is taken to need {quote.pace.file_seconds:g} s, since no project of this name has run"
    return f"the program is taken to be as fast as in {quote.pace.project}"


def _running(rules: Rules, quote: Quote, work: float, slots: experience.Slots, rivals: list[Load]) -> tuple[Span, Span]:
    """Return the program's time on slots that are all its own, and beside the others."""
    is_timed, jobs = bool(quote.pace and quote.pace.project), min(quote.prospect.jobs, quote.units)
    own = Work(quote.owner, work, slots.worthwhile(work, jobs) if is_timed and not quote.prospect.in_parts else jobs)
    capacity = max(slots.number, 1 if slots.is_limit else jobs)
    others = [_slot_work(r, slots) for r in rivals if r.batch == quote.prospect.batch and r.slot_seconds]
    return span(rules, "slots", capacity, own, []), span(rules, "slots", capacity, own, others, is_timed)


def _slot_work(load: Load, slots: experience.Slots) -> Work:
    """A project that waits for tape keeps no more slots busy than its files can feed."""
    seconds = max((some.seconds / some.drives for some in load.readings.values()), default=0.0)
    jobs = max(load.running, slots.worthwhile(load.slot_seconds, load.jobs))
    return Work(load.owner, load.slot_seconds, min(jobs, load.slot_seconds / seconds) if seconds else jobs)


def _from_peers(rules: Rules, owner: Owner, place: Holding, rate: float, rivals: list[Load]) -> Span:
    """The rate is that of a mode and group, so only projects of the same compete for it."""
    queued = [
        Work(rival.owner, some.size, rate)
        for rival in rivals
        if (rival.owner.mode, rival.owner.group) == (owner.mode, owner.group)
        for source, some in rival.readings.items()
        if source.startswith(source_name(""))
    ]
    start, end = span(rules, "link", rate, Work(owner, place.bytes_on_peers, rate), queued)
    return Span(min(end, start + place.bytes_on_peers / place.files / rate), end)


def _delivery(
    books: Books, rules: Rules, store: Store, quote: Quote, own: Reading, rivals: list[Load], allowed: Allowance
) -> Span:
    """Return the seconds until the first file, and until the last."""
    theirs = [(rival.owner, rival.readings[store.name]) for rival in rivals if store.name in rival.readings]
    # The broker's figures are for a mode and group, so only projects of the same compete for them.
    kin = [
        (owner, some) for owner, some in theirs if (owner.mode, owner.group) == (quote.owner.mode, quote.owner.group)
    ]
    unshared = 1 - quote.coming.get(store.name, 0) / own.size

    def through(resource: str, capacity: float, others: list[tuple[Owner, Reading]]) -> Span:
        mine, *works = (
            Work(owner, some.seconds, some.drives) if resource == "drives" else Work(owner, some.size, capacity)
            for owner, some in [(quote.owner, own), *others]
        )
        alone, beside = span(rules, resource, capacity, mine, []), span(rules, resource, capacity, mine, works)
        all_read = (sum(work.amount for work in works) + mine.amount * unshared) / capacity
        end = max(alone.end, min(beside.end, all_read)) if unshared < 1 else beside.end
        return Span(min(beside.start, end - alone.end), end)

    spans = [through("drives", store.drives, theirs)]
    if allowed.drives is not None:
        spans.append(through("drives", max(allowed.drives, 0.01), kin))
    if allowed.rate is not None:
        spans.append(through("link", max(allowed.rate, 1.0), kin))
    start, end = max(some.start for some in spans), max(some.end for some in spans)
    return Span(min(end, max(0.0, start) + experience.speed(books, store)[0]), end)
