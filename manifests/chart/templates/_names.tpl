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
{{- $own := dict "leaseNamespace" .Release.Namespace }}
{{- $clusters := (include "clusters" . | fromJson).items }}
{{- if $clusters }}
{{- range list "slurmRestApi" "fluxUri" }}
{{- if get $.Values.config . }}
{{- fail (printf "config.clusters is set, so take out config.%s. With --reuse-values, add --set config.%s=null" . .) }}
{{- end }}
{{- end }}
{{- if .Values.config.tokenFile }}{{ fail "Take out config.tokenFile: the chart sets it for each cluster" }}{{ end }}
{{- $entries := list }}
{{- range $at, $cluster := $clusters }}
{{- $entry := deepCopy (index $.Values.config.clusters $at) }}
{{- if .socket }}
{{- $_ := set $entry "fluxUri" (printf "local:///host%s" .socket) }}
{{- else }}
{{- $_ := set $entry "tokenFile" (printf "/etc/slurm-bridge/clusters/%s/token" .name) }}
{{- end }}
{{- if .caSecret }}
{{- $_ := set $entry "slurmCaFile" (printf "/etc/slurm-bridge/clusters/%s/ca.crt" .name) }}
{{- end }}
{{- $entries = append $entries $entry }}
{{- end }}
{{- $_ := set $own "clusters" $entries }}
{{- else if .Values.config.fluxUri }}
{{- if .Values.config.slurmRestApi }}
{{- fail "Set config.slurmRestApi or config.fluxUri. For both, list them in config.clusters" }}
{{- end }}
{{- if .Values.slurm.caSecret }}{{ fail "config.fluxUri is set, and Flux needs no CA. Take out slurm.caSecret" }}{{ end }}
{{- $_ := set $own "fluxUri" (printf "local:///host%s" (include "socket" (list "config.fluxUri" .Values.config.fluxUri))) }}
{{- else }}
{{- $_ := required "Set config.slurmRestApi, such as --set config.slurmRestApi=http://slurm.example.org:6820, or config.fluxUri, or list several clusters in config.clusters" .Values.config.slurmRestApi }}
{{- if .Values.slurm.caSecret }}
{{- $_ := set $own "slurmCaFile" "/etc/slurm-bridge/ca/ca.crt" }}
{{- end }}
{{- end }}
{{- range list "leaderElection" "leaseNamespace" "listenAddress" "webhookAddress" "webhookName" "webhookSecret" }}
{{- if hasKey $.Values.config . }}{{ fail (printf "Take out config.%s: the chart sets it" .) }}{{ end }}
{{- end }}
{{- merge $own .Values.config | toYaml }}
{{- end }}
