# Each replica gets its own Slurm job, with the site's default time limit. Ahead of that limit, the
# bridge replaces the replicas one at a time, within the budget below. See docs/services.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      schedulerName: slurm-bridge
      containers:
        - name: main
          image: busybox:stable
          command: [sh, -c, "trap exit TERM; while true; do sleep 3600 & wait; done"]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: store
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: store}
