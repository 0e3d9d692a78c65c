"""SAM's web API inside a loop's job."""

import json
import shutil
import subprocess
import sys
import textwrap

from tests.system import sam_clients
from tests.system.lab import until

CONSUME_ALL = """
for url in sam.files(process):
    work(url)
    sam.update(process, url)
"""


def program(lab, *parts, client="Ifdh"):
    shutil.copy(sam_clients.__file__, lab.folder)
    start = (
        f"import sys\nsys.path.insert(0, '.')\nfrom sam_clients import *\nsam = {client}()\nprocess = sam.establish()\n"
    )
    return lab.script("consume", start + "".join(map(textwrap.dedent, parts)), f"#!{sys.executable} -S")


def run_once(lab, *parts, code=0, options=(), client="Ifdh"):
    """A failed assertion in the program shows in the status."""
    status = lab.submit(
        "--jobs", 1, "--attempts", 1, *options, "--wait", program(lab, *parts, client=client), code=code
    )
    assert "Error" not in json.dumps(status), status
    return status


def names(paths):
    return [path.name for path in paths]


def test_an_ifdh_loop_that_repeats_its_posts_over_more_files_than_the_cache_holds(lab):
    lab.configure(cached_files=4).start()
    paths = lab.files(20, volumes=2)
    body = """
        process = sam.establish(appfamily="", description="", filelimit=7, schemas="")
        note(process.rpartition("/")[2], "ids")
        for count, url in enumerate(sam.files(process)):
            assert count < 7
            work(url)
            for status in ("transferred", "transferred", "consumed", "consumed"):
                assert sam.update(process, "/scratch/copy/" + os.path.basename(url), status) == 200
        for _ in range(2):
            sam.ok("POST", process, "setStatus", status="completed")
            sam.ok("POST", process, "endProcess")
            sam.ok("POST", sam.project, "endProject")
    """
    status = lab.submit("--jobs", 2, "--attempts", 1, "--wait", program(lab, body))
    assert (lab.lines(), status["files"]["done"]) == (names(paths), 20)
    assert len(set(lab.lines("ids"))) == len(lab.lines("ids")) >= 3


def test_samweb_runs_a_project_of_its_own_on_the_jobs_dataset(lab):
    paths = lab.files(12, "disk")
    body = """
        from concurrent.futures import ThreadPoolExecutor
        base = os.environ["SAM_WEB_BASE_SSL_URL"]
        assert sam.ok("POST", base, "startProject", name="mine", defname=os.environ["SAM_DATASET"]) == sam.project
        assert sam.ok("GET", base, "projects/name/mine/recovery_dimensions").split()[1] == os.environ["SAM_PROJECT"]
        def consume(description):
            process = sam.establish(description=description)
            for url in sam.files(process):
                work(url)
                sam.ok("POST", process, "releaseFile", filename=os.path.basename(url), status="ok")
            sam.ok("PUT", base, f"projects/name/mine/process_description/{description}/status", status="completed")
        list(ThreadPoolExecutor(3).map(consume, "abc"))
        summary = json.loads(sam.ok("GET", sam.project, "summary"))
        assert (summary["files_in_snapshot"], summary["file_counts"]["consumed"]) == (12, 12)
        assert [one["status"] for one in summary["processes"]] == ["active"] + ["completed"] * 3
        assert "Files: 12, 12 consumed" in sam.ok("GET", sam.project, "summary", format="plain")
        assert sam.ok("GET", sam.project, "recovery_dimensions", format="plain") == ""
        sam.ok("POST", sam.project, "endProject", force=1)
        assert sam.call("POST", sam.project, "establishProcess").code == 410
    """
    assert run_once(lab, body, client="Samweb")["files"]["done"] == 12
    assert lab.lines() == names(paths)


def test_skipped_and_unfinished_files_run_again(lab):
    paths = lab.files(4, "disk")
    body = """
        if not os.path.exists("again"):
            note("", "again")
            assert sam.update(process, sam.next(process), "skipped") == 200
            sam.update(process, sam.next(process), "transferred")
            sam.next(process)
    """
    status = lab.submit("--jobs", 1, "--wait", program(lab, body, CONSUME_ALL))
    assert (lab.lines(), status["files"]["done"], status["jobs"]["started"]) == (names(paths), 4, 2)


def test_a_file_that_is_never_released_is_not_done(lab):
    lab.files(2, "disk")
    status = run_once(lab, "list(sam.files(process))", code=1)
    assert (status["files"]["done"], status["files"]["failed"]) == (0, 2)
    assert "consumed" in status["failures"][0]["error"]


def test_consumed_files_fall_with_a_bad_exit_or_a_bad_process(lab):
    lab.files(2, "disk")
    assert run_once(lab, CONSUME_ALL, "sys.exit(3)", code=1)["files"]["done"] == 0
    bad = 'sam.ok("POST", process, "setStatus", status="bad")'
    status = run_once(lab, CONSUME_ALL, bad, code=1)
    assert (status["files"]["done"], status["failures"][0]["error"][-6:]) == (0, "to bad")
    assert run_once(lab, CONSUME_ALL, bad, options=["--done-at", "release"])["files"]["done"] == 2


