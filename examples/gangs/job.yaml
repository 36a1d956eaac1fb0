# A Job whose pods start together and share one Slurm job. Each pod prints its rank.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    slurm-bridge/gang: "true"
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  activeDeadlineSeconds: 600 # This is also the Slurm job's time limit.
  template:
    spec:
      schedulerName: slurm-bridge
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sh, -c, "echo rank $RANK of Slurm job $JOB_ID on $NODE_LIST"]
          resources:
            requests: {cpu: 500m, memory: 64Mi}
          env:
            - name: RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['slurm-bridge/rank']"}
            - name: NODE_LIST
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['slurm-bridge/node-list']"}
            - name: JOB_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['scheduler.slinky.slurm.net/slurm-jobid']"}
