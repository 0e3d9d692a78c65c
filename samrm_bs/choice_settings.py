"""The stations that a submission may go to."""

from msgspec import Struct


class CandidateSettings(Struct, kw_only=True):
    config: str  # that station's own file