def test_waiting_out_an_outage_and_a_reply_that_nobody_read(lab):
    lab.configure().start()
    paths = lab.files(3, "disk")
    body = f"""
        import select, signal
        with sam.send("POST", process, "getNextFile") as connection:
            select.select([connection], [], [])
        time.sleep(0.2)
        assert (url := sam.next(process)).endswith("f0000")
        work(url)
        sam.update(process, url)
        os.kill({lab.station.pid}, signal.SIGSTOP)
        answer = sam.call("POST", process, "getNextFile")
        os.kill({lab.station.pid}, signal.SIGCONT)
        assert answer == (202, "no file is ready yet:1", 1), answer
    """
    assert run_once(lab, body, CONSUME_ALL)["jobs"]["started"] == 1
    assert lab.lines() == names(paths)


def test_a_unit_is_done_only_with_all_its_files_whatever_their_names(lab):
    paths = [lab / name for name in ("a b+c&d=é%41", "line\nbreak", "good", "bad", "unseen")]
    for path in paths:
        path.write_text("content\n")
    (lab / "files.csv").write_text("path,unit\n" + "".join(f'"{p}",{u}\n' for p, u in zip(paths, "xxyyy", strict=True)))
    body = """
        for url in sam.files(process):
            assert "\\n" not in url and "unseen" not in url
            work(url)
            assert sam.update(process, url, "skipped" if url.endswith("bad") else "consumed") == 200
    """
    status = run_once(lab, body, code=1)
    assert (status["files"]["done"], status["files"]["failed"], len(lab.lines())) == (2, 3, 4)


def test_wrong_calls_get_sams_errors_and_change_nothing(lab):
    lab.files(1, "disk")
    body = """
        def refusal(*words, **fields):
            answer = sam.call(*words, **fields)
            return answer.code, json.loads(answer.text)["error"]
        assert refusal("GET", sam.base, "findProject", name="other") == (404, "ProjectNotFound")
        assert refusal("POST", sam.project, "processes/1/getNextFile") == (404, "ProcessNotFound")
        assert refusal("POST", sam.project, "establishProcess", filelimit="x")[0] == 400
        url = sam.next(process)
        assert refusal("POST", process, "updateFileStatus", filename="f", status="consumed") == (404, "FileNotFound")
        assert sam.update(sam.establish(), url) == 404
        codes = [sam.update(process, url, status) for status in ("", "odd", "consumed", "skipped")]
        assert codes == [400, 400, 200, 409]
        for code in (501, 400):
            answer = Ifdh().call("POST", sam.base, "startProject", name="new", defname="other")
            assert answer.code == code and answer.text.startswith("a job can start no project but its own")
            assert refusal("GET", sam.base, "files/list", dims="run 1")[0] == code
    """
    assert run_once(lab, body, client="Samweb")["files"]["done"] == 1


def test_another_user_is_refused_though_it_knows_the_url(lab):
    paths = lab.files(2, "disk")
    wait = """
        note(process, "url")
        wait_for("go")
    """
    project = lab.submit("--jobs", 1, program(lab, wait, CONSUME_ALL))["project"]
    until(lambda: lab.lines("url"))
    port, path = lab.lines("url")[0].rpartition(":")[2].split("/", 1)
    ask = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'POST /{path}/getNextFile HTTP/1.0\\r\\n\\r\\n' >&3"
    assert subprocess.check_output(["bash", "-c", f"{ask}; cat <&3"], user="nobody").startswith(b"HTTP/1.0 403")
    subprocess.run(["bash", "-c", ask.replace("getNextFile", "endProcess")], user="nobody", check=True)
    (lab / "go").touch()
    assert (lab.wait(project)["jobs"]["started"], lab.lines()) == (1, names(paths))


def test_the_variables_of_a_loop_and_of_other_kinds(lab):
    lab.files(1, "disk")
    lab.env |= {"SAM_WEB_BASE_URL": "http://site.invalid", "SAM_EXPERIMENT": "mine", "USER": "me"}

    def seen(*options):
        script = lab.script("2nd", 'env | grep "^SAM_\\|^IFDH_" > env; "$SAMRM" next; "$SAMRM" release; exit 0')
        lab.submit(*options, "--wait", script)
        return dict(line.split("=", 1) for line in lab.lines("env"))

    loop, each = seen(), seen("--each")
    assert loop["SAM_WEB_BASE_URL"] == loop["SAM_WEB_BASE_SSL_URL"] == loop["IFDH_BASE_URI"]
    assert loop["IFDH_BASE_URI"].startswith("http://127.0.0.1:")
    usual = [loop[f"SAM_{name}"] for name in ("PROJECT_NAME", "DATASET", "EXPERIMENT", "STATION", "GROUP", "USER")]
    assert usual == ["_2nd-1", "files.csv", "mine", "samrm", "samrm", "me"]
    assert each["SAM_WEB_BASE_URL"] == "http://site.invalid"
    assert set(each) & set(loop) == {"SAM_WEB_BASE_URL", "SAM_EXPERIMENT", "SAM_PROJECT", "SAM_JOB", "SAM_BIND"}
    lab.env |= loop | {"SAMRM_JOB_SOCKET": "of the job that submits"}
    assert not {"SAM_WEB_BASE_URL", "IFDH_BASE_URI", "SAM_DATASET"} & set(seen("--each"))


def test_a_repeatable_part_is_consumed_in_order(lab):
    paths = lab.files(4, "disk")
    assert run_once(lab, CONSUME_ALL, options=["--repeatable"])["files"]["done"] == 4
    assert (lab / "processed").read_text().split() == names(paths)
