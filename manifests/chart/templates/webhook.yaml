{{- if .Values.webhook.enabled }}
{{- $name := printf "%s-webhook" .Release.Name -}}
# These two configurations start empty. The bridge fills them in once it has a certificate.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: {{ $name }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ $name }}}
{{- if not .Values.webhook.tlsSecret }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
spec:
  selector: {{ include "labels" . }}
  ports: [{name: webhook, port: 443, targetPort: webhook}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ include "account" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Values.webhook.tlsSecret | default $name }}]
    verbs: [get{{ if not .Values.webhook.tlsSecret }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ include "account" . }}
{{- end }}
