"""Where a personal cache lies when its user has not said."""

import os

from samrm_bs.errors import SamError

VARIABLES = ("SCRATCH", "PSCRATCH", "SCRATCHDIR")


def default_cache() -> str:
    """Never in the home directory, whose quota is small and whose server is not built for it."""
    home = os.path.realpath(os.path.expanduser("~"))
    named = [os.environ.get(name, "") for name in VARIABLES]
    for folder in [*named, os.path.join("/scratch", os.path.basename(home))]:
        is_at_home = os.path.commonpath([home, os.path.realpath(folder)]) == home
        if os.path.isabs(folder) and os.path.isdir(folder) and os.access(folder, os.W_OK) and not is_at_home:
            return folder
    raise SamError(
        "[cache] needs a path: a scratch folder that workers can see. "
        "$SCRATCH names none outside your home directory, which is never the default"
    )
