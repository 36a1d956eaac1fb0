{{/* Checks a fluxUri, given as (list WHERE URI), and gives the path of its socket on the host. */}}
{{- define "socket" -}}
{{- $where := index . 0 }}
{{- $uri := trim (index . 1) }}
{{- if not (regexMatch `^(?i)local://(/[^/:]+)+$` $uri) }}
  {{- fail (printf "For %s, write local:// and the path of a broker's socket on the host, such as local:///run/flux/local" $where) }}
{{- end }}
{{- $path := clean (substr 8 -1 $uri) }}
{{- if has (dir $path) (list "/" "/run" "/tmp" "/var" "/var/run") }}
  {{- fail (printf "For %s, the chart would mount all of the host's %s. Give the socket a directory of its own" $where (dir $path)) }}
{{- end }}
{{- /* A socket's path has at most 107 bytes, and the container has it under /host. */}}
{{- if gt (len $path) 102 }}
  {{- fail (printf "For %s, the socket's path can have at most 102 bytes" $where) }}
{{- end }}
{{- $path }}
{{- end }}

{{/* The host's directories that hold a socket, as JSON: {"items": [...]}. */}}
{{- define "socketDirectories" -}}
{{- $items := list }}
{{- with .Values.config.fluxUri }}
  {{- $items = append $items (dir (include "socket" (list "config.fluxUri" .))) }}
{{- end }}
{{- range (include "clusters" . | fromJson).items }}
  {{- with .socket }}{{ $items = append $items (dir .) }}{{ end }}
{{- end }}
{{- if and (not $items) (not (kindIs "invalid" (.Values.flux | default dict).runAsUser)) }}
  {{- fail "flux.runAsUser is set, but config has no fluxUri. Set that, or take out flux.runAsUser" }}
{{- end }}
{{- dict "items" (uniq $items) | toJson }}
{{- end }}
