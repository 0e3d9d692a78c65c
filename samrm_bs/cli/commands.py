"""The samrm command's table of subcommands."""

import click

from samrm_bs.cli import batch_commands, project_commands, site_commands
from samrm_bs.cli.broker_commands import broker
from samrm_bs.cli.cache_commands import cache, prestage
from samrm_bs.cli.dataset_commands import dataset
from samrm_bs.cli.simulate_command import simulate
from samrm_bs.cli.store_commands import store


@click.group(
    commands=[
        *project_commands.COMMANDS,
        *site_commands.COMMANDS,
        *batch_commands.COMMANDS,
        dataset,
        prestage,
        cache,
        store,
        broker,
        simulate,
    ]
)
@click.version_option(package_name="samrm-bs")
def samrm() -> None:
    """Watch and steer the projects that sam-submit starts."""


def run() -> int:
    try:
        return int(samrm.main(prog_name="samrm", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 130
