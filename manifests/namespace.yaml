apiVersion: v1
kind: Namespace
metadata:
  name: slurm-bridge-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
