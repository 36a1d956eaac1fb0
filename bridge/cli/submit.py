"""`slurm-bridge submit`."""

import sys
from typing import IO, TYPE_CHECKING, Any

import click

from bridge.cli import to_json
from bridge.cli.shared import CommonOptions, common_options, read_file
from bridge.model.errors import InputError

if TYPE_CHECKING:
    from bridge.client.access import Access
    from bridge.client.submit import Composed


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in each for each in given):
        raise click.BadParameter("write KEY=VALUE.")
    return {key.strip(): value for key, _, value in (each.partition("=") for each in given)}


def _show(objects: list[dict[str, Any]], *, as_json: bool) -> None:
    from bridge import manifest
    from bridge.cli.output import show_json

    if as_json:
        show_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        click.echo(manifest.write(objects), nl=False)


async def _create(
    access: "Access", found: "Composed", *, as_json: bool, parsable: bool, wait: bool
) -> int:
    """Returns the command's exit status."""
    from bridge.cli.output import show_items
    from bridge.client.submit import create
    from bridge.client.wait import exit_code

    plan, workload = found.plan, found.objects[-1]
    if wait and (workload["apiVersion"], workload["kind"]) != ("batch/v1", "Job"):
        raise InputError("--wait needs a script, or a template whose workload is a Job.")
    made = (created := await create(access, found.objects))[-1]
    if as_json:
        show_items(map(to_json.submit_item, created))
    elif parsable or (plan and plan.parsable):
        click.echo(made.name)
    else:
        click.echo(f"Submitted {made.kind} {made.namespace or ''}/{made.name}")
    if wait or (plan and plan.wait):
        return await exit_code(access, made.namespace or "", made.name, made.uid)
    return 0


@click.command(short_help="Run a batch script or a jobspec as a Kubernetes Job.")
@click.argument("script", type=click.File("rb"), required=False)
@click.argument("arguments", nargs=-1)
@click.option("--image", metavar="IMAGE", help="The container image that the script runs in.")
@click.option(
    "--sbatch",
    "overrides",
    multiple=True,
    metavar="OPTIONS",
    help="sbatch options that override the script's #SBATCH lines.",
)
@click.option(
    "--flux",
    multiple=True,
    metavar="OPTIONS",
    help="flux batch options that override a Flux script or a jobspec.",
)
@click.option(
    "--name", metavar="NAME", help="The Job's name. By default, the job name and a suffix."
)
@click.option("--gpu-resource", default="nvidia.com/gpu", show_default=True, metavar="NAME")
@click.option(
    "--busybox-image",
    metavar="IMAGE",
    help="The image that lends srun its network tools. By default, busybox:stable.",
)
@click.option("--template", type=click.File("rb"), help="A manifest with ${KEY} in it.")
@click.option(
    "--set",
    "values",
    multiple=True,
    callback=_pairs,
    metavar="KEY=VALUE",
    help="A value for the template.",
)
@click.option("--force", is_flag=True, help="Submit despite what is not supported.")
@click.option("--parsable", is_flag=True, help="Print only the name, as --dependency takes it.")
@click.option(
    "-W", "--wait", is_flag=True, help="Return when the Job ends, with the script's exit code."
)
@click.option("--dry-run", is_flag=True, help="Print the objects, and create nothing.")
@common_options(all_namespaces=False)
def submit(
    common: CommonOptions,
    script: IO[bytes] | None,
    template: IO[bytes] | None,
    *,
    dry_run: bool,
    parsable: bool,
    wait: bool,
    **rest: Any,
) -> None:
    """Run an sbatch script as a Kubernetes Job that Slurm schedules.

    SCRIPT may also be a script with `# flux:` directives, or a Flux jobspec.
    Several nodes make a gang, in which srun starts the tasks. A SCRIPT of - is standard input.
    Put -- before ARGUMENTS that begin with a dash.

    \b
    Examples:
      slurm-bridge submit train.sh --image python:3.13 -- --epochs 3
      slurm-bridge submit train.sh --image python:3.13 --sbatch='-N2' --dry-run
      id=$(slurm-bridge submit prepare.sh --image python:3.13 --parsable)
      slurm-bridge submit test.sh --image python:3.13 --sbatch=-dafterok:$id
      flux run --dry-run -n4 ./sim | slurm-bridge submit - --image sim:2
      slurm-bridge submit --template site.yaml --set DATASET=imagenet
    """
    if not (script or template):
        raise click.UsageError("Name a SCRIPT, a --template, or both.")
    if (rest["values"] and not template) or (rest["overrides"] and not script):
        raise click.UsageError("--set needs a --template, and --sbatch a SCRIPT.")
    if rest["flux"] and not script:
        raise click.UsageError("--flux needs a SCRIPT.")
    files = {"script": script and read_file(script), "template": template and read_file(template)}

    async def work(access: "Access") -> int:
        from bridge.cli.output import note
        from bridge.client.submit import SubmitOptions, compose

        found = await compose(access, SubmitOptions(**{**files, **rest}), unique=not dry_run)
        for text in found.notes:
            note(text)
        if dry_run:
            _show(found.objects, as_json=common.as_json)
            return 0
        return await _create(access, found, as_json=common.as_json, parsable=parsable, wait=wait)

    if code := common.run(work, slurm=False):
        sys.exit(code)
