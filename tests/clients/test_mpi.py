"""The launchers of real MPI libraries start their ranks through a pod's srun."""

import sys
from pathlib import Path

SCRIPT = """\
#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --mem=1G
mpirun.openmpi --allow-run-as-root python3 -c '
from mpi4py.MPI import COMM_WORLD as world, Get_processor_name
names = world.gather(Get_processor_name())
if world.rank == 0:
    print("Open MPI:", *names)'
mpirun.mpich sh -c 'echo MPICH: $PMI_RANK of $PMI_SIZE on $(hostname)' | sort
"""


def test_mpirun_starts_ranks_on_two_nodes(site, bridge, tmp_path):
    site.load("mpi")
    (script := tmp_path / "mpi.sh").write_text(SCRIPT)
    options = ("--image=localhost/mpi:lab", "--name=mpi", f"--namespace={site.namespace}")

    site.run(Path(sys.executable).with_name("slurm-bridge"), "submit", script, *options)

    first, _ = site.succeeded("mpi", 2)
    assert site.logs(first).splitlines() == [
        "Open MPI: mpi-0 mpi-0 mpi-1 mpi-1",
        *(f"MPICH: {rank} of 4 on mpi-{rank // 2}" for rank in range(4)),
    ]
