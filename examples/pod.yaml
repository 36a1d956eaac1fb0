apiVersion: v1
kind: Pod
metadata:
  name: hello
  annotations:
    slurmjob.slinky.slurm.net/timelimit: "10"
spec:
  schedulerName: slurm-bridge
  restartPolicy: Never
  containers:
    - name: hello
      image: busybox:stable
      command: [sh, -c, "echo Hello from a pod that Slurm scheduled; sleep 4"]
      resources:
        requests: {cpu: "1", memory: 128Mi}
