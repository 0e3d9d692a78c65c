"""What sam-submit --dry-run prints."""

import json
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from samrm_bs import wire
from samrm_bs.cli.finding import listed_stations
from samrm_bs.cli.ranking_display import ranking_lines, reasons
from samrm_bs.client import describing
from samrm_bs.client.station import StationClient
from samrm_bs.client.submitting import foresee
from samrm_bs.errors import NotFound, SamError, StationDown
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.command_line import Site
from samrm_bs.jobspec.request import Request
from samrm_bs.jobspec.translation import left_out, translated
from samrm_bs.protocol import Inventory
from samrm_bs.quantities import counted, format_size

if TYPE_CHECKING:
    from samrm_bs.client.candidates import Candidate, Field

SiteFinder = Callable[[str | None, str | None], Site]  # is given --adapter and the station


def describe(
    request: Request, wants_job_id: bool, site_for: SiteFinder, notify: Callable[[Iterable[str]], None]
) -> int:
    spec = wire.plain(request.spec)
    native = [request.dialect.shown(option) for option in request.spec.options]
    found, field = _foreseen(request, wants_job_id)
    chosen = field.entrants[0].name if field and field.entrants else None
    translation = _translation(request, site_for(request.options.adapter, chosen or request.options.station))
    ranking = {"station": chosen, "stations": list(map(_ranked, field.candidates))} if field else {}
    exit_code = int(bool(field and field.is_hopeless))
    notify(request.notices)
    del spec["directives"], spec["arguments"]
    program = [request.program.script.name] if request.program.script else []
    facts = {"kind": request.kind if request.options.dataset else None, "command": program + request.program.words}
    options = wire.plain(request.options)
    if request.options.json:
        print(
            json.dumps(
                {
                    "project": None,
                    **facts,
                    "options": options,
                    "spec": spec,
                    "native": native,
                    "translation": translation,
                    "estimate": found and _estimate(found),
                    **ranking,
                }
            )
        )
        return exit_code
    if array := request.spec.array:
        spec["array"] = f"{len(array):,} indexes, from {array[0]} to {array[-1]}"
    del options["dry_run"]
    for name, value in {**facts, **options, **spec, "native": native, "translation": translation}.items():
        if value:
            print(f"{name + ':':<16}{' '.join(map(str, value)) if isinstance(value, list) else value}")
    if found:
        sums = describing.totals(found)
        print(f"{'reads:':<16}{counted(sums['files'], 'file')}, {format_size(sums['bytes'])}")
        print(*describing.place_lines(found), *describing.forecast_lines(found.forecast), sep="\n")
    if field:
        print(f"{'stations:':<16}{chosen or 'none qualifies'}", *ranking_lines(field.candidates), sep="\n")
    return exit_code


def _ranked(candidate: "Candidate") -> dict[str, Any]:
    return dict(wire.plain(candidate), summary=reasons(candidate))


def _foreseen(request: Request, wants_job_id: bool) -> tuple[Inventory | None, "Field | None"]:
    try:
        own = StationClient()
    except SamError:
        if request.options.dataset is None:  # which needs no site
            return None, None
        raise
    stations, found, field = listed_stations(own, request.options.station), None, None
    try:
        if stations:
            from samrm_bs.client.choosing import Choice

            field = Choice(request, stations, wants_job_id).field
            found = next((entrant.inventory for entrant in field.entrants), None)
        elif request.options.dataset is not None:
            found = foresee(request, own)
    except (NotFound, StationDown) as error:  # the options can be checked anywhere
        request.notices.append(f"there is no estimate, because {error}")
    request.notices += found.notices if found else []
    return found, field


def _estimate(found: Inventory) -> dict[str, Any]:
    times: dict[str, Any] = wire.plain(found.forecast)
    return describing.totals(found) | times | {"places": wire.plain(found.places)}


def _translation(request: Request, site: Site) -> list[str] | None:
    """Return the options that the site's batch system would get. Only a site that is named can refuse a dry run."""
    adapter = request.options.adapter
    target, own = site
    if target is None or target == request.spec.dialect:
        return None
    request.notices += left_out(request.spec, target) if adapter else []
    try:
        return list(map(dialects.named(target).shown, translated(request.spec, target, own).options))
    except SamError as error:
        if adapter:
            raise
        request.notices.append(str(error))
        return None
