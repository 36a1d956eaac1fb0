"""The command behind `scripts/demo`."""

import shlex
import time
from collections.abc import Callable
from typing import TextIO

import click

from lab import host, install, probes, terminal_svg
from lab.cluster import Lab
from lab.shell import LabError, exit_on_error, run, wait_for

_SQUEUE = "squeue --format='%5i %14j %9T %R'"
_JOB_ID = "sacct --noheader --allocations --format=JobID --name=default/hello"
_SACCT = "sacct --allocations --format=JobID%-5,JobName%-14,NodeList%-8,Elapsed,State%-18"


class _Terminal:
    """Runs commands as a person would type them."""

    def __init__(self, lab: Lab) -> None:
        self._env = lab.environment()
        self.excerpt: list[str] = []

    def output_of(self, command: str) -> str:
        return run(["sh", "-c", command], env=self._env)

    def show(self, command: str, *, excerpt: bool = False) -> None:
        click.secho(f"$ {command}", bold=True)
        if output := self.output_of(command).strip("\n"):
            click.echo(output)
        self.excerpt += [f"$ {command}", *output.splitlines()] if excerpt else []

    def until(self, what: str, command: str, predicate: Callable[[str], object]) -> None:
        wait_for(what, lambda: predicate(self.output_of(command)), 60)

    def pod_field(self, what: str, path: str, predicate: Callable[[str], object]) -> None:
        self.until(
            what, f"kubectl get pod hello -o {shlex.quote(f'jsonpath={{{path}}}')}", predicate
        )


def _narrate(text: str) -> None:
    click.secho(f"\n{text}", fg="cyan")


def _run_demo(terminal: _Terminal) -> None:
    _narrate("One node runs both slurmd and kubelet. A native batch job takes all of it.")
    terminal.show("sbatch --job-name=native --exclusive --time=5 --wrap='sleep 300'")
    terminal.until("the batch job to start", _SQUEUE, lambda out: "RUNNING" in out)

    _narrate("A pod asks for slurm-bridge, and queues behind it.")
    terminal.show("cat examples/pod.yaml")
    terminal.show("kubectl apply -f examples/pod.yaml", excerpt=True)
    terminal.pod_field("the expected start", ".status.message", lambda out: "UTC" in out)
    terminal.show(_SQUEUE, excerpt=True)
    terminal.show("slurm-bridge queue", excerpt=True)
    terminal.show("kubectl describe pod hello | grep -E '^(Labels|Status|Message):'")

    _narrate("The batch job ends early. Slurm gives the node to the pod, and the bridge binds it.")
    terminal.show("scancel --name=native", excerpt=True)
    terminal.pod_field("the pod to run", ".status.phase", lambda out: out != "Pending")
    terminal.show(_SQUEUE)
    terminal.show("kubectl get events --field-selector reason=Scheduled -o custom-columns=:message")
    terminal.until("the pod's output", "kubectl logs hello", bool)
    terminal.until("the job's record", _JOB_ID, str.strip)
    terminal.show(f"slurm-bridge logs {terminal.output_of(_JOB_ID).split()[0]}", excerpt=True)

    _narrate("The pod finishes, and its job is released. Slurm calls every release CANCELLED.")
    terminal.until(
        "the job's end", f"{_SACCT} --name=default/hello", lambda out: "CANCELLED" in out
    )
    terminal.show("kubectl get pod hello")
    terminal.show(_SACCT)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--keep", is_flag=True, help="Leave the lab and the bridge running.")
@click.option("--name", default="demo", show_default=True, help="The lab's name.")
@click.option("--picture", "target", type=click.File("w"), help="Write an excerpt here, as SVG.")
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
            _run_demo(terminal := _Terminal(lab))
        if target:
            target.write(terminal_svg.svg(terminal.excerpt))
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
    with exit_on_error():
        main(prog_name="scripts/demo")
