"""The `slurm-bridge` command. Each module is one subcommand."""

import click

from bridge.cli.run import run


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="slurm-bridge", prog_name="slurm-bridge")
def main() -> None:
    """Let Slurm schedule Kubernetes pods."""


main.add_command(run)
