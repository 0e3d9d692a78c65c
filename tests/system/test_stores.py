"""Stores whose files are named by URL, and the site's own bulk commands."""

import re
import shutil
import subprocess
import time
import urllib.request
import zlib

import pytest

from tests.servers.tape_rest import TapeRest
from tests.servers.xrootd import Xrootd
from tests.system.lab import FILE_BYTES, PROCESS, until

SERVERS = pytest.mark.parametrize("kind", [Xrootd, TapeRest])
GFAL2 = """
import sys, time, gfal2
context, urls = gfal2.creat_context(), sys.argv[1:]
_, request = context.bring_online(urls, 600, 60, True)
while any(error and error.code == 11 for error in context.bring_online_poll(urls, request)):
    time.sleep(0.1)
print([error and error.message for error in context.bring_online_poll(urls, request)])
print([context.getxattr(url, "user.status") for url in urls[:1]])
print(len(context.open(urls[0], "r").read(5000)), context.release(urls[:1], request))
"""


def serve(lab, kind, files, section="", cached_files=10, store_kind=None, **behaviour):
    """Put files on a server's tape, list their URLs in urls.txt, and start a station for it."""
    paths = lab.files(files, "vault", volumes=3)
    server = kind(lab, **behaviour).start()
    urls = [f"{server.root}/{path.parent.name}/{path.name}" for path in paths]
    (lab / "urls.txt").write_text("".join(f"{url}\n" for url in urls))
    store = f'[stores.far]\nkind = "{store_kind or kind.kind}"\nroot = "{server.root}"\npoll = "0.3s"\n{section}'
    lab.configure(cached_files=cached_files, extra=store).start()
    return server, paths, urls


def each(lab, *options, dataset="urls.txt", code=0):
    return lab.submit(*options, "--each", "--", lab.script("process", PROCESS), "{}", dataset=dataset, code=code)


def test_gfal2_can_use_our_tape_rest_server(lab):
    (path,) = lab.files(1, "vault")
    server = TapeRest(lab).start()
    shutil.copytree("/etc/gfal2.d", lab / "gfal2")
    for conf in (lab / "gfal2").glob("bdii.conf"):
        conf.unlink()
    (lab / "gfal2/bdii.conf").write_text("[BDII]\nENABLED=false\n")
    (lab / "gfal2/http_plugin.conf").write_text("[HTTP PLUGIN]\nRETRIEVE_BEARER_TOKEN=false\n")
    urls = [f"{server.root}/V0/{name}" for name in (path.name, "missing")]
    ran = lab.run("/usr/bin/python3", "-c", GFAL2, *urls, env=lab.env | {"GFAL_CONFIG_DIR": str(lab / "gfal2")})
    polled, status, read = ran.stdout.splitlines()
    assert polled.startswith("[None, ") and "No such file" in polled
    assert status == "['ONLINE_AND_NEARLINE']"
    assert (read, server.pinned()) == (f"{FILE_BYTES} [None]", [])


@SERVERS
def test_five_times_the_cache_with_a_restart_of_the_store(slurm_lab, kind):
    lab = slurm_lab
    server, paths, urls = serve(lab, kind, 400, cached_files=80)
    sums = (f"adler32:{zlib.adler32(path.read_bytes()):x}" for path in paths)
    (lab / "urls.csv").write_text("path,checksum\n" + "".join(f"{u},{s}\n" for u, s in zip(urls, sums, strict=True)))
    project = each(lab, "--jobs", 4, "--attempts", 1, dataset="urls.csv")["project"]
    until(lambda: len(lab.lines()) > 20)
    server.stop()
    until(lambda: "The store far is down" in lab.why(project))
    server.start()
    lab.wait(project)
    assert lab.lines() == [path.name for path in paths]
    assert server.calls().count("stage") < len(paths) / 4


@SERVERS
def test_a_dropped_recall_is_named_while_the_rest_go_on_and_pins_are_released(lab, kind):
    """Pitfall 14: after a read error on tape, a request stays "running" with no recall behind it."""
    server, paths, _ = serve(lab, kind, 6, 'deadline = "3s"')
    server.mark("V0/f0000", "dropped")
    (failure,) = each(lab, "--wait", code=1)["failures"]
    assert failure["path"].endswith("/f0000") and "far" in failure["error"] and "not done within" in failure["error"]
    assert lab.lines() == [path.name for path in paths[1:]]
    if kind is TapeRest:  # XRootD's plug-in may drop a request to evict
        until(lambda: not server.pinned())


