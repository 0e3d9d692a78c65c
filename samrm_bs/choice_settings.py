"""The stations that a submission may go to, and the site's rules on which takes what."""

from msgspec import Struct

from samrm_bs.quantities import Duration


class CandidateSettings(Struct, kw_only=True):
    config: str  # that station's own file
    modes: list[str] | None = None  # it is sent no others
    groups: list[str] | None = None
    preferred_modes: list[str] = []  # they go here while it qualifies, even if another would be sooner
    preferred_groups: list[str] = []
    patience: Duration = Duration(5)

    def __post_init__(self) -> None:
        if not self.config or "\0" in self.config:
            raise ValueError("config must name the station's own file")
        if not 0 < self.patience <= 3600:
            raise ValueError("patience must be above zero, and at most 1h")
        for what, taken, preferred in (
            ("modes", self.modes, self.preferred_modes),
            ("groups", self.groups, self.preferred_groups),
        ):
            if taken is not None and (barred := [name for name in preferred if name not in taken]):
                raise ValueError(f"preferred_{what} has {barred[0]!r}, which is not among its {what}")
