"""The list of back ends.

To add one, write a package beside `bridge/slurmrest/` that implements the protocols in
`bridge/model/backend.py`, and add its line here.
"""

from collections.abc import Callable

from pydantic.alias_generators import to_camel

from bridge.config import Settings
from bridge.flux.factory import FluxFactory
from bridge.model.backend import BackendFactory
from bridge.model.errors import ConfigError
from bridge.slurmrest.factory import SlurmFactory

# How to open each back end, by the setting that gives its address.
BACKENDS: dict[str, Callable[[Settings], BackendFactory]] = {
    "slurm_rest_api": SlurmFactory.open,
    "flux_uri": FluxFactory,
}


def backend_kind(settings: Settings) -> str:
    """As a job's record names the one whose address is set."""
    return "flux" if settings.flux_uri else ""


def open_backend(settings: Settings) -> BackendFactory:
    """The one whose address is set. It sends nothing yet. Raises ConfigError."""
    for setting, open_it in BACKENDS.items():
        if getattr(settings, setting):
            return open_it(settings)
    raise ConfigError(f"Set {' or '.join(f'`{to_camel(each)}`' for each in BACKENDS)}.")
