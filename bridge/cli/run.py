"""`slurm-bridge run`."""

import gc
from pathlib import Path

import click

from bridge.cli.shared import config_option, exit_on_error


@click.command(short_help="Schedule the pods that name this scheduler.")
@config_option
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
    gc.disable()  # imports make little garbage
    import structlog

    from bridge.config_file import dump_settings, load_settings, misspelt_variables
    from bridge.observe.logs import configure_logging

    with exit_on_error():
        settings = load_settings(config)
        configure_logging(settings.log_level, settings.log_format)
        for warning in (*misspelt_variables(), *settings.warnings):
            structlog.get_logger().warning(warning)
        if check:
            click.echo(dump_settings(settings), nl=False)
            return
        from bridge import app

        app.main(settings)
