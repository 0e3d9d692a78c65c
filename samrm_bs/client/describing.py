"""Ask where a dataset's files lie, and put the answer into words."""

import time

from samrm_bs import wire
from samrm_bs.client.station import StationClient
from samrm_bs.errors import StationDown
from samrm_bs.protocol import CHECKING_SECONDS, Forecast, Holding, Inquiry, Inventory
from samrm_bs.quantities import counted, format_duration, format_moment, format_size


def inventory(station: StationClient, asked: Inquiry) -> Inventory:
    """Files on ordinary disk need no station, so none is started for them."""
    files = [*asked.shared, *(file for unit in asked.units for file in unit.files)]
    is_plain = not any(file.source for file in files)
    try:
        if not is_plain:
            station.identify()
        return wire.typed(station.call("POST", "/v1/inventory", wire.encode(asked), CHECKING_SECONDS), Inventory)
    except StationDown:
        if not is_plain:
            raise
    size = sum(file.size or 0 for file in files)
    place = Holding(None, len(files), size, len(files), size, size, 0, 0)
    return Inventory([place], [unit.index for unit in asked.units], [])


def totals(found: Inventory) -> dict[str, int]:
    counts = (name for name in Holding.__struct_fields__ if name != "store")
    return {name: sum(getattr(place, name) for place in found.places) for name in counts}


def place_lines(found: Inventory) -> list[str]:
    return [f"  {f'store {p.store}' if p.store else 'ordinary disk'}: {_place_words(p)}" for p in found.places]


def _place_words(place: Holding) -> str:
    facts = [counted(place.files, "file"), format_size(place.bytes)]
    if place.store:
        facts.append(f"{place.files_on_disk:,} on disk ({format_size(place.bytes_on_disk)})")
        facts += [f"{counted(place.tapes, 'tape')} to read"] * bool(place.tapes)
        facts += [f"{place.files_on_unknown_tapes:,} on unknown tapes"] * bool(place.files_on_unknown_tapes)
    return ", ".join(facts)


def forecast_lines(forecast: Forecast) -> list[str]:
    times = {"expected start": forecast.start_s, "expected end": forecast.end_s}
    lines = [
        f"{what + ':':<16}in {format_duration(s)}, at {format_moment(time.time() + s)}" for what, s in times.items()
    ]
    return lines + [f"  {caveat}" for caveat in forecast.caveats]
