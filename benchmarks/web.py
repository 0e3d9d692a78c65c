"""Remote stores alone beside the native clients, by wall and CPU time. S3 needs minio in $SAMRM_TEST_TOOLS."""

import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import time
from functools import partial
from types import SimpleNamespace

from benchmarks.common import scratch
from samrm_bs.stores.base import Request
from tests.servers.s3 import BUCKET, Minio
from tests.servers.xrootd import Xrootd
from tests.system.lab import Lab
from tests.system.stores import configure, urls_of, with_store

SHAPES = {"2,000 files of 20 kB": (2000, 20_000), "8 files of 50 MB": (8, 50_000_000)}
PUBLIC = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject"], "Resource": [f"arn:aws:s3:::{BUCKET}/*"]}


def run() -> None:
    for shape, (count, size) in SHAPES.items():
        with scratch() as folder, contextlib.closing(Lab(folder)) as lab:
            folder.chmod(0o755)
            for path in (paths := lab.files(count, "vault")):
                path.write_bytes(os.urandom(1000) * (size // 1000))
            ways = ways_to_copy(lab, paths)
            rounds = [[timed(way) for way in ways.values()] for _ in range(3)]
            for name, times in zip(ways, zip(*rounds, strict=True), strict=True):
                wall, cpu = map(statistics.median, zip(*times, strict=True))
                print(f"{shape}, {name}: {wall:.2f} s, {cpu:.2f} s of CPU")


def ways_to_copy(lab, paths):
    xrootd, minio = Xrootd(lab, has_tape=False).start(), Minio(lab).start()
    minio.client.put_bucket_policy(Bucket=BUCKET, Policy=json.dumps({"Version": "2012-10-17", "Statement": [PUBLIC]}))
    http = SimpleNamespace(kind="http", root=f"{minio.endpoint}/{BUCKET}/data", section="")
    (lab / "for-xrdcp").write_text("".join(f"{url}\n" for url in urls_of(xrootd, paths)))
    (lab / "for-curl").write_text("".join(f"url={url}\n" for url in urls_of(http, paths)))

    def native(command, copies):
        subprocess.run(command.split(), cwd=copies, env=lab.env, check=True)

    def ours(server, copies):
        async def fetch_all(store):
            requests = (Request(url, str(copies / str(n)), None, 0) for n, url in enumerate(urls_of(server, paths)))
            await asyncio.gather(*map(store.fetch, requests))

        with_store(configure(lab, server), fetch_all)

    curl = "curl --fail --no-progress-meter --parallel --parallel-max 8 --remote-name-all --config"
    return {
        "xrdcp": partial(native, f"/usr/bin/xrdcp --silent --parallel 4 --infiles {lab / 'for-xrdcp'} ."),
        "xrootd": partial(ours, xrootd),
        "curl": partial(native, f"{curl} {lab / 'for-curl'}"),
        "http": partial(ours, http),
        "s3": partial(ours, minio),
    }


def timed(way) -> tuple[float, float]:
    with scratch() as copies:
        began, cpu = time.monotonic(), sum(os.times()[:4])
        way(copies)
        return time.monotonic() - began, sum(os.times()[:4]) - cpu
