# Each replica gets its own Slurm job, with the site's default time limit. Ahead of that limit, the
# bridge replaces the replicas one at a time, within the budget below. See docs/services.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  strategy: # an update needs no extra job, which a limit of the QOS could hold back
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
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
  name: web
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: web}
