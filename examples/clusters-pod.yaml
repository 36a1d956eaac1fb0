# A pod that prefers the cluster west. If it waits there for `failoverSeconds`, it also queues in east.
apiVersion: v1
kind: Pod
metadata:
  name: west-first
  annotations:
    slurm-bridge/clusters: west,east
    slurmjob.slinky.slurm.net/timelimit: "10"
spec:
  schedulerName: slurm-bridge
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, "echo Hello from the cluster $CLUSTER"]
      env:
        - name: CLUSTER
          valueFrom:
            fieldRef: {fieldPath: "metadata.annotations['slurm-bridge/cluster']"}
      resources:
        requests: {cpu: "1", memory: 128Mi}
