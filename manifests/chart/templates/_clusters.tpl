{{/* Checks config.clusters, and gives each cluster's name, and its Secrets or its socket, as JSON: {"items": [...]}. */}}
{{- define "clusters" -}}
{{- $slurm := .Values.slurm }}
{{- $stated := dict }}
{{- range $name, $secrets := $slurm.clusters }}
  {{- if hasKey $stated (lower $name) }}
    {{- fail (printf "slurm.clusters lists %s twice, in different case. Keep one" $name) }}
  {{- end }}
  {{- $_ := set $stated (lower $name) $secrets }}
{{- end }}
{{- $names := list }}
{{- $items := list }}
{{- range $at, $entry := .Values.config.clusters }}
  {{- $where := printf "config.clusters[%d]" $at }}
  {{- $name := lower (required (printf "Set %s.name, such as east" $where) $entry.name) }}
  {{- if not (regexMatch "^[a-z0-9]([a-z0-9._-]{0,61}[a-z0-9])?$" $name) }}
    {{- fail (printf "For %s.name, write up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end" $where) }}
  {{- end }}
  {{- if has $name $names }}
    {{- fail (printf "Two of config.clusters have the name %s. Rename one" $name) }}
  {{- end }}
  {{- $names = append $names $name }}
  {{- if $entry.fluxUri }}
    {{- if $entry.slurmRestApi }}
      {{- fail (printf "%s has both slurmRestApi and fluxUri. Give each an entry of its own" $where) }}
    {{- end }}
    {{- if hasKey $stated $name }}
      {{- fail (printf "The cluster %s runs Flux, which needs no token. Take out slurm.clusters.%s" $name $name) }}
    {{- end }}
    {{- $items = append $items (dict "name" $name "socket" (include "socket" (list (printf "%s.fluxUri" $where) $entry.fluxUri))) }}
    {{- continue }}
  {{- end }}
  {{- $address := required (printf "Set %s.slurmRestApi, such as http://%s.example.org:6820, or %s.fluxUri" $where $name $where) $entry.slurmRestApi }}
  {{- range keys $entry }}
    {{- if regexMatch "(?i)^token[_-]?file$" . }}
      {{- fail (printf "Take out %s.%s: the chart sets it. Name the Secret in slurm.clusters.%s.tokenSecret" $where . $name) }}
    {{- end }}
  {{- end }}
  {{- $own := get $stated $name | default dict }}
  {{- $token := $own.tokenSecret | default (printf "%s-%s" $slurm.tokenSecret $name) }}
  {{- if not (regexMatch `^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$` $token) }}
    {{- fail (printf "The cluster %s has no valid name for its token's Secret. Set slurm.clusters.%s.tokenSecret to a name of lower-case letters, digits, `-` and `.`" $name $name) }}
  {{- end }}
  {{- $https := hasPrefix "https:" (lower (trim $address)) }}
  {{- if and $own.caSecret (not $https) }}
    {{- fail (printf "slurm.clusters.%s.caSecret is set, so %s.slurmRestApi must begin with https://" $name $where) }}
  {{- end }}
  {{- /* An empty caSecret of its own means the system's CAs. */}}
  {{- $ca := ternary $own.caSecret (ternary $slurm.caSecret "" $https) (hasKey $own "caSecret") }}
  {{- $items = append $items (dict "name" $name "tokenSecret" $token "tokenKey" ($own.tokenKey | default $slurm.tokenKey) "caSecret" $ca) }}
{{- end }}
{{- range $name, $_ := $stated }}
  {{- if not (has $name $names) }}
    {{- fail (printf "slurm.clusters.%s is not in config.clusters. Correct the name, or take it out" $name) }}
  {{- end }}
{{- end }}
{{- dict "items" $items | toJson }}
{{- end }}
