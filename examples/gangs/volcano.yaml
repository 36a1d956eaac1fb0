# A gang declared with a Volcano PodGroup. It needs Volcano's CRD, but not its scheduler.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: erupt
spec:
  minMember: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: erupt
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        scheduling.k8s.io/group-name: erupt
    spec:
      schedulerName: slurm-bridge
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "30"]
