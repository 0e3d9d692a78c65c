"""The subcommands with which an administrator sets up and checks a batch system. Each imports late."""

import json
import os
import shlex
import signal

import click

from samrm_bs import places
from samrm_bs.cli.answers import json_option, station_option
from samrm_bs.cli.finding import use_station
from samrm_bs.cli.site_commands import config_option
from samrm_bs.client.station import StationClient
from samrm_bs.errors import SamError, shown, suggestion

adapter_option = click.option("--adapter", metavar="NAME", help="A [batch.NAME] section or an adapter.")
queue_option = click.option("--queue", help="For the trial jobs.")
account_option = click.option("--account", help="For the trial jobs.")
patience_option = click.option(
    "--patience", type=click.FloatRange(1), default=600, metavar="SECONDS", help="How long a job may take to start."
)


@click.command()
@click.argument("file", required=False)
@click.option("--config", "named", metavar="FILE", help="The same as FILE.")
@click.option("--model", type=click.Choice(["i", "ii"]), default="i", help="Model i needs no rights.")
def init(file: str | None, named: str | None, model: str) -> None:
    """Write a station's file for the batch systems that this host is set up for.

    FILE is by default $SAMRM_CONFIG, else /etc/samrm/station.toml for root and ~/.config/samrm/station.toml for
    others. With -, it is printed. Example: samrm init && samrm doctor
    """
    from samrm_bs.client.site_file import default_path, site_file

    path = os.path.abspath(file or named or default_path())
    text = site_file(path, model, os.environ)
    if file == "-":
        print(text, end="")
        return
    if os.path.lexists(path):
        raise SamError(f"{shown(path)} exists already; samrm init - prints what it would hold")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    places.write_whole(path, text, 0o644)
    sections = [line for line in text.splitlines() if line.startswith("[batch.")]
    print(f"Wrote {shown(path)}, with {', '.join(sections)}. Next:")
    if places.find_config() != path:
        print(f"    export SAMRM_CONFIG={shlex.quote(path)}")
    print("    samrm station run &\n" * (not places.is_personal(path)) + "    samrm doctor")


@click.command()
@adapter_option
@queue_option
@account_option
@patience_option
@config_option
@station_option
@json_option
def doctor(
    named: str | None, adapter: str | None, queue: str | None, account: str | None, patience: float, as_json: bool
) -> int:
    """Check each batch system from end to end with a few tiny jobs, and print the lines to add.

    It exits with 1 if it finds a fault. Example: samrm doctor --queue short
    """
    from samrm_bs.batch.choice import choose_batch
    from samrm_bs.config import load_config
    from samrm_bs.contract.doctor import examine
    from samrm_bs.contract.trial import Site

    _clean_up_when_terminated()
    use_station(named)
    config = load_config(places.find_config())
    sections = config.batch if config.batch and not adapter else dict([choose_batch(config, adapter, os.environ)])
    found = []
    for name, settings in sections.items():
        if not as_json:
            print(f"[batch.{name}]: the {settings.adapter} adapter, in model {settings.model}", flush=True)
        site = Site(settings=settings, queue=queue, account=account, patience=patience)
        for finding in examine(name, site, config):
            found.append({"batch": name, **finding._asdict()})
            if not as_json:
                remedy = "".join(f"\n{' ' * 12}{line}" for line in finding.remedy.splitlines())
                print(f"  {finding.verdict:<7}{finding.text}{remedy}", flush=True)
    if as_json:
        print(json.dumps({"findings": found}))
    return int(any(finding["verdict"] == "fault" for finding in found))


@click.command()
@click.argument("checks", nargs=-1)
@adapter_option
@queue_option
@account_option
@patience_option
@click.option("--still", type=click.FloatRange(0), default=3, metavar="SECONDS", help="How long a held job is watched.")
@click.option("--stop", metavar="COMMAND", help="Stops the scheduler, for the check scheduler-down.")
@click.option("--start", metavar="COMMAND", help="Starts it again.")
@config_option
@station_option
@json_option
def contract(
    named: str | None,
    checks: tuple[str, ...],
    adapter: str | None,
    queue: str | None,
    account: str | None,
    patience: float,
    still: float,
    stop: str | None,
    start: str | None,
    as_json: bool,
) -> int:
    """Check with about 60 tiny jobs that an adapter and a cluster do all that is asked of them.

    Example: samrm contract --queue short submit cancel
    """
    from samrm_bs.batch.choice import choose_batch
    from samrm_bs.config import load_config
    from samrm_bs.contract.checks import CHECKS
    from samrm_bs.contract.suite import run_check
    from samrm_bs.contract.trial import Site

    if unknown := [name for name in checks if name not in CHECKS]:
        raise SamError(f"there is no check {unknown[0]!r}{suggestion(unknown[0], CHECKS)}")
    use_station(named)
    _, settings = choose_batch(load_config(places.find_config()), adapter, os.environ)
    site = Site(
        settings=settings, queue=queue, account=account, patience=patience, still_s=still, stop=stop, start=start
    )
    _clean_up_when_terminated()
    verdicts = []
    for name in checks or CHECKS:
        verdicts.append(verdict := run_check(name, site))
        if not as_json:
            print(f"{verdict.outcome:<8}{name:<18}{verdict.seconds:>6} s  {verdict.detail}".rstrip(), flush=True)
    if as_json:
        print(json.dumps({"checks": [verdict._asdict() for verdict in verdicts]}))
    return int(any(verdict.outcome == "failed" for verdict in verdicts))


@click.command()
@click.argument("system")
@click.argument("folder")
@config_option
@station_option
def hooks(named: str | None, system: str, folder: str) -> None:
    """Write the site's prologue and epilogue scripts to FOLDER, and say how to install them.

    SYSTEM is a [batch.NAME] section or an adapter. Example: samrm hooks sge /etc/samrm/hooks
    """
    from samrm_bs.batch.choice import adapter_class, choose_batch
    from samrm_bs.client.site_hooks import write_hooks
    from samrm_bs.config import load_config

    use_station(named)
    _, settings = choose_batch(load_config(places.find_config()), system, os.environ)
    kind = adapter_class(settings.adapter).hooks
    if kind is None:
        raise SamError(f"the {settings.adapter} adapter has no hooks")
    client = StationClient()
    client.identify()
    print(write_hooks(kind, client.state_dir, folder))


def _clean_up_when_terminated() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


COMMANDS = [init, doctor, contract, hooks]
