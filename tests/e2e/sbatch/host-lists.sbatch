#!/bin/bash

scontrol show hostnames 'gpu[08-11,3],login'
scontrol show hostname 'r[1-2]n[1-2]' | paste -sd,
scontrol show hostnames | wc -l
[ "$(scontrol show hostnames $SLURM_NODELIST)" = "$SLURMD_NODENAME" ] && echo "one name for the node"
