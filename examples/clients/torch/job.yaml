# Two PyTorch workers on two nodes, as one Slurm job. The Service gives each pod a name in DNS.
apiVersion: v1
kind: Service
metadata:
  name: allreduce
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: allreduce}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: allreduce
  annotations:
    slurm-bridge/gang: "true"
    slurm-bridge/spread: "true"
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      schedulerName: slurm-bridge
      subdomain: allreduce
      restartPolicy: Never
      containers:
        - name: main
          image: localhost/torch:lab
          command:
            - torchrun
            - --nnodes=2
            - --node-rank=$(NODE_RANK)
            - --master-addr=allreduce-0.allreduce
            - /example/allreduce.py
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['slurm-bridge/rank']"}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          volumeMounts: [{name: example, mountPath: /example}]
      volumes: [{name: example, configMap: {name: torch}}]
