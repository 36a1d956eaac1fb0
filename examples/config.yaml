# Only the first key is required. docs/configuration.md has the rest.
slurmRestApi: http://127.0.0.1:6820
schedulerName: slurm-bridge
partition: slurm-bridge
defaultMemory: 1Gi
