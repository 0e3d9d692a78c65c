"""A storage server on loopback, in a lab's folder. Its tape is the lab's `vault`."""

import socket

from tests.cluster.base import until


class Server:
    section = ""  # what its store must be told beside its kind and root

    def __init__(self, lab):
        self.lab, self.process = lab, None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def start(self):
        with (self.lab / "server.log").open("a") as log:
            self.process = self.lab.spawn(*self.command(), stdout=log, stderr=log, **self.options())
        until(self._is_listening)
        return self

    def options(self):
        return {}

    def _is_listening(self):
        assert self.process.poll() is None, (self.lab / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()