@SERVERS
def test_bad_input_names_the_store_the_file_and_the_cause(lab, kind):
    server, _, urls = serve(lab, kind, 1)

    def refusal(row):
        (lab / "bad.csv").write_text(f"path,size\n{row}\n")
        return lab.run("sam-submit", "--dataset", "bad.csv", "--each", "--", "true", code=1).stderr

    missing = refusal(f"{server.root}/nothing")
    assert all(
        word in missing.lower() for word in ("store far", "/nothing", "no such file" if kind is Xrootd else "404")
    )
    assert "the dataset says 7" in refusal(f"{urls[0]},7")
    assert "lies in no store" in refusal(f"{server.root}/../etc/passwd")
    assert "secret" not in refusal(f"{urls[0]}?authz=secret")
    server.stop()
    assert "store far" in refusal(urls[0])


def test_a_plain_xrootd_server_and_files_that_are_cached_once(lab):
    _, paths, _ = serve(lab, Xrootd, 5, has_tape=False)
    for _ in range(2):
        each(lab, "--wait")
    assert lab.lines() == sorted(path.name for path in paths * 2)
    assert lab.samrm("status")["stores"]["far"]["reads"] == 5


def test_a_copy_that_contradicts_the_servers_digest_reaches_no_job(lab):
    _, paths, _ = serve(lab, TapeRest, 2, tells_on_disk=True)
    paths[0].with_suffix(".corrupt").touch()
    (failure,) = each(lab, "--wait", code=1)["failures"]
    assert ("checksum" in failure["error"], lab.lines()) == (True, [paths[1].name])


def test_an_expired_token_costs_no_attempt_and_is_never_shown(lab):
    for name in ("valid", "token"):
        (lab / name).write_text("first-secret")
    serve(lab, TapeRest, 3, 'token_file = "token"', needs_token=True)
    project = lab.submit("--hold", "--attempts", 1, "--each", "--", "env", dataset="urls.txt")["project"]
    (lab / "valid").write_text("second-secret")
    lab.samrm("resume", project)
    why = until(lambda: (said := lab.why(project)) and "may have expired" in said and said)
    (lab / "token").write_text("second-secret\n")
    lab.wait(project)
    assert "-secret" not in why + (lab / "station.log").read_text() + lab.run("samrm", "logs", project).stdout


def test_a_redirect_takes_no_token_to_another_server(lab):
    (lab / "token").write_text("secret")
    lab.files(1, "vault")
    pool = TapeRest(lab, has_tape=False).start()
    door, paths, _ = serve(lab, TapeRest, 2, 'token_file = "token"', store_kind="http", redirects_to=pool.root)
    each(lab, "--wait")
    assert lab.lines() == [path.name for path in paths]
    assert set(lab.lines("tokens")) == {f"{door.port} Bearer secret", f"{pool.port} None"}


def test_streamed_files_stay_pinned_until_they_are_used_also_across_a_restart(lab):
    """Pitfall 13: a pin is shorter than the wait for the job, so the file leaves the disk before it is used."""
    server, _, urls = serve(lab, TapeRest, 1, 'stream = true\npin = "2s"')
    script = lab.script("read", 'echo "$1" > given; while [ ! -e go ]; do sleep 0.1; done')
    project = lab.submit("--each", script, "{}", dataset="urls.txt")["project"]
    assert until(lambda: lab.lines("given")) == urls
    lab.kill_station()
    lab.start()
    time.sleep(4)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(urls[0]) as answer:
        assert len(answer.read()) == FILE_BYTES
    (lab / "go").touch()
    lab.wait(project)
    assert server.calls().count("release") >= 2


def test_list_commands_with_a_hint_file_an_outage_and_a_bad_file(lab):
    stage = lab.script("stage", '[ -e down ] && exit 75; echo $# >> batches; for f; do touch "$f.on"; done')
    query = lab.script(
        "query", 'for f; do case $f in *f0007) printf "%s\\tbad tape\\n" "$f";; *) echo "$f";; esac; done'
    )
    commands = {"stage": stage, "query": query, "release": lab.script("release", 'for f; do rm "$f.on"; done')}
    keys = "".join(f'{key} = ["{lab / path}", "{{sources}}"]\n' for key, path in commands.items())
    paths = lab.files(120, volumes=2)
    lab.configure(cached_files=200, store=f'kind = "command"\n{keys}batch = 25\nhints = "files.csv"').start()
    (lab / "down").touch()
    project = each(lab, dataset="files.txt")["project"]
    until(lambda: "is down" in lab.why(project))
    assert "From tape V" in lab.why(project)
    (lab / "down").unlink()
    (failure,) = lab.wait(project, code=1)["failures"]
    assert (failure["path"], "bad tape" in failure["error"]) == (str(paths[7]), True)
    assert max(map(int, lab.lines("batches"))) <= 25 and len(lab.lines("batches")) < 24


