"""SAM's web API through `samrm sam`: projects and consumers that sam-submit did not start."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap

from tests.system import sam_clients
from tests.system.lab import until

OPENING = """import sys
sys.path.insert(0, '.')
from sam_clients import *
def consume(sam, process, skips=()):
    for url in sam.files(process):
        skipped = os.path.basename(url) in skips
        skipped or work(url)
        assert sam.update(process, url, "skipped" if skipped else "consumed") == 200
"""
CONSUME_ALL = "sam = Ifdh('P'); consume(sam, sam.establish())"
# Consumes one file and holds the next, until it is let go.
STALL = """
    sam = Ifdh('P')
    process = sam.establish()
    sam.update(process, sam.next(process))
    url = sam.next(process)
    note(url, "holding")
    wait_for("go")
"""


def command(lab, *parts, options=()):
    shutil.copy(sam_clients.__file__, lab.folder)
    return [
        "samrm",
        "sam",
        *options,
        "--",
        sys.executable,
        "-S",
        "-c",
        OPENING + "\n".join(map(textwrap.dedent, parts)),
    ]


def sam(lab, *parts, options=(), **keywords):
    return lab.run(*command(lab, *parts, options=options), **keywords)


def defined(lab, count, **settings):
    lab.configure(**settings).start()
    paths = lab.files(count, volumes=2)
    lab.run("samrm", "dataset", "define", "all", "files.csv")
    return [path.name for path in paths]


def started(lab, count, **settings):
    names = defined(lab, count, **settings)
    sam(lab, "Ifdh('P', defname='all')")
    return names


def stalled(lab, *after, options=()):
    gateway = lab.spawn(*command(lab, STALL, *after, options=options), stderr=subprocess.PIPE, start_new_session=True)
    until(lambda: lab.lines("holding"))
    return gateway


def as_on_a_worker(lab):
    """Leave only the network, and take away the token that another user could not read."""
    address = json.loads((lab / "state/address.json").read_text()) | {"socket": str(lab / "none")}
    (lab / "state/address.json").write_text(json.dumps(address))
    (lab / "state/owner.token").unlink()


def let_go(lab, gateway):
    (lab / "go").touch()
    errors = gateway.communicate(timeout=60)[1]
    assert "Traceback" not in errors, errors
    return gateway.returncode, errors


def test_a_project_larger_than_the_cache_and_then_its_recovery(lab):
    names = defined(lab, 20, cached_files=4)
    body = """
        from concurrent.futures import ThreadPoolExecutor
        sam = Samweb("P", defname="all", group="nova", station="nova")
        assert Samweb("P", defname="all").project == sam.project
        def run(_):
            consume(sam, process := sam.establish(), skips=("f0003", "f0011"))
            for _ in range(2):
                sam.ok("PUT", process, "status", status="completed")
        list(ThreadPoolExecutor(3).map(run, range(3)))
        sam.ok("POST", sam.project, "endProject", force=1)
        summary = sam.summary()
        assert summary["file_counts"] == {"consumed": 18, "delivered": 0, "failed": 2}, summary
        assert [one["status"] for one in summary["processes"]] == ["completed"] * 3
        rest = sam.ok("GET", sam.project, "recovery_dimensions", format="plain")
        assert sam.ok("GET", sam.base, "files/list", dims=rest).split() == ["f0003", "f0011"]
        for _ in range(2):
            assert json.loads(sam.ok("POST", sam.base, "definitions/create", defname="rest", dims=rest))["defid"]
        assert sam.ok("GET", sam.base, "definitions/name/rest/files/count") == "2"
        again = Ifdh("P2", snapshot_id=sam.ok("POST", sam.base, "definitions/name/rest/snapshot"))
        consume(again, again.establish())
        assert again.ok("GET", again.project, "recovery_dimensions") == ""
        assert sam.ok("GET", sam.base, "projects").split() == ["P", "P2"]
    """
    sam(lab, body)
    assert (lab.lines(), lab.status("P")["state"], lab.status("P2")["state"]) == (names, "failed", "complete")
    assert len(lab.reads()) <= 22 and max(held for _, held in lab.reads()) <= 4000


def test_gateways_share_a_project_through_a_restart_and_a_late_one_gets_no_file(lab):
    names = started(lab, 12, cached_files=4)
    body = """
        sam = Ifdh('P')
        process = sam.establish(filelimit=4)
        url = sam.next(process)
        note(process.rpartition("/")[2], "ids")
        wait_for("go")
        work(url)
        sam.update(process, url)
        consume(sam, process)
    """
    gateways = [lab.spawn(*command(lab, body), stderr=subprocess.PIPE) for _ in range(3)]
    until(lambda: len(set(lab.lines("ids"))) == 3)
    lab.kill_station()
    (lab / "go").touch()
    until(lambda: len(lab.lines()) == 3)
    lab.start()
    assert [let_go(lab, gateway)[0] for gateway in gateways] == [0, 0, 0]
    sam(lab, CONSUME_ALL, "assert len(sam.summary()['processes']) == 4")
    status = lab.status("P")
    assert (lab.lines(), status["state"], status["files"]["done"]) == (names, "complete", 12)


def test_the_files_of_a_silent_consumer_go_to_another_and_its_late_word_counts_for_nothing(lab):
    names = started(lab, 4, station='lease = "3s"')
    gateway = stalled(lab, "assert sam.update(process, url) == sam.call('POST', process, 'getNextFile').code == 410")
    gateway.send_signal(signal.SIGSTOP)
    until(lambda: not lab.status("P")["jobs"]["running"])
    gateway.send_signal(signal.SIGCONT)
    code, errors = let_go(lab, gateway)
    assert (code, lab.status("P")["files"]["done"]) == (os.EX_TEMPFAIL, 0) and "taken back" in errors
    sam(lab, CONSUME_ALL)
    assert (lab.lines(), lab.status("P")["files"]["done"]) == (names, 4)


def test_a_killed_consumer_keeps_what_was_done_at_release(lab):
    names = started(lab, 4, station='lease = "3s"')
    gateway = stalled(lab, options=["--done-at", "release"])
    gateway.kill()
    gateway.communicate(timeout=60)  # so its command has gone too
    until(lambda: not lab.status("P")["jobs"]["running"])
    sam(lab, CONSUME_ALL)
    assert (len(lab.lines()), lab.status("P")["files"]["done"]) == (len(names) - 1, 4)


def test_consumed_files_fall_with_their_process_and_samrm_recover_offers_them_again(lab):
    names = started(lab, 6)
    two = "sam = Ifdh('P'); consume(sam, process := sam.establish(filelimit=2))"
    sam(lab, two, "sys.exit(3)", code=3)
    verdicts = "[sam.call('POST', process, 'setStatus', status=status).code for status in ('bad', 'completed')]"
    sam(lab, two, "sam.ok('POST', process, 'endProcess')", f"assert {verdicts} == [200, 409]")
    crash = "sam = Ifdh('P'); process = sam.establish(); sam.update(process, sam.next(process)); sam.next(process)"
    sam(lab, crash, "sam.ok('POST', sam.project, 'endProject')")
    status = lab.status("P")
    assert (status["files"]["done"], status["ended"] is not None) == (0, True)
    assert "only --attempts" in lab.run("samrm", "recover", "P", "--", "true", code=1).stderr
    assert "samrm sam" in lab.run("samrm", "recover", "P").stderr
    (lab / "processed").unlink()
    sam(lab, CONSUME_ALL)
    assert (lab.lines(), lab.status("P")["state"]) == (names, "complete")


def test_end_project_lets_other_consumers_finish_their_file(lab):
    started(lab, 5)
    gateway = stalled(
        lab, "assert sam.update(process, url) == 200", "assert sam.call('POST', process, 'getNextFile').code == 410"
    )
    end = """
        sam = Samweb('P')
        sam.ok('POST', sam.project, 'endProject', force=1)
        assert sam.call('POST', sam.project, 'establishProcess').code == 410
        time.sleep(1.2)
    """
    sam(lab, end)
    assert let_go(lab, gateway)[0] == 0
    status = lab.status("P")
    assert (status["state"], status["files"]["done"]) == ("cancelled", 2)


def test_cancel_waits_for_no_consumer(lab):
    started(lab, 5)
    gateway = stalled(lab, "assert sam.update(process, url) == 410")
    status = lab.samrm("cancel", "P")
    assert (status["state"], status["files"]["done"], status["files"]["failed"]) == ("cancelled", 0, 0)
    assert let_go(lab, gateway)[0] == os.EX_TEMPFAIL


def test_a_project_that_nobody_consumes_gives_up_its_cache_until_somebody_does(lab):
    names = started(lab, 6, cached_files=3, station='lease = "3s"')
    until(lambda: len(lab.reads()) == 3)
    until(lambda: lab.samrm("status")["cache"]["pinned"] == 0)
    assert "holds no cache" in lab.why("P") and not lab.processes("agent")
    sam(lab, CONSUME_ALL)
    assert (lab.lines(), lab.status("P")["state"]) == (names, "complete")


def test_a_worker_that_cannot_reach_the_socket_has_its_projects_token_and_no_more(lab):
    names = started(lab, 3, station='listen = "127.0.0.1:0"')
    sam(lab, "Ifdh('Q', defname='all')", env=lab.env | {"SAMRM_HOME": str(lab / "elsewhere")})
    as_on_a_worker(lab)
    body = """
        assert sam.call("GET", sam.base, "findProject", name="Q").code == 403
        assert sam.call("POST", sam.base, "startProject", name="R", defname="all").code == 403
        assert sam.summary()["file_counts"]["consumed"] == 3
    """
    sam(lab, CONSUME_ALL, body)
    assert (lab.lines(), lab.status("P")["state"]) == (names, "complete")
    assert {path.stat().st_mode & 0o777 for path in lab.folder.glob(".local/state/samrm/sam-tokens/*")} == {0o600}


def test_another_user_cannot_reach_a_project_or_its_consumers(lab):
    started(lab, 3)
    gateway = stalled(lab, "sam.update(process, url); consume(sam, process)")
    ask = """if True:
        import socket, sys
        for call in sys.argv[2:]:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(sys.argv[1])
            connection.sendall(f"{call} HTTP/1.0\\r\\n\\r\\n".encode())
            print(connection.recv(100).split()[1].decode())
    """
    calls = ["GET /v1/sam/P", "POST /v1/sam/P-1/end", "POST /v1/sam/1/attach", "POST /v1/jobs/1/leave"]
    asked = ["/usr/bin/python3", "-c", ask, lab / "state/station.sock", *calls]
    assert subprocess.check_output(asked, user="nobody", text=True, cwd="/").split() == ["404", "403", "403", "403"]
    assert (let_go(lab, gateway)[0], lab.status("P")["state"]) == (0, "complete")


def test_the_rest_of_a_batch_project_and_wrong_calls_on_a_personal_station(lab):
    lab.files(3, "disk")
    batch = lab.submit("--each", "--attempts", 1, "--wait", "--", "grep", "-q", "f000[01]", "{}", code=1)["project"]
    body = f"""
        sam = Samweb({batch!r})
        def refusal(*words, **fields):
            answer = sam.call("POST", *words, **fields)
            return answer.code, json.loads(answer.text)["error"]
        assert refusal(sam.project, "establishProcess") == (400, "BadRequest")
        dims = sam.ok("GET", sam.project, "recovery_dimensions")
        Ifdh({batch!r}).ok("POST", sam.base, "createDefinition", name="rest", dims=dims)
        rest = Ifdh("P", defname="rest")
        consume(rest, rest.establish())
        assert refusal(sam.base, "startProject", name="P", defname="rest") == (409, "ProjectAlreadyExists")
        assert refusal(sam.base, "startProject", name="Q", defname="none") == (404, "DefinitionNotFound")
        for name in ("a/b", "a b", "12", "\\udcff"):
            assert refusal(sam.base, "startProject", name=name, defname="rest")[0] == 400, name
        assert refusal(sam.base, "startProject", name="Q")[0] == 400
        assert refusal(sam.base, "projects/name/Q/endProject") == (404, "ProjectNotFound")
        assert refusal(sam.base, "definitions/create", defname="d", dims="run_number 1") == (400, "DimensionError")
        nothing = "snapshot_for_project_name P minus (project_name P and consumed_status consumed)"
        assert refusal(sam.base, "definitions/create", defname="rest", dims=nothing)[0] == 409
        sam.ok("POST", sam.base, "definitions/create", defname="empty", dims=nothing)
        assert "is empty" in sam.call("POST", sam.base, "startProject", name="Q", defname="empty").text
        assert [refusal(sam.base, "files")[0] for _ in range(2)] == [501, 400]
    """
    sam(lab, body)
    assert lab.lines() == ["f0002"]
    assert "cannot run" in lab.run("samrm", "sam", "--", "./none", code=127).stderr


def test_a_personal_station_that_dies_is_started_again(lab):
    paths = lab.files(4, "disk")
    lab.run("samrm", "dataset", "define", "all", "files.csv")
    sam(lab, "Ifdh('P', defname='all')")
    gateway = stalled(lab, "sam.update(process, url); consume(sam, process)")
    (station,) = lab.processes("station", "run")
    station.kill()
    assert let_go(lab, gateway)[0] == 0
    assert (len(lab.lines()), lab.status("P")["files"]["done"]) == (len(paths) - 2, 4)


def test_plain_batch_jobs_consume_a_project_over_tls(slurm_lab):
    lab = slurm_lab
    names = started(lab, 8, cached_files=3)
    shutil.copy(sam_clients.__file__, lab.folder)
    lab.script("consume", OPENING + CONSUME_ALL, f"#!{sys.executable} -S")
    as_on_a_worker(lab)
    assert json.loads((lab / "state/address.json").read_text())["fingerprint"]
    lab.run("sbatch", "--array=1-2", "--wrap", "samrm sam -- ./consume")
    assert (lab.wait("P")["files"]["done"], lab.lines()) == (8, names)
