"""A broker and its stations, as processes."""

import json
import socket

import pytest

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
