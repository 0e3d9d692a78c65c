"""The stores that run commands, called as the station calls them, against stand-ins."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from samrm_bs import plugins
from samrm_bs.config import load_config
from samrm_bs.errors import SamError
from samrm_bs.stores.base import Request
from samrm_bs.stores.errors import FetchError, StoreDown
from tests.servers.tape_commands import Dmf, Enstore, Hpss, Lustre

copiers = pytest.mark.parametrize("stand_in", [Enstore, Hpss])
file_systems = pytest.mark.parametrize("stand_in", [Lustre, Dmf])


def store_of(lab, section):
    settings = load_config(lab.configure(extra=section).env["SAMRM_CONFIG"]).stores["remote"]
    return plugins.load(plugins.STORES, settings.kind)(settings)


class Bench:
    def __init__(self, lab, stand_in, keys):
        self.tape, self.incoming = stand_in(lab), lab / "incoming"
        self.store = store_of(lab, self.tape.section() + keys)
        self.incoming.mkdir()

    def dest(self, path):
        return self.incoming / f"{path.parent.name}-{path.name}"

    def fetch(self, path, priority=""):
        dest = None if self.store.settings.in_place else str(self.dest(path))
        position = int("".join(filter(str.isdigit, path.name)) or 0)
        request = Request(self.tape.source(path), dest, path.parent.name[:2], position, priority)
        return asyncio.create_task(self.store.fetch(request))

    def run(self, work):
        async def and_close():
            try:
                return await asyncio.wait_for(work, 60)
            finally:
                await self.store.close()

        return asyncio.run(and_close())

    async def errors(self, paths):
        """Fetch them all, check the copies, and return the words for those that failed."""
        ends = dict(zip(paths, await asyncio.gather(*map(self.fetch, paths), return_exceptions=True), strict=True))
        assert all(end is None or isinstance(end, FetchError) for end in ends.values()), ends
        done = [path for path in paths if ends[path] is None]
        if self.store.settings.in_place:
            assert all(Path(self.tape.source(path)).read_bytes() == path.read_bytes() for path in done)
        else:
            copies = {copy: copy.read_bytes() for copy in self.incoming.iterdir()}
            assert copies == {self.dest(path): path.read_bytes() for path in done}
        return {path: str(end) for path, end in ends.items() if end}

    def lists(self):
        """Return the names in each list that was read."""
        lists = (
            [word for word in call[:-1] if word[0] == "/"]
            if call[0] == "encp"
            else [c[-1] for c in call if c[0] == "get"]
            for call in self.tape.calls()
        )
        return [[os.path.basename(source) for source in sources] for sources in lists]


@pytest.fixture
def bench(lab, monkeypatch):
    monkeypatch.setenv("PATH", f"{lab / 'tape-bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(lab.folder))
    return lambda stand_in, keys="": Bench(lab, stand_in, keys)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


def mark(path, fault):
    (marker := path.with_name(f"{path.name}.{fault}")).touch()
    return marker


def written(lab, *names):
    for name in names:
        (lab / "vault" / name).parent.mkdir(parents=True, exist_ok=True)
        (lab / "vault" / name).write_text(name)
    return [lab / "vault" / name for name in names]


@copiers
def test_each_tape_is_read_in_order_by_few_commands(lab, bench, stand_in):
    paths = lab.files(240, "vault", volumes=2)
    at = bench(stand_in, "batch = 100")
    assert at.run(at.errors(paths[::-1])) == {}
    names = [path.name for path in paths]
    assert sorted(at.lists()) == [names[0:200:2], names[1:200:2], names[200::2], names[201::2]]


@copiers
def test_equal_and_odd_names_arrive_or_are_refused(lab, bench, stand_in):
    plain = written(lab, "V0a/same", "V0b/same", "V0a/two words", "V0a/12:00=a,b", "V0a/-v")
    odd = written(lab, "V0a/$HOME", 'V0a/"; put x\n!y', "V0a/\xe9")
    at = bench(stand_in)
    errors = at.run(at.errors([*plain, *odd]))
    assert list(errors) == odd and all("cannot be given a name with" in words for words in errors.values())


@pytest.mark.parametrize(("stand_in", "gives_up"), [(Enstore, True), (Hpss, False), (Hpss, True)])
def test_a_missing_and_an_unreadable_file_spoil_no_other(lab, bench, stand_in, gives_up):
    paths = lab.files(12, "vault")
    at = bench(stand_in)
    if gives_up:
        (lab / "gives-up").touch()
    mark(paths[7], "unreadable")
    paths[0].unlink()
    if stand_in is Enstore:
        at.tape.layer(paths[0]).unlink()
        os.unlink(at.tape.source(paths[0]))
    errors = at.run(at.errors(paths))
    assert list(errors) == [paths[0], paths[7]] and "No such file" in errors[paths[0]]


@copiers
def test_files_arrive_while_their_list_runs_and_a_stalled_one_is_named(lab, bench, stand_in):
    paths = lab.files(4, "vault")
    at = bench(stand_in, 'deadline = "2s"')
    mark(paths[2], "stalled")
    assert at.run(at.errors(paths)) == {paths[2]: "its recall was not done within 2 s"}
    assert at.lists() == [[path.name for path in paths], [paths[3].name]]


@copiers
def test_a_cancelled_copy_leaves_nothing_and_spoils_nothing(lab, bench, stand_in):
    paths = lab.files(4, "vault")
    at = bench(stand_in)
    stall = mark(paths[1], "stalled")
    mark(paths[3], "stalled")

    async def cancel_two():
        tasks = [at.fetch(path) for path in paths]
        await tasks[0]
        tasks[1].cancel()
        stall.unlink()
        await tasks[2]
        tasks[3].cancel()
        await asyncio.wait(tasks)
        assert sorted(at.incoming.iterdir()) == [at.dest(paths[0]), at.dest(paths[2])]
        assert not [process for process in lab.processes() if process.ppid() == os.getpid()]

    at.run(cancel_two())
    assert len(at.lists()) == 1


@copiers
def test_only_a_file_that_does_not_fit_gets_the_words_of_a_full_disk(lab, bench, stand_in):
    small, large = lab.files(2, "vault")
    large.write_bytes(bytes(100_000))
    at = bench(stand_in)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "none", at.incoming], check=True)
    try:
        errors = at.run(at.errors([small, large]))
    finally:
        subprocess.run(["umount", "--lazy", at.incoming], check=True)
    assert list(errors) == [large] and "No space left on device" in errors[large]


def test_enstore_gets_priorities_and_the_urgent_list_goes_first(lab, bench):
    paths = lab.files(3, "vault")
    at = bench(Enstore, "priorities = { online = 500 }")
    priorities = [at.store.priority(*mode) for mode in (("analysis", 0), ("production", 1), ("online", 2))]

    async def fetch_all():
        await asyncio.gather(*map(at.fetch, paths, priorities))

    at.run(fetch_all())
    assert [call[3] for call in at.tape.calls()] == ["--priority=500", "--priority=11", "--priority=1"]
    with pytest.raises(SamError, match="whole numbers"):
        store_of(lab, at.tape.section() + 'priorities = { online = "high" }')


def test_enstore_tells_places_and_settles_what_encp_need_not_see(lab, bench):
    good, corrupt, packaged, fresh, empty, *barred = written(lab, *(f"V0/{n}" for n in range(5)), "V1/1", "V1/2")
    empty.write_text("")
    at = bench(Enstore)
    at.tape.enter(packaged, 0, cookie="/volumes/aggread/cache/1/2/0000AB")
    for path in (fresh, empty):
        at.tape.layer(path).unlink()
    mark(corrupt, "corrupt")
    (lab / "V1.noaccess").touch()
    assert [at.store.locate(at.tape.source(path)) for path in (corrupt, packaged, fresh)] == [("V0", 2), None, None]
    errors = at.run(at.errors([good, corrupt, packaged, fresh, empty, *barred]))
    assert "does not fit Enstore's CRC" in errors.pop(corrupt) and "not on tape yet" in errors.pop(fresh)
    assert errors == dict.fromkeys(barred, "encp: NOACCESS: Volume V1 is marked NOACCESS.")
    assert len(at.lists()) == 2


@pytest.mark.parametrize("stand_in", [Enstore, Lustre])
def test_an_unmounted_root_is_an_outage(lab, bench, stand_in):
    paths = lab.files(3, "vault")
    at = bench(stand_in)
    shutil.move(lab / "namespace/V0", lab / "away")

    async def mount_late():
        fetching = asyncio.create_task(at.errors(paths))
        await until(lambda: "not mounted" in at.store.outage.cause)
        shutil.move(lab / "away", lab / "namespace/V0")
        return await fetching

    assert at.run(mount_late()) == {}


def test_a_file_that_no_enstore_mover_serves_waits_alone(lab, bench):
    paths = lab.files(3, "vault")
    at = bench(Enstore)
    silence = mark(paths[0], "unanswered")

    async def answer_late():
        first, *others = map(at.fetch, paths)
        await asyncio.gather(*others)
        silence.unlink()
        await first

    at.run(answer_late())
    assert len(list(at.incoming.iterdir())) == 3


@pytest.mark.parametrize("gives_up", [False, True])
def test_hpss_lists_in_bulk(lab, bench, gives_up):
    paths = lab.files(10, "vault", volumes=2)
    at = bench(Hpss)
    if gives_up:
        (lab / "gives-up").touch()
    bad = [at.tape.source(lab / "vault" / name) for name in ("V0/none", "V0", "V0/f*")]
    told = at.run(at.store.inspect([*bad, *map(at.tape.source, paths)]))
    assert all(word in str(told[name]) for word, name in zip(("No such", "as a file", "'*'"), bad, strict=True))
    facts = [told[at.tape.source(path)] for path in paths[1::2]]
    assert {(each.size, each.volume) for each in facts} == {(1000, "V10000")}
    assert [each.position for each in facts] == sorted({each.position for each in facts})
    assert len(at.tape.calls()) == 2
    at.tape.stop()
    with pytest.raises(StoreDown, match="Unable to set up communication"):
        at.run(at.store.inspect(bad))


def test_hpss_keeps_to_its_logins_and_has_one_for_listing(lab, bench):
    paths = lab.files(4, "vault", volumes=4)
    at = bench(Hpss, "logins = 3")
    stalls = [mark(path, "stalled") for path in paths]

    async def list_meanwhile():
        fetching = asyncio.create_task(at.errors(paths))
        await until(lambda: len(at.tape.calls()) >= 2)
        await at.store.inspect([at.tape.source(paths[0])])
        assert len(at.tape.calls()) == 3
        for stall in stalls:
            stall.unlink()
        return await fetching

    assert at.run(list_meanwhile()) == {}


@pytest.mark.parametrize(("stand_in", "habit"), [(Lustre, "gives-up"), (Lustre, "non-blocking"), (Dmf, "none")])
def test_an_hsm_restores_a_list_with_missing_lost_and_dropped_files(lab, bench, stand_in, habit):
    paths = [*lab.files(120, "vault"), *written(lab, "V0/line\nbreak")]
    at = bench(stand_in)
    (lab / habit).touch()
    os.unlink(at.tape.source(paths[3]))
    mark(paths[5], "lost")
    mark(paths[7], "dropped")
    errors = at.run(at.errors(paths))
    assert list(errors) == [paths[3], paths[5]] and "No such file" in errors[paths[3]]
    restores = [call for call in at.tape.calls() if {"dmget", "hsm_restore"} & set(call)]
    assert len(restores) == (4 if stand_in is Lustre else 2) and restores[-1][-1] == at.tape.source(paths[7])


@file_systems
def test_an_hsm_tells_what_is_online_and_recalls_nothing_for_that(lab, bench, stand_in):
    paths = lab.files(3, "vault")
    at = bench(stand_in)
    on, off, gone = map(at.tape.source, paths)
    shutil.copy(paths[0], on)
    os.unlink(gone)
    assert at.run(at.store.online([gone, on, off])) == {on: True, off: False}
    assert len(at.tape.calls()) == 1


def test_a_stopped_lustre_coordinator_is_an_outage(lab, bench):
    paths = lab.files(3, "vault")
    at = bench(Lustre)
    at.tape.stop()

    async def start_late():
        fetching = asyncio.create_task(at.errors(paths))
        await until(lambda: at.store.outage.cause)
        at.tape.start()
        return await fetching

    assert at.run(start_late()) == {}


def test_lustre_pins_end_with_a_release_a_failure_or_a_cancel(lab, bench):
    released, lost, cancelled, replaced, foreign, kept = paths = lab.files(6, "vault")
    at = bench(Lustre, 'pins = "pins.db"')
    mark(lost, "lost")
    mark(cancelled, "stalled")
    at.tape.flag(foreign).touch()

    async def pin_and_let_go():
        waiting = at.fetch(cancelled)
        assert list(await at.errors([path for path in paths if path != cancelled])) == [lost]
        assert {released, cancelled, replaced, kept} <= set(at.tape.pinned())
        waiting.cancel()
        os.rename(shutil.copy(replaced, lab / "new"), at.tape.source(replaced))
        for path in (released, replaced, foreign):
            await at.store.release(at.tape.source(path))
        await until(lambda: at.tape.pinned() == [replaced, foreign, kept])

        second = store_of(lab, at.tape.section() + 'pins = "pins.db"')
        await second.release(at.tape.source(kept))
        await second.close()
        assert kept in at.tape.pinned()

    at.run(pin_and_let_go())
    assert at.tape.pinned() == [replaced, foreign]


def test_without_the_right_to_pin_files_still_come_and_a_later_flag_is_not_ours(lab, bench):
    paths = lab.files(2, "vault")
    at = bench(Lustre, 'pins = "pins.db"')
    (lab / "no-rights").touch()

    async def flag_later():
        assert await at.errors(paths) == {}
        (lab / "no-rights").unlink()
        at.tape.flag(paths[0]).touch()

    at.run(flag_later())
    assert at.tape.pinned() == paths[:1]


def test_list_commands_get_priorities_and_tell_what_is_online(lab):
    stage = lab / lab.script("stage", f'echo "$*" >> {lab / "staged"}; shift; for f; do touch "$f.on"; done')
    query = lab / lab.script("query", 'for f; do if [ -e "$f.on" ]; then echo "$f"; fi; done; printf "%s\\tbad\\n" $3')
    keys = f'stage = ["{stage}", "-p{{priority}}", "{{sources}}"]\nquery = ["{query}", "{{sources}}"]'
    store = store_of(lab, f'[stores.remote]\nkind = "command"\nroot = "vault"\n{keys}\npriorities = {{ a = "high" }}')
    first, second, third, fourth = map(str, lab.files(4, "vault"))

    async def stage_two():
        requests = (
            Request(first, None, None, 0, store.priority("a", 0)),
            Request(second, None, None, 0, store.priority("b", 2)),
        )
        await asyncio.gather(*map(store.fetch, requests))
        with pytest.raises(FetchError, match="line break"):
            await store.fetch(Request(f"{first}\n{third}", None, None, 0))
        return await store.online([first, third, fourth, f"{first}\n{third}"])

    assert asyncio.run(stage_two()) == {first: True, third: False}
    assert lab.lines("staged") == [f"-p2 {second}", f"-phigh {first}"]
