# Each pod has a Slurm job of its own, with the Job's deadline as its time limit.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completions: 2
  parallelism: 2
  activeDeadlineSeconds: 1800
  template:
    spec:
      schedulerName: slurm-bridge
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "30"]
