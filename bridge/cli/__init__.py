"""The `slurm-bridge` command.

Each subcommand has a module, which imports what it needs only when it runs.
"""

import click

from bridge.cli import cancel, doctor, explain, logs, nodes, queue, run, submit, uninstall, usage


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 80})
@click.version_option(package_name="slurm-bridge", prog_name="slurm-bridge")
def main() -> None:
    """Let Slurm schedule Kubernetes pods.

    A command exits with 0 on success, 1 if it failed or found a problem, and 2 if its arguments,
    files or settings are not valid.
    """


for _command in (
    cancel.cancel, doctor.doctor, explain.explain, logs.logs, nodes.nodes, queue.queue, run.run,
    submit.submit, uninstall.uninstall, usage.usage,
):  # fmt: skip
    main.add_command(_command)


def plugin() -> None:
    main(prog_name="kubectl slurm-bridge")
