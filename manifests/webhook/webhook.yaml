# Written by scripts/render. Edit the chart instead.
apiVersion: v1
kind: Secret
metadata: {name: slurm-bridge-webhook, namespace: "slurm-bridge-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: slurm-bridge-webhook}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [slurm-bridge-webhook]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: slurm-bridge-webhook}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slurm-bridge-webhook}
subjects: [{kind: ServiceAccount, name: slurm-bridge, namespace: "slurm-bridge-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: slurm-bridge-webhook, namespace: "slurm-bridge-system"}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [slurm-bridge-webhook]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: slurm-bridge-webhook, namespace: "slurm-bridge-system"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: slurm-bridge-webhook}
subjects: [{kind: ServiceAccount, name: slurm-bridge, namespace: "slurm-bridge-system"}]
---
apiVersion: v1
kind: Service
metadata: {name: slurm-bridge-webhook, namespace: "slurm-bridge-system"}
spec:
  selector: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
  ports: [{name: webhook, port: 443, targetPort: webhook}]
---
# These two configurations start empty. The bridge fills them in once it has a certificate.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: slurm-bridge-webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: slurm-bridge-webhook}
