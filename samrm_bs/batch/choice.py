"""Which batch system a submission goes to."""

import os
from collections.abc import Mapping

from samrm_bs import plugins
from samrm_bs.batch.interface import Adapter
from samrm_bs.config import BatchSettings, Config
from samrm_bs.errors import SamError

_WITHOUT_BATCH_SYSTEM = "local"
# Signs of batch systems for which no adapter may be installed. Work must not fall back to their login nodes.
_OTHER_SYSTEMS = ("SGE_ROOT", "LSF_ENVDIR", "CONDOR_CONFIG", "PBS_CONF_FILE", "PBS_DEFAULT", "/etc/pbs.conf")


def adapter_class(name: str) -> type[Adapter]:
    found: type[Adapter] = plugins.load(plugins.ADAPTERS, name)
    return found


def choose_batch(config: Config, asked: str | None, env: Mapping[str, str]) -> tuple[str, BatchSettings]:
    for name, settings in sorted(config.batch.items(), key=lambda section: section[0] != asked):
        if asked in (None, name, settings.adapter):
            return name, settings
    installed = plugins.names(plugins.ADAPTERS)
    if asked is not None and asked not in installed:
        raise SamError(f"--adapter {asked!r} is unknown; choose from {', '.join([*config.batch, *installed])}")
    name = asked or next((name for name in installed if adapter_class(name).is_configured(env)), "") or _fallback(env)
    return name, BatchSettings(adapter=name)


def _fallback(env: Mapping[str, str]) -> str:
    for sign in _OTHER_SYSTEMS:
        if os.path.exists(sign) if os.path.isabs(sign) else env.get(sign):
            raise SamError(
                f"this host has a batch system ({sign}) for which no adapter is installed; "
                "to run on this host itself, give --adapter local"
            )
    return _WITHOUT_BATCH_SYSTEM
