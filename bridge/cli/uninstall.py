"""`slurm-bridge uninstall`."""

from pathlib import Path

import click

from bridge.cli.shared import config_option, exit_on_error


@click.command(short_help="Release everything that an instance holds.")
@config_option
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
def uninstall(config: Path | None, *, dry_run: bool) -> None:
    """Remove this instance's Slurm jobs, registered nodes, drains and taints.

    Stop the bridge first, and let its pods end: this deletes no pod. Use the settings and the
    credentials that the bridge ran with.

    \b
    Example:
      slurm-bridge uninstall --config bridge.yaml --dry-run
    """
    import asyncio

    from bridge import connections, uninstall
    from bridge.config_file import load_settings
    from bridge.observe.logs import configure_logging

    async def main() -> None:
        async with connections.connect(settings) as (api, factories):
            [connection] = factories.values()
            await uninstall.uninstall(settings, api, connection, click.echo, dry_run=dry_run)

    with exit_on_error():
        settings = load_settings(config)
        configure_logging("error", "text")
        asyncio.run(main())
