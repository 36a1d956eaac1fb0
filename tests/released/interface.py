"""Lists what a tree offers, one fact a line. It must keep working on the released commits.

The functions that need an internal object take it as an argument, since its name may differ.
"""

import ast
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import click
import yaml
from click.testing import CliRunner
from prometheus_client import REGISTRY

import bridge.app
from bridge.cli import main
from bridge.config_file import dump_settings, load_settings


def _parameter(each):
    if isinstance(each, click.Argument):
        yield f"takes {'many' if each.nargs < 0 else each.nargs} arguments"
        return
    default = each.to_info_dict()["default"]
    for flag in (*each.opts, *each.secondary_opts):
        yield f"{flag} {'is a switch' if each.is_flag else 'takes a value'}"
        yield from [f"{flag} may be repeated"] * each.multiple
        yield from [f"{flag} may be left out"] * (not each.required)
        yield from [f"{flag} reads ${each.envvar}"] * bool(each.envvar)
        yield from (f"{flag} accepts {choice}" for choice in getattr(each.type, "choices", ()))
        if isinstance(default, str | int) and not each.is_flag:
            yield f"{flag} defaults to {default}"


def commands():
    found = {"slurm-bridge": main, **main.commands}
    assert all(CliRunner().invoke(main, [name, "-h"]).exit_code == 0 for name in main.commands)
    facts = (
        f"{name} {fact}" for name in found for p in found[name].params for fact in _parameter(p)
    )
    return sorted({*found, *facts})


def settings(file=None, environment=None):
    """The settings that result, by their keys in the config file."""
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.dict(os.environ, environment or {}, clear=True),
    ):
        (path := Path(directory, "config.yaml")).write_text(json.dumps(file or {}))
        return yaml.safe_load(dump_settings(load_settings(path, needs_slurm=False)))


def metrics():
    found = (each for each in REGISTRY._collector_to_names if hasattr(each, "_labelnames"))
    return sorted(
        f"{each._type} {each._name} {{{','.join(each._labelnames)}}}"
        + "".join(f" {bound:g}" for bound in getattr(each, "_upper_bounds", ()))
        for each in found
    )


def routes(*applications):
    found = (route for each in applications for route in each.router.routes())
    return sorted(f"{route.method} {route.resource.canonical}" for route in found)


def constants(module):
    return sorted({v for k, v in vars(module).items() if k.isupper() and isinstance(v, str)})


def syntax_nodes():
    for path in Path(bridge.app.__file__).parent.rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text()))
