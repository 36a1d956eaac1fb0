# Written by scripts/render. Edit the chart instead.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: slurm-bridge
  namespace: "slurm-bridge-system"
  labels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
---
apiVersion: v1
kind: Service
metadata:
  name: slurm-bridge
  namespace: "slurm-bridge-system"
  labels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
  ports: [{name: http, port: 8080, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slurm-bridge
  namespace: "slurm-bridge-system"
  labels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
    spec:
      serviceAccountName: slurm-bridge
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      tolerations:
        - {key: slinky.slurm.net/managed-node, operator: Exists}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: slurm-bridge, app.kubernetes.io/instance: "slurm-bridge"}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bridge
          image: "slurm-bridge:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [run, --config, /etc/slurm-bridge/config/config.yaml]
          env:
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
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"100m","memory":"128Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/slurm-bridge/config}
            - {name: token, mountPath: /etc/slurm-bridge/token}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: slurm-bridge}
        - name: token
          secret:
            secretName: slurm-bridge-token
            items: [{key: auth-token, path: jwt}]
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
