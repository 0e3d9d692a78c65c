"""The subcommand that simulates a workload, or replays the station's own."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING

import click

from samrm_bs.cli.answers import answer_with, json_option, station_option
from samrm_bs.cli.finding import use_station
from samrm_bs.client.station import StationClient
from samrm_bs.errors import SamError

if TYPE_CHECKING:
    from samrm_bs.simulator.workload import Workload


@click.command()
@click.argument("workload", required=False)
@click.option("--replay", is_flag=True, help="Use the load that the station has recorded, not a file.")
@click.option("--drives", type=click.IntRange(1, 10**5), help="What if the library had this many drives?")
@click.option("--slots", type=click.IntRange(1, 10**7), help="What if the batch system had this many slots?")
@click.option("--cache", metavar="SIZE", help="What if the cache had this size?")
@click.option("--share", "shares", metavar="GROUP=N", multiple=True, help="What if the group had this share?")
@click.option("--trace", metavar="FILE", help="Write every read and job, as JSON Lines.")
@click.option("--plot", metavar="FILE", help="Draw slots, drives and cache over time, as .png, .svg or .pdf.")
@click.option("--save", metavar="FILE", help="Write the workload, as changed, for editing.")
@station_option
@json_option
def simulate(
    workload: str | None,
    replay: bool,
    named: str | None,
    drives: int | None,
    slots: int | None,
    cache: str | None,
    shares: tuple[str, ...],
    trace: str | None,
    plot: str | None,
    save: str | None,
    as_json: bool,
) -> None:
    """Run the station's policy on a virtual site.

    Example: samrm simulate --replay --drives 20 --cache 50TB --plot more-drives.png
    """
    from samrm_bs import places, wire
    from samrm_bs.quantities import parse_size
    from samrm_bs.simulator import report
    from samrm_bs.simulator.site import VirtualSite
    from samrm_bs.simulator.workload import Workload, check, read_workload

    if replay == (workload is not None):
        raise SamError("give either a workload file or --replay")
    if replay:
        use_station(named)
    gc.disable()  # millions of long-lived objects would make each collection cost more than the last
    work = (
        read_workload(workload)
        if workload
        else wire.typed(StationClient().connect().call("GET", "/v1/workload"), Workload)
    )
    work.library.drives = drives or work.library.drives
    work.batch.slots = slots or work.batch.slots
    work.cache_bytes = int(parse_size(cache)) if cache else work.cache_bytes
    for share in shares:
        _set_share(work, share)
    check(work)
    if save:
        places.write_whole(save, wire.encode(work), 0o600)
    outcome = VirtualSite(work).run()
    if trace:
        report.write_trace(outcome, trace)
    if plot:
        report.draw(work, outcome, plot)
    answer_with(as_json, report.figures(work, outcome), report.lines(work, outcome))


def _set_share(work: Workload, text: str) -> None:
    group, _, number = text.rpartition("=")
    if group not in work.shares:
        raise SamError(f"--share {text!r} needs GROUP=N, with one of the groups {', '.join(work.shares)}")
    if not number.replace(".", "", 1).isdecimal() or not 1e-6 <= float(number) <= 1e20:
        raise SamError(f"--share {text!r} needs a number above zero")
    work.shares[group] = float(number)
