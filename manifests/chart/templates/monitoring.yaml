{{- if .Values.monitoring.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  selector:
    matchLabels: {{ include "labels" . }}
  endpoints: [{port: http}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job="slurm-bridge"` (printf `job="%s"` .Release.Name) | trim | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {grafana_dashboard: "1"}
data:
  slurm-bridge.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
