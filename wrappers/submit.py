"""The sam-submit command, also under the names sbatch, qsub, bsub and condor_submit."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from samrm_bs import places
from samrm_bs.batch.choice import adapter_class, choose_batch
from samrm_bs.cli import guarded
from samrm_bs.cli.finding import listed_stations
from samrm_bs.cli.following import follow
from samrm_bs.client.station import StationClient
from samrm_bs.client.submitting import submit
from samrm_bs.config import BatchSettings, load_config
from samrm_bs.errors import SamError
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.command_line import AboutUs, Site, read_request
from samrm_bs.jobspec.options import OPTIONS
from samrm_bs.jobspec.request import Request
from samrm_bs.quantities import counted, format_size

from .linked import hand_over_untouched

USAGE = """\
usage: sam-submit [OPTIONS] [NATIVE OPTIONS] SCRIPT [ARGS]
       sam-submit [OPTIONS] [NATIVE OPTIONS] -- COMMAND [ARGS]

Run a program over a dataset. Files are brought from tape as the cache allows, and jobs start when they
have data. Each option may also stand in the script, as "#SAM --option". Other options are those of
sbatch, qsub, bsub or condor_submit, as the script's directives are; they are translated if need be.

{options}

With none of --each, --whole and an array, the program asks for files itself: see samrm next --help.

example: sam-submit --dataset files.csv --jobs 8 --wait --each -- ./process {{}}
"""


class Call:
    def __init__(self) -> None:
        self.name = os.path.basename(sys.argv[0])
        self.linked = [name for name, (command, _) in dialects.KNOWN.items() if command == self.name]
        self.dialect = self.linked[0] if self.linked else None

    def run(self) -> int:
        if self.linked and (site := _site_for(None).dialect) in self.linked:
            self.dialect = site
            hand_over_untouched(self.name, site, _site(None, None))
        try:
            request = read_request(sys.argv[1:], self.name, _site_for, os.environ)
            if (named := request.options.station) is not None:  # its batch system may speak another dialect
                request = read_request(sys.argv[1:], self.name, partial(_site_for, station=named), os.environ)
        except AboutUs as asked:
            _tell_about_us(str(asked))
            return 0
        wants_job_id = bool(self.linked) or request.spec.terse
        if request.options.dry_run:
            from samrm_bs.cli.dry_run import describe

            return describe(request, wants_job_id, _site_for, _notify)
        station = StationClient()
        if stations := listed_stations(station, request.options.station):
            from samrm_bs.client.choosing import Choice

            station, status = Choice(request, stations, wants_job_id).submit()
        else:
            status = submit(request, station, wants_job_id)
        _notify(request.notices)
        if status["project"] is None:
            if request.options.json:
                print(json.dumps(status))
            return int(status["exit_code"])
        self.dialect = None  # what fails from here on is no refusal
        self._announce(request, status)
        if status["deferred"]:
            _notify([f"the first job will be submitted when the batch system has room: {status['deferred']}"])
        return follow(station, status, wait=request.options.wait, as_json=request.options.json)

    def _announce(self, request: Request, status: dict[str, Any]) -> None:
        amount = f"{counted(status['files']['total'], 'file')}, {format_size(status['bytes']['total'])}"
        sentence = f"Submitted project {status['project']}: {amount}"
        if request.options.json or request.spec.quiet:
            return
        if not self.linked and not request.spec.terse:
            print(sentence, flush=True)
            return
        native_id = status["job"] or status["project"].partition("@")[0].rpartition("-")[2]
        print(request.dialect.announce(native_id, request.spec, request.name), flush=True)
        if sys.stderr.isatty():  # scripts may read both streams
            print(sentence, file=sys.stderr)


def main() -> None:
    call = Call()

    def run() -> int:
        try:
            return call.run()
        except SamError as error:
            if call.dialect is None:
                raise
            print(f"{call.name}: {error}", file=sys.stderr)
            return dialects.named(call.dialect).refusal_exit_code

    sys.exit(guarded(call.name if call.linked else "sam-submit", run))


@cache
def _site(adapter: str | None, station: str | None) -> BatchSettings:
    config = load_config(places.find_config())
    if config.stations:
        from samrm_bs.client.choosing import usual_config
        from samrm_bs.client.stations import Stations

        config = usual_config(Stations(config.path), station, adapter)
    return choose_batch(config, adapter, os.environ)[1]


def _site_for(adapter: str | None, station: str | None = None) -> Site:
    with contextlib.suppress(SamError):  # a submission meets the same error, and a dry run needs no site
        settings = _site(adapter, station)
        return Site(adapter_class(settings.adapter).abilities_with(settings).dialect, settings.own)
    return Site()


def _tell_about_us(flag: str) -> None:
    if flag == "--version":
        from importlib.metadata import version

        print("sam-submit", version("samrm-bs"))
        return
    lines = (f"  {f'{flag} {option.value}':<24}{option.help}" for flag, option in OPTIONS.items())
    print(USAGE.format(options="\n".join(lines)), end="")


def _notify(notices: Iterable[str]) -> None:
    for notice in notices:
        print(f"sam-submit: note: {notice}", file=sys.stderr)
