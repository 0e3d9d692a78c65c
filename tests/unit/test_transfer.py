"""The parts of a transfer, on real files."""

import asyncio
import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samrm_bs import wire
from samrm_bs.stores.base import Request
from samrm_bs.stores.copy import CopySettings, CopyStore
from samrm_bs.stores.errors import DiskFull, FetchError, StoreDown
from samrm_bs.transfer.backlog import Backlog, Load, Ticket
from samrm_bs.transfer.checking import Checker, Expected
from samrm_bs.transfer.groups import Groups
from samrm_bs.transfer.letters import Failure, Order


def copy(root, source, dest):
    store = CopyStore(CopySettings(kind="copy", root=str(root)))
    return store, store.fetch(Request(str(source), str(dest), None, 0))


@pytest.mark.parametrize("swapped", ["store/run/file", "store/run"])
def test_a_link_in_a_sources_place_is_not_followed(tmp_path, swapped):
    for top in ("store", "private"):
        (tmp_path / top / "run").mkdir(parents=True)
        (tmp_path / top / "run/file").write_text(top)
    (tmp_path / swapped).rename(tmp_path / "aside")
    (tmp_path / swapped).symlink_to(tmp_path / swapped.replace("store", "private"))
    with pytest.raises(FetchError, match="a link"):
        asyncio.run(copy(tmp_path / "store", tmp_path / "store/run/file", tmp_path / "copy")[1])
    assert not (tmp_path / "copy").exists()


def test_a_pipe_in_a_sources_place_stalls_nothing(tmp_path):
    os.mkfifo(tmp_path / "file")
    with pytest.raises(FetchError, match="regular file"):
        asyncio.run(copy(tmp_path, tmp_path / "file", tmp_path / "copy")[1])


def test_an_unmounted_root_is_an_outage_and_a_missing_file_is_not(tmp_path):
    async def run():
        store, fetching = copy(root, root / "missing", tmp_path / "copy")
        task = asyncio.create_task(fetching)
        while "not to be mounted" not in store.outage.cause:
            assert not task.done()
            await asyncio.sleep(0.01)
        (root / "other").touch()
        with pytest.raises(FetchError, match="No such file"):
            await task

    (root := tmp_path / "store").mkdir()
    asyncio.run(run())


def test_a_cancelled_piece_is_waited_for_if_begun_and_otherwise_left_out():
    begun, go, done = threading.Event(), threading.Event(), []

    def work(pieces):
        for piece in pieces:
            begun.set()
            go.wait()
            done.append(piece.item)

    async def run():
        groups = Groups(work)
        first, second, third = (asyncio.create_task(groups.do(n)) for n in range(3))
        await asyncio.to_thread(begun.wait)
        first.cancel()
        second.cancel()
        await asyncio.wait([second])
        was_waiting = not first.done()
        go.set()
        await asyncio.wait([first, third])
        assert was_waiting and first.cancelled()

    asyncio.run(run())
    assert done == [0, 2]


def test_each_copy_of_a_group_is_flushed_and_fails_alone(tmp_path, monkeypatch):
    flushed = []

    def fsync(file):
        flushed.append(name := os.path.basename(os.readlink(f"/proc/self/fd/{file}")))
        if name == "unwritten":
            raise OSError(122, "Disk quota exceeded")

    async def run():
        check = Checker(str(tmp_path)).check
        checks = (check(Expected(name, "root://host//f", 2, None)) for name in contents)
        return await asyncio.gather(*checks, return_exceptions=True)

    contents = {"a": "ok", "short": "o", "unwritten": "ok", "b": "ok"}
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(os, "fsync", fsync)
    assert list(map(type, asyncio.run(run()))) == [type(None), FetchError, OSError, type(None)]
    assert sorted(flushed) == ["a", "b", "unwritten"]


@pytest.mark.parametrize(
    "error", [FetchError("\udcff"), StoreDown("b"), DiskFull("d"), OSError(28, "No space", "/f"), OSError("c")]
)
def test_a_failure_comes_out_of_a_letter_as_it_went_in(error):
    told = wire.decode(wire.encode(Failure.of(error)), Failure).error()
    assert (type(told), str(told)) == (type(error), str(error))


@settings(derandomize=True, max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(["add", "add", "deal", "copy", "lose"]), st.integers(0, 3)), max_size=80))
def test_a_volume_is_in_one_job_and_in_order_whichever_jobs_are_lost(steps):
    backlog, loads, added, copied = Backlog(2), [Load() for _ in range(4)], [], []
    for step, number in [*steps, *((step, n) for _ in steps for n in range(4) for step in ("deal", "copy"))]:
        if step == "add":
            added.append(Order(Expected(str(len(added)), "", 1, None), [None, "A", "B", "C"][number], len(added), ""))
            backlog.add(Ticket(added[-1], None))
        elif step == "deal":
            backlog.deal(loads, coming=number)
        elif step == "lose":
            backlog.take_back(loads[number])
        elif tickets := loads[number].tickets:
            copied.append(tickets.pop(next(iter(tickets))).order)
        held = [volume for load in loads for volume in load.volumes()]
        assert len(held) == len(set(held))
    assert sorted(copied, key=added.index) == added
    for volume in "ABC":
        assert [o for o in copied if o.volume == volume] == [o for o in added if o.volume == volume]
