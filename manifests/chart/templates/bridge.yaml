{{- $clusters := (include "clusters" . | fromJson).items -}}
{{- $sockets := (include "socketDirectories" . | fromJson).items -}}
{{- $oneSlurm := not (or $clusters $sockets) -}}
{{- $slurms := list -}}
{{- range $clusters }}{{ if not .socket }}{{ $slurms = append $slurms . }}{{ end }}{{ end -}}
{{- $user := (.Values.flux | default dict).runAsUser -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "labels" . }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {{ include "labels" . }}
      annotations:
        checksum/config: {{ include "config" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      tolerations:
        - {key: slinky.slurm.net/managed-node, operator: Exists}
        {{- range .Values.tolerations }}
        - {{ toJson . }}
        {{- end }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{ include "labels" . }}
      securityContext:
        {{- if kindIs "invalid" $user }}
        runAsNonRoot: true
        {{- else }}
        runAsNonRoot: {{ ne (int64 $user) 0 }}
        runAsUser: {{ int64 $user }}
        runAsGroup: 65532 # the image's; a user that the image does not list would get root's
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bridge
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --config, /etc/slurm-bridge/config/config.yaml]
          {{- if or .Values.webhook.enabled $oneSlurm }}
          env:
          {{- end }}
            {{- if .Values.webhook.enabled }}
            - {name: SLURM_BRIDGE_WEBHOOK_ADDRESS, value: ":9443"}
            - {name: SLURM_BRIDGE_WEBHOOK_NAME, value: {{ .Release.Name }}-webhook}
            {{- with .Values.webhook.tlsSecret }}
            - {name: SLURM_BRIDGE_WEBHOOK_SECRET, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- if $oneSlurm }}
            - {name: SLURM_JWT_FILE, value: /etc/slurm-bridge/token/jwt}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: webhook, containerPort: 9443}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # This ignores Slurm, so that a Slurm outage does not stop the webhook or block a rollout.
          readinessProbe:
            httpGet: {path: "/readyz?exclude=slurm", port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- if .Values.webhook.enabled }}
          lifecycle:
            preStop:
              sleep: {seconds: 3} # gives the API server time to stop calling this replica
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/slurm-bridge/config}
            {{- if $slurms }}
            - {name: clusters, mountPath: /etc/slurm-bridge/clusters}
            {{- else if $oneSlurm }}
            - {name: token, mountPath: /etc/slurm-bridge/token}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
            {{- range $at, $path := $sockets }}
            - {name: flux-{{ $at }}, mountPath: {{ printf "/host%s" $path | quote }}, readOnly: true}
            {{- end }}
            {{- if and .Values.slurm.caSecret (not $clusters) }}
            - {name: ca, mountPath: /etc/slurm-bridge/ca}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}}
        {{- if $slurms }}
        # The Secrets are optional, so that a cluster with no token stops no other.
        - name: clusters
          projected:
            sources:
              {{- range $slurms }}
              - secret:
                  name: {{ quote .tokenSecret }}
                  optional: true
                  items: [{key: {{ quote .tokenKey }}, path: {{ .name }}/token}]
              {{- if .caSecret }}
              - secret:
                  name: {{ quote .caSecret }}
                  optional: true
                  items: [{key: ca.crt, path: {{ .name }}/ca.crt}]
              {{- end }}
              {{- end }}
        {{- else if $oneSlurm }}
        - name: token
          secret:
            secretName: {{ .Values.slurm.tokenSecret }}
            items: [{key: {{ .Values.slurm.tokenKey }}, path: jwt}]
        {{- end }}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- range $at, $path := $sockets }}
        # The directory, since a broker makes its socket anew at each start.
        - name: flux-{{ $at }}
          hostPath: {path: {{ quote $path }}, type: Directory}
        {{- end }}
        {{- if and .Values.slurm.caSecret (not $clusters) }}
        - name: ca
          secret: {secretName: {{ .Values.slurm.caSecret }}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "metadata" . | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "labels" . }}
  ports: [{name: http, port: 8080, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "labels" . }}
