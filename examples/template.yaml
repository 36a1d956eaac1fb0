# A site's own Job, for `slurm-bridge submit SCRIPT --template examples/template.yaml --set CLAIM=...`.
# The script's name, sizes, variables and command are laid over it.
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
