# The chart's values for the lab. Pods in the namespace `team` go through Slurm without asking to.
image:
  repository: localhost/slurm-bridge
webhook:
  enabled: true
config:
  slurmRestApi: http://10.200.0.1:6820
  managedNamespaces: [team]
