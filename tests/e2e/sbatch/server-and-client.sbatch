#!/bin/bash

cd "$(mktemp -d)"
srun --overlap sh -c 'echo ready > state; sleep 200' &
server=$!
until [ -s state ]; do sleep 0.2; done
srun --overlap cat state
kill $server
wait $server
echo "the server ended with $?"
