"""A real XRootD server, whose tape is a script. A file that is not online is a stub that nobody may read."""

import shutil
from pathlib import Path

from tests.servers.base import Server


class Xrootd(Server):
    kind = "xrootd"

    def __init__(self, lab, has_tape=True, more=""):
        super().__init__(lab)
        self.root = f"root://127.0.0.1:{self.port}//data"
        self.folder = lab / "xrootd"
        shutil.copytree(lab / "vault", self.folder / "data")
        script = shutil.copy(Path(__file__).with_name("xrootd_tape.sh"), self.folder)
        tape = f"ofs.preplib libXrdOfsPrepGPI.so -admit stage,query,evict,cancel -run {script}\n" * has_tape
        settings = (
            f"all.export /data\noss.localroot {self.folder}\nall.adminpath {self.folder}\nall.pidpath {self.folder}\n"
        )
        (self.folder / "conf").write_text(f"xrd.port {self.port}\n{settings}{tape}{more}")
        for path in [self.folder, *self.folder.rglob("*")]:
            shutil.chown(path, "nobody")
            if has_tape and path.is_file() and path.is_relative_to(self.folder / "data"):
                path.chmod(0)

    def command(self):
        return ["xrootd", "-c", self.folder / "conf", "-I", "v4"]

    def options(self):
        return {"user": "nobody", "group": "nogroup", "extra_groups": []}

    def calls(self):
        return self.lab.lines("xrootd/calls")

    def priorities(self):
        return self.lab.lines("xrootd/priorities")

    def mark(self, name, fault):
        (self.folder / f"data/{name}.{fault}").touch()

    def pinned(self):
        return [path for path in (self.folder / "data").rglob("f*") if path.stat().st_mode & 0o400]
