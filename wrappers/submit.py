"""The sam-submit command."""

import json
import os
import sys
from collections.abc import Iterable

from samrm_bs import wire
from samrm_bs.cli import guarded
from samrm_bs.cli.following import follow
from samrm_bs.client.station import StationClient
from samrm_bs.client.submitting import submit
from samrm_bs.jobspec.options import OPTIONS, split_words
from samrm_bs.jobspec.request import Request, read_request
from samrm_bs.quantities import counted, format_size

USAGE = """\
usage: sam-submit [OPTIONS] [SBATCH OPTIONS] SCRIPT [ARGS]
       sam-submit [OPTIONS] [SBATCH OPTIONS] -- COMMAND [ARGS]

Run a program over a dataset. Files are brought from tape as the cache allows, and jobs start when they
have data. Each option may also stand in the script, as "#SAM --option". Others go to the batch system.

{options}

With none of --each, --whole and --array, the program asks for files itself: see samrm next --help.

example: sam-submit --dataset files.csv --jobs 8 --wait --each -- ./process {{}}
"""


def main() -> None:
    sys.exit(guarded("sam-submit", _run))


def _run() -> int:
    words = split_words(sys.argv[1:])
    flags = {option.flag for option in words.native}
    if flags & {"--help", "--usage"}:
        lines = (f"  {f'{flag} {option.value}':<24}{option.help}" for flag, option in OPTIONS.items())
        print(USAGE.format(options="\n".join(lines)), end="")
        return 0
    if "--version" in flags:
        from importlib.metadata import version

        print("sam-submit", version("samrm-bs"))
        return 0
    request = read_request(words, os.environ)
    if request.options.dry_run:
        _notify(request.notices)
        _describe(request)
        return 0
    station = StationClient()
    status = submit(request, station)
    _notify(request.notices)
    if status["project"] is None:
        if status["job"]:
            _announce(request, status["job"], f"Submitted batch job {status['job'].replace(';', ' on cluster ')}")
        if request.options.json:
            print(json.dumps(status))
        return int(status["exit_code"])
    amount = f"{counted(status['files']['total'], 'file')}, {format_size(status['bytes']['total'])}"
    _announce(request, status["project"], f"Submitted project {status['project']}: {amount}")
    if status["deferred"]:
        _notify([f"the first job will be submitted when the batch system has room: {status['deferred']}"])
    return follow(station, status, wait=request.options.wait, as_json=request.options.json)


def _announce(request: Request, name: str, sentence: str) -> None:
    if not request.options.json and not request.has_native("--quiet"):
        print(name if request.has_native("--parsable") else sentence, flush=True)


def _notify(notices: Iterable[str]) -> None:
    for notice in notices:
        print(f"sam-submit: note: {notice}", file=sys.stderr)


def _describe(request: Request) -> None:
    spec = wire.plain(request.spec)
    native = [str(option) for option in (*request.spec.directives, *request.spec.arguments)]
    del spec["directives"], spec["arguments"]
    program = [request.program.script.name] if request.program.script else []
    facts = {"kind": request.kind if request.options.dataset else None, "command": program + request.program.words}
    options = wire.plain(request.options)
    if request.options.json:
        print(json.dumps({"project": None, **facts, "options": options, "spec": spec, "native": native}))
        return
    if array := request.spec.array:
        spec["array"] = f"{len(array):,} indexes, from {array[0]} to {array[-1]}"
    del options["dry_run"]
    for name, value in {**facts, **options, **spec, "native": native}.items():
        if value:
            print(f"{name + ':':<15}{' '.join(value) if isinstance(value, list) else value}")
