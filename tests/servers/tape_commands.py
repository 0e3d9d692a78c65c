"""Tape systems that cannot run here, each as stand-ins for its commands, whose tape is the lab's `vault`.

Each folder of the vault is a volume, and its files lie in the order of their names. Beside a file of the vault, an
empty one with the suffix .unreadable, .corrupt or .stalled injects that fault.
"""

import json
import os
import shlex
import sys
import zlib
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")


class StandIn:
    kind: str
    programs: tuple[str, ...]

    def __init__(self, lab):
        """Puts the commands on the lab's PATH. A store in the test's own process needs `bin` on that one's."""
        self.lab, self.bin, self.root = lab, lab / "tape-bin", str(lab / "namespace")
        self.bin.mkdir(exist_ok=True)
        for name in self.programs:
            words = [sys.executable, "-BES", PROGRAMS / f"{name}.py", lab.folder]
            lab.script(f"tape-bin/{name}", f'exec {shlex.join(map(str, words))} "$@"')
        lab.env["PATH"] = f"{self.bin}:{lab.env['PATH']}"
        for folder, _, names in os.walk(lab / "vault"):
            for position, name in enumerate(sorted(names), start=1):
                self.enter(Path(folder, name), position)

    def section(self, name="remote"):
        """More keys may be appended."""
        return f'[stores.{name}]\nkind = "{self.kind}"\nroot = "{self.root}"\n{self.keys()}\n'

    def source(self, path):
        return f"{self.root}/{path.relative_to(self.lab / 'vault')}"

    def enter(self, path, position):
        """Give a file of the vault its name in the namespace, with no data behind it."""
        stub = Path(self.source(path))
        stub.parent.mkdir(parents=True, exist_ok=True)
        stub.write_bytes(b"")
        os.truncate(stub, path.stat().st_size)

    def start(self):
        (self.lab / "down").unlink(missing_ok=True)
        return self

    def stop(self):
        (self.lab / "down").touch()

    def calls(self):
        """Return the words of each call so far."""
        log = self.lab / "tape-calls"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


class Enstore(StandIn):
    kind, programs = "enstore", ("encp",)

    def keys(self):
        return f'encp = ["{self.bin}/encp"]'

    def enter(self, path, position, seed=None, cookie=None):
        super().enter(path, position)
        data = path.read_bytes()
        crc = zlib.adler32(data, position % 2 if seed is None else seed)
        place = [path.parent.name, cookie or f"0000_000000000_{position:07}", len(data)]
        lines = [*place, "family", self.source(path), "", "0000AB", "", "CDMS170000000000000", "mover:/dev/nst0", crc]
        self.layer(path).write_text("".join(f"{line}\n" for line in lines), errors="surrogateescape")

    def layer(self, path):
        return Path(self.source(path)).with_name(f".(use)(4)({path.name})")


class Hpss(StandIn):
    kind, programs = "hpss", ("hsi",)

    def __init__(self, lab):
        super().__init__(lab)
        self.root = "hpss://archive//data"

    def keys(self):
        return f'hsi = ["{self.bin}/hsi"]'

    def enter(self, path, position):
        """HPSS is not mounted."""


class Lustre(StandIn):
    kind, programs = "hsm", ("lfs",)

    def keys(self):
        return 'system = "lustre"\npoll = "0.3s"'

    def flag(self, path):
        """Return the file that exists while this one has the flag norelease."""
        return path.with_name(f"{path.name}.norelease")

    def pinned(self):
        return sorted(flag.with_suffix("") for flag in (self.lab / "vault").rglob("*.norelease"))


class Dmf(StandIn):
    kind, programs = "hsm", ("dmget", "dmattr")

    def keys(self):
        return 'system = "dmf"\npoll = "0.3s"'
