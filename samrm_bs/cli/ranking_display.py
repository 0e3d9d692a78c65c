"""The ranking of the stations in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samrm_bs.cli.display import harmless
from samrm_bs.quantities import counted, format_duration

if TYPE_CHECKING:
    from samrm_bs.client.candidates import Candidate


def ranking_lines(candidates: list[Candidate]) -> list[str]:
    width = max(len(candidate.station) for candidate in candidates)
    return [
        f"  {'-' if c.requirement else place:>2} {c.station:<{width}}  {harmless(reasons(c))}"
        for place, c in enumerate(candidates, start=1)
    ]


def reasons(candidate: Candidate) -> str:
    if candidate.requirement:
        return f"left out ({candidate.requirement}): {candidate.reason}"
    facts = [candidate.trouble] * bool(candidate.trouble) + ["preferred by the site's rules"] * candidate.preferred
    if (forecast := candidate.forecast) is None:
        return ", ".join([*facts, "its batch system takes the job"])
    facts.append(f"{candidate.on_disk_fraction or 0:.0%} of {counted(candidate.files, 'file')} on disk")
    parts = {
        f"to read {counted(candidate.tapes, 'tape') if candidate.tapes else 'the rest'}": forecast.reading_s,
        "in the queue": forecast.queue_s,
        "of work": forecast.work_s,
        "more for sharing slots": forecast.sharing_s,
    }
    facts += [f"{format_duration(seconds)} {what}" for what, seconds in parts.items() if seconds > 0.5]
    facts += [f"beside {counted(forecast.rivals, 'project')}"] * bool(forecast.rivals)
    facts += [f"times {forecast.correction:g} from experience"] * (forecast.correction != 1)
    return f"ends in {format_duration(forecast.end_s)}: {', '.join(facts)}"
