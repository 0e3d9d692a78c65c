"""Call HTCondor's bindings, and tell what their errors mean."""

import os
from collections.abc import Mapping

from samrm_bs.batch.commands import Phrases
from samrm_bs.batch.interface import BatchError, Down, Refused
from samrm_bs.batch.library import Child, Library, NotLoaded
from samrm_bs.errors import one_line

PHRASES = Phrases(
    busy=r"MAX_JOBS_|[Ff]ailed to create new (cluster|proc)|would exceed|Schedd says -[2-4]",
    down=r"Unable to locate|Failed to (connect|fetch|start command)|Failed communication|performing action|history"
    r"|Schedd says -1",
    unclear=r"commit transaction\W*$|Failed to (send|set|receive)|Connection reset|timed out",
)
NO_TOKEN = (
    "HTCondor's Python bindings cannot authenticate to the schedd. If condor_q works, give them a token by running "
    "`condor_token_fetch -token samrm` once on this host. They said"
)


def bindings(env: Mapping[str, str], timeout: float) -> Library:
    def new_child() -> Child:
        named = env.get("CONDOR_CONFIG", "")
        if os.path.isabs(named) and not named.endswith("|") and not os.path.exists(named):
            raise Down(f"HTCondor cannot be reached: CONDOR_CONFIG names {named}, which does not exist")
        try:
            return Child("HTCondor", f"{__package__}.htcondor_child", env, timeout)
        except NotLoaded as error:
            raise Down(f"HTCondor's bindings cannot be loaded: {error}") from None

    return Library(new_child, _failure)


def _failure(words: str) -> BatchError:
    return Refused(f"{NO_TOKEN}: {one_line(words)}") if "Failed to authenticate" in words else PHRASES.error(words)
