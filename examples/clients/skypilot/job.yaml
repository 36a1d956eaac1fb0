# Runs launch.sh in a pod.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: skypilot
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: skypilot
rules:
  - apiGroups: [""]
    resources: [pods, pods/exec, pods/portforward, pods/status, services]
    verbs: [get, list, watch, create, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [events, pods/log]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skypilot
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: skypilot}
subjects: [{kind: ServiceAccount, name: skypilot}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skypilot
rules:
  - apiGroups: ["", node.k8s.io]
    resources: [nodes, runtimeclasses]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skypilot
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: skypilot}
subjects: [{kind: ServiceAccount, name: skypilot, namespace: default}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: client
spec:
  backoffLimit: 0
  template:
    spec:
      schedulerName: slurm-bridge
      serviceAccountName: skypilot
      restartPolicy: Never
      containers:
        - name: main
          image: localhost/skypilot:lab
          command: [bash, /example/launch.sh]
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts: [{name: example, mountPath: /example}]
      volumes: [{name: example, configMap: {name: skypilot}}]
