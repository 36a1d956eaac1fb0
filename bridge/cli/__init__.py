"""The `slurm-bridge` command. Each subcommand has a module."""

import click

from bridge.cli.run import run
from bridge.cli.uninstall import uninstall


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="slurm-bridge", prog_name="slurm-bridge")
def main() -> None:
    """Let Slurm schedule Kubernetes pods."""


main.add_command(run)
main.add_command(uninstall)
