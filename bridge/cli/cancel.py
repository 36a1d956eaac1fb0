"""`slurm-bridge cancel`."""

import sys
from typing import TYPE_CHECKING

import click

from bridge.cli import to_json
from bridge.cli.shared import FAILED, Usual, complain, usual_options
from bridge.model.errors import BridgeError, InputError

if TYPE_CHECKING:
    from bridge.client.access import Access


@click.command(short_help="End a Job or a pod, by its name or its Slurm job's id.")
@click.argument("targets", nargs=-1, required=True, metavar="NAME|JOBID...")
@usual_options()
def cancel(usual: Usual, targets: tuple[str, ...]) -> None:
    """End a Job or a pod, by its name or its Slurm job's id.

    It is deleted in Kubernetes, with its logs. Slurm gets the nodes back once the pods have
    stopped. The id of an array's task ends that task alone.

    \b
    Examples:
      slurm-bridge cancel 4217
      slurm-bridge cancel train -n team
    """
    from bridge.cli.output import note, show_items
    from bridge.client import cancel as work

    async def cancel_each(access: "Access") -> tuple[list[work.Doomed], bool]:
        done, failed = [], False
        for target in targets:
            try:
                done += await work.cancel(access, target)
            except InputError:
                raise
            except BridgeError as error:
                complain(error)
                failed = True
        return done, failed

    done, failed = usual.run(cancel_each)
    if usual.as_json:
        show_items(map(to_json.cancel_item, done))
    for each in () if usual.as_json else done:
        click.echo(f"Cancelled {each.kind} {each.namespace}/{each.name}")
    for owner in sorted({each.replaced_by for each in done if each.replaced_by}):
        note(f"The {owner} may make new pods. To end it for good, delete that.")
    sys.exit(FAILED if failed else 0)
