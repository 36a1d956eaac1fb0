# A gang declared with a scheduler-plugins PodGroup. It needs that project's CRD, but not its
# controller.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: coscheduled
spec:
  minMember: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: coscheduled
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: coscheduled
    spec:
      schedulerName: slurm-bridge
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "30"]
