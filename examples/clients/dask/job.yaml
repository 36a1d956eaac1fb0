# Runs total.py in a pod. The cluster needs Dask's operator.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dask
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dask
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: ["*"]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods, pods/log, services]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dask
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dask}
subjects: [{kind: ServiceAccount, name: dask}]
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
      serviceAccountName: dask
      restartPolicy: Never
      containers:
        - name: main
          image: localhost/dask:lab
          command: [python3, /example/total.py]
          env:
            - name: DASK_KUBERNETES__NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          resources:
            requests: {cpu: "1", memory: 512Mi}
          volumeMounts: [{name: example, mountPath: /example}]
      volumes: [{name: example, configMap: {name: dask}}]
