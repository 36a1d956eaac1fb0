# This pod names no scheduler. The webhook assigns it to the bridge.
apiVersion: v1
kind: Pod
metadata:
  name: hello
  namespace: team
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, "echo Hello from Slurm job $JOB_ID"]
      env:
        - name: JOB_ID
          valueFrom:
            fieldRef: {fieldPath: "metadata.labels['scheduler.slinky.slurm.net/slurm-jobid']"}
