"""Which batch system a submission goes to."""

from collections.abc import Iterator, Mapping

from samrm_bs import plugins
from samrm_bs.batch.interface import Adapter
from samrm_bs.config import BatchSettings, Config
from samrm_bs.errors import SamError
from samrm_bs.jobspec.model import JobSpec

_WITHOUT_BATCH_SYSTEM = "local"
# On a host that is set up for several, the one that the user's environment names comes first.
_NAMED_BY = {
    "slurm": "SLURM_CONF",
    "sge": "SGE_ROOT",
    "htcondor": "CONDOR_CONFIG",
    "lsf": "LSF_ENVDIR",
    "pbs": "PBS_CONF_FILE",
}


def adapter_class(name: str) -> type[Adapter]:
    found: type[Adapter] = plugins.load(plugins.ADAPTERS, name)
    return found


def new_adapter(
    settings: BatchSettings, env: Mapping[str, str], state_dir: str, spec: JobSpec | None = None
) -> Adapter:
    kind = adapter_class(settings.adapter)
    return kind(settings, kind.connection(settings, spec or JobSpec(dialect=""), settings.over(env)), state_dir)


def choose_batch(config: Config, asked: str | None, env: Mapping[str, str]) -> tuple[str, BatchSettings]:
    for name, settings in sorted(config.batch.items(), key=lambda section: section[0] != asked):
        if asked in (None, name, settings.adapter):
            return name, settings
    installed = plugins.names(plugins.ADAPTERS)
    if asked is not None and asked not in installed:
        raise SamError(f"--adapter {asked!r} is unknown; choose from {', '.join([*config.batch, *installed])}")
    name = asked or next(configured_adapters(env), _WITHOUT_BATCH_SYSTEM)
    return name, BatchSettings(adapter=name)


def configured_adapters(env: Mapping[str, str]) -> Iterator[str]:
    """Yield the adapters for whose batch systems this host is set up."""
    for name in sorted(plugins.names(plugins.ADAPTERS), key=lambda name: not env.get(_NAMED_BY.get(name, ""))):
        if adapter_class(name).is_configured(env):
            yield name
