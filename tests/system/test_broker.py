"""A broker and its stations, as processes."""

import asyncio
import json
import socket

import aiohttp
import pytest

from tests.servers.tape_rest import TapeRest
from tests.system.conftest import new_lab
from tests.system.lab import PROCESS, until

EACH = ["--each", "--", "sh", "-c", PROCESS, "sh", "{}"]
RESOURCES = '[resources.lan]\nrate = "1MB/s"\n[resources.drives]\ndrives = 2\n'
STORE = 'kind = "emulated"\nspeedup = 2000\nuses = ["drives", "lan"]'


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def broker(lab, *words, name="site", code=0):
    return lab.run("samrm", "broker", *words, "--config", f"{name}.toml", code=code)


def write_broker(lab, name="site", keys="", resources=RESOURCES):
    (lab / f"{name}.toml").write_text(f'[broker]\nstate_dir = "{name}"\nname = "{name}"\n{keys}\n{resources}')


def start_broker(lab, name="site"):
    with (lab / f"{name}.log").open("a") as log:
        process = lab.spawn("samrm", "broker", "run", "--config", f"{name}.toml", stderr=log)
    until(lambda: process.poll() is not None or broker(lab, "status", name=name, code=None).returncode == 0)
    return process


def used(lab, name="site"):
    return json.loads(broker(lab, "status", "--json", name=name).stdout)


def test_a_station_on_the_brokers_host_needs_no_ticket_and_outlives_it(lab):
    paths = lab.files(30, volumes=3)
    write_broker(lab)
    process = start_broker(lab)
    lab.configure(store=STORE, station='broker = "site"\nname = "north"').start().submit("--wait", *EACH)
    found = used(lab)
    assert (found["children"], found["resources"]["drives"]["total"]) == (["north"], 3)
    assert found["resources"]["lan"]["total"] >= 29_000
    process.kill()
    lab.kill_station()
    lab.start().submit("--wait", *EACH)
    assert "Broker: " in (said := lab.run("samrm", "status").stdout) and "joined" not in said
    start_broker(lab)
    until(lambda: "joined as north" in lab.run("samrm", "status").stdout)
    assert lab.lines() == sorted(path.name for path in paths * 2)
    broker(lab, "stop")


def test_tickets_let_in_one_station_each_until_they_are_revoked(lab):
    address = free_address()
    write_broker(lab, keys=f'listen = "{address}"')
    write_broker(lab, "other")
    broker(lab, "invite", "north", "north.ticket")
    broker(lab, "invite", "north", "foreign.ticket", name="other")
    ticket = json.loads((lab / "north.ticket").read_text())
    (lab / "forged.ticket").write_text(json.dumps(ticket | {"token": "0" * 64}))
    start_broker(lab)

    def refusal(site, keys, store=STORE):
        return (
            site.configure(store=store, station=f'broker = "{address}"\n{keys}')
            .run("samrm", "station", "run", code=1)
            .stderr
        )

    assert "needs a ticket" in refusal(lab, "")
    assert "no valid ticket" in refusal(lab, 'ticket = "forged.ticket"')
    assert "is not the broker that wrote" in refusal(lab, 'ticket = "foreign.ticket"')
    assert "is not a ticket" in refusal(lab, 'ticket = "site.toml"')
    keys = f'ticket = "{lab / "north.ticket"}"'
    assert "uses 'wan', which no broker has; the nearest valid one is 'lan'" in refusal(
        lab, keys, STORE.replace("lan", "wan")
    )
    lab.configure(store=STORE, station=f'broker = "{address}"\n{keys}').start()
    with new_lab() as second:
        assert "another of that name" in refusal(second, keys)
    broker(lab, "revoke", "north")
    until(lambda: "no valid ticket" in lab.run("samrm", "status").stdout)
    assert ticket["token"] not in (lab / "site.log").read_text() + (lab / "station.log").read_text()


def test_a_link_of_the_parent_is_granted_through_the_site(lab):
    lab.files(10)
    write_broker(lab, "top", resources='[resources.wan]\nrate = "50kB/s"')
    write_broker(lab, keys='parent = "top"')
    for name in ("top", "site"):
        start_broker(lab, name)
    lab.configure(store='kind = "copy"\nuses = ["lan", "wan"]', station='broker = "site"').start().submit(
        "--wait", *EACH
    )
    assert used(lab, "top")["resources"]["wan"]["total"] >= 9_900


def test_uses_does_nothing_where_no_broker_is_named(lab):
    paths = lab.files(6, volumes=2)
    lab.configure(store=STORE).start().submit("--wait", *EACH)
    assert lab.lines() == [path.name for path in paths] and "Broker" not in lab.run("samrm", "status").stdout


def test_a_station_goes_on_as_its_broker_appears_and_comes_back_with_other_resources(lab):
    paths = lab.files(18, volumes=3)
    lab.configure(cached_files=4, store=STORE, station='broker = "site"\nname = "north"').start()
    lab.submit("--wait", *EACH)
    without_lan, swapped = (
        "[resources.drives]\ndrives = 1",
        '[resources.lan]\ndrives = 1\n[resources.drives]\nrate = "1MB/s"',
    )
    for resources, said in ((RESOURCES, "joined"), (without_lan, "'lan', which no broker has"), (swapped, "joined")):
        write_broker(lab, resources=resources)
        process = start_broker(lab)
        until(lambda said=said: said in lab.run("samrm", "status").stdout)
        if resources != RESOURCES:
            lab.submit("--wait", *EACH)
        found = used(lab)["resources"]
        process.kill()
        process.wait()
    assert lab.lines() == sorted(path.name for path in paths * 3)
    assert found["lan"]["total"] >= 3 and found["drives"]["total"] >= 13_000


