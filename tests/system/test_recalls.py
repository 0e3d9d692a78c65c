"""Bulk recalls from remote stores: where files are, priorities, withdrawals, and disks that come and go."""

import asyncio

import psutil
import pytest

from samrm_bs.stores.base import Request
from samrm_bs.stores.errors import FetchError
from tests.servers.tape_rest import MOST_FILES, TapeRest
from tests.servers.xrootd import Xrootd
from tests.system.stores import cancelled, configure, content, eventually, urls_of, with_store

SERVERS = pytest.mark.parametrize("kind", [Xrootd, TapeRest])


def serve(lab, kind, files, section="", **behaviour):
    paths = lab.files(files, "vault")
    server = kind(lab, **behaviour).start()
    configure(lab, server, section)
    return server, paths, urls_of(server, paths)


@SERVERS
def test_online_tells_of_more_files_than_one_answer_holds(lab, kind):
    server, _, urls = serve(lab, kind, MOST_FILES + 10)

    async def work(store):
        await store.recall(Request(urls[1], None, None, 0))
        return await store.online([*urls, f"{server.root}/missing"])

    assert with_store(lab, work) == {url: url == urls[1] for url in urls}


@pytest.mark.parametrize(
    ("kind", "section", "expected"),
    [
        (Xrootd, "priorities = { bulk = 2 }", ["0", "2", "3"]),
        (TapeRest, 'priorities = { bulk = "Reprocessing" }\nactivity = "Other"', ["Other", "Other", "Reprocessing"]),
    ],
)
def test_access_modes_become_the_servers_priorities(lab, kind, section, expected):
    server, _, urls = serve(lab, kind, 3, section)

    async def work(store):
        for url, mode in zip(urls, [("analysis", 0), ("bulk", 0), ("online", 7)], strict=True):
            await content(lab, store, url, store.priority(*mode))

    with_store(lab, work)
    assert sorted(set(server.priorities())) == sorted(set(expected))


@SERVERS
def test_a_cancelled_fetch_is_withdrawn_at_the_server(lab, kind):
    server, _, (url,) = serve(lab, kind, 1)
    server.mark("V0/f0000", "dropped")

    async def work(store):
        fetch = asyncio.create_task(content(lab, store, url))
        await eventually(lambda: "query" in server.calls())
        await cancelled(fetch)
        await eventually(lambda: {"cancel", "evict" if kind is Xrootd else "release"} <= set(server.calls()))
        calls = store.counters()["bulk calls"]
        await asyncio.sleep(0.8)
        assert store.counters()["bulk calls"] == calls

    with_store(lab, work)


def test_a_pending_recall_does_not_block_a_disk_copy_that_comes_back(lab):
    """Pitfall 15."""
    server, (path,), (url,) = serve(lab, TapeRest, 1)
    server.mark("V0/f0000", "dropped")

    async def work(store):
        fetch = asyncio.create_task(content(lab, store, url))
        await eventually(lambda: "archiveinfo" in server.calls())
        assert not fetch.done()
        server.mark("V0/f0000", "on_disk")
        return await fetch

    assert with_store(lab, work) == path.read_bytes()
    assert (server.calls().count("stage"), server.calls().count("cancel")) == (1, 1)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_recall_that_ends_at_an_offline_disk_is_made_again(lab, is_streamed):
    """Pitfall 15."""
    server, (path,), (url,) = serve(lab, TapeRest, 1, "stream = true" * is_streamed)
    server.mark("V0/f0000", "stranded")

    async def work(store):
        if is_streamed:
            await store.fetch(Request(url, None, None, 0))
            assert await store.online([url]) == {url: True}
            await store.release(url)
        else:
            assert await content(lab, store, url) == path.read_bytes()

    with_store(lab, work)
    assert (server.calls().count("stage"), server.pinned()) == (2, [])


@pytest.mark.parametrize("status", [403, 500])
def test_a_poll_that_is_always_refused_runs_into_the_deadline(lab, status):
    server, paths, urls = serve(lab, TapeRest, 2, 'deadline = "1.5s"')
    (lab / "refuses_polls").write_text(str(status))
    server.mark("V0/f0000", "dropped")

    async def work(store):
        return await asyncio.gather(*(content(lab, store, url) for url in urls), return_exceptions=True)

    late, recalled = with_store(lab, work)
    assert isinstance(late, FetchError) and "not done within" in str(late) and str(status) in str(late)
    assert recalled == paths[1].read_bytes()


def test_with_no_plugin_xrootds_offline_flag_tells(lab):
    # The server asks this command about a file that is not on its disk.
    archive = lab.script("archive", "case $2 in */cold) echo 0; echo f 644 1 0 0 1 1 1 1000 512 2;; *) echo 2;; esac")
    more = f"oss.rsscmd {lab / archive}\nall.export /data/far mig check\n"
    server, _, (url,) = serve(lab, Xrootd, 1, has_tape=False, more=more)
    cold = f"{server.root}/far/cold"
    assert with_store(lab, lambda store: store.online([url, cold, f"{cold}er"])) == {url: True, cold: False}


def test_copies_from_xrootd_go_on_when_their_process_is_killed(lab):
    _, paths, urls = serve(lab, Xrootd, 200, "prepare = false", has_tape=False)

    def copiers():
        commands = {child: child.as_dict(["cmdline"])["cmdline"] or [] for child in psutil.Process().children()}
        return [child for child, words in commands.items() if "xrootd_copier" in " ".join(words)]

    async def work(store):
        fetches = asyncio.gather(*(content(lab, store, url) for url in urls))
        (copier,) = await eventually(copiers)
        copier.kill()
        return await fetches

    assert with_store(lab, work) == [path.read_bytes() for path in paths]
