"""S3 on MinIO. Restores run on moto's server, since MinIO refuses no read of an archived object."""

import asyncio
import random

import pytest

from samrm_bs.stores.base import Request
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.s3_client import S3Client
from tests.servers.s3 import BUCKET, KEY, SECRET, Minio, Moto
from tests.system.lab import PROCESS, until
from tests.system.stores import configure, content, urls_of, with_store

ODD_NAMES = ["a b", "a+b", "a%20b", "what?x=1&y", "#1", "größe/日本", 'it\'s "so"', "<&>", "a\\b", "~$(x);*", "a:b=c@d"]
conda_forge = pytest.mark.conda_forge


def serve(lab, kind, files, section=""):
    paths = lab.files(files, "vault")
    server = kind(lab).start()
    configure(lab, server, section)
    return server, paths, urls_of(server, paths)


@conda_forge
def test_a_project_rides_out_a_restart_and_a_renewal_and_shows_no_secret(lab):
    server, paths, urls = serve(lab, Minio, 30)
    urls += [server.put(name, f"{name.rpartition('/')[2]}\n".encode()) for name in ODD_NAMES]
    (lab / "urls.txt").write_text("".join(f"{url}\n" for url in urls))
    lab.start()
    program = lab.script("process", "env; " + PROCESS.replace("echo", "/bin/echo"))
    project = lab.submit("--hold", "--attempts", 1, "--each", "--", program, "{}", dataset="urls.txt")["project"]
    server.stop()
    lab.samrm("resume", project)
    until(lambda: "The store far is down" in lab.why(project))
    server.write_credentials(KEY, "stale-secret")
    server.start()
    why = until(lambda: (said := lab.why(project)) and "credentials is wrong or has expired" in said and said)
    server.write_credentials(KEY, SECRET)
    lab.wait(project)
    assert lab.lines() == sorted([path.name for path in paths] + [name.rpartition("/")[2] for name in ODD_NAMES])
    assert "-secret" not in why + (lab / "station.log").read_text() + lab.run("samrm", "logs", project).stdout


@conda_forge
def test_many_objects_are_listed_and_few_are_asked_for_with_the_same_result(lab):
    server, _, urls = serve(lab, Minio, 40)
    urls += [server.put(name, b"odd") for name in ODD_NAMES]
    temporary = server.client_of("sts").assume_role(RoleArn="arn:x:y:z:0:role/any", RoleSessionName="test")
    server.write_credentials(*map(temporary["Credentials"].get, ("AccessKeyId", "SecretAccessKey", "SessionToken")))

    async def work(store):
        listed = await store.inspect([*urls, f"{server.root}/V0/missing"])
        assert (store.counters()["listings"], store.counters()["heads"]) == (1, 1)
        assert "404" in str(listed.pop(f"{server.root}/V0/missing"))
        assert listed == {url: (await store.inspect([url]))[url] for url in urls}
        assert await content(lab, store, urls[-1]) == b"odd"
        server.put("V0/f0000", b"x" * listed[urls[0]].size)
        assert (await store.inspect(urls))[urls[0]].stamp != listed[urls[0]].stamp

    with_store(lab, work)


@conda_forge
def test_a_copy_is_one_version_whole_while_the_object_is_rewritten(lab):
    server, _, _ = serve(lab, Minio, 0)
    versions = [random.Random(seed).randbytes(6 << 20) for seed in range(2)]
    url = server.put("busy", versions[0])
    upload = {"Bucket": BUCKET, "Key": "data/parts"}
    upload["UploadId"] = server.client.create_multipart_upload(**upload, ChecksumAlgorithm="CRC32")["UploadId"]
    sent = [server.client.upload_part(**upload, PartNumber=n + 1, Body=versions[n]) for n in range(2)]
    parts = [{"PartNumber": n + 1} | {key: sent[n][key] for key in ("ETag", "ChecksumCRC32")} for n in range(2)]
    server.client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})

    async def work(store):
        assert await content(lab, store, f"{server.root}/parts") == b"".join(versions)
        for turn in range(6):
            rewriting = asyncio.to_thread(server.put, "busy", versions[1 - turn % 2])
            copy, _ = await asyncio.gather(content(lab, store, url), rewriting)
            assert copy in versions

    with_store(lab, work)


@conda_forge
def test_a_damaged_copy_and_each_fault_of_the_section_are_named(lab, monkeypatch):
    server, _, (url,) = serve(lab, Minio, 1)

    async def damaging(response, dest, meter):
        with open(dest, "wb") as file:
            file.write((await response.read())[::-1])

    monkeypatch.setattr("samrm_bs.stores.s3.save", damaging)
    with pytest.raises(FetchError, match="but the server says crc32:"):
        with_store(lab, lambda store: content(lab, store, url))
    for text in (f"aws_secret_access_key = {SECRET}", f"[default]\n{SECRET}", "[other]"):
        (lab / "credentials").write_text(text)
        with pytest.raises(StoreDown, match=r"credentials has no \[default\] with aws_access_key_id and \w+$"):
            with_store(lab, lambda store: store.inspect([url]))

    for name, value in {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}.items():
        monkeypatch.setenv(name, value)
    server.section = f'endpoint = "{server.endpoint}"'
    configure(lab, server)
    with monkeypatch.context() as patch:
        patch.setenv("AWS_PROFILE", "absent")
        assert "has no credentials_file" in str(with_store(lab, lambda store: store.inspect([url]))[url])
    configure(lab, server, "ambient_credentials = true")
    assert with_store(lab, lambda store: store.online([url])) == {url: True}


def test_archived_objects_are_restored_once_at_their_modes_tier(lab, monkeypatch):
    server, paths, (cold, urgent) = serve(lab, Moto, 2, 'days = 4\npriorities = { rush = "Expedited" }')
    deep, warm = server.put("deep", b"deep", StorageClass="DEEP_ARCHIVE"), server.put("warm", b"warm")
    restores, call = [], S3Client.call

    def noting(client, operation, **arguments):
        if terms := arguments.get("RestoreRequest"):
            restores.append((arguments["Key"], terms["Days"], terms["GlacierJobParameters"]["Tier"]))
        return call(client, operation, **arguments)

    monkeypatch.setattr(S3Client, "call", noting)

    async def work(store):
        assert await store.online([cold, deep, warm]) == {cold: False, deep: False, warm: True}
        modes = {cold: ("analysis", 0), urgent: ("online", 9), deep: ("rush", 0), warm: ("rush", 0)}
        copies = await asyncio.gather(*(content(lab, store, url, store.priority(*modes[url])) for url in modes))
        assert copies == [paths[0].read_bytes(), paths[1].read_bytes(), b"deep", b"warm"]
        assert await store.online([cold, deep]) == {cold: True, deep: True}
        await content(lab, store, cold)
        assert sorted(restores) == [
            ("data/V0/f0000", 4, "Bulk"),
            ("data/V0/f0001", 4, "Standard"),
            ("data/deep", 4, "Standard"),
        ]

        async def copy_after_a_replacement(request):
            if not replaced:
                replaced.append(server.put("V0/f0000", b"new", StorageClass="GLACIER"))
            await store.copy(request)

        replaced = []
        await store.fetch(Request(cold, str(lab / "new"), None, 0), copy_after_a_replacement)
        assert ((lab / "new").read_bytes(), len(restores)) == (b"new", 4)

    with_store(lab, work)

    async def streaming(store):
        await store.fetch(Request(deep, None, None, 0))
        assert restores[4:] == [("data/deep", 2, "Bulk")]

    configure(lab, server, "stream = true")
    with_store(lab, streaming)