def test_a_station_that_cannot_reach_the_library_gives_its_drive_back(lab):
    write_broker(lab)
    start_broker(lab)
    server = TapeRest(lab)
    (lab / "urls.csv").write_text(f"path,size,volume,checksum\n{server.root}/V0/f0000,1000,V0,\n")
    (path,) = lab.files(1, "vault")
    server.start().mark("V0/f0000", "dropped")
    store = f'[stores.far]\nkind = "tape_rest"\nroot = "{server.root}"\npoll = "0.2s"\nuses = ["drives"]'
    project = lab.configure(station='broker = "site"', extra=store).start().submit(*EACH, dataset="urls.csv")["project"]
    until(lambda: "stage" in server.calls() and used(lab)["resources"]["drives"]["volumes"] == ["V0"])
    server.stop()
    until(lambda: not used(lab)["resources"]["drives"]["volumes"])
    path.with_suffix(".dropped").unlink()
    server.start()
    assert lab.wait(project)["state"] == "complete"


def test_a_malformed_message_is_refused_and_harms_no_other_child(lab):
    write_broker(lab)
    start_broker(lab)

    def hello(name, version=1):
        return json.dumps({"version": version, "name": name, "id": name, "is_broker": False})

    async def refusal(session, *messages):
        async with session.ws_connect("http://broker/v1/permits") as child:
            for message in messages:
                await (child.send_bytes if isinstance(message, bytes) else child.send_str)(message)
            return "".join([json.loads(reply.data).get("refusal", "") async for reply in child])

    async def converse():
        async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(lab / "site/broker.sock"))) as session:
            good = await session.ws_connect("http://broker/v1/permits")
            await good.send_str(hello("good"))
            for messages, words in [
                (["hello"], "malformed"),
                ([hello("../x")], "malformed"),
                ([hello("x", version=0)], "version 0"),
                ([hello("x"), b"{}"], "malformed"),
                ([hello("x"), "[" * 5000], "malformed"),
                ([hello("x"), '{"seen":0,"up_to":[[[["lan"],[]],NaN]]}'], "malformed"),
                ([hello("x"), '{"seen":0,"cards":{"good":{}}}'], "only for itself"),
                ([hello("x"), json.dumps({"seen": 0, "cards": {"x": {"": "." * 20_000}}})], "too large"),
            ]:
                assert words in await refusal(session, *messages)
                await good.send_str('{"seen":0}')
            await good.send_str('{"seen":0,"up_to":[[[["lan"],[]],1000]]}')
            while "bytes" not in (grant := await good.receive_json()):
                pass
            return grant["bytes"][0][1]

    assert asyncio.run(converse()) == 1000
    assert "Traceback" not in (lab / "site.log").read_text()


@pytest.mark.parametrize("parents", [{"a": "a"}, {"a": "b", "b": "c", "c": "a"}], ids=["own parent", "ring"])
def test_a_cycle_of_brokers_is_refused(lab, parents):
    for name, parent in parents.items():
        write_broker(lab, name, f'parent = "{parent}"')
    processes = [start_broker(lab, name) for name in parents]
    until(lambda: any(process.poll() == 1 for process in processes))
    said = "".join((lab / f"{name}.log").read_text() for name in parents)
    assert "the brokers form a cycle" in said and "Traceback" not in said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[station]\nstate_dir = "x"', "not a broker's file"),
        ('[broker]\nstate_dir = "x"\n[resources.lan]', "give one of rate"),
        ('[broker]\nstate_dir = "x"\n[resources.lan]\nrate = "fast"', "'fast' is not a size"),
        ('[broker]\nstate_dir = "x"\nparent = "far:port"', "must be HOST:PORT"),
    ],
)
def test_a_bad_file_is_refused(lab, text, cause):
    (lab / "site.toml").write_text(text)
    assert cause in broker(lab, "run", code=1).stderr


def test_a_robot_and_its_drives_at_two_brokers_and_one_name_at_two_sites_are_refused(lab):
    write_broker(lab, "top", resources="[resources.robot]\nmounts_per_hour = 6")
    for name in ("site", "other"):
        write_broker(lab, name, 'parent = "top"')
    for name in ("top", "site", "other"):
        start_broker(lab, name)
    lab.configure(store=STORE.replace("lan", "robot"), station='broker = "site"')
    assert "different brokers" in lab.run("samrm", "station", "run", code=1).stderr
    lab.configure(store=STORE, station='broker = "site"\nname = "north"').start()
    with new_lab() as twin:
        twin.configure(store=STORE, station=f'broker = "{lab / "other"}"\nname = "north"')
        until(lambda: "of that name" in twin.run("timeout", 3, "samrm", "station", "run", code=None).stderr)


def test_a_drive_that_is_taken_back_does_not_wait_for_the_link(lab):
    """Urgent copies fill the link for minutes, so the bulk read on the only drive would get no byte."""
    write_broker(lab, resources='[resources.lan]\nrate = "200kB/s"\n[resources.drives]\ndrives = 1')
    start_broker(lab)
    lab.files(2, volumes=2)[0].write_bytes(bytes(100_000))
    for path in lab.files(2, "disk"):
        path.write_bytes(bytes(50_000_000))
    extra = '[stores.disk]\nkind = "copy"\nroot = "disk"\nuses = ["lan"]\n[modes.urgent]\npriority = 1'
    lab.configure(cached_files=400_000, store=STORE, station='broker = "site"', extra=extra).start()
    flood = lab.samrm("prestage", "disk", "--mode", "urgent")["project"]
    lab.samrm("prestage", "tape/V0")
    until(lambda: used(lab)["resources"]["drives"]["volumes"] == ["V0"])
    lab.samrm("prestage", "tape/V1", "--mode", "urgent", "--wait")
    assert lab.status(flood)["files"]["done"] == 0
