# A gang declared with Kubernetes' own Workload. It needs Kubernetes 1.35, with the
# GenericWorkload feature gate and the scheduling.k8s.io/v1alpha1 API enabled.
apiVersion: scheduling.k8s.io/v1alpha1
kind: Workload
metadata:
  name: training
spec:
  podGroups:
    - name: workers
      policy:
        gang: {minCount: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      workloadRef: {name: training, podGroup: workers}
      schedulerName: slurm-bridge
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "30"]
