"""`samrm store check` on every kind of store. To add a kind, add a line to KINDS."""

import json
import os
from functools import partial
from types import SimpleNamespace

import pytest

from samrm_bs import plugins
from samrm_bs.config import StoreSettings
from samrm_bs.contract.store_checks import CHECKS, run_store_check
from samrm_bs.contract.store_trial import StoreSite
from samrm_bs.stores.base import Store
from tests.servers.s3 import Minio
from tests.servers.tape_commands import Dmf, Enstore, Hpss, Lustre
from tests.servers.tape_rest import TapeRest
from tests.servers.xrootd import Xrootd
from tests.system.lab import until
from tests.system.stores import configure

# Each command is down while the lab has a file of that name. The query tells of the files that `stage` has marked.
UP = '[ -e "$HOME/down" ] && exit 75'
FETCH = f'{UP}; cp -- "$1" "$2"'
STAGE = f'{UP}; for f; do [ ! -e "$f" ] || touch "$f.on"; done'
QUERY = (
    f'{UP}; for f; do if [ ! -e "$f" ]; then printf "%s\\tgone\\n" "$f"; elif [ -e "$f.on" ]; then echo "$f"; fi; done'
)


class Folder:
    """A store whose root is the vault itself."""

    def __init__(self, lab, kind, keys=""):
        self.lab, self.kind, self.root, self.section = lab, kind, str(lab / "vault"), keys

    def start(self):
        (self.lab / "down").unlink(missing_ok=True)

    def stop(self):
        (self.lab / "down").touch()


def commands(**scripts):
    words = {key: ["sh", "-c", code, "sh", *arguments] for key, (code, *arguments) in scripts.items()}
    return partial(Folder, kind="command", keys="".join(f"{key} = {json.dumps(words[key])}\n" for key in words))


ONE_FETCH = (FETCH, "{source}", "{dest}")
LISTS = {"stage": (STAGE, "{sources}"), "query": (QUERY, "{sources}"), "release": ("true", "{sources}")}
OF_A_FOLDER = {"inspect", "online", "priorities"}
OF_AN_HSM = {"inspect", "priorities", "elsewhere", "store-down"}  # by then its files are on disk


def stand_in(system):
    def serve(lab):
        tape = system(lab)
        return SimpleNamespace(kind=tape.kind, root=tape.root, section=tape.keys(), start=tape.start, stop=tape.stop)

    return serve


def case(name, serve, skipped, kind=None, keys="", marks=()):
    """`serve` takes the lab, and gives what has a kind, root and section, and can start and stop."""
    return pytest.param(serve, kind, keys, skipped, id=name, marks=marks)


KINDS = [
    case("xrootd", Xrootd, {"release"}),
    case("tape_rest", TapeRest, {"release", "priorities"}),
    case("tape_rest-stream", TapeRest, {"elsewhere"}, keys='stream = true\npriorities = { online = "Urgent" }'),
    case("http", partial(TapeRest, has_tape=False), {"release", "priorities"}, kind="http"),
    case("s3", Minio, {"release"}, marks=pytest.mark.conda_forge),
    case("command", commands(fetch=ONE_FETCH), {*OF_A_FOLDER, "release"}),
    case("command-in-place", commands(stage=(f'{UP}; test -e "$1"', "{source}")), {*OF_A_FOLDER, "elsewhere"}),
    case("command-lists", commands(**LISTS, fetch=ONE_FETCH), {"inspect", "priorities", "release"}),
    case("copy", partial(Folder, kind="copy"), {*OF_A_FOLDER, "release", "store-down"}),
    case("lustre", stand_in(Lustre), OF_AN_HSM),
    case("dmf", stand_in(Dmf), OF_AN_HSM),
    case("enstore", stand_in(Enstore), {"inspect", "release"}),
    case("hpss", stand_in(Hpss), {"online", "priorities", "release"}),
    case("emulated", partial(Folder, kind="emulated", keys="speedup = 5000"), {*OF_A_FOLDER, "release", "store-down"}),
]


@pytest.mark.parametrize(("serve", "kind", "keys", "skipped"), KINDS)
def test_every_kind_keeps_the_contract(lab, serve, kind, keys, skipped):
    paths = lab.files(3, "vault", volumes=2)
    paths[1].write_bytes(b"." if skipped is OF_AN_HSM else b"")  # their stand-ins take "no blocks" for "on tape"
    paths[2].write_bytes(os.urandom(9 << 20))
    server = serve(lab)
    server.start()
    configure(lab, server, keys, kind)
    sources = [f"{server.root}/{path.parent.name}/{path.name}" for path in paths]
    asking = {step: f"touch {step}; until [ ! -e {step} ]; do sleep 0.05; done" for step in ("stop", "start")}
    options = [] if "store-down" in skipped else [f"--{step}={command}" for step, command in asking.items()]
    with (lab / "verdicts").open("w") as output:
        checking = lab.spawn(
            "samrm", "store", "check", "--json", "--patience=60", *options, "far", *sources, stdout=output
        )

    def serve_requests():
        for step in asking:
            if (lab / step).exists():
                getattr(server, step)()
                (lab / step).unlink()
        return checking.poll() is not None

    until(serve_requests)
    verdicts = json.loads((lab / "verdicts").read_text())["checks"]
    assert [verdict for verdict in verdicts if verdict["outcome"] == "failed"] == []
    assert {verdict["check"] for verdict in verdicts if verdict["outcome"] == "passed"} == set(CHECKS) - skipped


def test_bad_input_and_a_store_that_cuts_files_short(lab):
    (path,) = lab.files(1, "vault")
    configure(lab, commands(fetch=('head -c 9 "$1" > "$2"', "{source}", "{dest}"))(lab))

    def check(*words):
        return lab.run("samrm", "store", "check", *words, code=1)

    assert "came with 9 bytes, not 1000" in check("far", path, "--only", "fetch").stdout
    assert "no [stores.fra]; the nearest valid one is 'far'" in check("fra", path).stderr
    assert "does not lie below" in check("far", "/etc/passwd").stderr
    assert "no check 'fetc'" in check("far", path, "--only", "fetc").stderr


class Careless(Store):
    """It needs its own recall's memory to copy, and takes a missing file for an empty one."""

    async def recall(self, request):
        self.recalled = True

    async def copy(self, request):
        assert self.recalled
        open(request.dest, "wb").close()


@pytest.mark.parametrize(("check", "words"), [("missing", "fetched with no error"), ("elsewhere", "AttributeError")])
def test_a_faulty_store_is_found_out(tmp_path, monkeypatch, check, words):
    (tmp_path / "empty").touch()
    monkeypatch.setattr(plugins, "load", lambda *_: Careless)
    site = StoreSite(StoreSettings(kind="careless", root=str(tmp_path)), [str(tmp_path / "empty")], 60)
    verdict = run_store_check(check, site)
    assert verdict.outcome == "failed" and words in verdict.detail
