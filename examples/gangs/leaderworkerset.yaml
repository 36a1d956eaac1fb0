# Each replica is a gang of a leader and its workers. It needs the LeaderWorkerSet controller.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    workerTemplate:
      spec:
        schedulerName: slurm-bridge
        containers:
          - name: main
            image: busybox:stable
            command: [sleep, "3600"]
