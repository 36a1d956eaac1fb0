"""The command behind `scripts/demo`."""

import shlex
import time
from collections.abc import Callable
from typing import TextIO

import click

from lab import host, install, picture, probes
from lab.cluster import Lab
from lab.shell import LabError, reporting, run, wait_for

_SQUEUE = "squeue --format='%5i %14j %9T %R'"
_JOB_ID = "sacct --noheader --allocations --format=JobID --name=default/hello"
_SACCT = "sacct --allocations --format=JobID%-5,JobName%-14,NodeList%-8,Elapsed,State%-18"


class _Stage:
    """Runs commands as a person would type them."""

    def __init__(self, lab: Lab) -> None:
        self._env = lab.environment()
        self.gist: list[str] = []

    def ask(self, command: str) -> str:
        return run(["sh", "-c", command], env=self._env)

    def show(self, command: str, *, gist: bool = False) -> None:
        click.secho(f"$ {command}", bold=True)
        if output := self.ask(command).strip("\n"):
            click.echo(output)
        self.gist += [f"$ {command}", *output.splitlines()] if gist else []

    def until(self, what: str, command: str, holds: Callable[[str], object]) -> None:
        wait_for(what, lambda: holds(self.ask(command)), 60)

    def pod_field(self, what: str, path: str, holds: Callable[[str], object]) -> None:
        self.until(what, f"kubectl get pod hello -o {shlex.quote(f'jsonpath={{{path}}}')}", holds)


def _say(text: str) -> None:
    click.secho(f"\n{text}", fg="cyan")


def _perform(stage: _Stage) -> None:
    _say("One node runs both slurmd and kubelet. A native batch job takes all of it.")
    stage.show("sbatch --job-name=native --exclusive --time=5 --wrap='sleep 300'")
    stage.until("the batch job to start", _SQUEUE, lambda out: "RUNNING" in out)

    _say("A pod asks for slurm-bridge, and queues behind it.")
    stage.show("cat examples/pod.yaml")
    stage.show("kubectl apply -f examples/pod.yaml", gist=True)
    stage.pod_field("the expected start", ".status.message", lambda out: "UTC" in out)
    stage.show(_SQUEUE, gist=True)
    stage.show("slurm-bridge queue", gist=True)
    stage.show("kubectl describe pod hello | grep -E '^(Labels|Status|Message):'")

    _say("The batch job ends early. Slurm gives the node to the pod, and the bridge binds it.")
    stage.show("scancel --name=native", gist=True)
    stage.pod_field("the pod to run", ".status.phase", lambda out: out != "Pending")
    stage.show(_SQUEUE)
    stage.show("kubectl get events --field-selector reason=Scheduled -o custom-columns=:message")
    stage.until("the pod's output", "kubectl logs hello", bool)
    stage.until("the job's record", _JOB_ID, str.strip)
    stage.show(f"slurm-bridge logs {stage.ask(_JOB_ID).split()[0]}", gist=True)

    _say("The pod finishes, and its job is released. Slurm calls every release CANCELLED.")
    stage.until("the job's end", f"{_SACCT} --name=default/hello", lambda out: "CANCELLED" in out)
    stage.show("kubectl get pod hello")
    stage.show(_SACCT)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--keep", is_flag=True, help="Leave the lab and the bridge running.")
@click.option("--name", default="demo", show_default=True, help="The lab's name.")
@click.option("--picture", "target", type=click.File("w"), help="Write the gist here, as SVG.")
def main(*, keep: bool, name: str, target: TextIO | None) -> None:
    """Show a pod that queues behind a batch job, on real Slurm and a real kubelet."""
    host.require()
    install.install(click.echo)
    lab, began = Lab(name), time.monotonic()
    click.echo("Starting Slurm and Kubernetes, in namespaces of their own")
    lab.up(tied=not keep)
    log, kept = lab.directory / "log/slurm-bridge.log", False
    try:
        lab.sandbox.spawn(
            ["slurm-bridge", "run", "--config", "examples/config.yaml"], lab.environment(), log
        )
        wait_for("the bridge", lambda: probes.serves(lab.sandbox, 8080, "/readyz"))
        click.echo(f"They and the bridge are up, after {time.monotonic() - began:.0f} s")
        with lab.sandbox.network():
            _perform(stage := _Stage(lab))
        if target:
            target.write(picture.svg(stage.gist))
        kept = keep
    except LabError as error:
        tail = log.read_text().splitlines()[-10:] if log.exists() else []
        raise LabError("\n".join([str(error), "The bridge's log ends:", *tail])) from None
    finally:
        if not kept:
            lab.down()
    if kept:
        again = "kubectl replace --force -f examples/pod.yaml"
        click.echo(f"\nThe lab has its bridge, so start no other. That logs to {log}")
        click.echo("In the lab, variables name slurmrestd and the token, and win over a config.")
        click.echo(lab.usage(again, "squeue", "slurm-bridge doctor"))
    else:
        click.echo("\nThe lab is gone. With --keep, it stays up for you to try.")


if __name__ == "__main__":
    with reporting():
        main(prog_name="scripts/demo")
