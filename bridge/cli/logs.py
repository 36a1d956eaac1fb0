"""`slurm-bridge logs`."""

import os
import re
import sys

import click

from bridge.cli import to_json
from bridge.cli.shared import CommonOptions, common_options

# Every control character but a tab, a newline, a carriage return and the escape that sets a colour.
_CONTROL = re.compile(rb"[\0-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]|\x1b(?!\[[0-9;]*m)|\xc2[\x80-\x9f]")


@click.command(short_help="Print the logs of a Slurm job, a pod or a pool.")
@click.argument("jobid", metavar="JOBID|NAME|pool/NAME")
@click.option("-f", "--follow", is_flag=True, help="Stream the logs until the pods end.")
@click.option(
    "-c",
    "--container",
    metavar="NAME",
    help="The container to show. The default is the same as kubectl's.",
)
@click.option(
    "--tail", type=click.IntRange(0, 2**31), metavar="N", help="Print only the last N lines."
)
@common_options()
def logs(
    common: CommonOptions, jobid: str, container: str | None, tail: int | None, *, follow: bool
) -> None:
    """Print the logs of a Slurm job's pods, of a pod or a Job, or of a pool.

    JOBID is the id that squeue or `flux jobs` shows. For a gang or a pool, each line begins with
    its pod's name. JSON output has one object per line.
    With several clusters, JOBID may be CLUSTER/JOBID.

    For a native job, or an array's task such as 4220_3, it prints the job's output file, which it
    reads on this machine with your rights.

    \b
    Examples:
      slurm-bridge logs 4217
      slurm-bridge logs -f 4217 -n team
      slurm-bridge logs pool/web --tail 5
    """
    from bridge.cli.output import note, show_json
    from bridge.client.logs import Line, Logs

    is_terminal = sys.stdout.isatty()

    def show(line: Line) -> None:
        text = line.text.removesuffix(b"\n")
        try:
            if common.as_json:
                show_json(to_json.logs_line(line), one_line=True)
            else:
                data = b"[%s] %s\n" % (line.pod.encode(), text) if line.prefixed else line.text
                click.echo(_CONTROL.sub(b" ", data) if is_terminal else data, nl=False)
        except BrokenPipeError:  # as with `| head`; it must not be reported as an API error
            os._exit(0)

    common.run(
        lambda access: Logs(
            access=access, container=container, follow=follow, tail=tail, on_line=show, on_note=note
        ).show(jobid)
    )
