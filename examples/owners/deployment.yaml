# Each replica gets its own Slurm job. The annotations on the Deployment apply to all of them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    slurmjob.slinky.slurm.net/timelimit: unlimited
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      schedulerName: slurm-bridge
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "3600"]
