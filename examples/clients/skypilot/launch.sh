#!/usr/bin/env bash
# Launches the task on a new SkyPilot cluster, and then takes the cluster down.
set -eu
export SKYPILOT_DISABLE_USAGE_COLLECTION=1
mkdir -p ~/.sky
cp /example/config.yaml ~/.sky/
# No setting turns off SkyPilot's search for a newer release, but a fresh result does for a day.
echo "{\"cached_at\": $(date +%s)}" >~/.sky/version_cache.json

sky launch --yes --cluster hello /example/task.yaml
sky down --yes hello
