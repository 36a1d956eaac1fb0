# A pod that runs until it is deleted or reaches its time limit. docs/tutorial.md uses it.
apiVersion: v1
kind: Pod
metadata:
  name: sleeper
  annotations:
    slurmjob.slinky.slurm.net/timelimit: "30"
spec:
  schedulerName: slurm-bridge
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, "echo Going to sleep; sleep 3600"]
      resources:
        requests: {cpu: "1", memory: 128Mi}
