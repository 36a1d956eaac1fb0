"""`slurm-bridge uninstall`."""

from pathlib import Path

import click

from bridge.cli.shared import chosen_clusters, cluster_option, config_option, exit_on_error


@click.command(short_help="Release everything that an instance holds.")
@config_option
@cluster_option
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
def uninstall(config: Path | None, clusters: tuple[str, ...], *, dry_run: bool) -> None:
    """Remove this instance's jobs, registered nodes, drains, taints and webhook rules.

    Stop the bridge first, and let its pods end: this deletes no pod, but names the workloads that
    still ask for this scheduler. Use the settings and the credentials that the bridge ran with.
    With --cluster, the pods of other clusters may run on.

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
            await uninstall.uninstall(
                settings, api, factories, click.echo, only=only, dry_run=dry_run
            )

    with exit_on_error():
        settings = load_settings(config)
        only = chosen_clusters(clusters, settings, must_be_known=True)
        configure_logging("error", "text")
        asyncio.run(main())
