# Each replica gets its own Slurm job, with a time limit of seven days.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
  annotations:
    slurmjob.slinky.slurm.net/timelimit: 7-0
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      schedulerName: slurm-bridge
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "3600"]
