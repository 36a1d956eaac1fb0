"""What the commands have in common."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from bridge.model.errors import BridgeError, InputError

if TYPE_CHECKING:
    from bridge.client.access import Access

T = TypeVar("T")
Command = Callable[..., None]

FAILED, _BAD_INPUT = 1, 2
_MAX_BYTES = 2**21  # over every reader's own limit

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="The bridge's settings, in YAML. SLURM_BRIDGE_* variables override them.",
)


def complain(error: BridgeError) -> None:
    for line in str(error).splitlines():
        click.echo(f"error: {line}", err=True)


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except BridgeError as error:
        complain(error)
        sys.exit(_BAD_INPUT if isinstance(error, InputError) else FAILED)


def read_file(stream: IO[bytes]) -> tuple[str, bytes]:
    """Its name, and what it holds."""
    name = click.format_filename(getattr(stream, "name", "<stdin>"))
    return "stdin" if name == "<stdin>" else name, stream.read(_MAX_BYTES)


@dataclass(frozen=True, kw_only=True)
class Usual:
    """The options that every command for people has."""

    config: Path | None
    kubeconfig: str | None
    context: str | None
    namespace: str | None
    everywhere: bool
    as_json: bool

    def run(
        self,
        work: Callable[["Access"], Awaitable[T]],
        *,
        slurm: bool = True,
        checking: bool = False,
    ) -> T:
        """With `checking`, Slurm's address is required, and `work` tells of any trouble with it."""
        import asyncio

        from bridge.cli.output import note
        from bridge.client.access import Access, Target
        from bridge.client.finding import object_name
        from bridge.config_file import load_settings
        from bridge.observe.logs import configure_logging

        async def main(access: Access) -> T:
            async with access.opened(slurm=slurm):
                if access.slurm_trouble and not checking:
                    note(f"Slurm is left out: {access.slurm_trouble}.")
                return await work(access)

        with reporting():
            configure_logging("error", "text")
            target = Target(
                kubeconfig=self.kubeconfig,
                context=self.context,
                namespace=self.namespace and object_name(self.namespace),
                everywhere=self.everywhere,
            )
            settings = load_settings(self.config, needs_slurm=checking)
            return asyncio.run(main(Access(settings, target)))


def usual_options(*, everywhere: bool = True) -> Callable[[Command], Command]:
    """Gives the command a Usual as its first argument. -A is taken even where it is idle."""
    options = (
        click.option("-n", "--namespace", metavar="NAME", help="By default, the context's."),
        click.option(
            "-A",
            "--all-namespaces",
            is_flag=True,
            hidden=not everywhere,
            help="In every namespace.",
        ),
        click.option("--context", metavar="NAME", help="The kubeconfig's context to use."),
        click.option("--kubeconfig", metavar="FILE", help="By default, as for kubectl."),
        config_option,
        click.option("-o", "--output", type=click.Choice(["text", "json"], case_sensitive=False)),
    )

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapped(**given: Any) -> None:
            plain = {
                key: given.pop(key) for key in ("config", "kubeconfig", "context", "namespace")
            }
            in_all, style = given.pop("all_namespaces") and everywhere, given.pop("output")
            command(Usual(**plain, everywhere=in_all, as_json=style == "json"), **given)

        for option in reversed(options):
            option(wrapped)
        return wrapped

    return decorate
