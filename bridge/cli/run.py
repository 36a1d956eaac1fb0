"""`slurm-bridge run`."""

import asyncio
import sys
from pathlib import Path

import click

from bridge.model.errors import ConfigError

_BAD_CONFIG = 2


@click.command()
@click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Settings, in YAML. SLURM_BRIDGE_* variables override them.",
)
@click.option("--check", is_flag=True, help="Check the settings, print them, and exit.")
def run(config: Path | None, *, check: bool) -> None:
    """Schedule the pods that name this scheduler, until SIGTERM.

    The token for slurmrestd comes from SLURM_JWT or SLURM_JWT_FILE. Kubernetes is found through
    KUBECONFIG, the pod's service account, or ~/.kube/config.

    \b
    Example:
      echo 'slurmRestApi: http://slurm.example.org:6820' > bridge.yaml
      export $(scontrol token username=slurm lifespan=86400)
      slurm-bridge run --config bridge.yaml
    """
    # Imported here, so that --help need not wait for them.
    import structlog

    from bridge.config_file import dump_settings, load_settings, stray_variables
    from bridge.observe.logs import configure_logging

    try:
        settings = load_settings(config)
        configure_logging(settings.log_level, settings.log_format)
        for warning in (*stray_variables(), *settings.warnings):
            structlog.get_logger().warning(warning)
        if check:
            click.echo(dump_settings(settings), nl=False)
            return
        from bridge import app

        asyncio.run(app.run(settings))
    except ConfigError as error:
        for line in str(error).splitlines():
            click.echo(f"error: {line}", err=True)
        sys.exit(_BAD_CONFIG)
