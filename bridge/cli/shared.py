"""What the commands have in common."""

import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from bridge.model.errors import BridgeError, InputError

if TYPE_CHECKING:
    from bridge.client.access import Access
    from bridge.config import Settings

T = TypeVar("T")
Command = Callable[..., None]

FAILED, _BAD_INPUT = 1, 2
_MAX_BYTES = 2**21  # larger than the limit of each parser

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="The bridge's settings, in YAML. SLURM_BRIDGE_* variables override them.",
)


cluster_option = click.option(
    "--cluster",
    "clusters",
    multiple=True,
    metavar="NAME,...",
    help="Only these clusters. The default is all.",
)


def chosen_clusters(
    given: Sequence[str], settings: "Settings", *, must_be_known: bool
) -> tuple[str, ...]:
    """What --cluster names. Without `clusters` in the settings, a user's word is taken for it."""
    from bridge.model.text import quoted, suggestion
    from bridge.workloads import annotation_values

    if not given:
        return ()
    try:
        names = annotation_values.clusters(text := ",".join(given))
    except ValueError as error:
        raise InputError(f"--cluster is {quoted(text)}: {error}.") from None
    if not (known := settings.policy.clusters) and must_be_known:
        raise InputError("The settings have no `clusters`, so leave out --cluster.")
    for name in (each for each in names if known and each not in known):
        raise InputError(
            f"The settings have no cluster {name}{suggestion(name, known)}. "
            f"They have: {', '.join(known)}."
        )
    return names


def print_error(error: BridgeError) -> None:
    """A message may quote a file, whose control characters must not reach the terminal."""
    for line in str(error).removesuffix("\n").split("\n"):
        shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
        click.echo(f"error: {shown}", err=True)


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except BridgeError as error:
        print_error(error)
        sys.exit(_BAD_INPUT if isinstance(error, InputError) else FAILED)


def read_file(stream: IO[bytes]) -> tuple[str, bytes]:
    """Returns the file's name and its content."""
    name = click.format_filename(getattr(stream, "name", "<stdin>"))
    return "stdin" if name == "<stdin>" else name, stream.read(_MAX_BYTES)


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """The options of every command except `run` and `uninstall`."""

    config: Path | None
    kubeconfig: str | None
    context: str | None
    namespace: str | None
    all_namespaces: bool
    clusters: tuple[str, ...]
    as_json: bool
    as_csv: bool = False

    def run(
        self,
        work: Callable[["Access"], Awaitable[T]],
        *,
        slurm: bool = True,
        requires_slurm: bool = False,
    ) -> T:
        """Connects, and runs `work`.

        With `requires_slurm`, Slurm's address must be set, and `work` reports any error from Slurm.
        """
        import asyncio

        from bridge.cli.output import note
        from bridge.client.access import Access, Target
        from bridge.client.lookup import parse_object_name
        from bridge.config_file import load_settings
        from bridge.observe.logs import configure_logging

        def on_outage(access: Access) -> None:
            if not requires_slurm:
                what = f"the cluster {access.cluster}" if access.cluster else access.terms.name
                note(f"Continuing without {what}: {access.outage}.")

        async def main(access: Access) -> T:
            async with access.opened(slurm=slurm):
                return await work(access)

        with exit_on_error():
            configure_logging("error", "text")
            namespace = self.namespace and parse_object_name(self.namespace)
            settings = load_settings(self.config, needs_slurm=requires_slurm)
            target = Target(
                kubeconfig=self.kubeconfig,
                context=self.context,
                namespace=namespace,
                all_namespaces=self.all_namespaces,
                clusters=chosen_clusters(self.clusters, settings, must_be_known=requires_slurm),
            )
            return asyncio.run(main(Access(settings, target, on_outage)))


def common_options(
    *, all_namespaces: bool = True, csv: bool = False, default_namespace: str = "the context's"
) -> Callable[[Command], Command]:
    """Adds the common options, and passes them to the command as its first argument.

    Without `all_namespaces`, -A is still accepted, but is hidden and has no effect.
    """
    styles = ["text", "json", *["csv"] * csv]
    options = (
        click.option(
            "-n",
            "--namespace",
            metavar="NAME",
            help=f"The namespace. The default is {default_namespace}.",
        ),
        click.option(
            "-A",
            "--all-namespaces",
            is_flag=True,
            hidden=not all_namespaces,
            help="Look in every namespace.",
        ),
        click.option("--context", metavar="NAME", help="The kubeconfig's context to use."),
        click.option(
            "--kubeconfig",
            metavar="FILE",
            help="The kubeconfig file. The default is the same as kubectl's.",
        ),
        config_option,
        cluster_option,
        click.option("-o", "--output", type=click.Choice(styles, case_sensitive=False)),
    )

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapped(**given: Any) -> None:
            plain = {
                key: given.pop(key)
                for key in ("config", "kubeconfig", "context", "namespace", "clusters")
            }
            use_all, style = given.pop("all_namespaces") and all_namespaces, given.pop("output")
            command(
                CommonOptions(
                    **plain, all_namespaces=use_all, as_json=style == "json", as_csv=style == "csv"
                ),
                **given,
            )

        for option in reversed(options):
            option(wrapped)
        return wrapped

    return decorate
