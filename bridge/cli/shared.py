"""What the commands have in common."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from bridge.model.errors import BridgeError, ConfigError

_FAILED, _BAD_CONFIG = 1, 2

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Settings, in YAML. SLURM_BRIDGE_* variables override them.",
)


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except BridgeError as error:
        for line in str(error).splitlines():
            click.echo(f"error: {line}", err=True)
        sys.exit(_BAD_CONFIG if isinstance(error, ConfigError) else _FAILED)
