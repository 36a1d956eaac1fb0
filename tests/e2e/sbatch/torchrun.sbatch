#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1

# The rendezvous is real: one launcher listens, and the other finds it by name.
cat > /tmp/torchrun.$SLURM_JOB_ID <<'PERL'
use IO::Socket::INET; use Getopt::Long;
GetOptions(\%o, 'nnodes=i', 'node_rank=i', 'master_addr=s', 'master_port=i') or die;
alarm 100;
if ($o{node_rank} == 0) {
    $peer = IO::Socket::INET->new(LocalPort => $o{master_port}, Listen => 1)->accept;
} else {
    sleep 1 until $peer = IO::Socket::INET->new("$o{master_addr}:$o{master_port}");
}
print $peer $o{node_rank} + 1, "\n";
print "rank $o{node_rank} of $o{nnodes} has the sum ", <$peer> + $o{node_rank} + 1, " for @ARGV\n";
PERL
export LAUNCHER=$(cat /tmp/torchrun.$SLURM_JOB_ID)
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_PORT=$((10000 + SLURM_JOB_ID % 10000))
# The lab's slurmds share one host, whose name is not a node's.
[ -z "$SLURM_CONF" ] || MASTER_ADDR=127.0.0.1
srun --jobid $SLURM_JOB_ID bash -c 'perl -e "$LAUNCHER" -- --nnodes $SLURM_NNODES \
    --node_rank $SLURM_PROCID --master_addr $MASTER_ADDR --master_port $MASTER_PORT train.py' | sort
