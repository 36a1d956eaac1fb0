# A config file for a bridge that serves two Slurm clusters. docs/clusters.md describes it.
clusters:  # in order of preference
  - name: east
    slurmRestApi: http://east.example.org:6820
    tokenFile: /run/east/token
  - name: west
    slurmRestApi: http://west.example.org:6820
    tokenFile: /run/west/token
    defaultMemory: 2Gi  # an entry overrides the top level
failoverSeconds: 60
partition: slurm-bridge
defaultMemory: 1Gi
