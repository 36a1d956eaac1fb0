# A Job template that mounts a volume claim. The script's name, size, variables and command
# override the fields here. To use it, run:
#   slurm-bridge submit SCRIPT --template examples/template.yaml --set CLAIM=NAME
apiVersion: batch/v1
kind: Job
spec:
  ttlSecondsAfterFinished: ${KEEP_SECONDS:-86400}
  template:
    spec:
      containers:
        - name: main
          image: ${IMAGE:-busybox:stable}
          workingDir: /data
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: "${CLAIM}"}
