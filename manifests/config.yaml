# See docs/configuration.md for the other settings.
slurmRestApi: http://slurm.example.org:6820
leaseNamespace: slurm-bridge-system
