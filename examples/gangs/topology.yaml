# A gang whose pods all run in one zone. The value can be the key of any node label, such as a rack's.
# With podset-preferred-topology instead, the gang does not wait for a zone to be free.
apiVersion: batch/v1
kind: Job
metadata:
  name: one-zone
  annotations:
    slurm-bridge/gang: "true"
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: topology.kubernetes.io/zone
    spec:
      schedulerName: slurm-bridge
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sh, -c, "echo running on $NODE"]
          resources:
            requests: {cpu: 500m, memory: 64Mi}
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
