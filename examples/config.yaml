# A config file for the bridge. Only slurmRestApi is required.
# docs/configuration.md describes every setting.
slurmRestApi: http://127.0.0.1:6820
schedulerName: slurm-bridge
partition: slurm-bridge
defaultMemory: 1Gi
