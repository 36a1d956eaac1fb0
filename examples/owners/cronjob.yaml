# The annotations on a CronJob apply to the pods of every run.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
  annotations:
    slurmjob.slinky.slurm.net/timelimit: "45"
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          schedulerName: slurm-bridge
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:stable
              command: [sleep, "30"]
