apiVersion: v2
name: slurm-bridge
description: A Kubernetes scheduler that lets Slurm decide where and when pods run
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
