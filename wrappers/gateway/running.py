"""Run the user's command beside its gateway, and settle its processes when it ends."""

import contextlib
import os
import subprocess
import sys
import tempfile
from functools import partial

import tenacity

from samrm_bs.errors import SamError, StationDown, cause, exit_words

from .. import sam_http, sam_port
from ..feed import LEAVE_PATIENCE
from ..job import PATIENCE
from ..runner import Run
from ..signals import Signals
from .calls import GatewayCall
from .link import Link
from .projects import Terms, UserDirectory


def run(command: list[str], done_at_release: bool, attempts: int, mode: str | None) -> int:
    """Return the command's exit code, unless that is 0 and some of its work was not counted."""
    link = Link()
    link.require_station()
    with contextlib.closing(Signals()) as signals, tempfile.TemporaryDirectory(prefix="samrm-sam-") as folder:
        directory = UserDirectory(Terms(link, signals, folder, done_at_release, attempts, mode))
        directory.base = sam_port.listen(partial(sam_http.serve, new_call=partial(GatewayCall, directory)))
        env = {**os.environ, **sam_port.variables(directory.base, os.environb, None)}
        try:
            child = subprocess.Popen(command, env=env, close_fds=False)
        except OSError as error:
            print(f"samrm: cannot run {cause(error)}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126
        code = signals.wait_for(child, 0)
        is_interrupted = bool(signals.ending or (code and signals.received))
        how = "was told to end" if is_interrupted else f"failed ({exit_words(code)})" if code else ""
        losses = _settle(directory, Run(code, is_interrupted, 0.0, how and f"its command {how}"), link, signals)
    for loss in losses:
        print(f"samrm: {loss}", file=sys.stderr)
    return 128 - code if code < 0 else code or (os.EX_TEMPFAIL if losses else 0)


def _settle(directory: UserDirectory, ending: Run, link: Link, signals: Signals) -> list[str]:
    consumers = [pair for project in set(directory.projects.values()) for pair in project.consumers]
    signals_before = len(signals.received)

    def close_all() -> None:
        try:
            for consumer, process in consumers:
                consumer.close(process, ending)
        except StationDown as outage:
            link.meet_outage(outage)
            raise

    patiently = tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, StationDown) and len(signals.received) == signals_before
        ),
        stop=tenacity.stop_after_delay(LEAVE_PATIENCE if ending.interrupted else PATIENCE),
        wait=tenacity.wait_exponential(0.05, max=2),
        reraise=True,
    )
    try:
        patiently(close_all)
    except SamError as error:
        return [f"the files of processes that were still open are not counted as done: {error}"]
    return [consumer.loss for consumer, process in consumers if consumer.is_dropped and process.counts["consumed"]]
