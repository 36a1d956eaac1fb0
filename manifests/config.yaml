# docs/configuration.md has the other settings.
slurmRestApi: http://slurm.example.org:6820
leaseNamespace: slurm-bridge-system
