"""Brokers, libraries and stations as processes, each in a network namespace of its own, on one bridge.

The broker `top` has the WAN. Each site has a broker, and a library named SITE-library. `archive` is a plain server.
"""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from samrm_bs import wire
from samrm_bs.broker.tickets import Register
from samrm_bs.client.transport import Connection
from samrm_bs.errors import StationDown
from tests.system.conftest import new_lab
from tests.system.lab import PROCESS, until

PORT = 8470
RULES = "[groups.big]\nshare = 3\n[groups.small]\nshare = 1\n[modes.urgent]\npriority = 1\n"
ARCHIVE = f"""
from aiohttp import web
app = web.Application()
app.router.add_static("/data", "archive")
web.run_app(app, port={PORT})
"""


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


class Federation(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.stations, self.processes, self._commands, self._addresses = {}, {}, {}, {}
        self._switch = self._namespace("switch")
        ip(f"-n {self._switch} link add wires up type bridge")
        self.lab = self.enter_context(new_lab())

    def _namespace(self, name):
        ip(f"netns add {(namespace := f'samrm-{name}-{os.getpid()}')}")
        self.callback(ip, f"netns delete {namespace}")
        return namespace

    def _add_host(self, name, lab, *command):
        host, address = self._namespace(name), f"10.98.0.{len(self._addresses) + 1}"
        ip(f"-n {self._switch} link add name {name} up master wires type veth peer eth0 netns {host}")
        ip(f"-n {host} addr add {address}/24 dev eth0", f"-n {host} link set eth0 up", f"-n {host} link set lo up")
        self._addresses[name], self._commands[name] = (
            f"{address}:{PORT}",
            (lab, ["ip", "netns", "exec", host, *command]),
        )

    def _joining(self, name, key, broker, is_broker):
        ticket = self.lab / f"{name}.ticket"
        ticket.write_text(wire.encode(Register(str(self.lab / broker)).invite(name, is_broker)))
        return f'{key} = "{self._addresses[broker]}"\nticket = "{ticket}"'

    def add_broker(self, name, resources, parent=None):
        """`resources` has each one's line by its name."""
        self._add_host(name, self.lab, "samrm", "broker", "run", "--config", f"{name}.toml")
        (self.lab / f"{name}.toml").write_text(
            f'[broker]\nstate_dir = "{name}"\nlisten = "{self._addresses[name]}"\n'
            f"{self._joining(name, 'parent', parent, True) if parent else ''}\n"
            + "".join(f"[resources.{resource}]\n{line}\n" for resource, line in resources.items())
        )

    def add_library(self, site, keys):
        name = f"{site}-library"
        self._add_host(name, self.lab, sys.executable, "-m", "samrm_bs.demo.library", f"{name}.toml", f"0.0.0.0:{PORT}")
        (self.lab / f"{name}.toml").write_text(f'root = "{name}"\n{keys}')

    def add_archive(self):
        (self.lab / "archive").mkdir()
        self._add_host("archive", self.lab, sys.executable, "-c", ARCHIVE)

    def add_station(self, name, broker, stores, cache):
        """`stores` has more keys for each store, by its server's name."""
        lab = self.stations[name] = self.enter_context(new_lab())
        self._add_host(name, lab, "samrm", "station", "run")
        sections = "".join(
            f'[stores.{server}]\nkind = "{"http" if server == "archive" else "tape_rest"}"\n'
            f'root = "http://{self._addresses[server]}/data"\n{keys}\n'
            for server, keys in stores.items()
        )
        joining = self._joining(name, "broker", broker, False) if broker else ""
        lab.configure(cached_files=cache // 1000, station=joining, extra=sections + RULES)

    def start(self, *names):
        for name in (names := names or self._commands):
            lab, command = self._commands[name]
            with (self.lab / f"{name}.log").open("a") as log:
                self.processes[name] = lab.spawn(*command, stdout=log, stderr=log)
            self.callback(self.processes[name].wait)
            self.callback(self.processes[name].kill)
        for name in names:
            until(lambda name=name: self._is_ready(name))

    def _is_ready(self, name):
        assert self.processes[name].poll() is None, self.log(name)
        if name == "archive" or name.endswith("-library"):
            return f":{PORT:04X} 00000000:0000 0A" in Path(f"/proc/{self.processes[name].pid}/net/tcp").read_text()
        with contextlib.suppress(StationDown):
            return not self.trouble(name)

    def trouble(self, name):
        """Return why a station or broker is without the broker above it."""
        if name in self.stations:
            above = Connection([], None, str(self.stations[name] / "state/station.sock")).call("GET", "/v1/projects")
        else:
            above = Connection([], None, str(self.lab / f"{name}/broker.sock")).call("GET", "/v1/broker")
        return (above.get("broker") or above.get("parent") or {}).get("trouble")

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def link(self, name, state):
        ip(f"-n {self._switch} link set dev {name} {state}")

    def log(self, name):
        return (self.lab / f"{name}.log").read_text()

    def narrow(self, name, rate):
        """Let a host send no more bytes a second than this, as a real wire would."""
        shape = f"qdisc add dev eth0 root tbf rate {int(rate)}bps burst 256k latency 20ms"
        subprocess.run(["tc", "-n", f"samrm-{name}-{os.getpid()}", *shape.split()], check=True)

    def received(self, name):
        return self._interface(name)[0]

    def sent(self, name):
        return self._interface(name)[8]

    def _interface(self, name):
        counters = Path(f"/proc/{self.processes[name].pid}/net/dev").read_text().partition("eth0:")[2]
        return list(map(int, counters.partition("\n")[0].split()))

    def files(self, server, prefix, count, size, volumes=1):
        """Write files that begin with their own names, and return their lines for a dataset."""
        lines = []
        for n in range(count):
            volume, name = f"{prefix}V{n % volumes}", f"{prefix}{n:05}"
            (self.lab / server / volume).mkdir(parents=True, exist_ok=True)
            with (self.lab / server / volume / name).open("w") as file:
                print(name, file=file)
                file.truncate(size)
            url = f"http://{self._addresses[server]}/data/{volume}/{name}"
            lines.append(f"{url},{size},{'' if server == 'archive' else volume},{n}\n")
        return lines

    def submit(self, station, lines, *options, program=PROCESS):
        lab = self.stations[station]
        (dataset := lab / f"{len(list(lab.folder.glob('*.csv')))}.csv").write_text(
            "path,size,volume,position\n" + "".join(lines)
        )
        return lab.submit(*options, "--each", "--", "sh", "-c", program, "sh", "{}", dataset=dataset)["project"]

    def submit_all(self, work, **keys):
        """`work` has each station's lines and options. Return each one's project."""
        with ThreadPoolExecutor() as pool:
            return dict(zip(work, pool.map(lambda name: self.submit(name, *work[name], **keys), work), strict=True))
