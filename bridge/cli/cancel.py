"""`slurm-bridge cancel`."""

import sys
from typing import TYPE_CHECKING

import click

from bridge.cli import to_json
from bridge.cli.shared import FAILED, CommonOptions, common_options, print_error
from bridge.model.errors import BridgeError, InputError

if TYPE_CHECKING:
    from bridge.client.access import Access


@click.command(short_help="Cancel a Job or a pod, by its name or its job's id.")
@click.argument("targets", nargs=-1, required=True, metavar="NAME|JOBID|pool/NAME...")
@common_options()
def cancel(common: CommonOptions, targets: tuple[str, ...]) -> None:
    """Cancel a Job or a pod, by its name or its job's id.

    This deletes it in Kubernetes, along with its logs. The job is released once the pods
    have stopped. The id of an array task cancels only that task.

    In a pool, a pod's name cancels only that pod, a job's id cancels all pods in that job, and
    pool/NAME cancels all pods of the pool.

    With several clusters, JOBID may be CLUSTER/JOBID. A pod that waits in several leaves them all.

    \b
    Examples:
      slurm-bridge cancel 4217
      slurm-bridge cancel train -n team
    """
    from bridge.cli.output import note, show_items
    from bridge.client import cancel as work
    from bridge.doctor.finding import name_list

    async def cancel_each(access: "Access") -> tuple[list[work.CancelTarget], bool]:
        done, failed = [], False
        for target in targets:
            try:
                done += await work.cancel(access, target)
            except InputError:
                raise
            except BridgeError as error:
                print_error(error)
                failed = True
        return done, failed

    done, failed = common.run(cancel_each)
    if common.as_json:
        show_items(map(to_json.cancel_item, done))
    for each in () if common.as_json else done:
        click.echo(f"Cancelled {each.kind} {each.namespace}/{each.name}")
    for each in (each for each in done if each.jobs):
        jobs = name_list(each.jobs)
        note(f"{each.name} waited in several clusters, and the bridge cancels all of {jobs}.")
    for pool in sorted({each.pool for each in done if each.pool}):
        note(f"The pool {pool} keeps an empty job for a short time, in case new pods need it.")
    for owner in sorted({each.replaced_by for each in done if each.replaced_by}):
        note(f"The {owner} may create new pods. To prevent that, delete it too.")
    sys.exit(FAILED if failed else 0)
