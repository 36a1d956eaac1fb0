#!/bin/bash

cd "$(mktemp -d)" && mkdir lr=0.1
printf '#!/bin/sh\necho "${0##*/} has $# arguments"\n' | tee solver > lr=0.1/run
chmod +x solver lr=0.1/run
srun solver -n 4
srun ./lr=0.1/run --label
option=--no-such-option; srun $option true 2> /dev/null
echo $?
