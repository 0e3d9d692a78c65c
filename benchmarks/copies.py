"""The whole way of a dataset into a real station's cache, beside `cp` and `xrdcp`, and the station's replies meanwhile.

ROUNDS sets the number of rounds, and ONLY a pattern for the cases to run.
"""

import contextlib
import os
import re
import resource
import shutil
import statistics
import subprocess
import time
import zlib
from collections import defaultdict

import psutil
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from benchmarks.common import scratch
from samrm_bs import places
from samrm_bs.client.transport import Connection
from samrm_bs.quantities import format_size
from tests.servers.xrootd import Xrootd
from tests.system.lab import FILE_BYTES, Lab

CASES = [("cp", 8, 250_000_000), ("xrdcp", 8, 250_000_000), ("cp", 20_000, 20_000), ("xrdcp", 4_000, 20_000)]
ROUNDS, ASKED_EVERY_SECONDS = int(os.environ.get("ROUNDS", 5)), 0.02


def run() -> None:
    for peer, count, size in CASES:
        name = f"{peer}, {count:,} of {format_size(size)}"
        if not re.search(os.environ.get("ONLY", ""), name):
            continue
        with scratch() as folder, contextlib.closing(Lab(folder)) as lab:
            folder.chmod(0o755)
            content = os.urandom(size)
            for path in (paths := lab.files(count, "vault")):
                path.write_bytes(content)
            report(name, Case(lab, peer, [path.name for path in paths], count * size, zlib.adler32(content)))


class Case:
    """Every run begins with the sources out of the page cache, as a store's are, and with nothing left to flush."""

    def __init__(self, lab: Lab, peer: str, names: list[str], size: int, checksum: int) -> None:
        self.lab, self.peer, self.replies = lab, peer, []
        if peer == "cp":
            root, self.sources, kind = lab / "vault", lab / "vault/V0", 'kind = "copy"'
            self.command = ["cp", "-r", self.sources]
        else:
            server = Xrootd(lab, has_tape=False).start()
            root, self.sources, kind = server.root, server.folder / "data/V0", 'kind = "xrootd"\nprepare = false'
            self.command = ["xrdcp", "-s", "--parallel", "4", "-I", lab / "plain.txt"]
        lab.configure(cached_files=2 * size // FILE_BYTES, extra=f'[stores.far]\n{kind}\nroot = "{root}"')
        (lab / "plain.txt").write_text("".join(f"{root}/V0/{name}\n" for name in names))
        rows = (f"{root}/V0/{name},adler32:{checksum:x}\n" for name in names)
        (lab / "checked.csv").write_text("path,checksum\n" + "".join(rows))
        self.size = size

    # xrdcp --parallel has been seen not to end on many small files.
    @retry(retry=retry_if_exception_type(subprocess.TimeoutExpired), stop=stop_after_attempt(3), reraise=True)
    def native(self) -> dict[str, tuple[float, float]]:
        with scratch() as copies:
            self._settle()
            began, cpu = time.monotonic(), children_cpu()
            subprocess.run([*self.command, copies], check=True, timeout=60, stdout=subprocess.PIPE)
            plain = (time.monotonic() - began, children_cpu() - cpu)
            subprocess.run(["sync", "--file-system", copies], check=True)
            return {"peer": plain, "peer and sync": (time.monotonic() - began, children_cpu() - cpu)}

    def ours(self, dataset: str) -> tuple[float, float]:
        lab = self.lab.start()
        station, asking = psutil.Process(lab.station.pid), Connection([], None, str(lab / "state" / places.SOCKET))
        self._settle()
        began, cpu = time.monotonic(), children_cpu() + family_cpu(station)
        prestage = lab.spawn(
            "samrm", "prestage", dataset, "--wait", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while prestage.poll() is None:
            asked = time.monotonic()
            asking.call("GET", "/v1/projects")
            self.replies.append(time.monotonic() - asked)
            time.sleep(ASKED_EVERY_SECONDS)
        taken = (time.monotonic() - began, children_cpu() + family_cpu(station) - cpu)
        asking.close()
        cached = sum(path.stat().st_size for path in (lab / "cache").rglob("f[0-9]*") if "incoming" not in path.parts)
        assert (prestage.returncode, cached) == (0, self.size)
        lab.station.terminate()
        lab.station.wait()
        for name in ("cache", "state"):
            shutil.rmtree(lab / name)
        return taken

    def _settle(self) -> None:
        os.sync()
        for path in self.sources.iterdir():
            with path.open("rb") as source:
                os.posix_fadvise(source.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def report(name: str, case: Case) -> None:
    runs = defaultdict(list)
    for _ in range(ROUNDS):
        ours = {"station": case.ours("plain.txt"), "station with adler32": case.ours("checked.csv")}
        for way, taken in (case.native() | ours).items():
            runs[way].append(taken)
    seconds = {way: statistics.median(wall for wall, _ in taken) for way, taken in runs.items()}
    print(f"{name}: the median of {ROUNDS} rounds")
    for way, taken in runs.items():
        walls, cpus = zip(*taken, strict=True)
        shares = "".join(f", {seconds[p] / seconds[way]:.0%} of {p}" for p in runs if "peer" in p and "peer" not in way)
        spread = f"{min(walls):.2f} to {max(walls):.2f}"
        line = f"{way}: {seconds[way]:.2f} s ({spread}), CPU {statistics.median(cpus):.2f} s{shares}"
        print(" ", line.replace("peer", case.peer))
    replies = sorted(1000 * reply for reply in case.replies)
    median, high = (replies[int(part * len(replies))] for part in (0.5, 0.99))
    print(f"  replies: median {median:.1f} ms, 99% within {high:.0f} ms, worst {replies[-1]:.0f} ms", flush=True)


def children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def family_cpu(process: psutil.Process) -> float:
    return sum(sum(member.cpu_times()[:4]) for member in (process, *process.children(recursive=True)))
