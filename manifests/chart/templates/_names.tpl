{{- define "metadata" -}}
name: {{ .Release.Name }}
namespace: {{ quote .Release.Namespace }}
labels: {{ include "labels" . }}
{{- end }}

{{- define "labels" -}}
{app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
{{- end }}

{{- define "account" -}}
[{kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ quote .Release.Namespace }}}]
{{- end }}

{{- define "config" -}}
{{- $_ := required "Set config.slurmRestApi, such as --set config.slurmRestApi=http://slurm.example.org:6820" .Values.config.slurmRestApi }}
{{- $own := dict "leaseNamespace" .Release.Namespace }}
{{- if .Values.slurm.caSecret }}
{{- $_ := set $own "slurmCaFile" "/etc/slurm-bridge/ca/ca.crt" }}
{{- end }}
{{- range list "leaderElection" "leaseNamespace" "listenAddress" "webhookAddress" "webhookName" "webhookSecret" }}
{{- if hasKey $.Values.config . }}{{ fail (printf "Take out config.%s: the chart sets it" .) }}{{ end }}
{{- end }}
{{- merge $own .Values.config | toYaml }}
{{- end }}
