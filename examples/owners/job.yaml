# Each pod gets its own Slurm job, with the Job's activeDeadlineSeconds as its time limit.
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