def test_a_full_disk_costs_no_attempt(lab):
    (lab / "cache").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", lab / "cache"], check=True)
    try:
        serve(lab, TapeRest, 4)
        lab.run("sh", "-c", "cat /dev/zero > cache/filler", code=1)
        project = each(lab, "--attempts", 1)["project"]
        # A copy is refused, or the station has measured the disk before that.
        until(lambda: re.search("No space left on device|the cache's disk is full", lab.why(project)))
        time.sleep(2)
        (lab / "cache/filler").unlink()
        assert lab.wait(project)["files"]["done"] == 4
    finally:
        subprocess.run(["umount", "--lazy", lab / "cache"], check=True)


def test_a_stores_own_full_disk_is_not_the_caches(lab):
    lab.files(1)
    fetch = lab.script("fetch", 'echo "pool 7: Disk quota exceeded" >&2; exit 1')
    lab.configure(store=f'kind = "command"\nfetch = ["{lab / fetch}", "{{source}}", "{{dest}}"]').start()
    (failure,) = each(lab, "--wait", dataset="files.txt", code=1)["failures"]
    assert "pool 7" in failure["error"]


def test_a_list_command_that_hangs_on_one_file_lets_the_rest_through(lab):
    paths = lab.files(4, volumes=1)
    stage = lab.script("stage", 'case "$*" in *f0001*) sleep 100;; esac')
    lab.configure(store=f'kind = "command"\nstage = ["{lab / stage}", "{{sources}}"]\ndeadline = "2s"').start()
    (failure,) = each(lab, "--wait", dataset="files.txt", code=1)["failures"]
    assert (failure["path"], len(lab.lines())) == (str(paths[1]), 3)


def test_xrootd_gives_no_meaning_to_a_files_name(lab):
    server, _, _ = serve(lab, Xrootd, 1, "prepare = false", has_tape=False)
    (lab / "private").write_text("secret".ljust(FILE_BYTES))
    link = f'<file name="x"><url priority="1">file://localhost{lab / "private"}</url></file>'
    text = f'<?xml version="1.0"?><metalink xmlns="urn:ietf:params:xml:ns:metalink">{link}</metalink>'.ljust(FILE_BYTES)
    (server.folder / "data/a.meta4").write_text(text)
    rows = "".join(f"{server.root}/{name},{FILE_BYTES}\n" for name in ("a.meta4", "connections"))
    (lab / "odd.csv").write_text(f"path,size\n{rows}")
    (failure,) = lab.submit("--wait", "--each", "--", "cp", "{}", "got", dataset="odd.csv", code=1)["failures"]
    assert ("no such file" in failure["error"], (lab / "got").read_text()) == (True, text)


def test_recovery_takes_a_remote_file_as_it_is_now(lab):
    _, (path,), _ = serve(lab, TapeRest, 1)
    project = lab.submit("--wait", "--each", "--", "grep", "mended", "{}", dataset="urls.txt", code=1)["project"]
    path.write_text("mended\n")
    lab.samrm("recover", project)
    assert lab.wait(project)["files"]["done"] == 1


def test_a_copy_that_always_breaks_off_is_named_at_its_deadline(lab):
    _, paths, _ = serve(lab, TapeRest, 1, 'deadline = "1s"')
    paths[0].with_suffix(".unavailable").touch()
    (failure,) = each(lab, "--wait", code=1)["failures"]
    assert "503" in failure["error"]


def test_a_missing_file_is_not_streamed(lab):
    server, _, _ = serve(lab, TapeRest, 1, "stream = true", store_kind="http", has_tape=False)
    (lab / "missing.csv").write_text(f"path,size\n{server.root}/missing,5\n")
    (failure,) = lab.submit("--wait", "--each", "--", "true", dataset="missing.csv", code=1)["failures"]
    assert "404" in failure["error"]
