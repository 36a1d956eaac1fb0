"""The command behind `scripts/lab`."""

import json
import os
import signal

import click

from lab import busy, host, install, university
from lab.cluster import Lab
from lab.python_images import IMAGES
from lab.shell import LabError, exit_on_error


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--name", default="default", show_default=True, help="Which lab; several can run.")
@click.pass_context
def main(context: click.Context, name: str) -> None:
    """Real Slurm and real Kubernetes, in private namespaces on this machine."""
    context.obj = Lab(name)


_OLD_SLURM = click.option("--old-slurm", is_flag=True, help="Slurm 24.11, with no external jobs.")


@main.command("install")
@_OLD_SLURM
@click.option("--tests", is_flag=True, help="All that the e2e tests need.")
def install_command(*, old_slurm: bool, tests: bool) -> None:
    """Install what a lab needs, and start nothing."""
    host.require()
    install.install(click.echo, install.extras_for(old_slurm=old_slurm, tests=tests))


@main.command()
@click.option("--nodes", type=click.IntRange(0, 1999), default=0, help="Nodes with no kubelet.")
@click.option("--busy", "in_use", is_flag=True, help="With tenants, native jobs and other pods.")
@click.option("--university", "enforced", is_flag=True, help="With groups, QOS and their limits.")
@click.option("--tuned", is_flag=True, help="With shorter scheduling delays than Slurm's defaults.")
@click.option("--two-nodes", is_flag=True, help="With a second kubelet, DNS and kube-proxy.")
@click.option("--two-clusters", is_flag=True, help="With a second Slurm cluster, west.")
@click.option("--old-west", is_flag=True, help="As --two-clusters, with Slurm 24.11 in west.")
@_OLD_SLURM
@click.pass_obj
def up(
    lab: Lab,
    nodes: int,
    *,
    in_use: bool,
    enforced: bool,
    tuned: bool,
    two_nodes: bool,
    two_clusters: bool,
    old_west: bool,
    old_slurm: bool,
) -> None:
    """Install what is missing, and start a lab that stays until `down`."""
    if (nodes or in_use) and old_slurm:
        raise LabError("Slurm 24.11 has no external nodes, which --nodes and --busy need")
    if in_use and enforced:
        raise LabError("--busy and --university are two different sites; choose one")
    host.require()
    extras = install.extras_for(old_slurm=old_slurm or old_west, two_nodes=two_nodes)
    install.install(click.echo, extras)
    click.echo(f"Starting the lab in {lab.directory}")
    lab.up(tied=False, old_slurm=old_slurm, tuned=tuned, two_nodes=two_nodes)
    if in_use:
        busy.make_busy(lab, nodes or 12)
        click.echo(f"Give the bridge SLURM_BRIDGE_TENANTS='{json.dumps(busy.TENANTS)}'")
    else:
        lab.add_nodes([f"n{number}" for number in range(1, nodes + 1)])
    if enforced:
        tenants = university.make_university(lab, tuned=tuned)
        click.echo(f"Give the bridge SLURM_BRIDGE_TENANTS='{json.dumps(tenants)}'")
    if two_clusters or old_west:
        lab.add_second_cluster(old_slurm=old_west)
    in_west = ["west sinfo"] if lab.west.exists else []
    click.echo(lab.usage("kubectl get nodes", "sinfo", *in_west, "slurm-bridge run"))


@main.command()
@click.argument("name", type=click.Choice(list(IMAGES)))
@click.pass_obj
def load(lab: Lab, name: str) -> None:
    """Give the lab's nodes an image with Debian's Python, and build it first if need be."""
    host.require()
    if not lab.is_up:
        raise LabError(f"that lab is not up; try `{lab.command} up --two-nodes`")
    install.install(click.echo, IMAGES[name].layers)
    lab.load(IMAGES[name])
    click.echo(f"Pods can now use the image {IMAGES[name].reference}")


@main.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_obj
def exec_command(lab: Lab, command: tuple[str, ...]) -> None:
    """Run COMMAND on the lab's network, with kubectl and Slurm's commands on its PATH."""
    host.require()
    with lab.sandbox.network():
        try:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec keeps that
            os.execvpe(command[0], command, lab.environment())  # noqa: S606
        except OSError as error:
            raise LabError(f"cannot run {command[0]}: {error.strerror}") from None


@main.command()
@click.argument("action", type=click.Choice(["stop", "start", "restart", "pause", "resume"]))
@click.argument("name")
@click.pass_obj
def daemon(lab: Lab, action: str, name: str) -> None:
    """Stop, start, restart, pause or resume the daemon NAME."""
    host.require()
    if name not in lab.daemons:
        raise LabError(f"no daemon is called {name}; there are {', '.join(lab.daemons)}")
    getattr(lab.daemons[name], action)()


@main.command()
@click.pass_obj
def down(lab: Lab) -> None:
    """End a lab and delete its files. The installed programs stay."""
    host.require()
    was_up = lab.is_up
    lab.down()
    click.echo(f"The lab `{lab.name}` {'is down' if was_up else 'was not up'}.")


if __name__ == "__main__":
    with exit_on_error():
        main(prog_name="scripts/lab")
