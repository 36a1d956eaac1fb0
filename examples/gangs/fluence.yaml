# A gang declared with two labels. This works for any pods, and needs no CRD.
apiVersion: batch/v1
kind: Job
metadata:
  name: labelled
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: labelled
        fluence.group-size: "2"
    spec:
      schedulerName: slurm-bridge
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "30"]
