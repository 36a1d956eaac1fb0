"""`slurm-bridge logs`."""

import os

import click

from bridge.cli import to_json
from bridge.cli.shared import Usual, usual_options


@click.command(short_help="Print the logs of a Slurm job's pods.")
@click.argument("jobid")
@click.option("-f", "--follow", is_flag=True, help="Wait for the pods, and go on until they end.")
@click.option("-c", "--container", metavar="NAME", help="By default, the one that kubectl shows.")
@click.option("--tail", type=click.IntRange(0, 2**31), metavar="N", help="Only the last N lines.")
@usual_options()
def logs(
    usual: Usual, jobid: str, container: str | None, tail: int | None, *, follow: bool
) -> None:
    """Print the logs of the pods behind a number in squeue.

    A gang's lines begin with their pod's name. JSON is one object a line.

    \b
    Examples:
      slurm-bridge logs 4217
      slurm-bridge logs -f 4217 -n team
    """
    from bridge.cli.output import note, show_json
    from bridge.client.finding import job_number
    from bridge.client.logs import Line, Logs

    if (job_id := job_number(jobid)) is None:
        raise click.UsageError("JOBID is a number from squeue. For a name, use `kubectl logs`.")

    def show(line: Line) -> None:
        text = line.text.removesuffix(b"\n")
        try:
            if usual.as_json:
                show_json(to_json.logs_line(line), one_line=True)
            else:
                prefixed = b"[%s] %s\n" % (line.pod.encode(), text)
                click.echo(prefixed if line.in_gang else line.text, nl=False)
        except BrokenPipeError:  # as under `| head`; it must not pass for the API server's fault
            os._exit(0)

    usual.run(
        lambda access: Logs(
            access=access, container=container, follow=follow, tail=tail, on_line=show, on_note=note
        ).show(job_id)
    )
