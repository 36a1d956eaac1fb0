# A gang declared as a Kueue pod group, as SkyPilot does. Kueue itself is not needed.
apiVersion: v1
kind: Pod
metadata:
  name: pair-0
  labels:
    kueue.x-k8s.io/pod-group-name: pair
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
spec:
  schedulerName: slurm-bridge
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:stable
      command: [sleep, "30"]
---
apiVersion: v1
kind: Pod
metadata:
  name: pair-1
  labels:
    kueue.x-k8s.io/pod-group-name: pair
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
spec:
  schedulerName: slurm-bridge
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:stable
      command: [sleep, "30"]
