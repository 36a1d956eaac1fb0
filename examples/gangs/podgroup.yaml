# A gang declared with Kubernetes' own PodGroup. It needs Kubernetes 1.36 or later, with the
# GenericWorkload feature gate enabled.
apiVersion: scheduling.k8s.io/v1alpha2
kind: PodGroup
metadata:
  name: native
spec:
  schedulingPolicy:
    gang: {minCount: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: native
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulingGroup: {podGroupName: native}
      schedulerName: slurm-bridge
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "30"]
