# JupyterHub. First run: kubectl create secret generic hub --from-literal=token=$(openssl rand -hex 16)
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hub
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hub
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{kind: ServiceAccount, name: hub}]
---
apiVersion: v1
kind: Service
metadata:
  name: hub
spec:
  publishNotReadyAddresses: true # The readiness probe reaches the hub through this Service.
  selector: {app: hub}
  ports: [{name: proxy, port: 8000}, {name: api, port: 8081}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hub
spec:
  selector:
    matchLabels: {app: hub}
  template:
    metadata:
      labels: {app: hub}
    spec:
      schedulerName: slurm-bridge
      serviceAccountName: hub
      containers:
        - name: main
          image: localhost/jupyterhub:lab
          command: [jupyterhub, --config, /example/jupyterhub_config.py]
          env:
            - name: SCRIPT_TOKEN
              valueFrom:
                secretKeyRef: {name: hub, key: token}
          readinessProbe:
            httpGet: {path: /hub/health, port: 8000}
            periodSeconds: 2
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 512Mi}
          volumeMounts: [{name: example, mountPath: /example}]
      volumes: [{name: example, configMap: {name: jupyterhub}}]
