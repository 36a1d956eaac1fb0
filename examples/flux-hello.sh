#!/bin/sh
# flux: --job-name=hello
# flux: --nslots=1 --time-limit=5m
# flux: --env=GREETING=Hello

echo "$GREETING from $SLURMD_NODENAME"
