"""Several stations in one lab, on one emulated tape library's files, and a user's file that lists them."""

import contextlib
import signal

from tests.cluster.base import until
from tests.system.lab import FILE_BYTES


class Site:
    def __init__(self, lab):
        self.lab, self.processes, self.rules = lab, {}, {}
        (lab / "tape").mkdir(exist_ok=True)
        lab.env["SAMRM_CONFIG"] = str(lab / "site.toml")

    def add(
        self,
        name,
        rules="",
        cache=100 * FILE_BYTES,
        root="tape",
        batch='adapter = "local"',
        extra="",
        speedup=500,
        own="",
    ):
        (self.lab / name).mkdir()
        (self.lab / name / "station.toml").write_text(
            f'[station]\nstate_dir = "state"\n{own}\n[batch.farm]\n{batch}\npoll = "0.5s"\n'
            f'[cache]\npath = "cache"\nsize = {cache}\n'
            f'[stores.tape]\nkind = "emulated"\nroot = "../{root}"\nspeedup = {speedup}\n{extra}\n'
        )
        return self.rule(name, rules)

    def rule(self, name, rules):
        self.rules[name] = rules
        sections = (f'[stations.{n}]\nconfig = "{n}/station.toml"\n{text}\n' for n, text in self.rules.items())
        (self.lab / "site.toml").write_text("".join(sections))
        return self

    def start(self, *names):
        for name in names or self.rules:
            (self.lab / name / "state/station.sock").unlink(missing_ok=True)
            with (self.lab / name / "station.log").open("a") as log:
                self.processes[name] = self.lab.spawn("samrm", "station", "run", "--station", name, stderr=log)
        for name, process in self.processes.items():
            until(lambda n=name, p=process: p.poll() is not None or (self.lab / n / "state/station.sock").exists())
            assert process.poll() is None, (self.lab / name / "station.log").read_text()
        return self

    def stop(self, name):
        process = self.processes.pop(name)
        process.terminate()
        process.wait()

    @contextlib.contextmanager
    def hung(self, name):
        self.processes[name].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.processes[name].send_signal(signal.SIGCONT)

    def close(self):
        for name in list(self.processes):
            self.stop(name)
