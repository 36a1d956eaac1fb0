apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "config" . | nindent 4 }}
