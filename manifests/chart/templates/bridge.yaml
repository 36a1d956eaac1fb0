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
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bridge
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --config, /etc/slurm-bridge/config/config.yaml]
          env:
            {{- if .Values.webhook.enabled }}
            - {name: SLURM_BRIDGE_WEBHOOK_ADDRESS, value: ":9443"}
            - {name: SLURM_BRIDGE_WEBHOOK_NAME, value: {{ .Release.Name }}-webhook}
            {{- with .Values.webhook.tlsSecret }}
            - {name: SLURM_BRIDGE_WEBHOOK_SECRET, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            - {name: SLURM_JWT_FILE, value: /etc/slurm-bridge/token/jwt}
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
            - {name: token, mountPath: /etc/slurm-bridge/token}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.slurm.caSecret }}
            - {name: ca, mountPath: /etc/slurm-bridge/ca}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}}
        - name: token
          secret:
            secretName: {{ .Values.slurm.tokenSecret }}
            items: [{key: {{ .Values.slurm.tokenKey }}, path: jwt}]
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- with .Values.slurm.caSecret }}
        - name: ca
          secret: {secretName: {{ . }}}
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
